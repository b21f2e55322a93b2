"""Adds runs to the history, and deletes those that have expired."""

from collections.abc import Mapping
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from bzlyard.bazel.results import Status
from bzlyard.graph.label import Label
from bzlyard.history.model import DAY_SECONDS, RecordedResult, Run
from bzlyard.history.schema import days, failures, results, runs, settings, tests
from bzlyard.history.window import ids_of, latest_days

FAILED_ATTEMPT = (Status.FAILED, Status.TIMEOUT, Status.FLAKY)
"""The statuses of a test that ran, and failed at least once."""
# Each run deletes a few expired ones, so that none pays for a long pause.
_EXPIRED_A_RUN = 4
# A cache hit has the time of some earlier run. It counts only where there is no other.
_CACHED_WEIGHT = 1e-6
_MASS_FAILURE_TESTS, _MASS_FAILURE_SHARE = 20, 0.1
_SUMS = "runs cache_hits failures seconds queued queue_seconds pass_weight pass_seconds".split()
_OF_THE_LAST_PASS = ("last_pass_start", "last_pass_seconds", "last_pass_skipped")


def record_run(connection: sa.Connection, run: Run) -> str:
    """Returns `recorded`, or why it was not: `known` or `expired`."""
    if connection.execute(sa.select(runs.c.id).where(runs.c.key == run.key)).first():
        return "known"
    has_runs = connection.execute(sa.select(runs.c.id).limit(1)).first()
    if has_runs and run.start < _first_day_kept(connection) * DAY_SECONDS:
        return "expired"
    by_label = {result.label: result for result in run.results}
    failed = [r for r in by_label.values() if r.status in FAILED_ATTEMPT and not r.cached]
    row = runs.insert().values(
        key=run.key,
        start=run.start,
        seconds=run.seconds,
        status=run.status,
        job=run.job,
        commit_id=run.commit,
        tree=run.tree or None,
        branch=run.branch,
        configuration=run.configuration,
        filtered=run.filtered,
        mass_failure=len(failed) > max(_MASS_FAILURE_TESTS, _MASS_FAILURE_SHARE * len(by_label)),
        green_scope=run.scope if _is_green(connection, run) else None,
    )
    connection.execute(row)
    if run.status == "failed" and run.scope:
        # A commit that has failed since it passed is no base from which to skip tests.
        refuted = (
            runs.c.tree == run.tree,
            runs.c.green_scope == run.scope,
            runs.c.start < run.start,
        )
        connection.execute(runs.update().where(*refuted).values(green_scope=None))
    run_id = connection.execute(sa.select(runs.c.id).where(runs.c.key == run.key)).scalar_one()
    if by_label:
        ids = _ensure_ids(connection, by_label)
        rows = [
            _row(run_id, ids[label], by_label[label]) for label in sorted(ids, key=ids.__getitem__)
        ]
        connection.execute(results.insert(), rows)
        if failed:
            rows = [{"run_id": run_id, "test_id": ids[r.label], "mixed": r.mixed} for r in failed]
            connection.execute(failures.insert(), rows)
        _add_to_day(connection, run_id, run)
    expire(connection, _EXPIRED_A_RUN)
    return "recorded"


def keep_days(connection: sa.Connection, change_to: int | None = None) -> int:
    """How many days before the newest run the store keeps. All its users share the setting."""
    if change_to is not None:
        connection.execute(settings.update().values(keep_days=change_to))
    count: int = connection.execute(sa.select(settings.c.keep_days)).scalar_one()
    return count


