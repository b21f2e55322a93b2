"""What differs between a commit and the working tree, found without writing to either.

`git diff` is avoided because it rewrites the index when it finds stale timestamps.
"""

import os
import posixpath
import re
import stat
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from bzlyard.base.errors import UserError
from bzlyard.vcs import attributes
from bzlyard.vcs.git import Git

_ABSENT, _FILE, _PROGRAM, _LINK, _SUBMODULE = "000000", "100644", "100755", "120000", "160000"
_RAW_DIFF = re.compile(r":(\d+) (\d+) (\w+) \w+ \w+\0([^\0]*)\0")
# The last flag overrides `ignore = all` in .gitmodules; edits inside a submodule are found later.
_DIFF = ("diff-index", "--raw", "-z", "--no-renames", "--no-abbrev", "--ignore-submodules=dirty")
_INDEXED = re.compile(r"\0\w 100\d+ (\w+) \d\t([^\0]*)")
# Index entries that need a look of their own: links, submodules, and those git is told to skip.
_SPECIAL = re.compile(rb"\0(?=[a-zS]|. 1[26])(.) (\d+) (\w+) \d\t([^\0]*)")
_MAX_LINK_HOPS = 40
_MAX_PATHS = 1_000_000


class ChangedPath(NamedTuple):
    """One path that differs. A rename is a deletion and an addition."""

    path: str
    status: str
    """`added`, `deleted` or `changed`; `unknown` for a folder whose old files cannot be listed."""
    source: tuple[Git, str, str] | None = None
    """The repository, commit and path that hold the old contents."""


class _Entry(NamedTuple):
    mode: str
    blob: str


class _Scan(NamedTuple):
    changes: list[ChangedPath]
    links: list[str]


class _Listings(NamedTuple):
    """Three runs of git, side by side."""

    diff: Callable[[], bytes]
    untracked: Callable[[], bytes]
    tracked: Callable[[], bytes]


def changes_since(git: Git, commit: str, root: Path) -> list[ChangedPath]:
    """Every staged, unstaged and untracked change, by path from `root`.

    A file that a symbolic link leads to is listed under the link's path too.
    """
    return start_changes_since(git, commit, root)()


def start_changes_since(git: Git, commit: str, root: Path) -> Callable[[], list[ChangedPath]]:
    """Lets git look at every file while the caller works. The result gives `changes_since`."""
    listings = _start_listings(git, commit)

    def finish() -> list[ChangedPath]:
        scan = _scan(git, commit, listings)
        changes = {change.path: change for change in scan.changes}
        _follow_links(git.top, scan.links, changes)
        if root != git.top:
            changes = {os.path.relpath(git.top / path, root): c for path, c in changes.items()}
        return [changes[path]._replace(path=path) for path in sorted(changes)]

    return finish


class OldContents:
    """What changed paths held before, read on demand; None for a path that was no file."""

    def __init__(self, changes: Iterable[ChangedPath]) -> None:
        self._sources = {change.path: change.source for change in changes}
        self._contents: dict[str, bytes | None] = {}

    def get(self, path: str) -> bytes | None:
        return self._contents[path] if path in self._contents else self.read([path])[path]

    def read(self, paths: Iterable[str]) -> dict[str, bytes | None]:
        """Reads many files with one run of git."""
        found: dict[str, bytes | None] = dict.fromkeys(paths)
        wanted: dict[tuple[Git, str], dict[str, str]] = {}
        for path in found:
            if source := self._sources[path]:
                wanted.setdefault(source[:2], {})[path] = source[2]
        for (git, commit), names in wanted.items():
            found.update(zip(names, git.read_files(commit, list(names.values())), strict=True))
        self._contents.update(found)
        return found


def _start_listings(git: Git, commit: str) -> _Listings:
    return _Listings(
        git.start(*_DIFF, commit, "--"),
        git.start("ls-files", "-zo", "--exclude-standard"),
        git.start("ls-files", "-zvs"),
    )


def _scan(git: Git, commit: str, listings: _Listings) -> _Scan:
    listed = b"\0" + listings.tracked()
    special = [[*map(os.fsdecode, fields)] for fields in _SPECIAL.findall(listed)]
    # What the commit holds at each path that may differ, and the mode that git sees there now.
    suspects: dict[str, _Entry] = {}
    modes: dict[str, str] = {}
    for old_mode, new_mode, blob, path in _RAW_DIFF.findall(os.fsdecode(listings.diff())):
        suspects[path], modes[path] = _Entry(old_mode, blob), new_mode
    for path in os.fsdecode(listings.untracked()).split("\0")[:-1]:
        suspects.setdefault(path.removesuffix("/"), _Entry(_ABSENT, ""))
    scan = _Scan([], [])
    for flag, mode, blob, path in special:
        if flag in "Ss" and not os.path.lexists(git.top / path):
            if path.rpartition("/")[2] in ("BUILD", "BUILD.bazel"):
                raise UserError(
                    "a sparse checkout hides this package; run `git sparse-checkout disable`", path
                )
        else:
            suspects.setdefault(path, _Entry(mode, blob))
    same_mode = {}
    for path, old in suspects.items():
        mode = _mode_on_disk(git.top / path)
        if mode in (_FILE, _PROGRAM) and modes.get(path) in (_FILE, _PROGRAM):
            mode = modes[path]  # git knows whether this file system keeps the executable bit.
        if mode == _LINK:
            scan.links.append(path)
        if _SUBMODULE in (mode, old.mode):
            _scan_submodule(git, path, old, mode, scan)
        elif mode == old.mode != _ABSENT:
            same_mode[path] = old
        elif mode != old.mode:
            scan.changes.append(_change(git, commit, path, old.mode, mode))
    for path in _edited(git, same_mode, listed):
        scan.changes.append(_change(git, commit, path, suspects[path].mode, suspects[path].mode))
    known = {change.path for change in scan.changes}
    if edited := [path for path in known if posixpath.basename(path) == attributes.FILE_NAME]:
        tracked = [path for _, path in _indexed(listed) if path not in known]
        converted = attributes.converted_differently(git, commit, edited, tracked)
        scan.changes.extend(ChangedPath(p, "changed", (git, commit, p)) for p in converted)
    return scan


