"""`hlokit compile` and the kernel cache, with neither a device nor the emulator."""

import json
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from hlokit.backends import gpu
from hlokit.backends.gpu import lowering, nvrtc, support
from hlokit.cli import main
from hlokit.interpreter import evaluator
from hlokit.ir import HloError
from tests.hlokit_tests.gpu.harness import module
from tests.hlokit_tests.gpu.samples_kernels import REDUCTIONS, SCANS
from tests.hlokit_tests.gpu.samples_libraries import CONVOLUTIONS

SOFTMAX = REDUCTIONS["softmax_ragged"].hlo
SOURCE = 'extern "C" __global__ void empty() {}'


@pytest.fixture(autouse=True)
def _no_device(tmp_path, monkeypatch):
    monkeypatch.setenv("HLOKIT_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setitem(sys.modules, "cupy", None)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def hlokit(tmp_path, capsys):
    def run(hlo, arguments):
        (tmp_path / "m.hlo").write_text(hlo)
        command, *rest = arguments.split()
        return main([command, "m.hlo", *rest]), *capsys.readouterr()

    return run


def launches(hlokit, hlo, arch="sm_90"):
    code, out, _ = hlokit(hlo, f"compile --backend gpu --arch {arch} --format json")
    assert code == 0
    return json.loads(out)["kernels"]


def test_two_convolutions_with_a_shared_bias_are_two_launches(hlokit):
    found = launches(hlokit, CONVOLUTIONS["shared_bias"].hlo)
    assert [(k["kind"], k["binary_bytes"]) for k in found] == [("cudnn", 0)] * 2


@pytest.mark.parametrize("arch", ["sm_75", "sm_90", "sm_100"])
def test_lists_each_launch_with_its_binary(hlokit, arch):
    for hlo, kind in [(SOFTMAX, "row"), (SCANS["bf16"].hlo, "scan")]:
        (kernel,) = launches(hlokit, hlo, arch)
        assert kernel["name"] and kernel["kind"] == kind and kernel["binary_bytes"] > 1000


def test_compiles_asynchronous_ops_as_run_does(hlokit):
    callee = "f { p = f32[2] parameter(0)  ROOT n = f32[2] negate(p) }"
    body = """start = ((f32[2]), f32[2], u32[]) async-start(p0), calls=f
        ROOT done = f32[2] async-done(start)"""
    assert [k["kind"] for k in launches(hlokit, module(["f32[2]"], body, callee))] == ["loop"]


def test_prints_a_table_the_module_or_the_source(hlokit):
    assert "launches: 1, binaries: 1" in hlokit(SOFTMAX, "compile --arch sm_90")[1]
    assert 'tile_size="2000"' in hlokit(SCANS["bf16"].hlo, "compile --arch sm_90 --format hlo")[1]
    assert "load_vec<8>" in hlokit(SOFTMAX, "compile --arch sm_90 --format cuda")[1]


@pytest.mark.parametrize(
    ("body", "arguments", "message"),
    [
        ("r = f32[] negate(p0)", "compile --arch sm_1", "choose one of sm_75"),
        ("r = f32[] negate(p0)", "compile --arch=--help", "cannot compile for '--help'"),
        ("r = f32[] negate(p0)", "compile", "--arch sm_90"),
        ("r = f32[] negate(p0)", "run --backend gpu", "pip install '.[gpu]'"),
        ("r = f32[] negate(p0)", "compile --arch sm_90 --output no/x", "cannot write no/x"),
        ("r = f32[] negate(p0)", "compile --arch sm_90 --flag scan_tile_size=0", "positive"),
        (
            'r = f32[] custom-call(p0), custom_call_target="Mine"',
            "run --backend gpu",
            "'Mine' is not",
        ),
        ("r = u64[2] rng-get-and-update-state(), delta=1", "compile --arch sm_90", "m.hlo:5:"),
        ("r = f32[99999999,99999999] broadcast(p0), dimensions={}", "compile --arch sm_90", "2^48"),
        ("r = f32[9999999,9999999] broadcast(p0), dimensions={}", "compile --arch sm_90", "blocks"),
    ],
)
def test_explains_what_it_cannot_do(hlokit, body, arguments, message):
    code, out, err = hlokit(module(["f32[]"], body), arguments)
    assert (code, out) == (2, "") and message in err


def test_multiplies_and_adds_are_not_fused():
    def binary(expression):
        source = f'extern "C" __global__ void k(float* x) {{ x[0] = {expression}; }}'
        return nvrtc.compile_source(source, "sm_90")

    assert binary("x[0] * x[1] + x[2]") == binary("__fadd_rn(__fmul_rn(x[0], x[1]), x[2])")


def test_has_every_op_that_the_cpu_back_end_runs():
    on_cpu = {*evaluator.KERNELS, *(f"custom-call {name}" for name in evaluator.CUSTOM_CALLS)}
    assert on_cpu - set(lowering.RULES) == support.EXPANDED


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[:-1], "damaged"),
        (lambda data: data[:12], "damaged"),
        (lambda data: data[:500] + bytes([data[500] ^ 1]) + data[501:], "damaged"),
        (lambda data: data[:12] + b"\x09" + data[13:], "of version 9"),
        (lambda data: b"HloModule m", "not a GPU executable"),
    ],
)
def test_refuses_a_bad_executable(hlokit, tmp_path, damage, message):
    assert hlokit(SOFTMAX, "compile --arch sm_90 --output saved")[0] == 0
    (tmp_path / "saved").write_bytes(damage((tmp_path / "saved").read_bytes()))
    with pytest.raises(HloError, match=message):
        gpu.Executable.load("saved")


def counting_cache(calls):
    return nvrtc.KernelCache(lambda *key: calls.append(key) or nvrtc.compile_source(*key))


def test_threads_wait_for_one_compilation():
    calls, together = [], threading.Barrier(8)
    cache = counting_cache(calls)

    def get(_):
        together.wait()
        return cache.get(SOURCE, "sm_90")

    with ThreadPoolExecutor(8) as pool:
        binaries = list(pool.map(get, range(8)))
    assert len(calls) == 1 and all(binary is binaries[0] for binary in binaries)


def test_the_disk_cache_is_keyed_on_the_architecture_and_survives_damage(tmp_path):
    calls = []
    binary = counting_cache(calls).get(SOURCE, "sm_90")
    assert counting_cache(calls).get(SOURCE, "sm_90") == binary and len(calls) == 1
    (stored,) = (tmp_path / "cache" / "kernels").iterdir()
    stored.write_bytes(stored.read_bytes()[:-9])
    assert counting_cache(calls).get(SOURCE, "sm_90") == binary and len(calls) == 2
    assert counting_cache(calls).get(SOURCE, "sm_80") != binary


def test_a_cache_that_cannot_be_written_or_a_failure_does_no_harm(tmp_path):
    (tmp_path / "cache").write_text("a file")
    calls = []
    cache = counting_cache(calls)
    assert cache.get(SOURCE, "sm_90").startswith(b"\x7fELF")
    for _ in range(2):
        with pytest.raises(HloError, match=r"(?s)NVRTC rejected.*error"):
            cache.get("not C++", "sm_90")
    assert len(calls) == 3
