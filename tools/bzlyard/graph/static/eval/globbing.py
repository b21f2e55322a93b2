"""`glob` and `subpackages`."""

import re
from collections.abc import Iterator, Sequence
from functools import cache

from bzlyard.base.workspace import BUILD_NAMES
from bzlyard.graph.static.tree import Tree, join

_FILE, _FOLDER, _PACKAGE = range(3)


def glob(
    tree: Tree, folder: str, include: Sequence[str], exclude: Sequence[str], folders: bool = False
) -> list[str]:
    """The package's files (and `folders`) that match, sorted. A bad pattern is a ValueError."""
    return _matches(tree, folder, include, exclude, (_FILE, _FOLDER) if folders else (_FILE,))


def subpackages(
    tree: Tree, folder: str, include: Sequence[str], exclude: Sequence[str]
) -> list[str]:
    """The direct subpackages that match, sorted."""
    return _matches(tree, folder, include, exclude, (_PACKAGE,))


def _matches(
    tree: Tree, folder: str, include: Sequence[str], exclude: Sequence[str], kinds: Sequence[int]
) -> list[str]:
    found = {
        path
        for pattern in include
        for path, kind in _walk(tree, folder, "", _segments(pattern))
        if kind in kinds and path
    }
    for segments in map(_segments, exclude):
        found = {path for path in found if not _path_matches(segments, path.split("/"))}
    return sorted(found)


def _segments(pattern: str) -> tuple[str, ...]:
    segments = pattern.split("/")
    if any(s in ("", ".", "..") or ("**" in s and s != "**") for s in segments):
        raise ValueError(
            f"invalid glob pattern {pattern!r}: a segment may not be empty, '.' or '..', "
            "and '**' stands alone"
        )
    return tuple(s for i, s in enumerate(segments) if s != "**" or segments[i - 1 : i] != ["**"])


def _walk(tree: Tree, top: str, path: str, segments: Sequence[str]) -> Iterator[tuple[str, int]]:
    if not segments:
        yield path, _FOLDER
        return
    segment, rest = segments[0], segments[1:]
    if segment == "**":
        yield from _walk(tree, top, path, rest)
    matches = _matcher(segment).fullmatch
    for name, is_folder in tree.entries(join(top, path)).items():
        if not matches(name):
            continue
        child = join(path, name)
        if not is_folder:
            if not rest or tuple(rest) == ("**",):
                yield child, _FILE
        elif tree.is_ignored(join(top, child)) or join(top, child) == ".git":
            continue
        elif any(tree.entries(join(top, child)).get(build) is False for build in BUILD_NAMES):
            if not rest or tuple(rest) == ("**",):
                yield child, _PACKAGE
        else:
            yield from _walk(tree, top, child, segments if segment == "**" else rest)


def _path_matches(segments: Sequence[str], parts: Sequence[str]) -> bool:
    if not segments:
        return not parts
    if segments[0] == "**":
        return any(_path_matches(segments[1:], parts[i:]) for i in range(len(parts) + 1))
    return bool(parts and _matcher(segments[0]).fullmatch(parts[0])) and _path_matches(
        segments[1:], parts[1:]
    )


@cache
def _matcher(segment: str) -> re.Pattern[str]:
    """Bare `*` and `**` match hidden names; a compound pattern must spell the dot."""
    if segment in ("*", "**"):
        return re.compile(".*", re.DOTALL)
    first, *middle = map(re.escape, segment.split("*"))
    last = f".*{middle.pop()}" if middle else ""
    # Atomic groups keep many stars from backtracking without bound.
    body = first + "".join(f"(?>.*?{part})" for part in middle) + last
    return re.compile(body if segment.startswith(".") else rf"(?!\.){body}", re.DOTALL)
