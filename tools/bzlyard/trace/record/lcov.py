"""Reads the `coverage.dat` that `bazel coverage` leaves for each test.

A file or function that a report does not measure counts as executed: `--instrumentation_filter`
leaves out much, and so does a report that a crash cut short. So does a header, since the copy of
its functions that ran may be from a file that was not measured.
"""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from xml.etree import ElementTree

from bzlyard.base.errors import UserError
from bzlyard.base.files import decode, read_bytes
from bzlyard.graph.label import Label, path_of, repo_of
from bzlyard.trace.index import FunctionIndex
from bzlyard.trace.model import Executed, Test
from bzlyard.trace.sources.outline import HEADER_ENDINGS

_MAX_BYTES = 2**30
_PART = re.compile(r"(?:shard_(\d+)_of_(\d+))?_?(?:run_(\d+)_of_(\d+))?")
_LINE = re.compile(r"DA:(\d+),(-?\d+)(?:,\S*)?")
_LOSES_COUNTS = re.compile(
    rb"\b(?:(?:EXPECT|ASSERT)_\w*(?:DEATH|EXIT)\w*|v?fork|subprocess|multiprocessing)\b|--crash"
)


def unmeasured_child(source: bytes) -> str:
    """The word by which a test may start a process that leaves no counts, such as a death test."""
    found = _LOSES_COUNTS.search(source)
    return found[0].decode() if found else ""


def reports_of(testlogs: Path, label: Label) -> list[Path]:
    """One report for each shard and run of a test; none if any is missing."""
    folder = testlogs / path_of(label)
    if repo_of(label) or not folder.is_dir():
        return []
    parts = {each: found for each in folder.iterdir() if (found := _PART.fullmatch(each.name))}
    totals = {int(found[2] or 1) * int(found[4] or 1) for found in parts.values()}
    if parts and (totals != {len(parts)} or (folder / "test.log").exists()):
        return []  # The folders of runs with other numbers of shards lie side by side.
    reports = [each / "coverage.dat" for each in sorted(parts) or [folder]]
    return reports if all(map(Path.is_file, reports)) else []


def read_reports(label: Label, reports: Sequence[Path], index: FunctionIndex) -> Executed | str:
    """A test's trace, or why it has none."""
    flags, seconds = 0, 0.0
    for report in reports:
        try:
            results = ElementTree.fromstring(read_bytes(report.with_name("test.xml"), _MAX_BYTES))
            seconds += sum(float(case.get("time") or 0) for case in results.iter("testcase"))
        except (OSError, ValueError, ElementTree.ParseError):
            return "its test.xml does not say that it passed"
        if any(each.tag in ("failure", "error") for each in results.iter()):
            return "it failed"
        if any(report.with_name("test_attempts").glob("*")):
            return "it was flaky"
        if not (counts := _counts(report, index)):
            return "its report measures no source"
        flags |= int.from_bytes(_flags(counts, index))
    return Executed(Test(label, round(seconds, 3)), flags.to_bytes(index.offsets[-1]))


def _counts(report: Path, index: FunctionIndex) -> dict[int, dict[int, bool]]:
    """For each measured file, whether each of its measured lines ran."""
    found: dict[int, dict[int, bool]] = defaultdict(dict)
    places: list[int] | None = None
    number = 0
    for number, text in enumerate(decode(read_bytes(report, _MAX_BYTES)).split("\n"), 1):
        text = text.strip()
        if text.startswith("SF:"):
            places = _measured(text[3:].strip(), index)
        elif text == "end_of_record":
            places = None
        elif text.startswith("DA:"):
            if places is None or not (line := _LINE.fullmatch(text)):
                raise UserError("expected DA:LINE,COUNT after an SF: line", f"{report}:{number}")
            for place in places:
                found[place][int(line[1])] = found[place].get(int(line[1])) or int(line[2]) != 0
    if places is not None:
        raise UserError("the report ends before its end_of_record", f"{report}:{number}")
    return found


def _measured(path: str, index: FunctionIndex) -> list[int]:
    """The one source, if any, that a report's path surely stands for."""
    if "/external/" in f"/{path}" or path.endswith(HEADER_ENDINGS):
        return []
    paths = {index.files[place].path: place for place in index.places_of(path)}
    own = [name for name in paths if path == name or (path[0] == "/" and path.endswith(f"/{name}"))]
    return [paths[max(own, key=len)]] if own else []


def _flags(counts: dict[int, dict[int, bool]], index: FunctionIndex) -> bytearray:
    flags = bytearray(b"\1" * index.offsets[-1])
    for place, lines in counts.items():
        start, measured = index.offsets[place], sorted(lines)
        for flag, (first, last) in enumerate(index.lines[place], start + 1):
            inside = measured[bisect_left(measured, first) : bisect_left(measured, last + 1)]
            flags[flag] = not inside or any(map(lines.__getitem__, inside))
        flags[start] = any(lines.values()) or any(flags[start + 1 : index.offsets[place + 1]])
    return flags
