"""Chooses the dependency to add for a missing one, among those that Bazel would accept."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property

from bzlyard.deps.analysis import access
from bzlyard.deps.analysis.reach import Closure, Links
from bzlyard.deps.analysis.workspace import CheckedWorkspace
from bzlyard.deps.model import IF_REACHED, IF_UNREACHED, CallResult, MissingDep
from bzlyard.graph.label import Label, name_of, package_of, path_of, repo_of


class CycleGuard:
    """Admits new edges for as long as they close no cycle, alone or together."""

    def __init__(self, links: Links) -> None:
        self._links = links
        self._added: dict[Label, list[Label]] = {}
        self._sources = 0

    def would_close_cycle(self, users: Sequence[Label], dep: Label) -> bool:
        links = self._links
        reached, followed = links.by_any_edge[dep], 0
        while fresh := reached & self._sources & ~followed:
            followed |= fresh
            for label in links.bits.labels(fresh):
                reached |= links.by_any_edge.of(self._added[label])
        return bool(reached & links.bits.of(users))

    def admit(self, users: Sequence[Label], dep: Label) -> bool:
        """Adds an edge from each user, unless one would close a cycle."""
        links = self._links
        # A short cut along a path that every build has changes nothing that is reached.
        if dep not in users and all(links.in_every_build[u] & links.bits[dep] for u in users):
            return True
        if self.would_close_cycle(users, dep):
            return False
        for user in users:
            self._added.setdefault(user, []).append(dep)
        self._sources |= links.bits.of(users)
        return True


class Chooser:
    """Picks the best provider that the target may depend on."""

    def __init__(self, checked: CheckedWorkspace) -> None:
        self._graph, self._index, self._links = checked.graph, checked.index, checked.links
        self._catch_alls: dict[Label, bool] = {}

    def choose(self, call: CallResult, missing: MissingDep) -> tuple[Label, str]:
        """The dependency to add, or else the reason why there is none."""
        if doubt := self._doubt(missing):
            return "", doubt
        files = dict(zip(missing.providers, missing.files, strict=True))
        linked = self._links.in_some_build
        reached = {files[p] for p in files if self._is_reached(missing, p, linked)}
        providers = [p for p in files if files[p] in reached or not reached]
        if len(meant := {files[p] for p in providers}) > 1:
            return "", "ambiguous"
        file = meant.pop()
        owners = [p for p in providers if not self._is_catch_all(p, providers)]
        objections: dict[Label, str] = {}
        for layer in self._layers(missing, owners):
            objections |= {label: self._objection(call, missing, label) for label in layer}
            if any(not objections[label] and not self._is_avoided(label) for label in layer):
                break
        allowed = [label for label, objection in objections.items() if not objection]
        if not allowed:
            reasons = objections.values()
            return "", min(
                reasons, key=lambda why: (why == "not-visible", why), default="catch-all"
            )
        ranks = {label: self._rank(missing, label, file, allowed) for label in allowed}
        lowest = min(ranks.values())
        best = [label for label in allowed if ranks[label] == lowest]
        return min(best, key=lambda k: (-self._user_counts[k], k)) if best[1:] else best[0], ""

    def is_always_reached(self, missing: MissingDep, dep: Label) -> bool:
        """Whether the targets have the file in every build already, only not directly."""
        return self._is_reached(missing, dep, self._links.in_every_build)

    def _layers(self, missing: MissingDep, owners: list[Label]) -> Iterator[list[Label]]:
        """The owners, then the targets that pass them on, then those that pass these on."""
        private = self._index.among(self._private_deps(missing), owners)
        layer = list(dict.fromkeys([*owners, *sorted(private)]))
        seen = set(layer)
        while layer:
            yield layer
            above = (each for label in layer for each in self._index.forwarders.get(label, ()))
            layer = [label for label in dict.fromkeys(above) if label not in seen]
            seen.update(layer)

    def _is_catch_all(self, label: Label, providers: Sequence[Label]) -> bool:
        """Whether a target lists other targets' files, as a wide glob does, without their code."""
        provided = self._index.provides[label]
        if provided.has_code or len(provided.files) < 2:
            return False
        if providers[1:] and self._unlinked_owners(label, providers):
            return True
        if label not in self._catch_alls:
            table = self._index.table(provided.language)
            matches = filter(None, (table[f"/{key}"] for key in provided.files))
            sharers = set().union(*(match.holders for match in matches))
            self._catch_alls[label] = len(self._unlinked_owners(label, sorted(sharers))) > 1
        return self._catch_alls[label]

    def _unlinked_owners(self, label: Label, others: Sequence[Label]) -> list[Label]:
        """Those of the others that have fewer files than a target, which does not link them."""
        provides, links = self._index.provides, self._links
        size = len(provides[label].files)
        smaller = [each for each in others if len(provides[each].files) < size]
        return [
            each
            for each in smaller
            if not links.in_some_build[label] & links.bits[each]
            # An implementation may repeat some of the files of the interface that it depends on.
            and not links.in_some_build[each] & links.bits[label]
        ]

    def _is_reached(self, missing: MissingDep, dep: Label, reach: Closure) -> bool:
        meant = (each for each in missing.providers if self._index.among({dep}, (each,)))
        mask = self._links.bits.of(meant)
        return all(reach[user] & mask for user in missing.targets)

    def _doubt(self, missing: MissingDep) -> str:
        """Why the dependency may not be missing after all: a key of `REASONS`, or empty."""
        links, users = self._links, missing.targets
        if all(user in self._index.provides and self._is_catch_all(user, ()) for user in users):
            return "catch-all"
        providers = links.bits.of(missing.providers)
        if missing.opaque_deps and links.by_any_edge.of(missing.opaque_deps) & providers:
            return "opaque-dep"
        if missing.through and not links.in_some_build.of(users) & links.bits.of(missing.through):
            return "ambiguous"
        if missing.demand == IF_REACHED:
            is_sure = all(links.in_every_build[user] & providers for user in users)
            return "" if is_sure else "conditional"
        if missing.demand == IF_UNREACHED and links.in_some_build.of(users) & providers:
            return "conditional"
        return ""

    def _objection(self, call: CallResult, missing: MissingDep, dep: Label) -> str:
        """Why one candidate cannot be added: a key of `REASONS`, or empty."""
        graph, provided = self._graph, self._index.provides[dep]
        if not provided.proposable:
            return "opaque-dep"
        if provided.is_partial and not self.is_always_reached(missing, dep):
            return "conditional"
        # A macro gives the call's list to all its targets, and Bazel refuses a label twice.
        others = set(call.targets).difference(missing.targets)
        if any(dep in graph.targets[label].deps for label in others):
            return "macro"
        target = graph.targets.get(dep)
        if target is None or (_is_installed(missing) and not provided.forwards):
            return ""
        is_hidden = repo_of(dep) in self._hidden_repos
        if is_hidden or not access.is_visible(graph, target, package_of(call.targets[0])):
            return "not-visible"
        behind = [graph.targets[k] for k in {dep, *self._index.behind(dep)} if k in graph.targets]
        users = [graph.targets[label] for label in call.targets]
        if any(map(access.is_testonly, behind)) and not all(map(access.is_testonly, users)):
            return "testonly"
        if not CycleGuard(self._links).admit(call.targets, dep):
            return "cycle"
        if missing.branch or all(access.is_compatible(u, each) for u in users for each in behind):
            return ""
        return "" if self.is_always_reached(missing, dep) else "incompatible"

    def _rank(
        self, missing: MissingDep, dep: Label, file: str, rivals: Sequence[Label]
    ) -> tuple[bool, ...]:
        """Lower is better."""
        provides = self._index.provides
        provided = provides[dep]
        if not rivals[1:]:
            return ()
        if dep not in self._graph.targets or _is_installed(missing):
            repos = {repo_of(k) for user in missing.targets for k in self._links.possible(user)}
            return (
                bool(provided.forwards),
                repo_of(dep) not in repos,
                not self._is_reached(missing, dep, self._links.in_some_build),
                not any(_are_siblings(repo_of(dep), repo) for repo in repos),
                path_of(package_of(dep)) != file[1:],
            )
        return (
            self._is_avoided(dep),
            dep not in self._private_deps(missing),
            bool(provided.forwards) and not provided.files,
            provided.acts_when_linked,
            any(_is_proper_subset(provides[k].files, provided.files) for k in rivals),
            not self._is_reached(missing, dep, self._links.in_some_build),
            name_of(dep) != file.rpartition("/")[2].partition(".")[0],
            not file.startswith(path_of(package_of(dep))),
        )

    def _is_avoided(self, label: Label) -> bool:
        target = self._graph.targets.get(label)
        return bool(target and (target.attrs.get("deprecation") or "avoid_dep" in target.tags))

    def _private_deps(self, missing: MissingDep) -> set[Label]:
        return {dep for user in missing.targets for dep in self._links.private(user)}

    @cached_property
    def _hidden_repos(self) -> set[str]:
        """The fetched modules that only other modules depend on."""
        externals = self._graph.externals
        named = {name for each in externals.declared for name in (each.name, *each.provides)}
        return {*externals.fetched, *externals.from_bazel} - named

    @cached_property
    def _user_counts(self) -> Counter[Label]:
        return Counter(dep for target in self._graph.targets.values() for dep in target.deps)


def _is_proper_subset(some: Sequence[str], files: Sequence[str]) -> bool:
    return 0 < len(some) < len(files) and all(file in files for file in some)


def _are_siblings(repo: str, other: str) -> bool:
    """Whether two repositories are named as those of one pip hub are: `HUB_NAME`."""
    return bool(other) and repo.partition("_")[0] == other.partition("_")[0]


def _is_installed(missing: MissingDep) -> bool:
    return missing.files[0].startswith("@")
