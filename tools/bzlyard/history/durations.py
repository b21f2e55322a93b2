"""How long tests take, which have become slower, and how much each pool is used."""

from collections import defaultdict
from statistics import median
from typing import Any

import sqlalchemy as sa
from sqlalchemy.sql.functions import sum as total

from bzlyard.bazel.results import Status
from bzlyard.graph.label import Label
from bzlyard.history.model import DAY_SECONDS, PoolDay, PoolUse, Slowdown, SlowTest
from bzlyard.history.schema import days, results, runs, tests
from bzlyard.history.window import Window

_SLOWER_BY_FACTOR, _SLOWER_BY_SECONDS = 1.5, 1.0
_MIN_PASSES = 3
_MAX_CANDIDATES = 200


def slowest_tests(connection: sa.Connection, window: Window) -> list[SlowTest]:
    """Every test that passed, the slowest first.

    Its usual time is a mean in which a pass of N days ago weighs 1/(N+1)², so it follows a change
    within days.
    """
    age = sa.func.abs(int(window.until // DAY_SECONDS) - days.c.day) + 1.0
    weight = total(days.c.pass_weight / (age * age))
    sums = (
        sa.select(days.c.test_id, (total(days.c.pass_seconds / (age * age)) / weight).label("mean"))
        .add_columns(total(days.c.runs).label("runs"), total(days.c.seconds).label("seconds"))
        .where(window.has_day)
        .group_by(days.c.test_id)
        .having(weight > 0)
        .subquery()
    )
    query = sa.select(tests.c.label, sums.c.mean, sums.c.runs, sums.c.seconds)
    found = [
        SlowTest(label, round(mean, 3), count, round(seconds, 3))
        for label, mean, count, seconds in connection.execute(
            query.join(sums, sums.c.test_id == tests.c.id)
        )
    ]
    return sorted(found, key=lambda test: (-test.seconds, test.label))


def usual_times(connection: sa.Connection, window: Window) -> dict[Label, float]:
    """The seconds that a pass of each test takes."""
    return {test.label: test.seconds for test in slowest_tests(connection, window)}


def newly_slow_tests(connection: sa.Connection, window: Window) -> list[Slowdown]:
    """The tests whose last three passes were all much slower than their first ones in the window.

    Only passes of one job, under the same flags and on one pool, are compared.
    """
    found: dict[Label, Slowdown] = {}
    for series in _maybe_slower(connection, window):
        if series.label not in found and (slowdown := _slowdown(connection, window, series)):
            found[series.label] = slowdown
    return sorted(found.values(), key=lambda test: (test.seconds_before - test.seconds, test.label))


def _is_slower(seconds: float, before: float) -> bool:
    return seconds >= max(before * _SLOWER_BY_FACTOR, before + _SLOWER_BY_SECONDS)


def _maybe_slower(connection: sa.Connection, window: Window) -> list[sa.Row[Any]]:
    """The latest day of the series whose last pass was slow, the greatest loss first."""
    key = (days.c.test_id, days.c.job, days.c.configuration, days.c.pool)
    query = (
        sa.select(*key, tests.c.label, days.c.fastest_pass, days.c.last_pass_seconds)
        .add_columns((days.c.pass_seconds / days.c.pass_weight).label("mean"))
        .join(tests, tests.c.id == days.c.test_id)
        .where(window.has_day, days.c.pass_weight > 0)
    )
    by_series: dict[tuple[Any, ...], list[sa.Row[Any]]] = defaultdict(list)
    for row in connection.execute(query.order_by(days.c.day)):
        by_series[row[: len(key)]].append(row)
    losses = []
    for first, *later in by_series.values():
        last = later[-1] if later else first
        # A day's mean is steadier than its fastest pass, but hides a change within that day.
        before = min(day.mean for day in (first, *later)) if later[1:] else first.fastest_pass
        if _is_slower(last.last_pass_seconds, before):
            losses.append((last.last_pass_seconds - before, last))
    return [last for _, last in sorted(losses, key=lambda pair: -pair[0])[:_MAX_CANDIDATES]]


def _slowdown(connection: sa.Connection, window: Window, series: sa.Row[Any]) -> Slowdown | None:
    query = (
        sa.select(results.c.seconds / results.c.repeats, runs.c.commit_id)
        .select_from(runs)
        .join(results, results.c.run_id == runs.c.id)
        .where(window.has_run, runs.c.job == series.job, ~runs.c.filtered)
        .where(runs.c.configuration == series.configuration, results.c.pool == series.pool)
        .where(results.c.test_id == series.test_id, results.c.status == Status.PASSED.value)
        .where(~results.c.cached, ~results.c.all_skipped)
    )
    passes = connection.execute(query.order_by(runs.c.start)).all()
    if len(passes) < 2 * _MIN_PASSES:
        return None
    times = [seconds for seconds, _ in passes]
    before = median(times[: max(_MIN_PASSES, len(times) // 4)])
    if not _is_slower(min(times[-_MIN_PASSES:]), before):
        return None
    now = median(times[-_MIN_PASSES:])
    # The change is where the times, summed against the midpoint, turn from falling to rising.
    drift, lowest, first_slow = 0.0, 0.0, 0
    for index, seconds in enumerate(times[:-1], 1):
        drift += seconds - (before + now) / 2
        if drift < lowest:
            lowest, first_slow = drift, index
    commit = passes[first_slow].commit_id
    return Slowdown(series.label, series.job, round(before, 3), round(now, 3), commit)


def pool_use(connection: sa.Connection, window: Window) -> list[PoolUse]:
    """Each pool, the busiest first."""
    names = ("runs", "cache_hits", "failures", "seconds", "queued", "queue_seconds")
    query = sa.select(days.c.pool, days.c.day, *(total(days.c[n]).label(n) for n in names))
    query = query.where(window.has_day).group_by(days.c.day, days.c.pool).order_by(days.c.day)
    by_pool: dict[str, list[sa.Row[Any]]] = defaultdict(list)
    for row in connection.execute(query):
        by_pool[row.pool].append(row)
    pools = []
    for pool, rows in by_pool.items():
        count, hits, failed, seconds, queued, waited = (
            sum(getattr(row, name) for row in rows) for name in names
        )
        wait = round(waited / queued, 3) if queued else None
        daily = [
            PoolDay(r.day * DAY_SECONDS, r.runs, r.failures, round(r.seconds, 3)) for r in rows
        ]
        name = pool or "unassigned"
        pools.append(PoolUse(name, count, hits, failed, round(seconds, 3), wait, daily))
    return sorted(pools, key=lambda pool: (-pool.seconds, pool.name))
