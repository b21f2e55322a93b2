"""Runs the GPU back end on the emulator or on a device, and compares it with the CPU back end."""

import contextlib
import functools
import sys
from dataclasses import dataclass

import numpy as np
import pytest

import hlokit
from hlokit.backends import gpu
from hlokit.backends.gpu import cublas, libraries, nvrtc
from hlokit.backends.gpu.device import Device
from hlokit.ir import HloError, dtypes, parse_module
from hlokit.passes import Flags
from tests.hlokit_tests.gpu.emulator import (
    emulated_cublas,
    emulated_cudnn,
    emulated_cupy,
    host_kernels,
)


class _Recording(nvrtc.KernelCache):
    """NVRTC compiles every kernel as usual, and the emulator gets its source."""

    def get_all(self, sources, arch):
        host_kernels.register(sources)
        return super().get_all(sources, arch)


_KERNELS = _Recording()


def install_emulator(patch):
    """The emulator stands below the back end's `Device`, in place of CuPy, cuBLAS and cuDNN."""
    patch.setitem(sys.modules, "cupy", emulated_cupy)
    patch.setitem(sys.modules, "cudnn", emulated_cudnn)
    patch.setattr(libraries, "load", emulated_cudnn.load_library)
    patch.setenv("CUDNN_FRONTEND_CUDART_LIB_NAME", "")
    patch.delenv("CUDNN_FRONTEND_CUDART_LIB_NAME")  # Set and unset, so that it is restored.
    patch.setattr(cublas, "_load", emulated_cublas.Library)
    patch.setattr(nvrtc, "KERNELS", _KERNELS)
    patch.setattr(Device, "_devices", {})


@contextlib.contextmanager
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HLOKIT_CACHE_DIR", str(tmp_path_factory.mktemp("hlokit")))
        patch.delenv("HLOKIT_FLAGS", raising=False)
        yield patch


@pytest.fixture(scope="module")
def emulator(tmp_path_factory):
    with private_cache(tmp_path_factory) as patch:
        install_emulator(patch)
        with contextlib.closing(Device.current()):
            yield


@pytest.fixture(scope="module")
def device(tmp_path_factory):
    try:
        Device.current()
    except HloError as error:
        pytest.skip(f"needs an NVIDIA GPU: {error}")
    with private_cache(tmp_path_factory):
        yield


def text(dtype, dims):
    return f"{dtype}[{','.join(map(str, dims))}]"


def module(parameters, body, callees=""):
    """HLO text whose entry has the parameters p0, p1..."""
    declared = "".join(f"p{i} = {shape} parameter({i})\n" for i, shape in enumerate(parameters))
    return f"HloModule sample\n{callees}\nENTRY main {{\n{declared}{body}\n}}"


def reducer(opcode, dtype, name="f"):
    parameters = f"a = {dtype}[] parameter(0)\nb = {dtype}[] parameter(1)"
    return f"{name} {{\n{parameters}\nROOT r = {dtype}[] {opcode}(a, b)\n}}\n"


def random_array(random, shape):
    """Small values, whose sums are exact in f32 whatever their order."""
    values = random.integers(0 if shape.dtype[0] == "u" else -4, 5, shape.dims)
    if shape.dtype == "pred":
        return np.asarray(values > 0)
    if dtypes.is_complex(shape.dtype):
        values = values + 1j * random.integers(-4, 5, shape.dims)
    return np.asarray(values).astype(shape.numpy_dtype)


def assert_same(actual, expected, tolerance, pointwise=False):
    """`tolerance` is relative to the largest value, or to each. With 0, signs of zeros count."""
    assert len(actual) == len(expected)
    for number, (got, wanted) in enumerate(zip(actual, expected, strict=True)):
        where, name = f"result {number}", dtypes.from_numpy(wanted.dtype)
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape), where
        if name[0] in "psu":
            np.testing.assert_array_equal(got, wanted, where)
            continue
        with np.errstate(invalid="ignore"):
            got, wanted = (x.astype(complex if name[0] == "c" else float) for x in (got, wanted))
        scale = 0.1 if pointwise else np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
        np.testing.assert_allclose(got, wanted, tolerance, tolerance * scale, err_msg=where)
        if tolerance == 0 and name[0] != "c":
            zero = wanted == 0
            np.testing.assert_array_equal(np.signbit(got[zero]), np.signbit(wanted[zero]), where)


@dataclass(frozen=True)
class Sample:
    """HLO text and inputs, by default random. `kinds` are the launches that it must compile to."""

    hlo: str
    inputs: tuple | None = None
    tolerance: float = 1e-30
    pointwise: bool = False
    optimize: bool = True
    flags: tuple = ()
    kinds: str | None = None

    def compile(self, arch=None):
        flags = Flags.parse(self.flags)
        return gpu.compile_module(parse_module(self.hlo), arch, flags, optimize=self.optimize)

    @functools.cached_property
    def arguments(self):
        if self.inputs is not None:
            return self.inputs
        random = np.random.default_rng(0)
        return [random_array(random, shape) for shape in self._on_cpu.parameter_shapes]

    @functools.cached_property
    def _on_cpu(self):
        return hlokit.load(self.hlo, optimize=False)

    def check(self, executable, runs=1):
        """From the second run on, launches go through CUDA graphs."""
        if self.kinds is not None:
            assert [kernel.kind for kernel in executable.kernels] == self.kinds.split()
        expected = self._on_cpu(*self.arguments)
        for _ in range(runs):
            assert_same(executable(*self.arguments), expected, self.tolerance, self.pointwise)


def by_group(**groups):
    return {
        f"{group}-{name}": s for group, samples in groups.items() for name, s in samples.items()
    }


def compile_selected(request, sample_of):
    """Executables for the `name` of each test that is to run.

    Compiling them all before any runs lets the emulator build them in one go.
    """
    items = [item for item in request.session.items if item.module is request.module]
    names = [item.callspec.params.get("name") for item in items if hasattr(item, "callspec")]
    return {name: sample_of(name).compile() for name in names if name}
