"""The autotuner, against the emulator's engines: some are slow, and the fastest are wrong."""

import dataclasses
import json

import pytest

from hlokit.backends import gpu
from hlokit.cli import main
from hlokit.ir import HloError, parse_module, print_module
from hlokit.passes import Flags
from tests.hlokit_tests.gpu import harness
from tests.hlokit_tests.gpu.emulator import emulated_cudnn as cudnn
from tests.hlokit_tests.gpu.samples_libraries import CONVOLUTIONS

emulator = harness.emulator
HALF, SINGLE = CONVOLUTIONS["bias_and_relu"], CONVOLUTIONS["feature_groups"]
_, HEURISTIC, EXACT_HEURISTIC, WRONG, FASTEST, SILENT, FASTEST_EXACT = cudnn.PLANS


@pytest.fixture(autouse=True)
def results_file(emulator, tmp_path, monkeypatch):
    monkeypatch.setenv("HLOKIT_CACHE_DIR", str(tmp_path))
    return tmp_path / "autotune-v1.json"


def tuned(sample, *flags):
    module = gpu.prepare(parse_module(sample.hlo), Flags.parse(["gpu_autotune", *flags]))
    return dataclasses.replace(sample, hlo=print_module(module))


def record(sample):
    return parse_module(sample.hlo).entry.root.backend_config["cudnn_plan"]


def plans_run(work):
    cudnn.executed.clear()
    work()
    return list(cudnn.executed)


def test_with_no_record_the_heuristic_chooses():
    assert plans_run(lambda: HALF.check(HALF.compile()))[-1] == HEURISTIC
    assert plans_run(lambda: SINGLE.check(SINGLE.compile())) == [EXACT_HEURISTIC]


def test_records_all_about_the_fastest_right_plan():
    assert record(tuned(HALF)) == {
        "version": 1,
        "engine": 0,
        "knobs": {"STAGES": 3, "TILE_SIZE": 4},
        "tensor_ops": True,
        "workspace_bytes": 8192,
    }


@pytest.mark.parametrize(
    ("sample", "flags", "winner"),
    [(HALF, [], FASTEST), (SINGLE, [], FASTEST_EXACT), (SINGLE, ["gpu_tf32"], FASTEST)],
)
def test_the_record_is_what_runs_after_printing_parsing_and_reloading(
    tmp_path, sample, flags, winner
):
    sample = tuned(sample, *flags)
    assert record(sample)["tensor_ops"] == winner.tensor_ops
    sample.compile().save(tmp_path / "saved")
    reloaded = gpu.Executable.load(tmp_path / "saved")
    assert plans_run(lambda: sample.check(reloaded, runs=3))[-3:] == [winner] * 3


def test_equal_convolutions_are_timed_once():
    assert plans_run(lambda: tuned(CONVOLUTIONS["shared_bias"])).count(WRONG) == 1


def test_results_persist_for_one_device_and_library(results_file, monkeypatch):
    first = tuned(HALF)
    stored = json.loads(results_file.read_text())
    assert (stored["version"], list(stored["plans"])) == (1, ["Emulator (sm_90), cuDNN 91900"])
    assert plans_run(lambda: tuned(HALF)) == []
    assert tuned(HALF) == first
    device = harness.Device.current()
    monkeypatch.setattr(device.cudnn, "version", 92000)
    assert plans_run(lambda: tuned(HALF))
    monkeypatch.setattr(device, "name", "Another")
    assert plans_run(lambda: tuned(HALF))
    assert len(json.loads(results_file.read_text())["plans"]) == 3


@pytest.mark.parametrize("text", ["", "[1]", '{"version": 2, "plans": {}}'])
def test_a_file_that_cannot_be_used_is_rebuilt(results_file, text):
    results_file.write_text(text)
    assert record(tuned(HALF))["engine"] == FASTEST.engine
    assert json.loads(results_file.read_text())["version"] == 1


def test_refuses_when_every_plan_is_wrong(monkeypatch):
    monkeypatch.setattr(cudnn, "PLANS", [WRONG, SILENT])
    with pytest.raises(HloError, match="none of cuDNN's 2 plans gave the right result"):
        tuned(CONVOLUTIONS["shared_bias"])


def test_passes_over_a_plan_whose_relu_drops_nan(monkeypatch):
    monkeypatch.setattr(cudnn, "PLANS", [FASTEST._replace(flaw="drops NaN"), HEURISTIC])
    assert record(tuned(HALF))["knobs"] == {"TILE_SIZE": 1}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"tensor_ops":true', '"tensor_ops":false', "cannot run the recorded plan"),
        ('"engine":0', '"engine":77', "cannot run the recorded plan"),
        ('"STAGES"', '"UNHEARD_OF"', "cannot run the recorded plan"),
        (":8192", ":16", "needs a workspace of 8192 bytes"),
        ('"engine":0,', "", "cudnn_plan is malformed"),
        ('"version":1', '"version":2', "not of version 1"),
    ],
)
def test_a_record_that_cannot_be_followed_is_an_error(old, new, message):
    sample = tuned(HALF)
    changed = dataclasses.replace(sample, hlo=sample.hlo.replace(old, new))
    with pytest.raises(HloError, match=message):
        changed.compile()(*HALF.arguments)


def test_hlokit_compile_prints_the_tuned_module(tmp_path, capsys):
    (tmp_path / "m.hlo").write_text(HALF.hlo)
    assert main(["compile", str(tmp_path / "m.hlo"), "--autotune", "--format", "hlo"]) == 0
    assert '"cudnn_plan":{"version":1,"engine":0' in capsys.readouterr().out
    assert main(["compile", str(tmp_path / "m.hlo"), "--autotune", "--arch", "sm_80"]) == 2
    assert "cannot autotune for sm_80" in capsys.readouterr().err
