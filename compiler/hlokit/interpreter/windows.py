"""`reduce-window` and `select-and-scatter`."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from hlokit.interpreter import combiners
from hlokit.interpreter.combiners import Arrays, Combine
from hlokit.interpreter.indexing import scatter_into
from hlokit.interpreter.kernels import Context, Kernel, Value, kernel
from hlokit.interpreter.movement import pad
from hlokit.interpreter.numerics import widen
from hlokit.interpreter.reductions import packed
from hlokit.ir import Array, Instruction, PadDim, WindowDim, reducers

_UNIT = WindowDim(1)
_MAX_IN_ORDER_WORK = 1 << 24  # Applications of a reducer.
_STEP_COST = 1 << 12  # A step in Python costs as much as this many.


def strided_view(x: Array, dims: Sequence[int], strides: Sequence[int]) -> Array:
    # `as_strided` goes through the array interface, which cannot name ml_dtypes' types.
    view: Array = as_strided(x.view(f"V{x.itemsize}"), dims, strides, writeable=False)
    return view.view(x.dtype)


def _padding(window: Sequence[WindowDim]) -> list[PadDim]:
    return [PadDim(w.pad_low, w.pad_high, w.base_dilation - 1) for w in window]


def windows(x: Array, value: Array, window: Sequence[WindowDim]) -> Array:
    """A view of `x`, padded with `value`: first the window's position, then the place in it."""
    dims = [w.output_size(size) for w, size in zip(window, x.shape, strict=True)]
    padded = pad(x, value, _padding(window))
    pairs = list(zip(window, padded.strides, strict=True))
    # A step that is never taken may be too large to be a stride.
    strides = [w.stride * s * (n > 1) for (w, s), n in zip(pairs, dims, strict=True)]
    strides += [w.window_dilation * s * (w.size > 1) for w, s in pairs]
    return strided_view(padded, dims + [w.size for w in window], strides)


def _slide(combine: Combine, arrays: Arrays, fills: Arrays, w: WindowDim) -> Arrays:
    """Reduces windows of the first axis, by joining spans whose lengths are powers of two."""
    count = w.output_size(len(arrays[0]))
    padding = _padding([w] + [_UNIT] * (arrays[0].ndim - 1))
    spans: Arrays = [pad(x, fill, padding) for x, fill in zip(arrays, fills, strict=True)]
    result: Arrays = ()
    start, width, remaining = 0, w.window_dilation, w.size
    while remaining:
        if remaining % 2 or remaining <= 4:
            part = [x[start :: w.stride][:count] for x in spans]
            result = combine(result, part) if result else part
            start, remaining = start + width, remaining - 1
        else:
            spans = combine([x[:-width] for x in spans], [x[width:] for x in spans])
            width, remaining = 2 * width, remaining // 2
    return result


def _separably(
    combine: Combine, ufunc: np.ufunc | None, arrays: Arrays, fills: Arrays, window: Any
) -> Arrays:
    """An associative reduction, one dimension at a time."""
    for axis, w in enumerate(window):
        if w == _UNIT:
            continue
        rows: Arrays = [x.swapaxes(0, axis) for x in arrays]
        if direction := reducers.cumulative_direction(w, len(rows[0])):
            rows = [x[::direction] for x in rows]
            if ufunc:
                rows = [combiners.accumulate(ufunc, rows[0], 0)]
            else:
                ordered = combine if direction > 0 else lambda a, b: combine(b, a)
                rows = combiners.prefixes(ordered, rows)
            rows = [x[::direction] for x in rows]
        else:
            rows = _slide(combine, rows, fills, w)
        arrays = [x.swapaxes(0, axis) for x in rows]
    return arrays


