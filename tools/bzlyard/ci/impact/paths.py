"""Tells whether reading a path on disk comes upon a changed file, through any links."""

import contextlib
import os
import stat
from collections.abc import Container, Iterator, Mapping
from itertools import takewhile
from pathlib import Path

from bzlyard.base.workspace import BUILD_NAMES

_MAX_LINKS = 40


class ChangedPaths:
    """Questions take absolute paths. An answer is a changed path from the root, or is empty."""

    def __init__(self, root: Path, statuses: Mapping[str, str]) -> None:
        self._root = os.path.realpath(root)
        self._statuses = statuses
        self._changed = {os.path.normpath(f"{self._root}/{path}"): path for path in statuses}
        self._relisted = [w for w, path in self._changed.items() if statuses[path] != "changed"]
        self._beneath: dict[str, str] = {}
        self._listed: dict[str, str] = {}
        for whole, path in self._changed.items():
            for folder in _folders_above(whole):
                self._beneath.setdefault(folder, path)
                if statuses[path] != "changed":
                    self._listed.setdefault(folder, path)
        self._folders: set[str] = set()
        self._resolved: dict[str, tuple[str, str]] = {"/": ("/", ""), "": ("/", "")}

    def at(self, path: str) -> str:
        """A change to the file itself, or to a link or a submodule on the way to it."""
        return self._resolve(path, 0)[1]

    def at_or_beneath(self, path: str) -> str:
        """As `at`. For a folder, also a change to anything in it, or behind its links."""
        real, changed = self._resolve(path, 0)
        if found := changed or self._beneath.get(real):
            return found
        if real in self._folders and real.startswith(f"{self._root}/"):
            for link in _links_beneath(real):
                real, changed = self._resolve(link, 0)
                if found := changed or self._beneath.get(real):
                    return found
        return ""

    def listing(self, folder: str) -> str:
        """A file that was added or deleted anywhere beneath a folder."""
        real, changed = self._resolve(folder, 0)
        return changed or self._listed.get(real, "")

    def glob_in(self, folder: str, deleted_packages: Container[str]) -> str:
        """A file or a subpackage that was added or deleted where a package's globs can see it."""
        real, changed = self._resolve(folder, 0)
        for whole in () if changed or real not in self._listed else self._relisted:
            if whole.startswith(f"{real}/"):
                start = os.path.dirname(whole) if os.path.basename(whole) in BUILD_NAMES else whole
                between = takewhile(lambda above: len(above) > len(real), _folders_above(start))
                if not any(_is_package(x) and x not in deleted_packages for x in between):
                    return self._changed[whole]
        return changed

    def lost_behind_links(self, folder: str) -> str:
        """A file that was deleted from what the links in a folder lead to."""
        if "deleted" in self._statuses.values():
            for link in _links_beneath(folder):
                found = self.listing(link)
                if found and self._statuses[found] != "changed":
                    return found
        return ""

    def describe(self, path: str) -> str:
        status = self._statuses[path]
        return f"{path} was {status}" if status in ("added", "deleted") else f"{path} changed"

    def real(self, path: str) -> str:
        return self._resolve(path, 0)[0]

    def _resolve(self, path: str, links: int) -> tuple[str, str]:
        """The real path, and the first changed path on the way there."""
        if known := self._resolved.get(path):
            return known
        parent, _, name = path.rpartition("/")
        folder, changed = self._resolve(parent, links)
        real = os.path.dirname(folder) if name == ".." else folder
        if name not in ("", ".", ".."):
            real = f"{folder.rstrip('/')}/{name}"
            changed = changed or self._changed.get(real, "")
            mode = _mode(real)
            if stat.S_ISDIR(mode):
                self._folders.add(real)
            elif stat.S_ISLNK(mode) and links < _MAX_LINKS:
                real, behind = self._resolve(os.path.join(folder, os.readlink(real)), links + 1)
                changed = changed or behind
        self._resolved[path] = real, changed
        return real, changed


def _links_beneath(folder: str) -> Iterator[str]:
    pending = [folder]
    while pending:
        with contextlib.suppress(OSError):
            for entry in list(os.scandir(pending.pop())):
                if entry.is_symlink():
                    yield entry.path
                elif entry.is_dir():
                    pending.append(entry.path)


def _is_package(folder: str) -> bool:
    return any(os.path.isfile(f"{folder}/{name}") for name in BUILD_NAMES)


def _mode(path: str) -> int:
    try:
        return os.lstat(path).st_mode
    except (OSError, ValueError):
        return 0


def _folders_above(path: str) -> Iterator[str]:
    while (parent := os.path.dirname(path)) != path:
        yield (path := parent)
