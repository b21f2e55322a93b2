"""`ragged-dot` and `scaled-dot`, in terms of `dot`."""

from collections.abc import Sequence

from hlokit.ir import Builder, Computation, Instruction, Shape, dtypes
from hlokit.ir.expressions import Expr, repeat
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


def _corner(x: Expr, axis: int, index: Expr) -> list[Expr]:
    return [index if d == axis else index.like(0) for d in range(x.shape.rank)]


def _layer(x: Expr, axis: int, index: Expr) -> Expr:
    sizes = [1 if d == axis else size for d, size in enumerate(x.dims)]
    return x.op("dynamic-slice", *_corner(x, axis, index), dynamic_slice_sizes=sizes)


def ragged_dot(op: Instruction) -> Computation:
    """A loop over the groups, each a whole product of which a mask keeps the group's part."""
    lhs, rhs, sizes = _parameters(op)
    builder, d, (ragged,) = lhs.builder, op.dot_dims, op.attrs["lhs_ragged_dims"]
    if ragged in d.lhs_batch_dims:
        return builder.build(_dot(op, lhs, rhs, op.shape.dims).node)
    prefix = ragged_prefix(d, ragged, lhs.shape.rank) if sizes.shape.rank > 1 else ()

    def step(group: Expr, *state: Expr) -> list[Expr]:
        result, start, lhs, rhs, sizes = state
        end = start + _layer(sizes, sizes.shape.rank - 1, group).reshape(start.dims)

        def member(like: Expr, places: Sequence[int]) -> Expr:
            """Where an array is in the group. `places` are its prefix and ragged dimensions."""
            low, high = (bound.broadcast(like.dims, places[:-1]) for bound in (start, end))
            position = like.iota(places[-1])
            return position.compare("GE", low) & position.compare("LT", high)

        if ragged in d.lhs_contracting_dims:
            left = d.lhs_batch_dims + d.lhs_contracting_dims
            right = d.rhs_batch_dims + d.rhs_contracting_dims
            places = [right[left.index(axis)] for axis in (*prefix, ragged)]
            masked = lhs.where(member(lhs, (*prefix, ragged)), 0), rhs.where(member(rhs, places), 0)
            part = _dot(op, *masked, result.dims[1:]).reshape((1, *result.dims[1:]))
            result = result.op("dynamic-update-slice", part, *_corner(result, 0, group))
        else:
            (axis,) = op.attrs["rhs_group_dims"]
            kept, with_unit = d.lhs_batch_dims + d.lhs_free(lhs.shape.rank), list(result.dims)
            with_unit.insert(len(kept) + d.rhs_free(rhs.shape.rank).index(axis), 1)
            product = _dot(op, lhs, _layer(rhs, axis, group), with_unit).reshape(result.dims)
            places = [kept.index(dimension) for dimension in (*prefix, ragged)]
            result = product.where(member(product, places), result)
        return [result, end, lhs, rhs, sizes]

    result = lhs.wrap(builder.full(op.shape.with_dims(op.shape.dims), 0))
    if count := sizes.dims[-1]:
        start = lhs.wrap(builder.full(Shape("s32", sizes.dims[:-1]), 0))
        state = [result, start, lhs, rhs, sizes.convert("s32")]
        result = repeat("group", lhs.wrap(builder.constant(count, "s32")), state, step)[0]
    return builder.build(result.node)