def _indexed(listed: bytes) -> list[tuple[str, str]]:
    """The blob and the path of each regular file in the index."""
    return _INDEXED.findall(os.fsdecode(listed))


def _change(git: Git, commit: str, path: str, old_mode: str, mode: str) -> ChangedPath:
    if old_mode == _ABSENT:
        return ChangedPath(path, "added")
    if old_mode == _LINK:
        query = os.fsencode(f"{commit}:{path}\n")
        led_to = git.output("cat-file", "--batch-check", "--follow-symlinks", stdin=query).split()
        if led_to[0] == b"symlink" or led_to[1] == b"tree":  # Outside the repository, or a folder.
            return ChangedPath(path, "unknown")
    return ChangedPath(path, "deleted" if mode == _ABSENT else "changed", (git, commit, path))


def _mode_on_disk(path: Path) -> str:
    try:
        mode = path.lstat().st_mode
    except (FileNotFoundError, NotADirectoryError):
        return _ABSENT
    if stat.S_ISLNK(mode):
        return _LINK
    if stat.S_ISREG(mode):
        return _PROGRAM if mode & stat.S_IXUSR else _FILE
    return _SUBMODULE if os.path.lexists(path / ".git") else _ABSENT


def _edited(git: Git, entries: dict[str, _Entry], listed: bytes) -> Iterator[str]:
    """The paths whose contents differ, and not only their timestamps."""
    files = {path: entry.blob for path, entry in entries.items() if entry.mode != _LINK}
    edited = _differing(git, files)
    yield from edited
    if alike := files.keys() - edited:
        # Hashing may undo CRLF, although a commit that holds it is checked out with it.
        staged = (p for blob, p in _indexed(listed) if p in alike and blob != files[p])
        yield from _differing(git, {path: files[path] for path in staged}, "--no-filters")
    links = [path for path, entry in entries.items() if entry.mode == _LINK]
    for path, old in zip(links, git.read_blobs([entries[p].blob for p in links]), strict=True):
        if old != os.fsencode(os.readlink(git.top / path)):
            yield path


def _differing(git: Git, blobs: dict[str, str], *flags: str) -> list[str]:
    """The paths that no longer hash to the given blobs."""
    if not blobs:
        return []
    query = os.fsencode("".join(f"{_quoted(path)}\n" for path in blobs))
    hashes = git.output("hash-object", *flags, "--stdin-paths", stdin=query).decode().split()
    return [path for path, now in zip(blobs, hashes, strict=True) if now != blobs[path]]


def _quoted(path: str) -> str:
    return '"' + re.sub(r'[\\"\n\r]', lambda found: f"\\{ord(found[0]):03o}", path) + '"'


def _scan_submodule(git: Git, path: str, old: _Entry, mode: str, scan: _Scan) -> None:
    inner = Git(git.top / path)
    if mode == _SUBMODULE and old.mode == _ABSENT:
        commit: str | None = inner.output("hash-object", "-ttree", os.devnull).decode().strip()
    elif mode == old.mode:
        commit = inner.commit(old.blob)
    elif git.output("ls-files", "-s", "--", path).startswith(f"{old.mode} {old.blob}".encode()):
        return  # It is not checked out, and it points where it did.
    else:
        commit = None
    if commit is None:
        scan.changes.append(ChangedPath(path, "unknown"))
        return
    found = _scan(inner, commit, _start_listings(inner, commit))
    scan.changes.extend(change._replace(path=f"{path}/{change.path}") for change in found.changes)
    scan.links.extend(f"{path}/{link}" for link in found.links)


def _follow_links(top: Path, links: list[str], changes: dict[str, ChangedPath]) -> None:
    """Adds each change again under every link that leads to it."""
    leads_to: dict[str, list[str]] = {}
    for link in links:
        target = os.path.join(top, posixpath.dirname(link), os.readlink(top / link))
        # The last part stays unresolved, so that each link of a chain is one hop.
        folder, name = os.path.split(target.rstrip("/"))
        target = os.path.relpath(os.path.join(os.path.realpath(folder), name), top)
        if not f"{link}/".startswith(f"{target}/") and target != ".":  # That would be a loop.
            leads_to.setdefault(target, []).append(link)
    fresh = dict(changes)
    for _ in range(_MAX_LINK_HOPS if leads_to else 0):
        found: dict[str, ChangedPath] = {}
        for path, change in fresh.items():
            target = path
            while target:
                for link in leads_to.get(target, ()):
                    alias = link + path[len(target) :]
                    if alias not in changes:
                        found[alias] = change
                target = posixpath.dirname(target)
            if len(changes) + len(found) > _MAX_PATHS:
                raise UserError(
                    f"symbolic links give the changed files over {_MAX_PATHS} paths; "
                    "remove the links that form a loop"
                )
        changes.update(fresh := found)
