"""How executables run on the emulator: graphs, memory, arrays in and out, and release."""

import gc
import os
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import jax.numpy as jnp
import numpy as np
import pytest

import hlokit
from hlokit.backends import gpu
from hlokit.backends.gpu import nvrtc, program
from hlokit.backends.gpu.device import Device
from hlokit.cli import main
from hlokit.ir import HloError, parse_module
from tests.hlokit_tests.gpu import harness
from tests.hlokit_tests.gpu.emulator import emulated_cublas, emulated_cudnn, host_kernels
from tests.hlokit_tests.gpu.emulator import emulated_cupy as cupy
from tests.hlokit_tests.gpu.harness import Sample, module
from tests.hlokit_tests.gpu.samples_libraries import CONVOLUTIONS, NANS, PRODUCTS
from tests.hlokit_tests.gpu.samples_operations import STRUCTURE

emulator = harness.emulator
pytestmark = pytest.mark.usefixtures("emulator")

NEGATE = Sample(module(["f32[8]"], "ROOT r = f32[8] negate(p0)"))
X = np.arange(8, dtype=np.float32)


def events_of(work):
    cupy.events.clear()
    work()
    return list(cupy.events)


def chain(length):
    steps = "\n".join(f"p{i + 1} = f32[8] negate(p{i})" for i in range(length))
    return Sample(module(["f32[8]"], steps), optimize=False)


class Foreign:
    """Another library's array, which offers only DLPack."""

    def __init__(self, host):
        array = cupy.asarray(host)
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def test_launches_replay_as_one_graph_from_the_second_run_on():
    executable, x = chain(3).compile(), cupy.asarray(X)
    runs = [events_of(lambda: executable(x)) for _ in range(3)]
    counts = [[run.count(event) for event in ("kernel", "capture", "replay")] for run in runs]
    assert counts == [[3, 0, 0], [3, 1, 1], [3, 0, 1]]
    assert not {"copy", "wait"} & set(runs[2])


def test_a_graph_is_not_replayed_on_other_arrays():
    executable = NEGATE.compile()
    arrays = [cupy.asarray(X + i) for i in range(20)]
    kept = [executable(array)[0] for array in arrays for _ in range(3)]
    for array in arrays * 3:
        np.testing.assert_array_equal(executable(array)[0].get(), -array.get())
    np.testing.assert_array_equal([y.get() for y in kept[::3]], [-X - i for i in range(20)])


def test_a_thousand_uses_hold_one_binary_and_two_buffers(tmp_path):
    executable = chain(1000).compile()
    assert len(executable.kernels) == 1000
    assert len({kernel.symbol for kernel in executable.kernels}) == 1
    executable.save(tmp_path / "saved")
    data = (tmp_path / "saved").read_bytes()
    assert data.count(b"\x7fELF") == 1
    assert program.decode(data, "saved").scratch == (32, 32)

    gc.collect()
    reloaded = gpu.Executable.load(tmp_path / "saved")
    assert events_of(lambda: (executable(X), reloaded(X))).count("load") == 1
    np.testing.assert_array_equal(reloaded(X)[0], X)


def test_a_counted_loop_updates_in_place_and_never_waits():
    sample = STRUCTURE["a_counted_loop"]
    executable, arguments = sample.compile(), list(map(cupy.asarray, sample.arguments))
    assert "wait" not in events_of(lambda: executable(*arguments))
    steps = program.decode(executable.to_bytes(), "").steps
    (loop,) = (step for step in steps if isinstance(step, program.Repeat))
    assert loop.count == 3
    assert max(step.size for step in loop.body if isinstance(step, program.Copy)) < 5 * 8 * 4


def test_arrays_pass_by_dlpack_with_no_copy():
    executable, results = NEGATE.compile(), []
    assert "copy" not in events_of(lambda: results.extend(executable(Foreign(X))))
    np.testing.assert_array_equal(cupy.from_dlpack(results[0]).get(), -X)


@pytest.mark.parametrize("jitted", [False, True])
def test_holds_another_library_s_array_until_the_work_is_done(monkeypatch, jitted):
    function = hlokit.jit(jnp.negative, backend="gpu") if jitted else NEGATE.compile()
    monkeypatch.setattr(cupy.Event, "done", False)
    argument = Foreign(X)
    function(argument)
    argument = weakref.ref(argument)
    gc.collect()
    assert argument()
    cupy.Event.done = True
    function(cupy.asarray(X))
    assert not argument()


def test_launches_one_by_one_if_a_capture_fails(monkeypatch):
    def invalidated(stream):
        stream.captured = None
        raise cupy.CUDARuntimeError("cudaErrorStreamCaptureInvalidated")

    monkeypatch.setattr(cupy.Stream, "end_capture", invalidated)
    executable, x = NEGATE.compile(), cupy.asarray(X)
    with pytest.warns(RuntimeWarning, match="cannot record a CUDA graph") as warned:
        for _ in range(3):
            np.testing.assert_array_equal(executable(x)[0].get(), -X)
    assert len(warned) == 1


