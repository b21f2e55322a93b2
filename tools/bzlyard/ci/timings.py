"""How long tests took when they last passed, from which the GPU time saved is worked out."""

from collections.abc import Iterable, Mapping
from pathlib import Path

import msgspec

from bzlyard.base.cache import Cache, digest
from bzlyard.base.errors import UserError
from bzlyard.base.files import read_bytes
from bzlyard.bazel.results import Result, Status
from bzlyard.graph.label import Label
from bzlyard.report.model import Saving

_MAX_REPORT_BYTES = 2**29


class _Record(msgspec.Struct):
    version: int
    tests: list[Result]


def _cache() -> Cache[dict[Label, float]]:
    return Cache("test-times", dict[Label, float])


def times_of(results: Iterable[Result]) -> dict[Label, float]:
    """Seconds by label, summed over shards. A failure's time says little, and is left out."""
    return {
        result.label: result.seconds / len({attempt.run for attempt in result.attempts})
        for result in results
        if result.status is Status.PASSED and result.attempts
    }


def recorded_times(root: Path) -> dict[Label, float]:
    """The times that earlier runs in this checkout recorded."""
    return _cache().get(digest(str(root))) or {}


def record_times(root: Path, results: Iterable[Result]) -> None:
    if times := times_of(results):
        _cache().put(digest(str(root)), recorded_times(root) | times)


def read_times(path: Path) -> dict[Label, float]:
    """The times in the `report.json` of an earlier run."""
    try:
        record = msgspec.json.decode(read_bytes(path, _MAX_REPORT_BYTES), type=_Record)
    except (ValueError, RecursionError) as error:
        raise UserError(f"not a report.json of `bzlyard ci`: {error}", str(path)) from None
    if record.version != 1:
        raise UserError(f"this bzlyard reads version 1, not {record.version}", str(path))
    return times_of(record.tests)


def saving(gpus: Mapping[Label, int], times: Mapping[Label, float]) -> Saving:
    """What keeping tests off the GPUs saves; `gpus` says how many each would have held."""
    timed = [count * times[label] for label, count in gpus.items() if label in times]
    return Saving(len(gpus), len(timed), round(sum(timed), 3))
