"""`glob` and `subpackages`."""

from collections.abc import Iterable, Iterator, Sequence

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
    is_last = not rest or tuple(rest) == ("**",)
    tree, folder = repositories.tree, join(repositories.path(package) or "", path)
    entries = tree.entries(folder)
    # A macro may glob once for each file of a folder, so a pattern's start narrows the search.
    start = segment.partition("*")[0]
    for name in _matching(segment, tree.names_starting(folder, start) if start else entries):
        child = join(path, name)
        if not entries[name]:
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
    return bool(_matching(segments[0], parts[:1])) and _path_matches(segments[1:], parts[1:])


def _matching(segment: str, names: Iterable[str]) -> list[str]:
    """Bare `*` and `**` match hidden names; a compound pattern must spell the dot."""
    if segment in ("*", "**"):
        return list(names)
    if "*" not in segment:
        return [segment] if segment in names else []
    first, *middle, last = segment.split("*")
    return [
        name
        for name in names
        if name.endswith(last)
        and name.startswith(first)
        and (first or name[:1] != ".")
        and _has_in_order(name, middle, len(first), len(name) - len(last))
    ]


def _has_in_order(name: str, pieces: Sequence[str], start: int, end: int) -> bool:
    for piece in pieces:
        if (found := name.find(piece, start, end)) < 0:
            return False
        start = found + len(piece)
    return start <= end