@pytest.mark.parametrize("index", [np.s_[1:9], np.s_[::2]], ids=["misaligned", "strided"])
def test_a_view_that_wide_loads_cannot_read_is_copied(index):
    host = np.arange(16, dtype=np.float32)
    (result,) = NEGATE.compile()(cupy.asarray(host)[index])
    np.testing.assert_array_equal(result.get(), -host[index])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "takes 1 arrays, not 0"),
        ([X[:4]], r"argument 0 is float32 with the shape \(4,\), but the module takes f32\[8\]"),
        ([Foreign(X.view(np.int32))], "argument 0 is int32"),
    ],
)
def test_refuses_wrong_arguments(arguments, message):
    with pytest.raises(HloError, match=message):
        NEGATE.compile()(*arguments)


def test_refuses_an_executable_for_another_architecture():
    with pytest.raises(HloError, match="is for sm_80, but Emulator is sm_90"):
        NEGATE.compile("sm_80")(X)


def test_jit_returns_arrays_where_its_arguments_are():
    function = hlokit.jit(lambda x, by: {"sums": jnp.cumsum(x * by["scale"])}, backend="gpu")
    np.testing.assert_array_equal(function(X, {"scale": X})["sums"], (X * X).cumsum())
    on_device = function(X, by={"scale": Foreign(X)})["sums"]
    np.testing.assert_array_equal(on_device.get(), (X * X).cumsum())


@pytest.mark.parametrize("saved", [False, True])
def test_hlokit_run(tmp_path, monkeypatch, capsys, saved):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m").write_text(NEGATE.hlo)
    np.savez("in.npz", X)
    if saved:
        assert main(["compile", "m", "--arch", "sm_90", "--output", "m"]) == 0
        assert main(["run", "m"]) == 2
        assert "run it with --backend gpu" in capsys.readouterr().err
    assert main("run m --inputs in.npz --output out.npz --backend gpu --profile".split()) == 0
    np.testing.assert_array_equal(np.load("out.npz")["arr_0"], -X)
    assert capsys.readouterr().err.splitlines()[1].split()[:3] == ["r", "loop", "1"]


def test_threads_and_streams_share_an_executable():
    executable = chain(3).compile()

    def run(i):
        with cupy.Stream(non_blocking=True):
            return executable(X + i)[0]

    results = []
    with ThreadPoolExecutor(4) as pool:
        assert "wait for event" in events_of(lambda: results.extend(pool.map(run, range(40))))
    np.testing.assert_array_equal(results, [-X - i for i in range(40)])


def test_cudnn_is_not_left_with_a_stream_that_is_gone():
    sample = CONVOLUTIONS["bias_and_relu"]
    with cupy.Stream():
        sample.check(sample.compile())
    sample.check(sample.compile())


