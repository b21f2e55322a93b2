"""Gathers what `bzlyard history` shows, and proposes edits of the quarantine file."""

import datetime
from collections.abc import Iterator, Sequence

import sqlalchemy as sa

from bzlyard.bazel.results import Status
from bzlyard.graph.label import Label
from bzlyard.history import durations, lookups
from bzlyard.history.flakiness import flaky_tests
from bzlyard.history.model import FlakyTest, LabelRecord, Overview, QuarantineProposal
from bzlyard.history.quarantine import Quarantine, today
from bzlyard.history.window import Window, latest_days

_FLAKES_TO_ADD = 3
_PASSES_TO_REMOVE = 50
_PROPOSED_DAYS = 30


def overview(
    connection: sa.Connection,
    days: int,
    job: str | None,
    quarantine: Quarantine,
    sections: Sequence[str],
) -> Overview:
    """`sections` names the lists of an `Overview` to fill; the others stay empty."""
    window = latest_days(connection, days, job)
    flaky = flaky_tests(connection, window) if {"flaky", "quarantine"} & {*sections} else []
    proposals = _proposals(connection, window, flaky, quarantine)
    return Overview(
        days=days,
        until=window.until,
        runs=lookups.count_runs(connection, window),
        flaky=flaky if "flaky" in sections else [],
        slow=durations.slowest_tests(connection, window) if "slow" in sections else [],
        newly_slow=(
            durations.newly_slow_tests(connection, window) if "newly_slow" in sections else []
        ),
        pools=durations.pool_use(connection, window) if "pools" in sections else [],
        quarantine=list(proposals) if "quarantine" in sections else [],
    )


def label_record(
    connection: sa.Connection, label: Label, days: int, job: str | None, limit: int
) -> LabelRecord:
    flaky = flaky_tests(connection, latest_days(connection, days, job), [label])
    results = lookups.past_results(connection, label, limit, job)
    return LabelRecord(label, flaky[0] if flaky else None, results)


def _proposals(
    connection: sa.Connection, window: Window, flaky: Sequence[FlakyTest], quarantine: Quarantine
) -> Iterator[QuarantineProposal]:
    """An expired entry of a test that still flakes is proposed again, with a new date."""
    now = today()
    expires = (now + datetime.timedelta(_PROPOSED_DAYS)).isoformat()
    added = set()
    for test in flaky:
        is_excused = test.label in quarantine and quarantine[test.label].holds_on(now)
        is_a_nuisance = test.is_proven and test.flakes >= _FLAKES_TO_ADD
        if is_a_nuisance and not is_excused and not _has_mended(connection, test.label, window):
            added.add(test.label)
            reason = f"flaky in {test.flakes:,} of {test.runs:,} runs"
            yield QuarantineProposal("add", test.label, reason, expires)
    for label, entry in quarantine.items():
        if label not in added and not entry.holds_on(now):
            yield QuarantineProposal("remove", label, f"it expired on {entry.expires}")
        elif label not in added and _has_mended(connection, label, window):
            yield QuarantineProposal("remove", label, f"its last {_PASSES_TO_REMOVE} runs passed")


def _has_mended(connection: sa.Connection, label: Label, window: Window) -> bool:
    latest = lookups.past_results(connection, label, _PASSES_TO_REMOVE, window.job, ran=True)
    return sum(result.status is Status.PASSED for result in latest) == _PASSES_TO_REMOVE
