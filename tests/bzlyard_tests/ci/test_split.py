import random
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bzlyard.ci.split import split_builds, split_tests

_TESTS = st.dictionaries(
    st.integers(0, 200).map("//:t{}".format),
    st.tuples(st.sampled_from(["", "cpu", "gpu"]), st.none() | st.floats(0, 1e4)),
    max_size=60,
)


def loads(shards, times, count, labels):
    totals = [0.0] * count
    for label in labels:
        totals[shards[label] - 1] += times[label]
    return totals


@given(_TESTS, st.integers(1, 12), st.randoms(use_true_random=False))
def test_each_test_has_one_shard_whatever_the_order_and_the_other_times(tests, count, rng):
    pools = {label: pool for label, (pool, _) in tests.items()}
    times = {label: seconds for label, (_, seconds) in tests.items() if seconds is not None}
    shards = split_tests(pools, times, count)
    assert shards.keys() == pools.keys()
    assert set(shards.values()) <= set(range(1, count + 1))
    shuffled = dict(rng.sample(sorted(pools.items()), len(pools)))
    assert split_tests(shuffled, {"//:unselected": 1e6, **times}, count) == shards


@given(_TESTS, st.integers(1, 12))
def test_no_shard_has_more_of_a_pool_than_its_share_and_one_test(tests, count):
    pools = {label: pool for label, (pool, _) in tests.items()}
    times = {label: round(seconds or 0) + 1 for label, (_, seconds) in tests.items()}
    shards = split_tests(pools, times, count)
    for pool in set(pools.values()):
        members = [label for label in pools if pools[label] == pool]
        found = loads(shards, times, count, members)
        assert max(found) <= 1.04 * sum(found) / count + max(times[label] for label in members)


@given(_TESTS, st.integers(1, 12))
def test_without_times_the_shards_differ_by_one_test_at_most(tests, count):
    sizes = Counter(split_tests({k: pool for k, (pool, _) in tests.items()}, {}, count).values())
    every = [sizes[shard] for shard in range(1, count + 1)]
    assert max(every) - min(every) <= 1


@pytest.mark.parametrize("seed", range(5))
def test_heavy_tailed_times_are_balanced_in_all_and_in_each_pool(seed):
    rng = random.Random(seed)
    names = ["cpu"] * 4800 + ["gpu"] * 640 + ["multi_gpu"] * 60
    pools = {f"//:t{number}": pool for number, pool in enumerate(names)}
    times = {label: min(3600, 2 * rng.paretovariate(0.9)) for label in pools}
    shards = split_tests(pools, times, 8)
    assert max(loads(shards, times, 8, pools)) <= 1.05 * sum(times.values()) / 8
    for pool in set(names):
        own = {label: times[label] for label in pools if pools[label] == pool}
        bound = max(sum(own.values()) / 8, *own.values())
        assert max(loads(shards, times, 8, own)) <= 1.05 * bound


def test_builds_of_one_package_stay_together():
    labels = [f"//{package}:{name}" for name in "xy" for package in "abc"]
    assert [split_builds(labels, 3)[label] for label in labels] == [1, 2, 3, 1, 2, 3]
