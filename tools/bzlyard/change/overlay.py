"""The files that turn the working tree into the merge base, as far as a loader can tell."""

from bzlyard.graph.model import Graph
from bzlyard.vcs.changes import Change, OldContents

_GRAPH_ENDINGS = (".bzl", ".scl", ".bazel", "BUILD", "WORKSPACE", ".bzlmod", ".bazelignore")


def is_read(head: Graph, path: str) -> bool:
    return (
        path.endswith(_GRAPH_ENDINGS)
        or path in head.externals.files
        or (head.root / path).is_symlink()
    )


def base_overlay(head: Graph, changes: list[Change], old: OldContents) -> dict[str, bytes | None]:
    """Of most files a glob only asks whether they exist, so their old contents stay unread."""
    inside = [change for change in changes if not change.path.startswith("../")]
    existence = {c.path: b"" if c.source else None for c in inside if c.status != "changed"}
    return existence | old.read(c.path for c in inside if is_read(head, c.path))
