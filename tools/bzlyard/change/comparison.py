"""The graphs on both sides of a change."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeAlias

from bzlyard.base.errors import UserError
from bzlyard.base.workspace import Workspace
from bzlyard.change.paths import Change
from bzlyard.graph.loading import Loaded, load_graph
from bzlyard.graph.memo import Memo
from bzlyard.graph.model import Graph
from bzlyard.graph.patterns import Pattern, asks_for
from bzlyard.graph.refusals import with_new_refusals
from bzlyard.graph.walks import reachable

Overlay: TypeAlias = Mapping[str, bytes | None]

_GRAPH_ENDINGS = (".bzl", ".scl", ".bazel", "BUILD", "WORKSPACE", ".bzlmod", ".bazelignore")


class Comparison(NamedTuple):
    """`base` is `head` itself if no changed path can alter the graph."""

    change: Change
    patterns: list[Pattern]
    head: Graph
    base: Graph
    overlay: Overlay
    """Turns the working tree into the merge base, as far as a loader can tell."""
    memo: Memo
    """Makes further loads of either side cheap."""

    def narrowed(self, patterns: Sequence[Pattern]) -> "Comparison":
        """Both graphs as a load of only these patterns gives them, for one of several analyses."""
        head = _narrowed(self.head, patterns)
        base = head if self.base is self.head else _narrowed(self.base, patterns)
        return self._replace(head=head, base=base)


def compare(
    workspace: Workspace,
    change: Change,
    patterns: Sequence[str],
    more: Sequence[str] = (),
    memo: Memo | None = None,
) -> Comparison:
    """Loads each side once: what `patterns` and `more` name, and all that their edges reach."""
    memo = memo or Memo()
    if workspace.loader == "bazel":  # A query may rewrite MODULE.bazel.lock.
        change.wait()

    def load(texts: Sequence[str], further: Sequence[str], overlay: Overlay | None) -> Loaded:
        return load_graph(
            workspace, texts, closure=True, overlay=overlay, memo=memo, more=lambda _: further
        )

    head, parsed = load(patterns, more, None)
    if not (overlay := _overlay(head, change)):
        return Comparison(change, parsed, head, head, overlay, memo)
    try:
        base = load(patterns, more, overlay).graph
    except UserError:  # A pattern may name a package that is new.
        base = load(["//..."], (), overlay).graph
    return Comparison(change, parsed, with_new_refusals(head, base), base, overlay, memo)


def _overlay(head: Graph, change: Change) -> dict[str, bytes | None]:
    """Of most files a glob only asks whether they exist, so their old contents stay unread."""
    statuses = {p: status for p, status in change.statuses.items() if not p.startswith("../")}
    existence = {
        path: b"" if status == "deleted" else None
        for path, status in statuses.items()
        if status != "changed"
    }
    return existence | change.old.read(path for path in statuses if _is_evaluated(head, path))


def _is_evaluated(head: Graph, path: str) -> bool:
    return (
        path.endswith(_GRAPH_ENDINGS)
        or path in head.externals.files
        or (head.root / path).is_symlink()
    )


def _narrowed(graph: Graph, patterns: Sequence[Pattern]) -> Graph:
    packages = graph.packages
    asked = [name for name in packages if asks_for(patterns, name)]
    if len(asked) == len(packages):
        return graph
    kept = set(reachable(asked, lambda name: filter(packages.__contains__, packages[name].reaches)))
    if len(kept) == len(packages):
        return graph
    return Graph(graph.root, (p for name, p in packages.items() if name in kept), graph.externals)
