"""Divides a selection among shards. The result depends on nothing but the arguments' values."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from heapq import heapreplace
from statistics import median_low

from bzlyard.graph.label import Label

# How far above its even share a shard may go in one pool, to make up for what it lacks in another.
_SLACK = 1.04


def split_tests(
    pools: Mapping[Label, str], times: Mapping[Label, float], count: int
) -> dict[Label, int]:
    """The shard of each test, from 1 to `count`. `pools` has the pool of each.

    Shards get like amounts of time in each pool, and in all. A test with no time is taken to be
    as long as the median of its pool.
    """
    members: dict[str, list[Label]] = defaultdict(list)
    for label, pool in pools.items():
        members[pool].append(label)
    # Whole milliseconds add up alike in any order, and on any machine.
    known = {label: max(1, round(times[label] * 1000)) for label in pools if label in times}
    totals = [0] * count
    shards: dict[Label, int] = {}
    # The pools with the most tests come last, since they can best even out what the others left.
    for pool in sorted(members, key=lambda pool: (len(members[pool]), pool)):
        timed = [known[label] for label in members[pool] if label in known]
        guess = median_low(timed or known.values() or [1])
        weights = {label: known.get(label, guess) for label in members[pool]}
        shards |= _deal(weights, totals)
    return shards


def split_builds(labels: Iterable[Label], count: int) -> dict[Label, int]:
    """Equal runs of the sorted labels: neighbours share most of what must be built for them."""
    ordered = sorted(labels)
    return {label: index * count // len(ordered) + 1 for index, label in enumerate(ordered)}


def _deal(weights: Mapping[Label, int], totals: list[int]) -> dict[Label, int]:
    """Places one pool's tests, the longest first, and adds them to the shards' `totals`."""
    order = sorted(weights, key=lambda label: (-weights[label], label))
    room = _room([weights[label] for label in order], len(totals))
    loads, shards = [0] * len(totals), {}
    for label in order:
        weight = weights[label]
        fitting = [shard for shard, load in enumerate(loads) if load + weight <= room]
        shard = min(fitting, key=totals.__getitem__) if fitting else loads.index(min(loads))
        loads[shard] += weight
        totals[shard] += weight
        shards[label] = shard + 1
    return shards


def _room(descending: Sequence[int], count: int) -> int:
    """How much of a pool one shard may take: about what the fullest would, were there no other."""
    loads = [0] * count
    for weight in descending:
        heapreplace(loads, loads[0] + weight)
    return max(*loads, int(_SLACK * sum(descending) / count))