@kernel("reduce-window")
def _reduce_window(instruction: Instruction, context: Context) -> Kernel:
    window, count = instruction.window, len(instruction.operands) // 2
    result, sizes = next(instruction.shape.leaves()), [w.size for w in instruction.window]
    if not result.size or not all(sizes) or not instruction.operands[0].shape.size:
        return lambda *values: packed(
            instruction, [np.broadcast_to(init, result.dims) for init in values[count:]]
        )
    if ufunc := combiners.ufunc_of(instruction.callee.root):

        def by_ufunc(x: Array, init: Array) -> Value:
            wide = widen(x)
            fill = combiners.identity(ufunc, wide.dtype)
            (reduced,) = _separably(lambda a, b: [ufunc(*a, *b)], ufunc, [wide], [fill], window)
            if widen(init) != fill or ufunc is np.add:  # -0 + 0 is 0.
                reduced = ufunc(reduced, widen(init))
            return reduced.astype(x.dtype, copy=False)

        return combiners.ordering_zeros(ufunc, by_ufunc)

    combine = combiners.combiner(instruction.callee, context)

    def in_order(*values: Array) -> Value:
        views = [windows(x, init, window) for x, init in zip(values, values[count:], strict=False)]
        inside = windows(np.ones(values[0].shape, bool), np.array(False), window)
        totals: Arrays = values[count:]
        # The order is XLA's on a CPU, with the first dimension fastest. It decides ties.
        for place in (index[::-1] for index in np.ndindex(*sizes[::-1])):
            new = combine(totals, [view[..., *place] for view in views])
            totals = [
                np.where(inside[..., *place], *pair) for pair in zip(new, totals, strict=True)
            ]
        return packed(instruction, totals)

    def in_parallel(*values: Array) -> Value:
        reduced = _separably(combine, None, values[:count], values[count:], window)
        return packed(instruction, combine(values[count:], reduced))

    # HLO allows regrouping, but a reducer that is not known to be associative gets what its author
    # meant, for as long as the quadratic cost can be borne.
    places, is_proven = math.prod(sizes), reducers.associative_operator(instruction.callee)
    is_affordable = places * max(result.size, _STEP_COST) <= _MAX_IN_ORDER_WORK
    keeps_order = places <= combiners.IN_ORDER or (is_affordable and not is_proven)
    return in_order if keeps_order else in_parallel


@kernel("select-and-scatter")
def _select_and_scatter(instruction: Instruction, context: Context) -> Kernel:
    window, shape = instruction.window, instruction.shape
    keeps = context.vectorize(instruction.attrs["select"])
    scatter = scatter_into(instruction.attrs["scatter"], context)
    index_type: Any = np.int32 if shape.size < 2**31 else np.int64
    if not shape.size or not instruction.operands[1].shape.size:
        return lambda x, source, init: np.broadcast_to(init, shape.dims)

    places = math.prod(w.size for w in window)

    def choose(best: Arrays, other: Arrays) -> Arrays:
        """Of two (value, position) pairs. Padding has the position -1."""
        takes = (other[1] >= 0) & ((best[1] < 0) | ~keeps(best[0], other[0]))
        return np.where(takes, other[0], best[0]), np.where(takes, other[1], best[1])

    def run(x: Array, source: Array, init: Array) -> Value:
        values = windows(x, np.zeros((), x.dtype), window)
        numbered = np.arange(x.size, dtype=index_type).reshape(x.shape)
        positions = windows(numbered, np.array(-1), window)
        best: Arrays = np.zeros(source.shape, x.dtype), np.full(source.shape, -1, index_type)
        if places > max(combiners.IN_ORDER, source.size):  # A few large windows.
            rows = [
                np.moveaxis(v.reshape(*source.shape, places), -1, 0) for v in (values, positions)
            ]
            best = combiners.fold(choose, best, rows)
        else:
            for place in np.ndindex(*(w.size for w in window)):
                best = choose(best, (values[..., *place], positions[..., *place]))
        chosen = best[1]
        result, found = np.full(x.size, init), chosen >= 0
        scatter([result], chosen[found], [source[found]])
        return result.reshape(x.shape)

    return run
