"""Runs a large fusion one tile at a time, so that its intermediate values stay in cache.

One dimension of the root is followed back through the fusion. What it passes through is computed
tile by tile; the rest, a product for example, is computed whole beforehand.
"""

import math
from collections.abc import Iterable

import numpy as np

from hlokit.interpreter.kernels import Context, Runner, Value
from hlokit.ir import Builder, Computation, Instruction, Shape, opcodes

_TILE_BYTES = 1 << 18
_MIN_TILES = 8
_MIN_PASSES = 3  # Copying the tiles into the result costs one pass over it.
_CACHED_BYTES = 1 << 23  # A smaller array stays in the outer cache, and gains less from tiles.

# An instruction, and the dimension of it that is cut into tiles, if any.
Cut = tuple[Instruction, int | None]


def _operand_axes(instruction: Instruction, axis: int) -> list[int | None] | None:
    """The dimension of each operand that `axis` comes from; None if it cannot be followed."""
    opcode, operands, dims = instruction.opcode, instruction.operands, instruction.shape.dims
    if opcode in opcodes.ELEMENTWISE:
        return [axis if operand.shape.dims else None for operand in operands]
    if opcode not in ("broadcast", "reduce", "reshape", "transpose"):
        return None
    source, dimensions = operands[0].shape.dims, instruction.dimensions
    if opcode == "transpose":
        return [dimensions[axis]]
    if opcode == "reduce":
        return [[d for d in range(len(source)) if d not in dimensions][axis], None]
    if opcode == "broadcast":
        stretched = axis not in dimensions or source[dimensions.index(axis)] == 1
        return [None if stretched else dimensions.index(axis)]
    for d, size in enumerate(source):
        if size == dims[axis] and math.prod(source[:d]) == math.prod(dims[:axis]):
            return [d]
    return None


def _trace(body: Computation, axis: int) -> tuple[dict[Cut, list[Cut]], list[Cut]]:
    """What is computed by tile, operands first and with their cuts; and what is computed whole."""
    wanted: dict[Instruction, dict[int | None, None]] = {body.root: {axis: None}}
    tiled: dict[Cut, list[Cut]] = {}
    whole: list[Cut] = []
    for instruction in reversed(body.post_order()):
        cuts = list(wanted.get(instruction, ()))
        if len(cuts) == 1 and cuts[0] is not None and (axes := _operand_axes(instruction, cuts[0])):
            tiled[instruction, cuts[0]] = list(zip(instruction.operands, axes, strict=True))
            for operand, operand_axis in tiled[instruction, cuts[0]]:
                wanted.setdefault(operand, {})[operand_axis] = None
        elif cuts:
            whole += [(instruction, cut) for cut in cuts]
            for operand in instruction.operands:
                wanted.setdefault(operand, {})[None] = None
    read = {cut for operands in tiled.values() for cut in operands}
    return dict(reversed(tiled.items())), [cut for cut in whole if cut in read]


def _tile_shape(cut: Cut, rows: int) -> Shape:
    instruction, axis = cut
    return instruction.shape.with_dims(
        rows if d == axis else size for d, size in enumerate(instruction.shape.dims)
    )


def _one_tile(tiled: dict[Cut, list[Cut]], inputs: list[Cut], rows: int) -> Computation:
    builder = Builder("tile")
    copies = {cut: builder.parameter(_tile_shape(cut, rows)) for cut in inputs}
    for cut, operands in tiled.items():
        copy = cut[0].clone([copies[operand] for operand in operands], _tile_shape(cut, rows))
        copies[cut] = builder.computation.add(copy)
    return builder.build(copy)


def _yielding(body: Computation, results: Iterable[Instruction]) -> Computation:
    copy = body.clone()
    copies = dict(zip(body.post_order(), copy.instructions, strict=True))
    builder = Builder(copy)
    return builder.build(builder.tuple(*(copies[result] for result in results)))


def by_tiles(body: Computation, context: Context) -> Runner | None:
    """None where tiles would not pay."""
    shape = body.root.shape
    if not shape.is_array or not shape.size or not shape.rank:
        return None
    largest = max(i.shape.byte_size for i in body.instructions if i.shape.is_array)
    tiles = largest // _TILE_BYTES
    if tiles < _MIN_TILES:
        return None
    # The outermost dimension that gives tiles of about the right size.
    axis = next((d for d, size in enumerate(shape.dims) if 2 * size >= tiles), None)
    if axis is None or (shape.rank > 1 and axis == shape.rank - 1):
        return None
    tiled, inputs = _trace(body, axis)
    passes = [i for i, _ in tiled if i.opcode in opcodes.ELEMENTWISE or i.opcode == "reduce"]
    # A cut through the last dimension of a matrix leaves short, scattered runs.
    scattered = any(
        i.shape.rank > 1 and a == i.shape.rank - 1 and i.shape.byte_size > _TILE_BYTES
        for i, a in inputs
    )
    if len(passes) < (_MIN_PASSES if largest > _CACHED_BYTES else 4 * _MIN_PASSES) or scattered:
        return None
    length = shape.dims[axis]
    rows = max(length // tiles, 1)
    prologue = context.compile(_yielding(body, (instruction for instruction, _ in inputs)))
    runners = {n: context.compile(_one_tile(tiled, inputs, n)) for n in (rows, length % rows) if n}
    before = [None if cut is None else (slice(None),) * cut for _, cut in inputs]

    def run(arguments: list[Value]) -> Value:
        values = list(zip(prologue(arguments), before, strict=True))
        result = np.empty(shape.dims, shape.numpy_dtype)
        for start in range(0, length, rows):
            part = slice(start, start + rows)
            tile = [x if outer is None else x[*outer, part] for x, outer in values]
            result[(slice(None),) * axis + (part,)] = runners[min(rows, length - start)](tile)
        return result

    return run
