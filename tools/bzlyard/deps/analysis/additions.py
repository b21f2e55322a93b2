"""Chooses the dependency that satisfies a need, among those that Bazel would accept."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property, partial

from bzlyard.deps.analysis import access
from bzlyard.deps.analysis.reach import Bits, Links, Reach
from bzlyard.deps.analysis.sources import strings
from bzlyard.deps.analysis.survey import Survey
from bzlyard.deps.model import IF_REACHED, IF_UNREACHED, Need, Site
from bzlyard.graph.label import Label, name_of, package_of, path_of, repo_of
from bzlyard.graph.model import Graph


class Chooser:
    def __init__(self, survey: Survey) -> None:
        self._graph, self._index = survey.graph, survey.index
        self.bits, self.links = Bits(), Links(survey.graph)
        self.linked = Reach(self.bits, self.links.possible)
        self.always_linked = Reach(self.bits, self.links.certain)
        self._anyhow = Reach(self.bits, partial(_all_edges, survey.graph))

    def choose(self, site: Site, need: Need) -> tuple[Label, str]:
        """The dependency to add, or else the reason why there is none."""
        files = dict(zip(need.providers, need.files, strict=True))
        if doubt := self._doubt(need, files):
            return "", doubt
        reached = {files[p] for p in files if self._is_reached(need, p, self.linked)}
        candidates = [p for p in files if files[p] in reached or not reached]
        if len({files[p] for p in candidates}) > 1:
            return "", "ambiguous"
        objections = {label: self._objection(site, need, label) for label in candidates}
        allowed = [label for label, objection in objections.items() if not objection]
        if not allowed:
            return "", min(objections.values(), key=lambda why: (why == "not-visible", why))
        ranks = {label: self._rank(need, label, files[label]) for label in allowed}
        best = [label for label in allowed if ranks[label] == min(ranks.values())]
        return min(best, key=lambda k: (-self._users[k], k)) if best[1:] else best[0], ""

    def is_always_reached(self, need: Need, dep: Label) -> bool:
        return self._is_reached(need, dep, self.always_linked)

    def closes_cycle(
        self, users: Sequence[Label], dep: Label, added: list[tuple[int, int]]
    ) -> bool:
        """Whether an edge closes a cycle with those added so far; if not, it joins them."""
        if all(self.linked[user] & self.bits[dep] for user in users):
            return False  # It is a short cut along a path that is there.
        reached, grown = self._anyhow[dep], True
        while grown:
            before = reached
            for sources, behind in added:
                reached |= behind if reached & sources else 0
            grown = reached != before
        if reached & self.bits.of(users):
            return True
        added.append((self.bits.of(users), reached))
        return False

    def _is_reached(self, need: Need, dep: Label, reach: Reach) -> bool:
        behind = self._index.behind(dep)
        mask = self.bits.of(label for label in behind if label in need.providers)
        return all(reach[user] & mask for user in need.targets)

    def _doubt(self, need: Need, files: dict[Label, str]) -> str:
        providers = self.bits.of(files)
        if need.shields and self._anyhow.of(need.shields) & providers:
            return "opaque-dep"
        if need.through and not self.linked.of(need.targets) & self.bits.of(need.through):
            return "ambiguous"
        if need.demand == IF_REACHED:
            is_sure = all(self.always_linked[user] & providers for user in need.targets)
            return "" if is_sure else "conditional"
        if need.demand == IF_UNREACHED and self.linked.of(need.targets) & providers:
            return "conditional"
        return ""

    def _objection(self, site: Site, need: Need, dep: Label) -> str:
        graph = self._graph
        if not self._index.offers[dep].proposable:
            return "opaque-dep"
        if self._index.offers[dep].is_partial and not self.is_always_reached(need, dep):
            return "conditional"
        # A macro gives the call's list to all its targets, and Bazel refuses a label twice.
        others = [label for label in site.targets if label not in need.targets]
        if any(dep in graph.targets[label].deps for label in others):
            return "macro"
        target = graph.targets.get(dep)
        if target is None or (self._is_installed(need) and not self._index.offers[dep].forwards):
            return ""
        if not access.is_visible(graph, target, package_of(site.targets[0])):
            return "not-visible"
        behind = [graph.targets[k] for k in self._index.behind(dep) if k in graph.targets]
        users = [graph.targets[label] for label in site.targets]
        if any(map(access.is_testonly, behind)) and not all(map(access.is_testonly, users)):
            return "testonly"
        if dep in site.targets or self.closes_cycle(site.targets, dep, []):
            return "cycle"
        fits = all(access.is_compatible(user, each) for user in users for each in behind)
        return "" if fits or need.branch or self.is_always_reached(need, dep) else "incompatible"

    def _rank(self, need: Need, dep: Label, file: str) -> tuple[bool, ...]:
        """Lower is better."""
        target, offer = self._graph.targets.get(dep), self._index.offers[dep]
        if target is None or self._is_installed(need):
            repos = {repo_of(k) for user in need.targets for k in self.links.possible(user)}
            is_bundle = bool(offer.forwards)
            return is_bundle, repo_of(dep) not in repos, path_of(package_of(dep)) != file[1:]
        stem = file.rpartition("/")[2].partition(".")[0]
        return (
            bool(target.attrs.get("deprecation")) or "avoid_dep" in target.tags,
            dep not in {k for u in need.targets for k in self._private_deps(u)},
            bool(offer.forwards) and not offer.files,
            offer.acts,
            not self._is_reached(need, dep, self.linked),
            name_of(dep) != stem,
            not file.startswith(path_of(package_of(dep))),
        )

    def _private_deps(self, user: Label) -> list[Label]:
        return strings(self._graph.targets[user].attrs.get("implementation_deps"))

    def _is_installed(self, need: Need) -> bool:
        return need.files[0].startswith("@")

    @cached_property
    def _users(self) -> Counter[Label]:
        return Counter(dep for target in self._graph.targets.values() for dep in target.deps)


def _all_edges(graph: Graph, label: Label) -> Sequence[Label]:
    """Every edge counts for a cycle: tools, data and the makers of generated files too."""
    if target := graph.targets.get(label):
        return target.deps
    maker = graph.generated.get(label)
    return (maker,) if maker else ()
