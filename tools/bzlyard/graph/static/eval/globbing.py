"""`glob` and `subpackages`."""

import re
from collections.abc import Iterator, Sequence
from functools import cache

from bzlyard.graph.label import package_id, path_of, repo_of
from bzlyard.graph.static.repositories import Repositories
from bzlyard.graph.static.tree import join

FILE, FOLDER, PACKAGE = range(3)


def matches(
    repositories: Repositories,
    package: str,
    include: Sequence[str],
    exclude: Sequence[str],
    kinds: Sequence[int],
) -> list[str]:
    """A package's files, folders or direct subpackages that match, sorted.

    A bad pattern is a ValueError.
    """
    found = {
        path
        for pattern in include
        for path, kind in _walk(repositories, package, "", _segments(pattern))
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


def _walk(
    repositories: Repositories, package: str, path: str, segments: Sequence[str]
) -> Iterator[tuple[str, int]]:
    if not segments:
        yield path, FOLDER
        return
    segment, rest = segments[0], segments[1:]
    if segment == "**":
        yield from _walk(repositories, package, path, rest)
    is_match, is_last = _matcher(segment).fullmatch, not rest or tuple(rest) == ("**",)
    entries = repositories.tree.entries(join(repositories.path(package) or "", path))
    for name, is_folder in entries.items():
        if not is_match(name):
            continue
        child = join(path, name)
        if not is_folder:
            if is_last:
                yield child, FILE
            continue
        inner = package_id(repo_of(package), join(path_of(package), child))
        if repositories.is_package(inner):
            if is_last:
                yield child, PACKAGE
        elif not repositories.is_ignored(inner):
            yield from _walk(repositories, package, child, segments if segment == "**" else rest)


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
