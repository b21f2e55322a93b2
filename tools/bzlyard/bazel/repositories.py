"""The repositories in an output base, and the files that Bazel recorded them to have read."""

import contextlib
import os
import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from bzlyard.bazel.labels import repaired

_RECORD = re.compile(r"^(FILE|DIRENTS|DIRTREE):(\S+)", re.MULTILINE)
_ESCAPES = {"\\s": " ", "\\n": "\n", "\\\\": "\\"}
_LOCK = "MODULE.bazel.lock"
_LOCK_TABLES = {"recordedFileInputs": "FILE", "recordedDirentsInputs": "DIRENTS"}


class Read(NamedTuple):
    """A file (`FILE`), a folder's entries (`DIRENTS`) or all beneath a folder (`DIRTREE`)."""

    kind: str
    repository: str
    """The canonical name of the repository that holds it; empty for the main one, or for none."""
    path: str
    """Absolute, with links unresolved."""


class FetchedRepositories:
    """All names are canonical. The main repository's is empty."""

    def __init__(self, root: Path, output_base: Path) -> None:
        self._root, self._output_base = str(root), output_base
        self._external = str(output_base / "external")

    @cached_property
    def names(self) -> list[str]:
        """Those on disk, which on a used machine may be more than the job needs."""
        try:
            return sorted(name for name in os.listdir(self._external) if name[0] != "@")
        except OSError:
            return []

    def folder(self, name: str) -> str:
        return f"{self._external}/{name}" if name else self._root

    def path(self, label: str) -> str:
        """Where the file of a canonical label lies; for `REPOSITORY//PACKAGE`, the folder."""
        name, _, rest = label.partition("//")
        return f"{self.folder(name[2:])}/{rest.replace(':', '/', 1).lstrip('/')}".rstrip("/")

    def called(self, name: str) -> list[str]:
        """The repositories that a short name may stand for, with those that it generates."""
        return self._by_part.get(name, [])

    def is_local(self, name: str) -> bool:
        """Whether it is a link to a folder of the user's, as an override or a local module is."""
        return os.path.islink(self.folder(name)) and not os.path.exists(self._cached_marker(name))

    def reads(self) -> Iterator[tuple[str, Read]]:
        """What each repository's rule read, and the module extension that made it."""
        for name in self.names:
            for marker in (f"{self._external}/@{name}.marker", self._cached_marker(name)):
                with contextlib.suppress(OSError):
                    records = _RECORD.findall(os.fsdecode(Path(marker).read_bytes()))
                    yield from ((name, self._read(*record)) for record in records)
        for lock in (Path(self._root, _LOCK), self._output_base / _LOCK):
            for extension, record in _extension_records(lock):
                read = self._read(*record)
                yield from ((name, read) for name in self.called(extension))

    def _cached_marker(self, name: str) -> str:
        """For a repository in the shared contents cache, the marker lies there too."""
        return f"{os.path.realpath(self.folder(name))}.recorded_inputs"

    def _read(self, kind: str, written: str) -> Read:
        text = repaired(re.sub(r"\\[sn\\]", lambda found: _ESCAPES[found[0]], written))
        if not text.startswith(("@", "//")):
            return Read(kind, "", text)
        name, _, path = text.lstrip("@").partition("//")
        return Read(kind, name, self.path(f"@@{name}//{path}"))

    @cached_property
    def _by_part(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for name in self.names:
            for part in {name, *re.split("[~+]", name)}:
                found.setdefault(part, []).append(name)
        return found


def _extension_records(lock: Path) -> Iterator[tuple[str, tuple[str, str]]]:
    """Each extension's name with a kind of read and its path, in the formats of Bazel 7 to 9."""
    try:
        extensions: dict[str, Any] = msgspec.json.decode(lock.read_bytes())["moduleExtensions"]
        for identity, variants in extensions.items():
            name = identity.split("%")[1]
            for variant in variants.values():
                for table, kind in _LOCK_TABLES.items():
                    yield from ((name, (kind, path)) for path in variant.get(table, ()))
                records = _RECORD.findall("\n".join(variant.get("recordedInputs", ())))
                yield from ((name, record) for record in records)
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return  # There is no lock, or Bazel does not use it either.
