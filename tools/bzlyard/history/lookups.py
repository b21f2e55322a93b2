"""What the history knows of particular tests and commits."""

from collections import defaultdict
from collections.abc import Collection, Sequence

import sqlalchemy as sa

from bzlyard.bazel.results import FAILURES, Status
from bzlyard.graph.label import Label
from bzlyard.history.flakiness import PASSING
from bzlyard.history.model import PastResult
from bzlyard.history.schema import days, failures, results, runs, tests
from bzlyard.history.window import Window, ids_of

_MAX_GREEN_COMMITS = 10_000
_MAX_IDS_IN_SQL = 500


def past_results(
    connection: sa.Connection, label: Label, limit: int, job: str | None, *, ran: bool = False
) -> list[PastResult]:
    """A test's latest results, the newest first. With `ran`, only those in which it executed."""
    if not (ids := ids_of(connection, [label])):
        return []
    edited = sa.func.coalesce(runs.c.tree != runs.c.commit_id, False).label("edited")
    of_result = "status attempts seconds queue_seconds pool cached all_skipped".split()
    query = (
        sa.select(runs.c.start, runs.c.commit_id.label("commit"), edited, runs.c.branch, runs.c.job)
        .add_columns(*(results.c[name] for name in of_result))
        .select_from(runs)
        .join(results, (results.c.run_id == runs.c.id) & (results.c.test_id == ids[label]))
        .where(sa.true() if job is None else runs.c.job == job)
        .where(~results.c.cached & (results.c.attempts > 0) if ran else sa.true())
    )
    rows = connection.execute(query.order_by(runs.c.start.desc()).limit(limit)).mappings()
    return [PastResult(**{**row, "status": Status(row["status"])}) for row in rows]


def known_labels(connection: sa.Connection) -> list[Label]:
    return list(connection.execute(sa.select(tests.c.label)).scalars())


def count_runs(connection: sa.Connection, window: Window) -> int:
    query = sa.select(sa.func.count()).select_from(runs).where(window.has_run)
    return connection.execute(query).scalar_one()


def recent_failures(connection: sa.Connection, window: Window) -> list[Label]:
    """The tests that failed in the window, the latest first."""
    query = (
        sa.select(tests.c.label)
        .select_from(runs)
        .join(failures, failures.c.run_id == runs.c.id)
        .join(tests, tests.c.id == failures.c.test_id)
        .where(window.has_run, ~runs.c.mass_failure)
        .group_by(tests.c.label)
        .order_by(sa.func.max(runs.c.start).desc(), tests.c.label)
    )
    return list(connection.execute(query).scalars())


def failing_at(
    connection: sa.Connection,
    labels: Collection[Label],
    commits: Sequence[str],
    job: str,
    configuration: str,
) -> dict[Label, str]:
    """The tests that only failed at the first of `commits` to have a result, with that commit.

    Runs under the same flags count; where a commit has none, those of the job with other flags.
    """
    ids = {number: label for label, number in ids_of(connection, labels).items()}
    alike = runs.c.configuration == configuration
    found = connection.execute(
        sa.select(runs.c.id, runs.c.tree, alike).where(
            runs.c.tree.in_(commits), alike | ((runs.c.job == job) & ~runs.c.filtered)
        )
    )
    run_ids: dict[tuple[int, bool], list[int]] = defaultdict(list)
    for run_id, commit, is_alike in found:
        run_ids[commits.index(commit), not is_alike].append(run_id)
    failing = {}
    for (index, _), some in sorted(run_ids.items()):
        query = sa.select(results.c.test_id, results.c.status).where(
            results.c.run_id.in_(some[-_MAX_IDS_IN_SQL:]),
            results.c.status.in_([*PASSING, *map(str, FAILURES)]),
            results.c.test_id.in_(ids) if len(ids) <= _MAX_IDS_IN_SQL else sa.true(),
        )
        rows = connection.execute(query).all()
        passed = {test_id for test_id, status in rows if status in PASSING}
        for test_id, _ in rows:
            if (label := ids.pop(test_id, None)) and test_id not in passed:
                failing[label] = commits[index]
        if not ids:
            break
    return failing


def green_commits(connection: sa.Connection, scope: str) -> set[str]:
    """The latest commits that are known to pass all of a job."""
    query = sa.select(runs.c.commit_id).where(runs.c.green_scope == scope)
    latest = query.order_by(runs.c.start.desc()).limit(_MAX_GREEN_COMMITS)
    return set(connection.execute(latest).scalars())


def tests_that_skip(
    connection: sa.Connection, window: Window, pools: Collection[str]
) -> set[Label]:
    """The tests whose last pass on one of the pools, in some job, skipped every case."""
    on_pool = window.has_day & days.c.pool.in_(pools) & days.c.last_pass_start.is_not(None)
    ever = sa.select(days.c.test_id).where(on_pool, days.c.last_pass_skipped)
    query = (
        sa.select(tests.c.label, days.c.job, days.c.last_pass_skipped)
        .join(tests, tests.c.id == days.c.test_id)
        .where(on_pool, days.c.test_id.in_(ever.correlate(None)))
    )
    rows = connection.execute(query.order_by(days.c.last_pass_start))
    last = {(label, job): skipped for label, job, skipped in rows}
    return {label for (label, _), skipped in last.items() if skipped}
