"""The trace file: a zip archive in which each source file's part is read only when it is needed.

A row is a set of tests, one bit a test. A selection reads a few rows, so they are stored by
function, though they are recorded and refreshed by test.
"""

import io
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import accumulate, chain, islice
from pathlib import Path
from typing import TypeVar

import msgspec

from bzlyard.base.errors import UserError
from bzlyard.base.files import write_atomic
from bzlyard.graph.label import Label
from bzlyard.trace.model import VERSION, Executed, Summary, Test, TracedFile

T = TypeVar("T")

_SUMMARY, _USERS = "trace.json", "users"
_MAX_MEMBER_BYTES = 2**30
_BIT_TABLES = [bytes(byte >> bit & 1 for byte in range(256)) for bit in range(8)]


class _Versioned(msgspec.Struct):
    version: int


def offsets_of(files: Sequence[TracedFile]) -> list[int]:
    """Where each file's flags start in `Executed.flags`, and last their number."""
    return [0, *accumulate(file.functions + 1 for file in files)]


class Trace:
    """An open trace file. Any method raises UserError if the part that it reads is damaged."""

    def __init__(self, path: Path) -> None:
        self._shown = str(path)
        if not path.is_file():
            raise UserError("there is no such file; `bzlyard trace` records one", self._shown)
        try:
            self._archive = zipfile.ZipFile(path)
        except (zipfile.BadZipFile, NotImplementedError, ValueError) as error:
            raise self._damaged(error) from None
        if (version := self._decode(_SUMMARY, _Versioned).version) != VERSION:
            raise UserError(f"this trace has version {version}; upgrade bzlyard", self._shown)
        self.summary = self._decode(_SUMMARY, Summary)
        self._width = (len(self.summary.tests) + 7) // 8
        files, defining = self.summary.files, self.summary.names.definitions.values()
        needed = ((place, *built.needs) for place, built in self.summary.objects.items())
        places = set(chain(*(file.includes + file.links for file in files), *defining, *needed))
        if not places.issubset(range(len(files))):
            raise self._damaged("it names a file that it does not list")

    @cached_property
    def places(self) -> dict[str, int]:
        """The place of each path in `summary.files`."""
        return {file.path: place for place, file in enumerate(self.summary.files)}

    def keys(self, place: int) -> list[str]:
        """The `Function.key`s of a file."""
        count = self.summary.files[place].functions
        keys = self._decode(f"functions/{place}.json", list[str]) if count else []
        if len(keys) != count:
            raise self._damaged(f"functions/{place}.json has the wrong length")
        return keys

    def users(self, place: int) -> int:
        """The row of the tests that executed, imported or read anything of a file."""
        return self._row(self._users, place)

    def callers(self, place: int) -> dict[str, int]:
        """The row of each function of a file."""
        rows = self._function_rows(place)
        return {key: self._row(rows, index) for index, key in enumerate(self.keys(place))}

    def labels(self, row: int) -> list[Label]:
        bits = reversed(f"{row:b}")
        return [t.label for t, bit in zip(self.summary.tests, bits, strict=False) if bit == "1"]

    def executed(self) -> Iterator[Executed]:
        """Every test's trace, in the order of `summary.tests`."""
        width, rows = self._width, bytearray()
        for place in range(len(self.summary.files)):
            rows += self._users[place * width : (place + 1) * width] + self._function_rows(place)
        for index, test in enumerate(self.summary.tests):
            if index % 8 == 0:
                column = rows[index // 8 :: width]
            yield Executed(test, column.translate(_BIT_TABLES[index % 8]))

    @cached_property
    def _users(self) -> bytes:
        return self._rows(_USERS, len(self.summary.files))

    def _function_rows(self, place: int) -> bytes:
        return self._rows(f"functions/{place}", self.summary.files[place].functions)

    def _row(self, rows: bytes, index: int) -> int:
        return int.from_bytes(rows[index * self._width : (index + 1) * self._width], "little")

    def _rows(self, name: str, count: int) -> bytes:
        rows = self._read(name) if count else b""
        if len(rows) != count * self._width:
            raise self._damaged(f"{name} has the wrong length")
        return rows

    def _decode(self, name: str, kind: type[T]) -> T:
        try:
            return msgspec.json.decode(self._read(name), type=kind)
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise self._damaged(error) from None

    def _read(self, name: str) -> bytes:
        try:
            if self._archive.getinfo(name).file_size > _MAX_MEMBER_BYTES:
                raise ValueError(f"{name} is larger than the limit of 1 GiB")
            return self._archive.read(name)
        except KeyError:
            raise self._damaged(f"it lacks {name}") from None
        except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError) as why:
            raise self._damaged(why) from None

    def _damaged(self, why: object) -> UserError:
        return UserError(
            f"this is no trace, or a damaged one ({why}); record it again", self._shown
        )


def write_trace(
    path: Path, summary: Summary, keys: Sequence[Sequence[str]], executed: Iterable[Executed]
) -> Summary:
    """Returns `summary` with the tests of `executed`, which may add to `summary.untraced`."""
    offsets = offsets_of(summary.files)
    tests: list[Test] = []
    columns = bytearray()
    pending = iter(executed)
    while eight := list(islice(pending, 8)):
        tests += (each.test for each in eight)
        column = sum(int.from_bytes(each.flags) << bit for bit, each in enumerate(eight))
        columns += column.to_bytes(offsets[-1])
    summary = msgspec.structs.replace(summary, tests=tuple(tests))

    def rows(indexes: Iterable[int]) -> bytes:
        return b"".join(columns[index :: offsets[-1]] for index in indexes)

    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:

        def add(name: str, data: bytes) -> None:
            archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)

        plain = msgspec.to_builtins(summary, str_keys=True, order="deterministic")
        add(_SUMMARY, msgspec.json.encode(plain))
        add(_USERS, rows(offsets[:-1]))
        for place, names in enumerate(keys):
            if names:
                add(f"functions/{place}.json", msgspec.json.encode(names))
                add(f"functions/{place}", rows(range(offsets[place] + 1, offsets[place + 1])))
    write_atomic(path, content.getvalue())
    return summary
