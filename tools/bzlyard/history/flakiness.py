"""Tells the tests that fail by chance from those that a commit broke.

A failure is a flake if the same files, under the same flags, also passed: in a `retry` of that
run, or in a `rerun`. Where every commit is tested once there is no such proof, and a `pattern` of
short failures that mend again and again is only a suspicion.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any

import sqlalchemy as sa

from bzlyard.bazel.results import Status
from bzlyard.graph.label import Label
from bzlyard.history.model import FlakyTest
from bzlyard.history.schema import days, failures, results, runs, tests
from bzlyard.history.window import Window, ids_of

PASSING = (Status.PASSED.value, Status.FLAKY.value)
FAILING = (Status.FAILED.value, Status.TIMEOUT.value)
_MIN_RECOVERIES = 3
_MAX_FAILURES_A_RECOVERY = 2
_MAX_IDS_IN_SQL = 500


def flaky_tests(
    connection: sa.Connection, window: Window, labels: Collection[Label] | None = None
) -> list[FlakyTest]:
    """The flaky tests among `labels`, or among all. The proven come first, by their flakes."""
    query = _failures(window)
    if labels is not None and len(labels) <= _MAX_IDS_IN_SQL:
        query = query.where(failures.c.test_id.in_(ids_of(connection, labels).values()))
    by_test: dict[tuple[Label, int], list[sa.Row[Any]]] = defaultdict(list)
    for row in connection.execute(query):
        if labels is None or row.label in labels:
            by_test[row.label, row.test_id].append(row)
    judged = {test: found for test, rows in by_test.items() if (found := _flakes(rows))}
    counts = _run_counts(connection, window, [test_id for _, test_id in judged])
    flaky = [
        FlakyTest(label, evidence, len(starts), max(counts.get(test_id, 0), 1), max(starts))
        for (label, test_id), (evidence, starts) in judged.items()
    ]
    return sorted(flaky, key=lambda test: (not test.is_proven, -test.flakes, test.label))


def _failures(window: Window) -> sa.Select[Any]:
    """Each failure, with what the runs around it say.

    A run in which a great many tests failed says more about its machine than about any of them.
    """
    other = runs.alias("other")
    same_test = sa.select(results.c.status).select_from(other).correlate(runs, failures)
    same_test = same_test.join(results, results.c.run_id == other.c.id).where(
        results.c.test_id == failures.c.test_id, other.c.configuration == runs.c.configuration
    )
    # A pass that skipped every case, as on a machine with no GPU, contradicts no failure.
    same_test = same_test.where(~results.c.all_skipped)
    also_passed = same_test.where(other.c.tree == runs.c.tree, results.c.status.in_(PASSING))
    later = same_test.where(
        other.c.branch == runs.c.branch,
        other.c.start > runs.c.start,
        other.c.tree == other.c.commit_id,
        results.c.status.in_(PASSING + FAILING),
    )
    # Uncommitted work fails and mends all the time.
    is_committed = (runs.c.tree == runs.c.commit_id) & (runs.c.branch != "")
    next_status = later.order_by(other.c.start).limit(1).scalar_subquery()
    evidence = sa.case(
        (failures.c.mixed, "retry"), (also_passed.exists(), "rerun"), (is_committed, next_status)
    )
    return (
        sa.select(tests.c.label, failures.c.test_id, runs.c.start, evidence.label("evidence"))
        .add_columns(runs.c.branch, runs.c.configuration)
        .select_from(runs)
        .join(failures, failures.c.run_id == runs.c.id)
        .join(tests, tests.c.id == failures.c.test_id)
        .where(window.has_run, ~runs.c.mass_failure)
    )


def _flakes(rows: Sequence[sa.Row[Any]]) -> tuple[str, list[float]] | None:
    """The best evidence among one test's failures, and when the flakes happened."""
    proven = [row for row in rows if row.evidence in ("retry", "rerun")]
    by_branch: dict[tuple[str, str], list[sa.Row[Any]]] = defaultdict(list)
    for row in rows:
        if row.evidence in PASSING + FAILING:
            by_branch[row.branch, row.configuration].append(row)
    if proven:
        has_retry = any(row.evidence == "retry" for row in proven)
        return "retry" if has_retry else "rerun", [row.start for row in proven]
    suspected = []
    for failed in by_branch.values():
        recoveries = sum(row.evidence in PASSING for row in failed)
        if recoveries >= _MIN_RECOVERIES and len(failed) <= recoveries * _MAX_FAILURES_A_RECOVERY:
            suspected += [row.start for row in failed]
    return ("pattern", suspected) if suspected else None


def _run_counts(connection: sa.Connection, window: Window, ids: Sequence[int]) -> dict[int, int]:
    query = sa.select(days.c.test_id, sa.func.sum(days.c.runs)).where(window.has_day)
    if len(ids) <= _MAX_IDS_IN_SQL:
        query = query.where(days.c.test_id.in_(ids))
    return {row[0]: row[1] for row in connection.execute(query.group_by(days.c.test_id))}
