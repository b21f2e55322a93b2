"""Shape rules of the operations that move, select or make elements."""

from collections.abc import Sequence

from hlokit.ir import dtypes, opcodes
from hlokit.ir.attributes import GatherDims, Ints
from hlokit.ir.rules.rule import Operation, Rule, check, check_dims, check_same
from hlokit.ir.shapes import TOKEN, Shape


def _broadcast(op: Operation) -> Shape:
    operand, result = op.operands[0], op.declared_array
    dimensions = op.attrs.get("dimensions", ())
    check(len(dimensions) == operand.rank, f"needs one of `dimensions` for each of {operand}")
    check_dims(dimensions, result.rank, "dimensions")
    for size, d in zip(operand.dims, dimensions, strict=True):
        check(size in (1, result.dims[d]), f"cannot stretch a size of {size} to {result.dims[d]}")
    return result.with_dtype(operand.dtype)


def _reshape(op: Operation) -> Shape:
    operand, result = op.operands[0], op.declared_array
    check(operand.size == result.size, f"cannot turn {operand.size} elements into {result.size}")
    return result.with_dtype(operand.dtype)


def _bitcast(op: Operation) -> Shape:
    operand, result = op.operands[0], op.declared_array
    before, after = (s.size * dtypes.bits(s.dtype) for s in (operand, result))
    check(before == after, f"{operand} and {result} differ in size")
    return result


def _transpose(op: Operation) -> Shape:
    operand, dimensions = op.operands[0], op["dimensions"]
    permutes = sorted(dimensions) == list(range(operand.rank))
    check(permutes, f"dimensions must list each of the operand's {operand.rank} once")
    return operand.with_dims(operand.dims[d] for d in dimensions)


def _reverse(op: Operation) -> Shape:
    check_dims(op["dimensions"], op.operands[0].rank, "dimensions")
    return op.operands[0]


def _iota(op: Operation) -> Shape:
    check_dims([op["iota_dimension"]], op.declared_array.rank, "iota_dimension")
    return op.declared


def _concatenate(op: Operation) -> Shape:
    first = op.operands[0]
    axis = op.dimension(first.rank)

    def resized(size: int) -> Shape:
        return first.with_dims((*first.dims[:axis], size, *first.dims[axis + 1 :]))

    for operand in op.operands:
        check(operand.rank == first.rank, "the operands differ in rank")
        check_same(operand, resized(operand.dims[axis]), "an operand")
    return resized(sum(operand.dims[axis] for operand in op.operands))


def _slice(op: Operation) -> Shape:
    operand, slices = op.operands[0], op["slice"]
    check(len(slices) == operand.rank, f"needs {operand.rank} ranges")
    for (start, limit, stride), size in zip(slices, operand.dims, strict=True):
        fits = 0 <= start <= limit <= size and stride > 0
        check(fits, f"[{start}:{limit}:{stride}] does not fit a dimension of {size}")
    return operand.with_dims(len(range(*bounds)) for bounds in slices)


def _pad(op: Operation) -> Shape:
    operand, value = op.operands
    padding = op["padding"] if operand.rank else ()
    check_same(value, operand.with_dims(()), "the padding value")
    check(len(padding) == operand.rank, f"needs padding for {operand.rank} dimensions")
    check(all(interior >= 0 for _, _, interior in padding), "interior padding is negative")
    dims = [
        low + high + size + max(size - 1, 0) * interior
        for (low, high, interior), size in zip(padding, operand.dims, strict=True)
    ]
    check(min(dims, default=0) >= 0, "the padding removes more elements than there are")
    return operand.with_dims(dims)


def _check_window(operand: Shape, sizes: Ints, starts: Sequence[Shape] | None = None) -> None:
    fits = len(sizes) == operand.rank and all(
        0 <= size <= limit for size, limit in zip(sizes, operand.dims, strict=True)
    )
    check(fits, f"a slice of {list(sizes)} does not fit {operand}")
    if starts is not None:
        scalars = [s.dims for s in starts] in ([()] * operand.rank, [(operand.rank,)])
        integers = all(dtypes.is_integer(s.dtype) for s in starts)
        check(scalars and integers, f"needs {operand.rank} integer scalars as start indices")


def _dynamic_slice(op: Operation) -> Shape:
    operand, *starts = op.operands
    _check_window(operand, op["dynamic_slice_sizes"], starts)
    return operand.with_dims(op["dynamic_slice_sizes"])


def _dynamic_update_slice(op: Operation) -> Shape:
    check(len(op.operands) >= 2, "needs an operand and an update")
    operand, update, *starts = op.operands
    check_same(update, update.with_dtype(operand.dtype), "the update")
    _check_window(operand, update.dims, starts)
    return operand


