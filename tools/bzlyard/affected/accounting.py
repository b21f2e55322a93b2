"""What an answer leaves open: the paths that nothing reads, and what only Bazel can see."""

from collections.abc import Collection, Iterator

from bzlyard.affected.reach import Reach, files_step
from bzlyard.affected.revisions import Revisions, folders_above, is_starlark, labels_of
from bzlyard.base.wording import listed
from bzlyard.graph.label import Label, repo_of


def unaccounted(revisions: Revisions, reach: Reach, read: Collection[str]) -> Iterator[str]:
    """The changed paths that no target or evaluated file takes, and that are not among `read`."""
    externals, known = revisions.head.externals, set(read)
    labels: set[Label] = set()
    for graph in {revisions.base, revisions.head}:
        known.update(graph.externals.files)
        for package in graph.packages.values():
            known.add(package.build_file)
            labels.update(package.loads)
    for name in filter(revisions.lost_file, revisions.owned):  # It has left its glob.
        if old := revisions.base.packages.get(name):
            labels.update(dep for target in old.targets for dep in target.deps)
    for path in revisions.changed:
        own = list(labels_of(externals, path))
        above = (label for folder in folders_above(path) for label in labels_of(externals, folder))
        used = (label for label in (*own, *above) if label in reach.files)
        if path not in known and labels.isdisjoint(own) and not any(map(reach.is_used, used)):
            yield path


def blind_spots(revisions: Revisions, unknown: Collection[str], may_read: bool) -> Iterator[str]:
    """Why Bazel may add tests.

    `unknown` are the absent repositories whose dependencies are not known. With `may_read`, a
    repository rule or the workspace status command could be reading an unaccounted path.
    """
    head = revisions.head
    symbols = (symbol for package in head.packages.values() for symbol in package.uncertain)
    hosts = {repo_of(symbol) for symbol in symbols if symbol.startswith("@") and "//" in symbol}
    if absent := sorted(hosts.union(unknown)):
        yield f"it can read {listed(map(files_step, absent))}, which may use the checkout"
    if names := [name for name, package in head.packages.items() if package.error]:
        yield f"it may load {listed(names)}"
    if head.externals.errors:
        yield f"it may evaluate {head.externals.errors[0].location}"
    if may_read:
        yield "repository rules and the workspace status command can read any file"
    if edited := [path for path in revisions.changed if is_starlark(path)]:
        yield f"it checks {listed(edited)} more strictly"
