"""The file of test times that `history times` writes and `--times` reads."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import msgspec

from bzlyard.base.errors import UserError
from bzlyard.bazel.results import Result, Status
from bzlyard.graph.label import Label
from bzlyard.report.reading import MAX_SECONDS, read_json
from bzlyard.report.record import RECORD_VERSION


class _File(msgspec.Struct):
    """A file of times has `times`, and a `report.json` has `tests`."""

    times: dict[Label, Any] | None = None
    tests: list[Result] | None = None


def times_of(results: Iterable[Result]) -> dict[Label, float]:
    """Seconds by label, summed over shards. A failure's time says little, and is left out."""
    return {
        result.label: result.seconds / len({attempt.run for attempt in result.attempts})
        for result in results
        if result.status is Status.PASSED and result.attempts
    }


def read_times(path: Path) -> dict[Label, float]:
    """Reads what `render_times` wrote, or the `report.json` of a run."""
    what = "report.json of `bzlyard ci`, nor a file of `bzlyard history times`"
    file = read_json(path, _File, what)
    if file.times is None and file.tests is None:
        raise UserError(f"not a {what}: it has no `times`", str(path))
    times = times_of(file.tests or ()) | (file.times or {})
    for label, seconds in times.items():
        if type(seconds) not in (int, float) or not 0 <= seconds <= MAX_SECONDS:
            raise UserError(f"the time of {label} is {seconds!r}; write its seconds", str(path))
    return times


def render_times(times: Mapping[Label, float]) -> bytes:
    """Sorted, and one test a line, so that a team can keep the file in its repository."""
    document = {"version": RECORD_VERSION, "times": dict(sorted(times.items()))}
    return msgspec.json.format(msgspec.json.encode(document), indent=2) + b"\n"
