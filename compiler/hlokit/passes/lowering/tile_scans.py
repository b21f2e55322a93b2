"""Gives associative, elementwise scans the form that the GPU runs tile by tile.

A tiled scan's inits and carries keep the scanned dimension with size one, as a tile of length one
would, so none is of rank zero. Its computation is a reducer on scalars.
"""

from hlokit.ir import Builder, Computation, HloError, Instruction, Module, Shape
from hlokit.passes.flags import Flags
from hlokit.passes.fusion.kinds import is_elementwise
from hlokit.passes.support.rewriting import (
    derive,
    is_scalar_constant,
    kernel_computations,
    rewrite_each,
)


def run(module: Module, flags: Flags) -> bool:
    if not flags.scan_tile_size:
        raise HloError("scan_tile_size must be positive")

    def tile_all(computation: Computation) -> bool:
        scans = [op for op in computation.instructions if _can_tile(op)]
        for scan in scans:
            _tile(scan, flags.scan_tile_size)
        return bool(scans)

    return rewrite_each(kernel_computations(module), tile_all)


def _can_tile(op: Instruction) -> bool:
    if op.opcode != "scan" or "tile_size" in op.attrs or not op.attrs.get("is_associative"):
        return False
    body, count = op.callee, op.attrs["num_carries"]
    shapes, results = [p.shape for p in body.parameters], body.root.operands
    return (
        body.root.opcode == "tuple"
        and len(shapes) == len(results) == 2 * count
        and results[:count] == results[count:]
        and all(map(Shape.compatible, shapes[:count], shapes[count:]))
        and all(shape.is_array and shape.dims == shapes[0].dims for shape in shapes)
        and all(
            i is body.root
            or i.opcode == "parameter"
            or is_elementwise(i)
            or is_scalar_constant(i)
            or (i.opcode == "broadcast" and is_scalar_constant(i.operands[0]))
            for i in body.instructions
        )
    )


def _reducer(body: Computation, count: int) -> Computation:
    builder = Builder("scan_reducer")
    carries_first = body.parameters[count:] + body.parameters[:count]
    copies = {p: builder.parameter(Shape(p.shape.dtype), p.name) for p in carries_first}
    for old in body:
        if old.opcode == "broadcast":
            copies[old] = copies[old.operands[0]]
        elif old not in copies and old is not body.root:
            new = old.clone([copies[o] for o in old.operands], Shape(old.shape.dtype))
            copies[old] = builder.computation.add(new)
    results = [copies[result] for result in body.root.operands[:count]]
    return builder.build(results[0] if count == 1 else builder.tuple(*results))


def _tile(op: Instruction, tile_size: int) -> None:
    assert op.parent is not None
    builder, (axis,), count = Builder(op.parent), op.dimensions, op.attrs["num_carries"]
    inputs, dims = op.operands[:count], op.operands[0].shape.dims
    unit = [1 if d == axis else size for d, size in enumerate(dims)]
    inits = [builder.reshape(init, unit) for init in op.operands[count:]]
    attrs = op.attrs | {
        "tile_size": max(min(tile_size, dims[axis]), 1),
        "to_apply": _reducer(op.callee, count),
    }
    shape = Shape.tuple_of(operand.shape for operand in inputs + inits)
    tiled = derive(op, "scan", shape, inputs + inits, attrs)
    results = []
    for index, wanted in enumerate(op.shape.elements):
        result = builder.get(tiled, index)
        same = result.shape == wanted
        results.append(result if same else builder.op("reshape", result, shape=wanted))
    for user in op.users:
        if user.opcode == "get-tuple-element":
            user.replace_all_uses_with(results[user.attrs["index"]])
    op.replace_all_uses_with(builder.tuple(*results))
