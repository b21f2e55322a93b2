"""Recognises the reductions that are `argmax` and `argmin`, however their reducer is spelled."""

import itertools
from collections.abc import Callable

import numpy as np

from hlokit.interpreter.kernels import Context, Kernel, Value
from hlokit.interpreter.numerics import widen
from hlokit.ir import Array, Instruction, dtypes

_LOGIC = frozenset("and not or xor".split())
_ORDER_ONLY = _LOGIC | {"compare", "parameter", "select", "tuple"}


def _sees_only_order(reduction: Instruction) -> bool:
    """Whether the reducer only compares values with values and indices with indices, and picks."""
    kinds: dict[Instruction, int | None] = {}
    for i in reduction.callee:
        if i.opcode not in _ORDER_ONLY or i.attrs.get("type") == "TOTALORDER":
            return False
        if i.opcode in ("compare", "select") and kinds[i.operands[-1]] != kinds[i.operands[-2]]:
            return False
        if i.opcode in _LOGIC and i.shape.dtype != "pred":
            return False
        picked = kinds[i.operands[1]] if i.opcode == "select" else None
        kinds[i] = i.parameter_number % 2 if i.opcode == "parameter" else picked
    return True


def _search(reduction: Instruction, context: Context) -> Callable[..., Value] | None:
    """Tries every ordering of two values and two indices, which is all such a reducer can see."""
    values, indices = (operand.shape for operand in reduction.operands[:2])
    samples = [0, 1, np.nan] if dtypes.is_float(values.dtype) else [0, 1]
    a, i, b, j = np.array(list(itertools.product(samples, [0, 1], repeat=2))).T
    typed = [
        x.astype(s.numpy_dtype) for x, s in zip((a, i, b, j), (values, indices) * 2, strict=True)
    ]
    value, index = context.vectorize(reduction.callee)(*typed)
    for search, better in ((np.argmax, a > b), (np.argmin, a < b)):
        wins = better | np.isnan(a)
        same_value = np.array_equal(value.astype(float), np.where(wins, a, b), equal_nan=True)
        if same_value and np.array_equal(index, np.where(wins | (a == b) & (i < j), i, j)):
            return search
    return None


def as_arg_extremum(reduction: Instruction, context: Context) -> Kernel | None:
    if len(reduction.operands) != 4 or len(reduction.dimensions) != 1:
        return None
    (axis,), (operand, iota) = reduction.dimensions, reduction.operands[:2]
    if (
        iota.opcode != "iota"
        or iota.attrs["iota_dimension"] != axis
        or iota.shape.dtype not in ("s32", "s64")
        or operand.shape.dtype[0] not in "sufb"
        or not operand.shape.size
        or operand.shape.dims[axis] >= 2**31
        or not _sees_only_order(reduction)
        or not (search := _search(reduction, context))
    ):
        return None
    reducer = context.vectorize(reduction.callee)

    def run(x: Array, _: Array, *inits: Array) -> Value:
        index = search(widen(x), axis, keepdims=True)
        value = np.take_along_axis(x, index, axis).squeeze(axis)
        found = index.squeeze(axis).astype(iota.shape.numpy_dtype)
        return tuple(map(np.asarray, reducer(*inits, value, found)))

    return run