def test_indexes_past_32_bits():
    """Only the pages that are touched take memory."""
    size, start = 2**32 + 64, 2**32 + 16
    hlo = module(
        [f"u8[{size}]", "s64[]"],
        f"""rows = u8[{size // 16},16] reshape(p0)
        flipped = u8[16,{size // 16}] transpose(rows), dimensions={{1,0}}
        zero = s64[] constant(0)
        ROOT r = u8[16,1] dynamic-slice(flipped, zero, p1), dynamic_slice_sizes={{16,1}}""",
    )
    huge = cupy.ndarray((size,), np.uint8, cupy.MemoryPointer(size))
    cupy.view(huge.data.ptr + start, np.uint8, (16,))[:] = range(16)
    (result,) = Sample(hlo).compile()(huge, start // 16)
    np.testing.assert_array_equal(result.get()[:, 0], range(16))


@pytest.mark.parametrize(
    ("distribution", "mean", "deviation"), [("uniform", 3, 2 / 12**0.5), ("normal", 2, 4)]
)
def test_rng_draws_anew_on_each_run(distribution, mean, deviation):
    body = f"ROOT r = f32[40000] rng(p0, p1), distribution=rng_{distribution}"
    executable = Sample(module(["f32[]", "f32[]"], body)).compile()
    draws = [executable(2, 4)[0] for _ in range(3)]
    assert not np.array_equal(draws[1], draws[2])
    np.testing.assert_allclose([np.mean(draws), np.std(draws)], [mean, deviation], 0.05)


def test_says_so_when_cublas_has_no_algorithm(monkeypatch):
    monkeypatch.setattr(emulated_cublas.Library, "declines", True)
    sample = PRODUCTS["scale_bias_and_residual"]
    with pytest.warns(RuntimeWarning, match="cuBLAS has no algorithm"):
        assert "kernel" in events_of(lambda: sample.check(sample.compile()))


def test_a_graph_that_cudnn_declines_runs_as_a_convolution_and_a_kernel(monkeypatch):
    sample = CONVOLUTIONS["bias_and_relu"]
    monkeypatch.setattr(emulated_cudnn, "MAX_OPERATIONS", 1)
    events = events_of(lambda: sample.check(sample.compile()))
    assert [event for event in events if event in ("cudnn", "kernel")] == ["cudnn", "kernel"]
    monkeypatch.setattr(emulated_cudnn, "MAX_OPERATIONS", 0)
    with pytest.warns(RuntimeWarning, match="cuDNN has no algorithm"):
        sample.check(sample.compile())


@pytest.mark.parametrize("name", ["product_relu", "product_relu_narrowed", "convolution_relu"])
def test_a_library_s_relu_is_used_only_if_it_keeps_nan(monkeypatch, name):
    sample, library = NANS[name], "cublas" if name.startswith("product") else "cudnn"

    def launches():
        executable = sample.compile()
        sample.check(executable)
        events = events_of(lambda: sample.check(executable))
        return [event for event in events if event in (library, "kernel")]

    assert launches() == [library]
    monkeypatch.setattr(emulated_cublas.Library, "drops_nan", True)
    monkeypatch.setattr(
        emulated_cudnn, "PLANS", [emulated_cudnn.Plan(0, {}, True, 0, 1, "drops NaN")]
    )
    assert launches() == [library, "kernel"]


def _used_twice():
    sample = PRODUCTS["bias_along_rows"]
    executable, arguments = sample.compile(), list(map(cupy.asarray, sample.arguments))
    executable(*arguments)
    executable(*arguments)
    return executable


def _first(events, *wanted):
    return [events.index(event) for event in wanted]


def test_an_executable_in_a_cycle_is_released_in_order():
    gc.collect()
    executable = _used_twice()
    executable.cycle = executable
    del executable
    events = events_of(gc.collect)
    order = _first(
        events, "synchronize", "destroy graph", "destroy cublas MatmulDesc", "unload", "free"
    )
    assert order == sorted(order)


def test_release_waits_for_a_capture_to_end():
    gc.collect()
    held, device = [_used_twice()], Device.current()

    def collect_while_capturing():
        with device.use():
            device.capture(held.clear)

    order = _first(events_of(collect_while_capturing), "capture", "synchronize", "unload")
    assert order == sorted(order)


_EXITING = """
import atexit, sys, numpy, pytest
from hlokit.backends import gpu
from hlokit.ir import parse_module
from tests.hlokit_tests.gpu import harness
harness.install_emulator(pytest.MonkeyPatch())
atexit.register(lambda: print(*harness.emulated_cupy.events, sep=","))
executable = gpu.Executable.load(sys.argv[1])
executable.cycle = executable
for _ in range(3):
    executable(*(numpy.ones(s.dims, s.numpy_dtype) for s in executable.parameter_shapes))
harness.emulated_cupy.events.clear()
"""


def test_exit_releases_in_order_and_prints_no_error(tmp_path):
    CONVOLUTIONS["shared_bias"].compile().save(tmp_path / "saved")
    command = [sys.executable, "-X", "dev", "-c", _EXITING, tmp_path / "saved"]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=200)
    assert (done.returncode, done.stderr) == (0, "")
    events = done.stdout.strip().split(",")
    order = _first(events, "synchronize", "destroy graph", "free", "destroy cudnn")
    assert order == sorted(order)


_FAULTS = {
    "out[threadIdx.x + 4] = 0;": "illegal address",
    "store_vec(out + 1, load_vec<4>(out));": "misaligned",
    "SHARED(f32, s, 4); s[threadIdx.x] = 0;": "out of bounds",
    "if (threadIdx.x) __syncthreads();": "only some threads",
}


def test_the_emulator_catches_faults():
    form = '#include "types.cuh"\nextern "C" __global__ void fault{}(f32* out) {{ {} }}'
    sources = {f"fault{i}": form.format(i, body) for i, body in enumerate(_FAULTS)}
    nvrtc.KERNELS.get_all(sources, "sm_90")
    memory = cupy.MemoryPointer(32 * 4)
    for symbol, message in zip(sources, _FAULTS.values(), strict=True):
        assert message in host_kernels.launch(symbol, 1, 32, [memory.ptr])


def test_saving_keeps_a_link_and_the_mode_of_its_target(tmp_path):
    executable = gpu.compile_module(parse_module(NEGATE.hlo), "sm_90")
    target, link = tmp_path / "target", tmp_path / "link"
    target.touch(0o600)
    link.symlink_to(target)
    executable.save(link)
    assert link.is_symlink()
    assert (target.read_bytes(), target.stat().st_mode & 0o777) == (executable.to_bytes(), 0o600)
    with pytest.raises(HloError, match="cannot write"):
        executable.save(".")
