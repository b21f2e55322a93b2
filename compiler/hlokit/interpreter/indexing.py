"""`gather` and `scatter`."""

import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np

from hlokit.interpreter import combiners
from hlokit.interpreter.combiners import Arrays
from hlokit.interpreter.kernels import Consuming, Context, Kernel, Value, is_exclusive, kernel
from hlokit.interpreter.movement import inverse, zeros
from hlokit.interpreter.numerics import widen
from hlokit.interpreter.reductions import packed
from hlokit.ir import Array, Computation, Instruction, dtypes

Scatter = Callable[[Arrays, Array, Arrays], None]


def _starts(
    indices: Array,
    vector_dim: int,
    index_map: Sequence[int],
    operand_batching: Sequence[int],
    indices_batching: Sequence[int],
) -> tuple[tuple[int, ...], dict[int, Array]]:
    """The batch dimensions, and over them the starts for each indexed operand dimension."""
    if indices.dtype == np.uint64:
        indices = np.minimum(indices, 2**62)
    indices = widen(indices).astype(np.intp, copy=False)
    vectors = indices[None] if vector_dim == indices.ndim else np.moveaxis(indices, vector_dim, 0)
    batch = vectors.shape[1:]
    starts = {d: vectors[i, ...] for i, d in enumerate(index_map)}
    for d, position in zip(operand_batching, indices_batching, strict=True):
        axis = position - (position > vector_dim)
        starts[d] = np.arange(batch[axis]).reshape(-1, *[1] * (len(batch) - 1 - axis))
    return batch, starts


@kernel("gather")
def _gather(instruction: Instruction, context: Context) -> Kernel:
    g, shape, dims = instruction.gather_dims, instruction.shape, instruction.operands[0].shape.dims
    if not shape.size or not all(dims):
        return lambda *_: zeros(shape)
    dropped = g.collapsed_slice_dims + g.operand_batching_dims
    sizes = [1 if d in dropped else size for d, size in enumerate(g.slice_sizes)]
    offsets = [size for d, size in enumerate(sizes) if d not in dropped]
    indexed = sorted(g.start_index_map + g.operand_batching_dims)
    order = inverse([d for d in range(shape.rank) if d not in g.offset_dims] + list(g.offset_dims))
    batching = (g.operand_batching_dims, g.start_indices_batching_dims)
    # The dimensions that are not indexed start at zero, and so have one window.
    window_index = tuple(slice(None) if d in indexed else 0 for d in range(len(dims)))

    def run(x: Array, indices: Array) -> Array:
        batch, starts = _starts(indices, g.index_vector_dim, g.start_index_map, *batching)
        clamped = [np.clip(starts[d], 0, dims[d] - sizes[d]) for d in indexed]
        opaque = x.view(f"V{x.itemsize}") if x.dtype.isbuiltin != 1 else x
        view: Value = np.lib.stride_tricks.sliding_window_view(opaque, sizes)[*window_index, ...]
        picked = view[*(np.broadcast_to(start, batch) for start in clamped), ...].view(x.dtype)
        return (
            np.broadcast_to(picked, (*batch, *sizes)).reshape((*batch, *offsets)).transpose(order)
        )

    return run


def scatter_into(computation: Computation, context: Context) -> Scatter:
    """A function that combines updates into flat arrays, in order where positions repeat."""
    root = computation.root
    ufunc = combiners.ufunc_of(root)
    if root.opcode == "subtract" and root.shape.dtype != "pred":
        ufunc = np.subtract if root.operands == computation.parameters else None
    combine = combiners.combiner(computation, context)

    def assign(targets: Arrays, positions: Array, updates: Arrays) -> None:
        targets[0][positions] = updates[0]

    def by_ufunc(targets: Arrays, positions: Array, updates: Arrays) -> None:
        assert ufunc is not None
        ufunc.at(targets[0], positions, updates[0])

    def ordering_zeros(targets: Arrays, positions: Array, updates: Arrays) -> None:
        """NumPy's maximum and minimum do not tell the two zeros apart."""
        (by_ufunc if updates[0].all() else in_rounds)(targets, positions, updates)

    def in_rounds(targets: Arrays, positions: Array, updates: Arrays) -> None:
        """Round n applies, all at once, the nth update of every position."""
        order = np.argsort(positions, kind="stable")
        ordered = positions[order]
        turns = np.arange(len(order)) - np.searchsorted(ordered, ordered)
        order = order[np.argsort(turns, kind="stable")]
        for start, end in itertools.pairwise([0, *np.cumsum(np.bincount(turns))]):
            chosen = order[start:end]
            where = positions[chosen]
            results = combine([t[where] for t in targets], [u[chosen] for u in updates])
            for target, result in zip(targets, results, strict=True):
                target[where] = result

    if root.parameter_number == 1:
        return assign
    if ufunc in (np.maximum, np.minimum) and dtypes.is_float(root.shape.dtype):
        return ordering_zeros
    return by_ufunc if ufunc and root.shape.dtype[1:] not in ("1", "2", "4") else in_rounds


@kernel("scatter")
def _scatter(instruction: Instruction, context: Context) -> Kernel:
    s, count = instruction.scatter_dims, len(instruction.operands) // 2
    dims, update = instruction.operands[0].shape.dims, instruction.operands[-1].shape
    if not update.size or not all(dims):
        return lambda *values: packed(instruction, values[:count])
    scatter = scatter_into(instruction.callee, context)
    dropped = s.inserted_window_dims + s.input_batching_dims
    window_sizes = (update.dims[d] for d in s.update_window_dims)
    sizes = [1 if d in dropped else next(window_sizes) for d in range(len(dims))]
    strides = [math.prod(dims[d + 1 :]) for d in range(len(dims))]
    order = [d for d in range(update.rank) if d not in s.update_window_dims]
    order += s.update_window_dims
    mapping = (s.scatter_dims_to_operand_dims, s.input_batching_dims)

    def run(values: list[Value]) -> Value:
        batch, starts = _starts(
            values[count], s.index_vector_dim, *mapping, s.scatter_indices_batching_dims
        )
        corners, fits = np.zeros(batch, np.intp), np.ones(batch, bool)
        for d, start in starts.items():
            corners += start * strides[d]
            fits &= (start >= 0) & (start <= dims[d] - sizes[d])
        window = np.zeros(1, np.intp)
        for size, stride in zip(sizes, strides, strict=True):
            if size > 1:
                window = (window[:, None] + np.arange(size) * stride).reshape(-1)
        # A window that is even partly out of bounds is skipped whole.
        kept = slice(None) if fits.all() else fits.reshape(-1)
        positions = (corners.reshape(-1, 1)[kept] + window).reshape(-1)
        rows = [u.transpose(order).reshape(corners.size, -1) for u in values[count + 1 :]]
        targets = [
            (values[i] if is_exclusive(values, i) else np.array(values[i], order="C")).reshape(-1)
            for i in range(count)
        ]
        scatter(targets, positions, [u[kept].reshape(-1) for u in rows])
        return packed(instruction, [target.reshape(dims) for target in targets])

    return Consuming(run)
