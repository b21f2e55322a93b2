"""JAX as the oracle: what it exports, what XLA computes, and how results are compared."""

import functools
from dataclasses import dataclass
from typing import Any

import jax
import ml_dtypes
import numpy as np

from hlokit.ir import dtypes
from hlokit.runtime.program import load

# Compiling takes most of a test's time, and LLVM's optimisations change no result that matters.
_QUICK = {"xla_backend_optimization_level": 0, "xla_llvm_disable_expensive_passes": True}


@dataclass(frozen=True)
class Case:
    """A JAX function of flat NumPy arguments. `tolerance` is relative to the largest value."""

    function: Any
    inputs: tuple
    tolerance: float | None = None
    x64: bool = False

    @functools.cached_property
    def _lowered(self):
        with jax.enable_x64(self.x64):
            return jax.jit(self.function, keep_unused=True).lower(*self.inputs)

    @functools.cached_property
    def hlo(self):
        return self._lowered.compiler_ir("hlo").as_hlo_text(print_large_constants=True)

    @functools.cached_property
    def expected(self):
        """XLA's results, flattened."""
        with jax.enable_x64(self.x64):
            results = self._lowered.compile(_QUICK)(*self.inputs)
        return [np.asarray(x) for x in jax.tree.leaves(results)]

    def check(self, results):
        assert_close(results, self.expected, self.tolerance)

    def check_cpu(self):
        """Runs it on the CPU back end, as written and optimised."""
        for optimize in (False, True):
            self.check(load(self.hlo, optimize=optimize)(*self.inputs))


def check_in_tiny_tiles(case, monkeypatch):
    """Takes the CPU back end's paths for large arrays, on small ones."""
    for name, value in {
        "backends.cpu.codegen._SMALL": 0,
        "backends.cpu.tiling._CACHED_BYTES": 0,
        "interpreter.elementwise._REUSE_SIZE": 2,
        "interpreter.movement._SMALL": 0,
        "interpreter.products._PATCH_ELEMENTS": 1,
        "backends.cpu.tiling._MIN_PASSES": 1,
        "backends.cpu.tiling._MIN_TILES": 2,
        "backends.cpu.tiling._TILE_BYTES": 48,
    }.items():
        monkeypatch.setattr(f"hlokit.{name}", value)
    case.check_cpu()


def _default_tolerance(name):
    if name in ("f64", "c128"):
        return 1e-11
    return max(2e-5, 3 * float(ml_dtypes.finfo(dtypes.to_numpy(name)).eps))


def assert_close(actual, expected, tolerance=None):
    """Lists of arrays: equal shapes and types, equal integers, and close floats."""
    assert len(actual) == len(expected)
    for number, (got, wanted) in enumerate(zip(actual, expected, strict=True)):
        where = f"result {number}"
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape), where
        name = dtypes.from_numpy(wanted.dtype)
        if not dtypes.is_float(name) and not dtypes.is_complex(name):
            np.testing.assert_array_equal(got, wanted, where)
            continue
        wide = np.complex128 if dtypes.is_complex(name) else np.float64
        with np.errstate(invalid="ignore"):
            got, wanted = got.astype(wide), wanted.astype(wide)
        relative = _default_tolerance(name) if tolerance is None else tolerance
        scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
        np.testing.assert_allclose(got, wanted, relative, relative * scale, err_msg=where)