def index_batch_dims(
    operand: Shape, indices: Shape, vector_dim: int, index_map: Ints, batching: tuple[Ints, Ints]
) -> list[int]:
    """Checks the indices of a gather or scatter, and gives their dimensions but the vector's."""
    check(dtypes.is_integer(indices.dtype), f"indices must be integers, not {indices.dtype}")
    check_dims([vector_dim], indices.rank + 1, "index_vector_dim")
    length = (*indices.dims, 1)[vector_dim]
    check(length == len(index_map), f"index vectors of {length} map to {len(index_map)} dimensions")
    check_dims(index_map + batching[0], operand.rank, "the indexed and batching dimensions")
    check_dims(batching[1], indices.rank, "the batching dimensions of the indices")
    paired = [operand.dims[d] for d in batching[0]] == [indices.dims[d] for d in batching[1]]
    check(paired and vector_dim not in batching[1], "the batching dimensions do not match")
    return [size for d, size in enumerate(indices.dims) if d != vector_dim]


def _gather(op: Operation) -> Shape:
    operand, indices = op.operands
    g = GatherDims.of(op.attrs)
    batching = (g.operand_batching_dims, g.start_indices_batching_dims)
    dims = index_batch_dims(operand, indices, op["index_vector_dim"], g.start_index_map, batching)
    _check_window(operand, op["slice_sizes"])
    dropped = g.collapsed_slice_dims + g.operand_batching_dims
    check_dims(dropped, operand.rank, "the collapsed and batching dimensions")
    check(all(g.slice_sizes[d] <= 1 for d in dropped), "a collapsed slice size must be 0 or 1")
    offsets = [size for d, size in enumerate(g.slice_sizes) if d not in dropped]
    check(len(offsets) == len(g.offset_dims), f"needs {len(offsets)} offset_dims")
    check_dims(g.offset_dims, len(dims) + len(offsets), "offset_dims")
    check(list(g.offset_dims) == sorted(g.offset_dims), "offset_dims must be sorted")
    for position, size in zip(g.offset_dims, offsets, strict=True):
        dims.insert(position, size)
    return operand.with_dims(dims)


def _get_tuple_element(op: Operation) -> Shape:
    operand = op.operands[0]
    index: int = op["index"]
    check(operand.is_tuple, "the operand is not a tuple")
    check(0 <= index < len(operand.elements), f"the tuple has no element {index}")
    return operand.elements[index]


def _topk(op: Operation) -> Shape:
    operand, k = op.operands[0], op["k"]
    check(
        operand.rank and 0 <= k <= operand.dims[-1], f"cannot take {k} from each row of {operand}"
    )
    dims = (*operand.dims[:-1], k)
    return Shape.tuple_of([Shape(operand.dtype, dims), Shape("s32", dims)])


def _rng_bit_generator(op: Operation) -> Shape:
    check(len(op.declared.elements) == 2, "yields a tuple of the new state and the bits")
    return Shape.tuple_of([op.operands[0], op.declared.elements[1]])


def _get_dimension_size(op: Operation) -> Shape:
    op.dimension(op.operands[0].rank)
    return Shape("s32")


def _copy_start(op: Operation) -> Shape:
    return Shape.tuple_of([op.operands[0], op.operands[0], Shape("u32")])


def _copy_done(op: Operation) -> Shape:
    check(op.operands[0].elements, "takes the result of a copy-start")
    return op.operands[0].elements[0]


RULES: dict[str, Rule] = {
    "copy-done": _copy_done,
    "copy-start": _copy_start,
    **dict.fromkeys(opcodes.PASS_THROUGH, lambda op: op.operands[0]),
    **dict.fromkeys(("partition-id", "replica-id"), lambda op: Shape("u32")),
    "after-all": lambda op: TOKEN,
    "bitcast": _bitcast,
    "broadcast": _broadcast,
    "concatenate": _concatenate,
    "dynamic-slice": _dynamic_slice,
    "dynamic-update-slice": _dynamic_update_slice,
    "gather": _gather,
    "get-dimension-size": _get_dimension_size,
    "get-tuple-element": _get_tuple_element,
    "iota": _iota,
    "pad": _pad,
    "reshape": _reshape,
    "reverse": _reverse,
    "rng-bit-generator": _rng_bit_generator,
    "slice": _slice,
    "topk": _topk,
    "transpose": _transpose,
    "tuple": lambda op: Shape.tuple_of(op.operands),
}
