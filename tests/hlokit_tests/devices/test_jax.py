"""What JAX exports for several devices gives what XLA computes on eight host devices."""

import os
import pickle
import subprocess
import sys

import numpy as np
import pytest

from hlokit import devices
from hlokit.devices import ArraySpec, ShardedArray
from tests.hlokit_tests.devices import jax_programs
from tests.hlokit_tests.support.oracle import assert_close


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    path = tmp_path_factory.mktemp("jax") / "programs.pickle"
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, jax_programs.__file__, path]
    subprocess.run(command, check=True, env=environment, timeout=280)
    return pickle.loads(path.read_bytes())


@pytest.mark.parametrize("form", ["shardy", "gspmd"])
@pytest.mark.parametrize("name", ["collectives", "shard_maps", "nested", "training_step", "pmap"])
def test_whole_arrays(exported, name, form):
    case = exported[name]
    for optimize in (False, True):
        program = devices.load(case[form], optimize=optimize)
        assert program.topology.partitions == 8
        assert_close(program(*case["inputs"]), case["expected"])


def test_jit_runs_shard_map_and_pmap(exported):
    for case in exported.values():
        assert_close(case["jit"], case["expected"])


def test_what_xla_has_compiled_runs_device_by_device(exported):
    case = exported["collectives"]
    spec = ArraySpec.parse("f32[16,32]", "{devices=[2,4]<=[8]}", range(8))
    shards = np.stack(ShardedArray.split(case["inputs"][0], spec).shards)
    assert_close(devices.load(case["compiled"])(shards), case["shards"])
