"""`ragged-dot` and `scaled-dot`, in terms of `dot`."""

from collections.abc import Sequence

from hlokit.ir import Builder, Computation, Instruction, dtypes
from hlokit.ir.expressions import Expr
from hlokit.ir.rules.products import ragged_prefix

_KEPT = "lhs_batch_dims lhs_contracting_dims rhs_batch_dims rhs_contracting_dims operand_precision"


def _parameters(op: Instruction) -> list[Expr]:
    builder = Builder(op.opcode.replace("-", "_"))
    return [Expr(builder, builder.parameter(operand.shape)) for operand in op.operands]


def _dot(op: Instruction, lhs: Expr, rhs: Expr, dims: Sequence[int]) -> Expr:
    attrs = {key: op.attrs[key] for key in _KEPT.split() if key in op.attrs}
    return lhs.op("dot", rhs, shape=op.shape.with_dims(dims), **attrs)


def scaled_dot(op: Instruction) -> Computation:
    """Each scale multiplies a block of its operand. As in XLA, a scalar stands for no scale."""
    lhs, rhs, lhs_scale, rhs_scale = _parameters(op)
    working = op.shape.dtype if dtypes.bits(op.shape.dtype) > 32 else "f32"

    def scaled(x: Expr, scale: Expr) -> Expr:
        if not scale.dims or not x.shape.size:
            return x.convert(working)
        blocks = [
            n
            for size, count in zip(x.dims, scale.dims, strict=True)
            for n in (count, size // count)
        ]
        spread = scale.convert(working).broadcast(blocks, range(0, len(blocks), 2))
        return x.convert(working) * spread.reshape(x.dims)

    result = _dot(op, scaled(lhs, lhs_scale), scaled(rhs, rhs_scale), op.shape.dims)
    return lhs.builder.build(result.node)


def ragged_dot(op: Instruction) -> Computation:
    """One whole product for each group, of which a mask keeps the group's part."""
    lhs, rhs, sizes = _parameters(op)
    d, (ragged,), dims = op.dot_dims, op.attrs["lhs_ragged_dims"], op.shape.dims
    if ragged in d.lhs_batch_dims:
        return lhs.builder.build(_dot(op, lhs, rhs, dims).node)
    prefix = ragged_prefix(d, ragged, lhs.shape.rank) if sizes.shape.rank > 1 else ()
    sizes = sizes.convert("s32")
    bounds = [sizes.like(0).part(-1, 0, 1)] if sizes.dims[-1] else []
    for group in range(sizes.dims[-1]):
        bounds.append(bounds[-1] + sizes.part(-1, group, group + 1))

    def member(group: int, like: Expr, places: Sequence[int]) -> Expr:
        """Where an array is in the group. `places` are its prefix and ragged dimensions."""
        start, end = (
            bound.reshape(bound.dims[:-1]).broadcast(like.dims, places[:-1])
            for bound in bounds[group : group + 2]
        )
        position = like.iota(places[-1])
        return position.compare("GE", start) & position.compare("LT", end)

    result = lhs.wrap(lhs.builder.full(op.shape.with_dims(dims), 0))
    groups = range(sizes.dims[-1])
    if ragged in d.lhs_contracting_dims:
        shared = (
            d.lhs_batch_dims + d.lhs_contracting_dims,
            d.rhs_batch_dims + d.rhs_contracting_dims,
        )
        right = [shared[1][shared[0].index(axis)] for axis in (*prefix, ragged)]
        parts = [
            _dot(
                op,
                lhs.where(member(group, lhs, (*prefix, ragged)), 0),
                rhs.where(member(group, rhs, right), 0),
                dims[1:],
            ).reshape((1, *dims[1:]))
            for group in groups
        ]
        result = parts[0].op("concatenate", *parts[1:], dimensions=[0]) if parts else result
        return lhs.builder.build(result.node)
    (axis,), kept = op.attrs["rhs_group_dims"], d.lhs_batch_dims + d.lhs_free(lhs.shape.rank)
    with_unit = list(dims)
    with_unit.insert(len(kept) + d.rhs_free(rhs.shape.rank).index(axis), 1)
    for group in groups:
        product = _dot(op, lhs, rhs.part(axis, group, group + 1), with_unit).reshape(dims)
        places = [kept.index(dimension) for dimension in (*prefix, ragged)]
        result = product.where(member(group, product, places), result)
    return lhs.builder.build(result.node)
