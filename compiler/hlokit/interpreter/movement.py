"""Kernels that make, rearrange and slice arrays. Most return views."""

from collections.abc import Sequence

import numpy as np

from hlokit.interpreter import numerics
from hlokit.interpreter.kernels import (
    CUSTOM_CALLS,
    Consuming,
    Context,
    Kernel,
    Value,
    is_exclusive,
    kernel,
)
from hlokit.interpreter.support import ANNOTATIONS, annotation_packs
from hlokit.ir import Array, Instruction, PadDim, Shape, opcodes

# Below this many elements a copy is cheaper than a view with zero strides, to make and to read.
_SMALL = 1 << 10


def inverse(permutation: Sequence[int]) -> list[int]:
    return sorted(range(len(permutation)), key=permutation.__getitem__)


def zeros(shape: Shape) -> Value:
    if shape.is_tuple:
        return tuple(map(zeros, shape.elements))
    return np.zeros(shape.dims, shape.numpy_dtype) if shape.is_array else np.zeros(0, bool)


def pad(x: Array, value: Array, padding: Sequence[PadDim]) -> Array:
    """Negative edges remove elements, interior padding among them."""
    if not any(map(any, padding)):
        return x
    dims, source, target = [], [], []
    for (low, high, interior), size in zip(padding, x.shape, strict=True):
        step = interior + 1
        total = max(low + high + size + max(size - 1, 0) * interior, 0)
        first = max(-(low // step), 0)
        count = max(min(size, (total - 1 - low) // step + 1) - first, 0)
        dims.append(total)
        source.append(slice(first, first + count))
        target.append(slice(low + first * step, low + (first + count) * step, step))
    result = np.full(dims, value, x.dtype)
    result[tuple(target)] = x[tuple(source)]
    return result


@kernel("constant")
def _constant(instruction: Instruction, context: Context) -> Kernel:
    literal = instruction.literal
    return lambda: literal


@kernel("iota")
def _iota(instruction: Instruction, context: Context) -> Kernel:
    shape, axis = instruction.shape, instruction.attrs["iota_dimension"]
    if not shape.size:
        return lambda: zeros(shape)
    count, trailing = shape.dims[axis], (1,) * (shape.rank - 1 - axis)
    return lambda: np.broadcast_to(
        numerics.convert(np.arange(count), shape.dtype).reshape(count, *trailing), shape.dims
    )


@kernel("broadcast")
def _broadcast(instruction: Instruction, context: Context) -> Kernel:
    shape, dimensions = instruction.shape, instruction.dimensions
    order = inverse(dimensions)
    sizes = dict(zip(dimensions, instruction.operands[0].shape.dims, strict=True))
    aligned = [sizes.get(d, 1) for d in range(shape.rank)]
    if shape.size > _SMALL:
        return lambda x: np.broadcast_to(x.transpose(order).reshape(aligned), shape.dims)

    def run(x: Array) -> Array:
        result = np.empty(shape.dims, x.dtype)
        result[...] = x.transpose(order).reshape(aligned) if order else x
        return result

    return run


@kernel("reshape")
def _reshape(instruction: Instruction, context: Context) -> Kernel:
    dims = instruction.shape.dims
    return lambda x: x.reshape(dims)


@kernel("transpose")
def _transpose(instruction: Instruction, context: Context) -> Kernel:
    permutation = instruction.dimensions
    return lambda x: x.transpose(permutation)


@kernel("bitcast")
def _bitcast(instruction: Instruction, context: Context) -> Kernel:
    """Lays the operand out in memory as its layout says, and reads it back by the result's."""
    shape = instruction.shape
    before = instruction.operands[0].shape.minor_to_major[::-1]
    after = shape.minor_to_major[::-1]
    physical, order = [shape.dims[d] for d in after], inverse(after)
    if shape.dtype == instruction.operands[0].shape.dtype:
        return lambda x: x.transpose(before).reshape(physical).transpose(order)
    return lambda x: (
        numerics.repack(x.transpose(before), shape.dtype).reshape(physical).transpose(order)
    )


@kernel("reverse")
def _reverse(instruction: Instruction, context: Context) -> Kernel:
    dimensions = instruction.dimensions
    return lambda x: np.flip(x, dimensions)


@kernel("slice")
def _slice(instruction: Instruction, context: Context) -> Kernel:
    index = tuple(slice(*bounds) for bounds in instruction.slices)
    return lambda x: x[index]


@kernel("concatenate")
def _concatenate(instruction: Instruction, context: Context) -> Kernel:
    (axis,) = instruction.dimensions
    return lambda *values: np.concatenate(values, axis)


@kernel("pad")
def _pad(instruction: Instruction, context: Context) -> Kernel:
    padding = instruction.padding if instruction.shape.rank else ()
    return lambda x, value: pad(x, value, padding)


def _clamped(starts: Sequence[Array], dims: Sequence[int], sizes: Sequence[int]) -> Value:
    if starts and starts[0].ndim:
        starts = list(starts[0])
    index = []
    for start, limit, size in zip(starts, dims, sizes, strict=True):
        first = min(max(int(start), 0), limit - size)
        index.append(slice(first, first + size))
    return (*index, ...)


@kernel("dynamic-slice")
def _dynamic_slice(instruction: Instruction, context: Context) -> Kernel:
    sizes = instruction.shape.dims
    # A view would keep a loop from updating the operand in place.
    return lambda x, *starts: x[_clamped(starts, x.shape, sizes)].copy()


@kernel("dynamic-update-slice")
def _dynamic_update_slice(instruction: Instruction, context: Context) -> Kernel:
    def run(values: list[Value]) -> Value:
        result = values[0] if is_exclusive(values, 0) else np.array(values[0], order="C")
        result[_clamped(values[2:], result.shape, values[1].shape)] = values[1]
        return result

    return Consuming(run)


@kernel("tuple")
def _tuple(instruction: Instruction, context: Context) -> Kernel:
    return Consuming(tuple)


@kernel("get-tuple-element")
def _get_tuple_element(instruction: Instruction, context: Context) -> Kernel:
    index = instruction.attrs["index"]
    return lambda value: value[index]


@kernel(*opcodes.PASS_THROUGH)
def _identity(instruction: Instruction, context: Context) -> Kernel:
    return lambda value, *_: value


@kernel("copy-start")
def _copy_start(instruction: Instruction, context: Context) -> Kernel:
    return lambda value: (value, value, np.zeros((), np.uint32))


@kernel("copy-done")
def _copy_done(instruction: Instruction, context: Context) -> Kernel:
    return lambda started: started[0]


@kernel("get-dimension-size")
def _get_dimension_size(instruction: Instruction, context: Context) -> Kernel:
    (axis,) = instruction.dimensions
    return lambda x: np.array(x.shape[axis], np.int32)


@kernel("after-all", "partition-id", "replica-id")
@kernel("AllocateBuffer", table=CUSTOM_CALLS)
def _zeros(instruction: Instruction, context: Context) -> Kernel:
    return lambda *_: zeros(instruction.shape)


@kernel(*ANNOTATIONS, table=CUSTOM_CALLS)
def _annotation(instruction: Instruction, context: Context) -> Kernel:
    return Consuming(tuple) if annotation_packs(instruction) else lambda value: value
