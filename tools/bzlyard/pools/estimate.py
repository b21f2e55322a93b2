"""What a set of tests would take under a policy, from their recorded times."""

import heapq
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

import msgspec

from bzlyard.graph.label import Label
from bzlyard.graph.model import Target
from bzlyard.pools.assign import Assignment, assign
from bzlyard.pools.declared import placements
from bzlyard.pools.model import Policy, Pool

_MAX_SHARDS = 50  # Bazel's own limit.


class PoolEstimate(msgspec.Struct, frozen=True):
    name: str
    tests: int
    workers: int
    worker_minutes: float
    gpu_minutes: float
    wall_minutes: float
    cost: float
    longest_minutes: float
    """Of one test or shard. No number of workers finishes sooner."""
    workers_needed: int | None
    """For the wanted wall time, or for `longest_minutes` if that is more."""


class Estimate(msgspec.Struct, frozen=True):
    """Pools work side by side, so the slowest one sets `wall_minutes`."""

    policy: str
    gpu_minutes: float
    wall_minutes: float
    cost: float
    pools: list[PoolEstimate]
    unplaced: list[Label]
    """The tests that no pool can run. They add nothing, so the figures are too low."""


def fill_times(
    tests: Sequence[Target], recorded: Mapping[Label, float], default: float | None
) -> dict[Label, float]:
    """Seconds for each test. One with no record takes `default`, or else the median."""
    import statistics  # Slow to import, and every `pools` command loads this module.

    known = {test.label: recorded[test.label] for test in tests if test.label in recorded}
    if default is None:
        default = statistics.median(known.values()) if known else 0.0
    return {test.label: known.get(test.label, default) for test in tests}


def estimate(
    name: str,
    policy: Policy,
    tests: Iterable[Target],
    times: Mapping[Label, float],
    *,
    declared: bool = False,
    wanted_seconds: float | None = None,
) -> Estimate:
    """Plays the tests through the policy. With `wanted_seconds`, sizes each pool for that time.

    With `declared`, tests go where their `exec_properties` send them, whatever the rules say.
    """
    pools = dict(policy.pools)
    placed: dict[str, list[tuple[Target, int]]] = defaultdict(list)
    unplaced = []
    for test in tests:
        place = assign(policy, test)
        pool = _declared_pool(policy, test) if declared else pools.get(place.pool)
        if pool is None or not pool.workers:
            unplaced.append(test.label)
        else:
            pool = pools.setdefault(pool.name, pool)
            placed[pool.name].append((test, _gpus_held(pool, place)))
    rows = [
        _pool(pool, placed[key], times, wanted_seconds)
        for key, pool in pools.items()
        if key in placed
    ]
    return Estimate(
        name,
        round(sum(row.gpu_minutes for row in rows), 4),
        max((row.wall_minutes for row in rows), default=0.0),
        round(sum(row.cost for row in rows), 4),
        rows,
        unplaced,
    )


def _declared_pool(policy: Policy, test: Target) -> Pool | None:
    """The pool that `exec_properties` name; of several in a `select`, that with the most GPUs."""
    pools = [place.pool for place in placements(policy, test) if place.pool]
    return max(pools, key=lambda pool: pool.gpus, default=None)


def _gpus_held(pool: Pool, place: Assignment) -> int:
    """How many GPUs a test occupies: all of its worker's, used or not."""
    return max(pool.gpus, place.needs.gpus) if pool.elastic else pool.gpus


def _pool(
    pool: Pool,
    tests: Sequence[tuple[Target, int]],
    times: Mapping[Label, float],
    wanted: float | None,
) -> PoolEstimate:
    runs: list[float] = []
    for test, _ in tests:
        count = test.attrs.get("shard_count")
        shards = min(count, _MAX_SHARDS) if isinstance(count, int) and count > 1 else 1
        runs += [times[test.label] / shards] * shards
    gpu_seconds = sum(times[test.label] * gpus for test, gpus in tests)
    figures = (sum(runs) / 60, gpu_seconds / 60, makespan(runs, pool.workers) / 60)
    worker, gpu, wall, cost = (round(x, 4) for x in (*figures, sum(runs) / 3600 * pool.cost))
    longest, needed = (
        round(max(runs) / 60, 4),
        None if wanted is None else workers_for(runs, wanted),
    )
    return PoolEstimate(
        pool.name, len(tests), pool.workers, worker, gpu, wall, cost, longest, needed
    )


def workers_for(runs: Sequence[float], seconds: float) -> int:
    """The fewest workers that end the runs in `seconds`, or with the longest if that takes more."""
    limit = max(seconds, *runs) * (1 + 1e-9)  # Sums of floats are not exact.
    counts = range(1, len(runs) + 1)
    return counts[bisect_left(counts, True, key=lambda count: makespan(runs, count) <= limit)]


def makespan(runs: Sequence[float], workers: int) -> float:
    """When the last run ends, if the longest one left always goes to the first free worker."""
    free = [0.0] * min(workers, len(runs))
    for seconds in sorted(runs, reverse=True):
        heapq.heapreplace(free, free[0] + seconds)
    return max(free)