def expire(connection: sa.Connection, limit: int) -> int:
    """Deletes up to `limit` of the runs that are too old to keep, and returns how many."""
    first_day = _first_day_kept(connection)
    old = sa.select(runs.c.id, runs.c.start).where(runs.c.start < first_day * DAY_SECONDS)
    expired = connection.execute(old.order_by(runs.c.start).limit(limit)).all()
    if expired:
        ids = [run.id for run in expired]
        for table, column in ((results, "run_id"), (failures, "run_id"), (runs, "id")):
            connection.execute(table.delete().where(table.c[column].in_(ids)))
        connection.execute(days.delete().where(days.c.day <= int(expired[-1].start // DAY_SECONDS)))
    return len(expired)


def _first_day_kept(connection: sa.Connection) -> int:
    return latest_days(connection, keep_days(connection)).first_day


def _is_green(connection: sa.Connection, run: Run) -> bool:
    """A run that passed what changed since a commit proves its own only if that one was green."""
    if not (run.passed_scope and run.scope and run.commit and run.tree == run.commit):
        return False
    base = sa.select(runs.c.id).where(runs.c.tree == run.since, runs.c.green_scope == run.scope)
    return not run.since or connection.execute(base.limit(1)).first() is not None


def _ensure_ids(
    connection: sa.Connection, labels: Mapping[Label, RecordedResult]
) -> dict[Label, int]:
    ids = ids_of(connection, labels)
    if new := [label for label in labels if label not in ids]:
        connection.execute(tests.insert(), [{"label": label} for label in new])
        ids |= ids_of(connection, new)
    return ids


def _row(run_id: int, test_id: int, result: RecordedResult) -> dict[str, Any]:
    return {
        "run_id": run_id,
        "test_id": test_id,
        "seconds": result.seconds,
        "queue_seconds": result.queue_seconds,
        "attempts": result.attempts,
        "repeats": result.repeats,
        "cached": result.cached,
        "all_skipped": result.all_skipped,
        "status": result.status.value,
        "pool": result.pool,
    }


def _add_to_day(connection: sa.Connection, run_id: int, run: Run) -> None:
    """Adds a run's results to the sums of its day, without their leaving the database."""
    result = results.c
    ran = ~result.cached
    timed = sa.false() if run.filtered else result.status == Status.PASSED.value
    once = result.seconds / result.repeats
    weight = sa.case((ran, 1.0), else_=_CACHED_WEIGHT)
    columns: dict[str, Any] = {
        "day": sa.literal(int(run.start // DAY_SECONDS)),
        "job": sa.literal(run.job),
        "configuration": sa.literal(run.configuration),
        "test_id": result.test_id,
        "pool": result.pool,
        "runs": sa.case((ran, 1), else_=0),
        "cache_hits": sa.case((ran, 0), else_=1),
        "failures": sa.case((ran & result.status.in_([*map(str, FAILED_ATTEMPT)]), 1), else_=0),
        "seconds": sa.case((ran, result.seconds), else_=0.0),
        "queued": sa.case((result.queue_seconds.is_(None), 0), else_=1),
        "queue_seconds": sa.func.coalesce(result.queue_seconds, 0.0),
        "pass_weight": sa.case((timed, weight), else_=0.0),
        "pass_seconds": sa.case((timed, weight * once), else_=0.0),
        "fastest_pass": sa.case((timed, once)),
        "last_pass_start": sa.case((timed, sa.literal(run.start, sa.Double))),
        "last_pass_seconds": sa.case((timed, once)),
        "last_pass_skipped": sa.case((timed, result.all_skipped)),
    }
    executed = sa.select(*columns.values()).where(result.run_id == run_id, result.attempts > 0)
    is_sqlite = connection.dialect.name == "sqlite"
    insert = sqlite.insert(days) if is_sqlite else postgresql.insert(days)
    insert = insert.from_select(list(columns), executed)
    old, new = days.c, insert.excluded
    # Reports can be imported in any order.
    is_later = new.last_pass_start >= sa.func.coalesce(old.last_pass_start, 0.0)
    is_faster = old.fastest_pass.is_(None) | (new.fastest_pass < old.fastest_pass)
    merged = {
        **{name: old[name] + new[name] for name in _SUMS},
        **{name: sa.case((is_later, new[name]), else_=old[name]) for name in _OF_THE_LAST_PASS},
        "fastest_pass": sa.case((is_faster, new.fastest_pass), else_=old.fastest_pass),
    }
    connection.execute(insert.on_conflict_do_update(index_elements=days.primary_key, set_=merged))
