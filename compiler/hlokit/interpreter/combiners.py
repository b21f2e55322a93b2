"""Applies the scalar computation of a reduction, scan or scatter to whole arrays."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from hlokit.interpreter.kernels import Context
from hlokit.ir import Array, Computation, Instruction, dtypes
from hlokit.ir.nodes import takes_parameters

Arrays = Sequence[Array]
Combine = Callable[[Arrays, Arrays], Arrays]

_UFUNCS: dict[str, np.ufunc] = {
    "add": np.add,
    "and": np.bitwise_and,
    "maximum": np.maximum,
    "minimum": np.minimum,
    "multiply": np.multiply,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}
# Up to this many elements are combined from left to right, as XLA's CPU back end does.
IN_ORDER = 32


def ufunc_of(root: Instruction) -> np.ufunc | None:
    """The associative ufunc, if `root` is one applied to parameters 0 and 1."""
    return _UFUNCS.get(root.opcode) if takes_parameters(root, 0, 1) else None


def identity(ufunc: np.ufunc, dtype: np.dtype[Any]) -> Array:
    if ufunc.identity is not None:
        return np.array(ufunc.identity).astype(dtype)
    name = dtypes.from_numpy(dtype)
    ends = dtypes.integer_range(name) if dtypes.is_integer(name) else (-np.inf, np.inf)
    return np.array(((0, 1) if name == "pred" else ends)[ufunc is np.minimum], dtype)


def accumulate(ufunc: np.ufunc, x: Array, axis: int) -> Array:
    """Running results. NumPy adds in order, so long f32 sums would drift in their own type."""
    drifts = ufunc is np.add and x.dtype in (np.float32, np.complex64) and x.shape[axis] > 1024
    dtype = np.result_type(x.dtype, np.float64) if drifts else x.dtype
    return ufunc.accumulate(x, axis, dtype).astype(x.dtype, copy=False)


def combiner(computation: Computation, context: Context) -> Combine:
    function = context.vectorize(computation)
    if computation.root.shape.is_tuple:
        return lambda left, right: function(*left, *right)
    return lambda left, right: (function(*left, *right),)


def _rows(arrays: Arrays, index: Any) -> list[Array]:
    return [x[index] for x in arrays]


def fold(combine: Combine, inits: Arrays, arrays: Arrays) -> Arrays:
    """Reduces the first axis. Neighbours are paired, so the operator need not commute."""
    if len(arrays[0]) <= IN_ORDER:
        for i in range(len(arrays[0])):
            inits = combine(inits, _rows(arrays, (i, ...)))
        return inits
    leftovers = []
    while len(arrays[0]):
        if len(arrays[0]) % 2:
            leftovers.append(_rows(arrays, (-1, ...)))
        if len(arrays[0]) == 1:
            break
        arrays = combine(_rows(arrays, np.s_[:-1:2]), _rows(arrays, np.s_[1::2]))
    for leftover in reversed(leftovers):
        inits = combine(inits, leftover)
    return inits


def prefixes(combine: Combine, arrays: Arrays) -> Arrays:
    """The inclusive scan of the first axis, in linear work and logarithmic depth."""
    if len(arrays[0]) < 2:
        return arrays
    odd = prefixes(combine, combine(_rows(arrays, np.s_[:-1:2]), _rows(arrays, np.s_[1::2])))
    rest = _rows(arrays, np.s_[2::2])
    even = combine(_rows(odd, np.s_[: len(rest[0])]), rest)
    results = [np.empty(x.shape, x.dtype) for x in arrays]
    for result, x, odd_rows, even_rows in zip(results, arrays, odd, even, strict=True):
        result[0], result[1::2], result[2::2] = x[0], odd_rows, even_rows
    return results
