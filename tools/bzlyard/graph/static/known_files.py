"""What is known of a checkout's folders and Starlark files, kept from one run to the next.

A warm load then costs one `stat` for each, in place of listing every folder and reading every file.
"""

import os
from operator import countOf

import msgspec

from bzlyard.base.cache import Cache, code_digest, digest
from bzlyard.base.files import UNSETTLED, file_state

WORTH_SAVING = 32
"""Reading this many files costs less than writing a record of all the others again."""


class Folder(msgspec.Struct, array_like=True, gc=False):
    """As much of a folder's listing as finding packages takes."""

    build_file: str
    """Its name; empty if there is none."""
    subfolders: list[str]


class _Record(msgspec.Struct, array_like=True):
    states: dict[str, int]
    folders: dict[str, Folder]
    stamps: dict[str, str]


class KnownFiles:
    """What the trees of one checkout share: the folders and files that no overlay changes."""

    def __init__(self) -> None:
        self.listings: dict[str, dict[str, bool]] = {}
        """These are not saved: a large checkout has too many names."""
        self.folders: dict[str, Folder] = {}
        self.stamps: dict[str, str] = {}
        self.states: dict[str, int] = {}
        """The `file_state` before it was read, of each path that leads through no link."""
        self._saved: int | None = None

    def restore(self, root: str) -> bool:
        """Adds what an earlier run saw of the paths that are as they were. True the first time."""
        if self._saved is not None:
            return False
        record = _records().get(digest(code_digest(), root)) or _Record({}, {}, {})
        stale = [
            path
            for path, state in record.states.items()
            if state == UNSETTLED or file_state(f"{root}/{path}") != state
        ]
        # Where a link has taken a folder's place, the states beneath it may be the same.
        if any(os.path.islink(f"{root}/{path}") for path in stale):
            record, stale = _Record({}, {}, {}), []
        for path in stale:
            del record.states[path]
            record.folders.pop(path, None)
            for key in (path, f"{path}/", f"{path}//"):
                record.stamps.pop(key, None)
        self._saved = len(record.states)
        self.states, self.stamps = record.states | self.states, record.stamps | self.stamps
        self.folders = record.folders | self.folders
        return True

    def save(self, root: str) -> None:
        """Writes the record anew if this run had to read many paths."""
        plain = self.states
        settled = len(plain) - countOf(plain.values(), UNSETTLED)
        if self._saved is not None and settled - self._saved > WORTH_SAVING:
            folders = {path: folder for path, folder in self.folders.items() if path in plain}
            stamps = {key: stamp for key, stamp in self.stamps.items() if key.rstrip("/") in plain}
            _records().put(digest(code_digest(), root), _Record(plain, folders, stamps))
            self._saved = settled


def _records() -> Cache[_Record]:
    return Cache("graph", _Record)
