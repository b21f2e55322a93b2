"""Applies the scalar computation of a reduction, scan or scatter to whole arrays."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from hlokit.interpreter.kernels import Context, Value
from hlokit.interpreter.numerics import widen
from hlokit.ir import Array, Computation, Instruction, dtypes, reducers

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
    return _UFUNCS.get(reducers.associative_opcode(root) or "")


def identity(ufunc: np.ufunc, dtype: np.dtype[Any]) -> Array:
    if ufunc is np.add and dtype.kind == "f":
        return np.array(-0.0, dtype)
    if ufunc.identity is not None:
        return np.array(ufunc.identity).astype(dtype)
    name = dtypes.from_numpy(dtype)
    ends = dtypes.integer_range(name) if dtypes.is_integer(name) else (-np.inf, np.inf)
    return np.array(((0, 1) if name == "pred" else ends)[ufunc is np.minimum], dtype)


def ordering_zeros(ufunc: np.ufunc, run: Callable[..., Value]) -> Callable[..., Value]:
    """Makes a kernel that takes maxima or minima put -0 below +0, which NumPy's do not."""
    if ufunc not in (np.maximum, np.minimum):
        return run

    def sign_of(x: Array) -> Array:
        return np.asarray(np.copysign(1, widen(x))).astype(x.dtype)

    def settled(x: Array, signs: Array) -> Array:
        return np.where(x == 0, np.copysign(0, widen(signs)).astype(x.dtype), x)

    def ordered(*values: Array) -> Value:
        value = run(*values)
        results = value if isinstance(value, tuple) else (value,)
        if not dtypes.is_float(dtypes.from_numpy(results[0].dtype)) or results[0].all():
            return value
        # Where the extremum is a zero, it has the extremum of the signs.
        signs = run(*map(sign_of, values))
        return (
            tuple(map(settled, value, signs)) if isinstance(value, tuple) else settled(value, signs)
        )

    return ordered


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
