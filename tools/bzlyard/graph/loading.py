"""The entry point for reading a workspace's graph."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import PurePosixPath
from typing import NamedTuple

from bzlyard.base.workspace import BUILD_NAMES, Workspace
from bzlyard.graph.memo import Memo
from bzlyard.graph.model import Externals, Graph
from bzlyard.graph.patterns import Pattern, parse_pattern, parse_patterns


class Loaded(NamedTuple):
    """A graph and the parsed patterns that it was loaded for; pass both to `patterns.match`."""

    graph: Graph
    patterns: list[Pattern]


def load_graph(
    workspace: Workspace,
    patterns: Sequence[str] = (),
    *,
    closure: bool = False,
    overlay: Mapping[str, bytes | None] | None = None,
    memo: Memo | None = None,
    more: Callable[[Externals], Sequence[str]] = lambda externals: (),
) -> Loaded:
    """Loads the packages that the patterns name.

    `closure` adds every readable package that their edges and visibility reach. `overlay` replaces
    files, by path from the root (None: the file is absent), so that another revision is read
    without touching the checkout. `more` gives further patterns to load, which select nothing.
    """
    texts = [_as_label(workspace, pattern) for pattern in patterns]
    if workspace.loader == "bazel":
        from bzlyard.graph.query.loader import query_graph

        externals = load_externals(workspace, overlay)
        parsed = parse_patterns(texts, workspace.directory, externals.names)
        wider = [*parsed, *(parse_pattern(text) for text in more(externals))]
        return Loaded(query_graph(workspace, wider, externals, closure, overlay), parsed)
    from bzlyard.graph.static.loader import StaticLoader

    with StaticLoader(workspace, overlay or {}, memo or Memo()) as loader:
        parsed = parse_patterns(texts, workspace.directory, loader.externals.names)
        wider = [*parsed, *(parse_pattern(text) for text in more(loader.externals))]
        return Loaded(loader.load(wider, closure), parsed)


def load_externals(
    workspace: Workspace,
    overlay: Mapping[str, bytes | None] | None = None,
    memo: Memo | None = None,
) -> Externals:
    """Evaluates only WORKSPACE, MODULE.bazel and the module extensions."""
    from bzlyard.graph.static.loader import StaticLoader

    with StaticLoader(workspace, overlay or {}, memo or Memo()) as loader:
        return loader.externals


def absolute_patterns(workspace: Workspace, patterns: Sequence[str]) -> list[str]:
    """A command's patterns as Bazel must get them in the workspace's root."""
    texts = []
    for pattern in parse_patterns((_as_label(workspace, p) for p in patterns), workspace.directory):
        text, sign = pattern.text.strip(), "-" * pattern.negative
        body = text.removeprefix("-")
        if not body.startswith(("//", "@")):
            slash = "/" if workspace.directory and body[:1] != ":" else ""
            text = f"{sign}//{workspace.directory}{slash}{body}"
        texts.append(text)
    return texts


def _as_label(workspace: Workspace, pattern: str) -> str:
    """Reads a bare path as Bazel does: it names a target of the nearest package above it."""
    path = pattern.removeprefix("-")
    if not path or path.startswith(("/", "@")) or ":" in path or ".." in path:
        return pattern
    whole = PurePosixPath(workspace.directory, path)
    for folder in (whole, *whole.parents):
        if any((workspace.root / folder / name).is_file() for name in BUILD_NAMES):
            name = whole.name if folder == whole else whole.relative_to(folder)
            return f"{pattern.removesuffix(path)}//{'/'.join(folder.parts)}:{name}"
    return pattern
