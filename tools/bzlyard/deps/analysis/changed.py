"""Which calls a change touches, and which of their findings the merge base did not have."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from msgspec.structs import replace

from bzlyard.base.findings import split_location
from bzlyard.deps.analysis.index import ProviderIndex
from bzlyard.deps.analysis.per_call import PackageChecker
from bzlyard.deps.languages.interface import LanguageContext
from bzlyard.deps.model import CallResult, MissingDep
from bzlyard.graph.label import Label, package_id, package_of
from bzlyard.graph.model import Graph, Package
from bzlyard.graph.reverse_edges import ReverseEdges
from bzlyard.graph.walks import reachable


def touched_targets(
    head: Graph, base: Graph, indexes: tuple[ProviderIndex, ProviderIndex], paths: Collection[str]
) -> set[Label]:
    """The targets whose attributes or sources changed, or what a direct dependency provides.

    `indexes` are those of `head` and `base`.
    """
    index, old_index = indexes
    touched: set[Label] = set()
    changed = set(labels_of(head, paths))
    for package in _differing_packages(head, base):
        for target in package.targets:
            label, old = target.label, base.targets.get(target.label)
            if old is None or (old.kind, old.encoded_attrs) != (target.kind, target.encoded_attrs):
                touched.add(label)
                changed.update([label] if target.kind == "filegroup" else ())
            if old is not None and index.provides.get(label) != old_index.provides.get(label):
                changed.add(label)
    if not changed:
        return touched
    generated_from = defaultdict(list)
    for label, provided in index.provides.items() if index is not old_index else ():
        if provided.schemas and provided != old_index.provides.get(label):
            for schema in provided.schemas:
                generated_from[schema].append(label)
    users = ReverseEdges(head).users

    def passing_on(label: Label) -> list[Label]:
        groups = (user for user in users(label) if head.targets[user].kind == "filegroup")
        return [*groups, *generated_from.get(label, ()), *index.forwarders.get(label, ())]

    return touched.union(*map(users, reachable(changed, passing_on)))


def rewritten_targets(package: Package, old_text: str, new_text: str) -> Iterator[Label]:
    """The targets whose call has lost a comment, such as `# keep`, or may have."""
    lines, old_lines = new_text.split("\n"), set(old_text.split("\n"))
    gone = old_lines.difference(lines)
    if not any("#" in line for line in gone) and old_text.count("#") <= new_text.count("#"):
        return
    places = [(split_location(target.location)[1], target.label) for target in package.targets]
    starts = sorted({line for line, _ in places})
    ends = dict(zip(starts, [*starts[1:], len(lines) + 1], strict=False))
    excerpts = {line: "\n".join(lines[line - 1 : end - 1]).rstrip() for line, end in ends.items()}
    old_text += "\n"
    rewritten = {line for line, text in excerpts.items() if f"{text}\n" not in old_text}
    yield from (label for line, label in places if line in rewritten)


def _differing_packages(head: Graph, base: Graph) -> Iterator[Package]:
    for name, package in head.packages.items() if base is not head else ():
        old = base.packages.get(name)
        is_same = old is not None and package.fingerprint == old.fingerprint != ""
        if not is_same and head.checkout_path(name) is not None:
            yield package


def labels_of(graph: Graph, paths: Iterable[str]) -> Iterator[Label]:
    """The labels that files of the checkout may have."""
    folders = {"": "", **{repo: f"{path}/" for repo, path in graph.externals.paths.items()}}
    for path in paths:
        for repo, top in folders.items():
            parts = path.removeprefix(top).split("/") if path.startswith(top) else []
            for depth in range(len(parts)):
                if (package := package_id(repo, "/".join(parts[:depth]))) in graph.packages:
                    yield f"{package}:{'/'.join(parts[depth:])}"


def check_targets(
    labels: Collection[Label], index: ProviderIndex, context: LanguageContext
) -> dict[str, list[CallResult]]:
    """The results, by package, of only the calls that make these targets."""
    graph = context.expander.graph
    return {
        name: PackageChecker(graph.packages[name], index, context).results_for(labels)
        for name in sorted(set(map(package_of, labels)))
        if name in graph.packages and graph.checkout_path(name) is not None
    }


class OldResults:
    """The results of some calls at the merge base."""

    def __init__(self, results: Mapping[str, Sequence[CallResult]]) -> None:
        calls = (call for some in results.values() for call in some)
        self._by_target = {label: call for call in calls for label in call.targets}

    def without_old(self, call: CallResult) -> CallResult:
        """A result, less the missing and unused dependencies that the call had before."""
        before = {id(old): old for k in call.targets if (old := self._by_target.get(k))}.values()
        was_unused = {unused.dep for old in before for unused in old.unused}
        was_missing = [missing for old in before for missing in old.missing]
        return replace(
            call,
            missing=[m for m in call.missing if not any(_is_same(m, old) for old in was_missing)],
            unused=[unused for unused in call.unused if unused.dep not in was_unused],
        )


def _is_same(new: MissingDep, old: MissingDep) -> bool:
    """The file may have moved to another target, or the source may use another of its files."""
    is_same_need = new.text == old.text or not set(new.providers).isdisjoint(old.providers)
    return is_same_need and (new.demand, new.attribute) == (old.demand, old.attribute)
