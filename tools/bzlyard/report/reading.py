"""Reads back the `report.json` of an earlier run."""

import codecs
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated, TypeVar

import msgspec

from bzlyard.base.errors import UserError
from bzlyard.base.files import read_bytes
from bzlyard.report.model import Report
from bzlyard.report.record import RECORD_VERSION

T = TypeVar("T")

REPORT_FILE = "report.json"
MAX_SECONDS = 1e9
_MAX_BYTES = 2**29
_YEAR_2200 = 7_258_118_400
# A clock that is set back during a run gives a negative time.
_Seconds = Annotated[float, msgspec.Meta(ge=-MAX_SECONDS, le=MAX_SECONDS)]


class _Versioned(msgspec.Struct):
    version: int


class _Timed(msgspec.Struct):
    """Times that no run can have would spoil every sum and date that the history makes of them."""

    start: Annotated[float, msgspec.Meta(ge=0, le=_YEAR_2200)] = 0
    seconds: _Seconds = 0
    queue_seconds: _Seconds | None = None


class _Verdict(_Timed, kw_only=True):
    """Every field of a `Report` has a default, so these tell a report from any other object."""

    status: str
    tests: list[_Timed]
    shards: list[_Timed] = []


def read_report(path: Path, *, verify: bool = False) -> Report:
    """`path` is the file, or the folder of `--report`.

    With `verify`, the verdict that the file states must be the one that its contents come to.
    """
    path = path / REPORT_FILE if path.is_dir() else path
    what, data = f"{REPORT_FILE} of `bzlyard ci`", _read(path)
    stated, report = _decode(data, _Verdict, what, path), _decode(data, Report, what, path)
    if verify and stated.status != report.status:
        raise UserError(
            f"it says {stated.status!r}, but what it holds comes to {report.status!r}; "
            "it was edited, or a newer bzlyard wrote it",
            str(path),
        )
    return report


def find_reports(paths: Iterable[Path]) -> Iterator[Path]:
    """Every `report.json` in or below the folders. A path that has none stands for itself."""
    for path in paths:
        yield from sorted(path.rglob(REPORT_FILE)) or [path]


def read_json(path: Path, kind: type[T], what: str) -> T:
    """Reads a document with `"version": 1`. `what` names its kind in an error."""
    return _decode(_read(path), kind, what, path)


def _read(path: Path) -> bytes:
    try:
        return read_bytes(path, _MAX_BYTES).removeprefix(codecs.BOM_UTF8)
    except OSError as error:
        raise UserError(f"cannot read the file: {error.strerror}", str(path)) from None


def _decode(data: bytes, kind: type[T], what: str, path: Path) -> T:
    try:
        if (version := msgspec.json.decode(data, type=_Versioned).version) == RECORD_VERSION:
            return msgspec.json.decode(data, type=kind)
    except (ValueError, RecursionError) as error:
        why = "it is not UTF-8" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else error
        found = re.search(r"\(byte (\d+)\)", str(error))
        where = f"{path}:{len(data[: int(found[1]) + 1].splitlines())}" if found else str(path)
        raise UserError(f"not a {what}: {why}", where) from None
    raise UserError(f"this bzlyard reads version {RECORD_VERSION}, not {version}", str(path))
