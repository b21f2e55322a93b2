"""Tells whether reading a path on disk comes upon a changed file, through any links."""

import contextlib
import os
from collections.abc import Iterator, Mapping
from pathlib import Path

_MAX_LINKS = 40


class ChangedPaths:
    """Questions take absolute paths. An answer is a changed path from the root, or is empty."""

    def __init__(self, root: Path, statuses: Mapping[str, str]) -> None:
        self._root = os.path.realpath(root)
        self._changed = {os.path.normpath(f"{self._root}/{path}"): path for path in statuses}
        self._beneath: dict[str, str] = {}
        self._listed: dict[str, str] = {}
        for whole, path in self._changed.items():
            for folder in _folders_above(whole):
                self._beneath.setdefault(folder, path)
                if statuses[path] != "changed":
                    self._listed.setdefault(folder, path)
        self._resolved: dict[str, tuple[str, str]] = {"/": ("/", ""), "": ("/", "")}

    def at(self, path: str) -> str:
        """A change to the file itself, or to a link or a submodule on the way to it."""
        return self._resolve(path, 0)[1]

    def at_or_beneath(self, path: str) -> str:
        """As `at`. For a folder, also a change to anything in it, or behind its links."""
        real, changed = self._resolve(path, 0)
        if found := changed or self._beneath.get(real):
            return found
        if real.startswith(f"{self._root}/") and os.path.isdir(real):
            for folder, folders, files in os.walk(real):
                for link in filter(os.path.islink, (f"{folder}/{x}" for x in (*folders, *files))):
                    real, changed = self._resolve(link, 0)
                    if found := changed or self._beneath.get(real):
                        return found
        return ""

    def listing(self, folder: str) -> str:
        """A file that was added or deleted anywhere beneath a folder."""
        real, changed = self._resolve(folder, 0)
        return changed or self._listed.get(real, "")

    def real(self, path: str) -> str:
        return self._resolve(path, 0)[0]

    def _resolve(self, path: str, links: int) -> tuple[str, str]:
        """The real path, and the first changed path on the way there."""
        if known := self._resolved.get(path):
            return known
        parent, name = os.path.split(path)
        folder, changed = self._resolve(parent, links)
        real = os.path.normpath(os.path.join(folder, name))
        changed = changed or self._changed.get(real, "")
        if links < _MAX_LINKS:
            with contextlib.suppress(OSError, ValueError):
                real, behind = self._resolve(os.path.join(folder, os.readlink(real)), links + 1)
                changed = changed or behind
        self._resolved[path] = real, changed
        return real, changed


def _folders_above(path: str) -> Iterator[str]:
    while (parent := os.path.dirname(path)) != path:
        yield (path := parent)
