"""All that the emulator runs, and full-size work, on a real GPU."""

import dataclasses
import os
import subprocess
import sys
from importlib import import_module

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import hlokit
from hlokit.backends import gpu
from hlokit.backends.gpu import nvrtc
from hlokit.backends.gpu.device import Device
from hlokit.ir import Shape, parse_module, print_module
from hlokit.passes import Flags
from tests.hlokit_tests.gpu import (
    harness,
    samples_jax,
    samples_kernels,
    samples_libraries,
    samples_operations,
)
from tests.hlokit_tests.gpu.samples_kernels import (
    affine_scan,
    reduce,
    scan,
    softmax,
    sort,
    top_k,
    transpose,
)
from tests.hlokit_tests.gpu.samples_libraries import biased, built, conv, gelu, relu

device = harness.device
pytestmark = [
    pytest.mark.usefixtures("device"),
    pytest.mark.filterwarnings("error:.*no algorithm", "error:cannot record"),
]

SAMPLES = samples_kernels.SAMPLES | samples_operations.SAMPLES | samples_libraries.SAMPLES
# JAX only traces here, and would otherwise take most of the GPU's memory.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


@pytest.fixture(scope="module", autouse=True)
def cupy(device):
    module = import_module("cupy")
    if "HLOKIT_TEST_SANITIZING" in os.environ:
        module.cuda.set_allocator(None)  # A pool would hide an overrun.
    return module


def test_basic_copy():
    gpu_device, host = Device.current(), np.arange(99, dtype=np.int32)
    with gpu_device.use():
        source, target = gpu_device.upload(host), gpu_device.allocate(host.nbytes)
        gpu_device.copy(target.ptr, source.ptr, host.nbytes)
        np.testing.assert_array_equal(gpu_device.download(target.ptr, Shape("s32", (99,))), host)


def test_basic_load_and_launch():
    gpu_device = Device.current()
    source = 'extern "C" __global__ void count(int* out) { out[threadIdx.x] = threadIdx.x; }'
    with gpu_device.use():
        kernel = gpu_device.load("count", nvrtc.compile_source(source, gpu_device.arch))
        memory = gpu_device.allocate(32 * 4)
        kernel(1, 32, [memory.ptr])
        result = gpu_device.download(memory.ptr, Shape("s32", (32,)))
    np.testing.assert_array_equal(result, range(32))


@pytest.mark.parametrize("name", ["dot-plain", "conv-feature_groups"])
def test_basic_library_call(name):
    SAMPLES[name].check(SAMPLES[name].compile())


@pytest.mark.parametrize("name", SAMPLES)
def test_sample(name):
    SAMPLES[name].check(SAMPLES[name].compile(), runs=3)


@pytest.mark.parametrize("name", samples_jax.NAMES)
def test_jax_program(name):
    sample = samples_jax.sample(name)
    sample.check(sample.compile(), runs=3)


def _normal(*dims):
    return np.random.default_rng(0).standard_normal(dims, np.float32)


_LARGE = {
    "scan": lambda: scan("s32", (2**26 + 4,), 0),
    "scan_of_rows": lambda: scan("s32", (8192, 8192), 1, reverse=True),
    "scan_of_columns": lambda: affine_scan((40001, 100), 0, kinds="scan scan"),
    "scan_in_order": lambda: affine_scan((2**22 + 1,), 0, dtype="u64"),
    "top_k": lambda: top_k("f32", (1024, 65536), 40, _normal(1024, 65536)),
    "top_k_split": lambda: top_k("f32", (64, 131072), 50, _normal(64, 131072), kinds="topk topk"),
    "sort": lambda: sort((2**20 + 3,), 0),
    "sum": lambda: reduce("s32", (2**26,), [0], kinds="reduce reduce"),
    "softmax": lambda: softmax("f32", 8192, 8192),
    "transpose": lambda: transpose("f16", (8, 1000, 2049), (0, 2, 1)),
    "product": lambda: built(
        lambda b, x, w, c: gelu(b, biased(b, b.matmul(x, w), c)),
        *(("bf16", 1024, 1024), ("bf16", 1024, 1024), ("bf16", 1024)),
    ),
    "convolution": lambda: built(
        lambda b, x, w, c: relu(b, biased(b, conv(b, x, w), c)),
        *(("f16", 32, 56, 56, 64), ("f16", 64, 3, 3, 64), ("f16", 64)),
    ),
}


@pytest.mark.parametrize("name", _LARGE)
def test_full_size(name):
    sample = _LARGE[name]()
    sample.check(sample.compile(), runs=3)


def test_indexes_past_32_bits(cupy):
    x = cupy.ones(2**32 + 32, np.uint8)
    sums = hlokit.jit(lambda x: jnp.cumsum(x + x, dtype=jnp.uint8), backend="gpu")(x)
    np.testing.assert_array_equal(sums[-32:].get(), np.arange(2, 66, 2))


@pytest.mark.parametrize("name", ["shared_bias", "bias_and_relu", "channels_first"])
def test_an_autotuned_plan_survives_printing_and_reloading(name, tmp_path):
    sample = samples_libraries.CONVOLUTIONS[name]
    text = print_module(gpu.prepare(parse_module(sample.hlo), Flags.parse(["gpu_autotune"])))
    assert '"cudnn_plan"' in text
    dataclasses.replace(sample, hlo=text).compile().save(tmp_path / "saved")
    sample.check(gpu.Executable.load(tmp_path / "saved"), runs=3)


def test_arrays_stay_on_the_device(cupy):
    double, x = hlokit.jit(lambda x: 2 * x, backend="gpu"), cupy.arange(65, dtype=np.float32)
    with cupy.cuda.Stream():
        for view in (x, x[1:], x[::2]) * 3:
            np.testing.assert_array_equal(cupy.from_dlpack(double(view)).get(), 2 * view.get())


@pytest.mark.parametrize("dtype", ["bf16", "f8e4m3fn", "s4"])
def test_a_type_that_numpy_lacks_stays_on_the_device(cupy, dtype):
    sample = harness.Sample(harness.module(["f32[9]"], f"ROOT r = {dtype}[9] convert(p0)"))
    back = harness.Sample(harness.module([f"{dtype}[9]"], "ROOT r = f32[9] convert(p0)"))
    x = np.arange(-4, 5, dtype=np.float32)
    (result,) = back.compile()(*sample.compile()(cupy.asarray(x)))
    np.testing.assert_array_equal(result.get(), x)


def test_takes_and_gives_torch_tensors_by_dlpack():
    torch = pytest.importorskip("torch", reason="needs PyTorch")
    sums = hlokit.jit(jnp.cumsum, backend="gpu")(torch.ones(1000, device="cuda"))
    np.testing.assert_array_equal(torch.from_dlpack(sums).cpu(), np.arange(1, 1001))


def test_takes_and_gives_jax_arrays_by_dlpack():
    if jax.default_backend() != "gpu":
        pytest.skip("needs JAX's CUDA plug-in")
    result = jnp.from_dlpack(hlokit.jit(jnp.cumsum, backend="gpu")(jnp.arange(99)))
    np.testing.assert_array_equal(result, np.arange(99).cumsum())


_EXITING = """
from tests.hlokit_tests.gpu.samples_libraries import SAMPLES
held = [(s, s.compile()) for s in (SAMPLES["conv-shared_bias"], SAMPLES["dot-almost_gelu"])]
held.append(held)
for sample, executable in held[:2]:
    sample.check(executable, runs=3)
"""


def test_exit_prints_no_error():
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-c", _EXITING]
    done = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert (done.returncode, done.stderr) == (0, "")
