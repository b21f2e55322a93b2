"""Writes the batch normalisation ops out as reductions and elementwise operations."""

from hlokit.ir import Builder, Instruction, Module
from hlokit.ir.expressions import Expr
from hlokit.passes.flags import Flags


def run(module: Module, flags: Flags) -> bool:
    found = [op for op in module.instructions() if op.opcode.startswith("batch-norm-")]
    for op in found:
        _expand(op)
    return bool(found)


def _expand(op: Instruction) -> None:
    assert op.parent is not None
    builder, shape, axis = Builder(op.parent), op.operands[0].shape, op.attrs["feature_index"]
    working = "f64" if shape.dtype == "f64" else "f32"
    x, scale, *rest = (Expr(builder, operand).convert(working) for operand in op.operands)
    count, epsilon = shape.size // max(shape.dims[axis], 1), float(op.attrs["epsilon"])

    def total(value: Expr) -> Expr:
        return value.reduce("add", 0, [d for d in range(shape.rank) if d != axis])

    def spread(value: Expr) -> Expr:
        return value.broadcast(shape.dims, [axis])

    if op.opcode == "batch-norm-training":
        mean = total(x) / count
        centred = x - spread(mean)
        variance = total(centred * centred) / count
    else:
        mean, variance = rest[:2] if op.opcode == "batch-norm-grad" else rest[1:]
        centred = x - spread(mean)
    deviation = (variance + epsilon).op("sqrt")
    normal = centred / spread(deviation)
    if op.opcode == "batch-norm-grad":
        dy = rest[2]
        d_scale, d_offset = total(dy * normal), total(dy)
        dx = spread(scale / deviation) * (
            dy - (spread(d_offset) + normal * spread(d_scale)) / count
        )
        results = [dx, d_scale, d_offset]
    else:
        results = [normal * spread(scale) + spread(rest[0]), mean, variance]
    pairs = zip(results, op.shape.leaves(), strict=False)
    nodes = [builder.op("convert", result.node, shape=leaf) for result, leaf in pairs]
    op.parent.replace(op, builder.tuple(*nodes) if op.shape.is_tuple else nodes[0])
