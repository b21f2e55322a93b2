import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bzlyard.pools.estimate import makespan, workers_for
from tests.bzlyard_tests.history.runs import open_store, record, result, run
from tests.support.cli import run_cli
from tests.support.trees import write_tree

BUILD = """\
ON_GPU = {"test.Pool": "gpu"}
cc_test(name = "emitter", tags = ["gpu"], exec_properties = ON_GPU)
cc_test(name = "kernel", tags = ["requires-gpu"], exec_properties = ON_GPU, shard_count = 2)
cc_test(name = "pair", tags = ["multi_gpu"], exec_properties = {"test.Pool": "multi_gpu"})
cc_test(name = "plain")
cc_test(name = "here", tags = ["local"])
cc_test(name = "never", tags = ["manual"])
"""
POLICY = """\
version: 1
pools:
  default: {workers: 2, cost: 6}
  gpu: {properties: {Pool: gpu}, gpus: 1, workers: 1, cost: 60}
  multi_gpu: {properties: {Pool: multi_gpu}, gpus: 4, cost: 120}
"""
MINUTES = {"emitter": 3, "kernel": 10, "pair": 1, "plain": 2}


def report(minutes):
    passed = {"status": "passed", "attempts": [{"status": "passed"}]}
    tests = [passed | {"label": f"//:{k}", "seconds": 60 * v} for k, v in minutes.items()]
    return json.dumps({"version": 1, "tests": tests})


@pytest.fixture
def root(tmp_path):
    files = {"WORKSPACE": "", "BUILD": BUILD, "rbe/pools.yaml": POLICY, "t.json": report(MINUTES)}
    return write_tree(tmp_path, files)


def estimate(root, *args):
    return run_cli("-C", root, "pools", "estimate", *args)


def figures(root, *args):
    found = estimate(root, "--times=t.json", "--format=json", *args).json()["estimates"]
    return [(e["policy"], e["gpu_minutes"], e["wall_minutes"], e["cost"]) for e in found]


def test_by_default_it_compares_what_is_declared_with_the_policy(root):
    assert figures(root) == [("declared", 17, 13, 15.2), ("rbe/pools.yaml", 14, 10, 12.5)]
    text = estimate(root, "--times=t.json").stdout
    assert "GPU minutes -17.6%, wall time -23.1%, cost -17.8%." in text


def test_more_workers_take_the_shards_side_by_side(root):
    write_tree(root, {"wide.yaml": POLICY.replace("workers: 1", "workers: 9")})
    assert figures(root, "--policy=wide.yaml")[1] == ("wide.yaml", 14, 5, 12.5)
    assert figures(root, "--policy=builtin", "--policy=wide.yaml")[0] == ("builtin", 12, 10, 0)


def test_a_test_with_no_time_takes_the_median_and_is_counted(root):
    write_tree(root, {"t.json": report({"emitter": 3, "pair": 1, "plain": 2})})
    assert figures(root)[1][1] == 2 + 4
    assert figures(root, "--default-seconds=30")[1][1] == 0.5 + 4
    assert "3 of 4 tests have a recorded time" in estimate(root, "--times=t.json").stdout


def test_a_policy_that_drops_tests_does_not_look_cheap(root):
    write_tree(root, {"cpu.yaml": "version: 1\npools: {default: {}}\n"})
    result = estimate(root, "--times=t.json", "--policy=cpu.yaml")
    assert (result.code, "no pool can run 2 tests" in result.stderr) == (2, True)


@pytest.mark.parametrize(
    ("args", "error"),
    [
        ([], "none of these tests has a recorded time"),
        (["--policy=absent.yaml"], "absent.yaml: cannot read"),
        (["--times=BUILD"], "not a report.json"),
        (["--default-seconds=nan"], "expected a number of seconds"),
        (["--policy=builtin"] * 3, "once or twice"),
        (["//:here"], "no test that may run remotely"),
    ],
)
def test_refusals(root, args, error):
    result = estimate(root, *args)
    assert (result.code, error in result.stderr) == (2, True)


@given(st.lists(st.integers(0, 1000), min_size=1, max_size=30), st.integers(1, 40))
def test_the_wall_time_lies_within_the_bounds_of_list_scheduling(runs, workers):
    even = sum(runs) / workers
    assert max(even, *runs) <= makespan(runs, workers) <= even + max(runs)


def test_times_come_from_the_history_and_pools_are_sized_for_a_wall_time(root):
    timed = (result(f"//:{name}", seconds=60 * minutes) for name, minutes in MINUTES.items())
    record(open_store(root / "h.sqlite"), run("c", *timed))
    found = estimate(root, "--history=h.sqlite", "--wall-time=5m", "--format=json").json()
    needed = [{p["name"]: p["workers_needed"] for p in e["pools"]} for e in found["estimates"]]
    assert [(pools["default"], pools["gpu"]) for pools in needed] == [(1, 3), (1, 2)]
    text = estimate(root, "--history=h.sqlite", "--wall-time=240s").stdout
    assert "gpu needs 2 workers (it has 1), and still takes 5 min 0 s" in text
    assert "default needs 2 workers (it has 2)\n" in text
    assert "such as 90s" in estimate(root, "--wall-time=15").stderr


@given(st.lists(st.integers(0, 100), min_size=1, max_size=30), st.integers(1, 500))
def test_the_workers_needed_suffice_and_one_fewer_does_not(runs, wanted):
    needed, limit = workers_for(runs, wanted), max(wanted, *runs)
    assert makespan(runs, needed) <= limit
    assert needed == 1 or makespan(runs, needed - 1) > limit
