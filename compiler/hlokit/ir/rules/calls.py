"""Shape rules of the operations that call computations."""

from collections.abc import Sequence

from hlokit.ir.attributes import ScatterDims
from hlokit.ir.errors import HloError
from hlokit.ir.nodes import Computation
from hlokit.ir.rules.arrays import index_batch_dims
from hlokit.ir.rules.rule import (
    Operation,
    Rule,
    check,
    check_dims,
    check_same,
    check_same_dims,
    one_or_tuple,
    windowed,
)
from hlokit.ir.shapes import Shape

_PRED = Shape("pred")


def _apply(callee: Computation, arguments: Sequence[Shape], result: Shape | None = None) -> Shape:
    parameters = callee.parameters
    if len(parameters) != len(arguments):
        raise HloError(f"{callee.name} has {len(parameters)} parameters, not {len(arguments)}")
    for number, (parameter, argument) in enumerate(zip(parameters, arguments, strict=True)):
        check_same(parameter.shape, argument, f"parameter {number} of {callee.name}")
    if result is not None:
        check_same(callee.root.shape, result, f"the result of {callee.name}")
    return callee.root.shape


def _scalars(shapes: Sequence[Shape]) -> list[Shape]:
    return [Shape(shape.dtype) for shape in shapes]


def _combine(callee: Computation, shapes: Sequence[Shape]) -> None:
    scalars = _scalars(shapes)
    _apply(callee, scalars * 2, one_or_tuple(scalars))


def _reduced(op: Operation) -> Sequence[Shape]:
    """The inputs of a reduce or a reduce-window."""
    count, odd = divmod(len(op.operands), 2)
    check(not odd, "needs one initial value for each input")
    inputs = op.operands[:count]
    check_same_dims(inputs)
    for scalar, init in zip(_scalars(inputs), op.operands[count:], strict=True):
        check_same(init, scalar, "an initial value")
    _combine(op["to_apply"], inputs)
    return inputs


def _reduce(op: Operation) -> Shape:
    inputs, dimensions = _reduced(op), op["dimensions"]
    check_dims(dimensions, inputs[0].rank, "dimensions")
    dims = [size for d, size in enumerate(inputs[0].dims) if d not in dimensions]
    return one_or_tuple([shape.with_dims(dims) for shape in inputs])


def _reduce_window(op: Operation) -> Shape:
    inputs = _reduced(op)
    dims = windowed(inputs[0].dims, op.attrs.get("window", ()))
    return one_or_tuple([shape.with_dims(dims) for shape in inputs])


def _select_and_scatter(op: Operation) -> Shape:
    operand, source, init = op.operands
    dims = windowed(operand.dims, op.attrs.get("window", ()))
    check_same(source, source.with_dims(dims), "the source")
    check_same(init, Shape(source.dtype), "the initial value")
    _apply(op["select"], _scalars([operand, operand]), _PRED)
    _combine(op["scatter"], [source])
    return operand.with_dtype(source.dtype)


def _scatter(op: Operation) -> Shape:
    count, odd = divmod(len(op.operands), 2)
    check(odd and count, "needs operands, indices, and one update for each operand")
    inputs, indices, updates = op.operands[:count], op.operands[count], op.operands[count + 1 :]
    check_same_dims(inputs)
    check_same_dims(updates)
    for shape, update in zip(inputs, updates, strict=True):
        check_same(update, update.with_dtype(shape.dtype), "an update")
    _combine(op["to_apply"], inputs)
    s, operand, update = ScatterDims.of(op.attrs), inputs[0], updates[0]
    batching = (s.input_batching_dims, s.scatter_indices_batching_dims)
    index_map = s.scatter_dims_to_operand_dims
    batch = index_batch_dims(operand, indices, op["index_vector_dim"], index_map, batching)
    dropped = s.inserted_window_dims + s.input_batching_dims
    check_dims(dropped, operand.rank, "the inserted and batching dimensions")
    check_dims(s.update_window_dims, update.rank, "update_window_dims")
    limits = [size for d, size in enumerate(operand.dims) if d not in dropped]
    sizes = [update.dims[d] for d in s.update_window_dims]
    fits = len(sizes) == len(limits) and all(map(int.__le__, sizes, limits))
    check(fits, f"an update window of {sizes} does not fit {operand}")
    rest = [size for d, size in enumerate(update.dims) if d not in s.update_window_dims]
    check(rest == batch, f"there are {batch} indices for {rest} updates")
    return one_or_tuple(inputs)


def _sort(op: Operation) -> Shape:
    check_same_dims(op.operands)
    op.dimension(op.operands[0].rank)
    _apply(op["to_apply"], [s for s in _scalars(op.operands) for _ in range(2)], _PRED)
    return one_or_tuple(op.operands)


def _map(op: Operation) -> Shape:
    check_same_dims(op.operands)
    result = _apply(op["to_apply"], _scalars(op.operands))
    check(result.is_array and not result.dims, "the mapped computation must yield a scalar")
    return result.with_dims(op.operands[0].dims)


def _tiled_scan(op: Operation, inputs: Sequence[Shape], inits: Sequence[Shape], axis: int) -> Shape:
    """Its computation is a reducer, from the carries and then the elements to the new carries."""
    check(op["tile_size"] > 0, "tile_size must be positive")
    check(op.attrs.get("is_associative"), "a tiled scan must be associative")
    check(len(inits) == len(inputs), "a tiled scan needs one carry for each input")
    check_same_dims(inputs)
    for shape, init in zip(inputs, inits, strict=True):
        carry = shape.with_dims(1 if d == axis else size for d, size in enumerate(shape.dims))
        check_same(init, carry, "a tiled scan keeps the scanned dimension with size one; its init")
    _combine(op["to_apply"], inputs)
    return Shape.tuple_of([*inputs, *inits])


def _scan(op: Operation) -> Shape:
    carry_count = op["num_carries"]
    check(0 <= carry_count < len(op.operands), "needs an input before its carries")
    split = len(op.operands) - carry_count
    inputs, inits = op.operands[:split], op.operands[split:]
    axis = op.dimension(min(shape.rank for shape in inputs))
    length = inputs[0].dims[axis]
    check(all(s.dims[axis] == length for s in inputs), "the inputs differ in length")
    if "tile_size" in op.attrs:
        return _tiled_scan(op, inputs, inits, axis)
    slices = [s.with_dims(s.dims[:axis] + s.dims[axis + 1 :]) for s in inputs]
    step = _apply(op["to_apply"], [*slices, *inits])
    results = step.elements if step.is_tuple else (step,)
    count = len(results) - carry_count
    check(count >= 0, f"the computation must yield {carry_count} carries")
    for carry, init in zip(results[count:], inits, strict=True):
        check_same(carry, init, "a new carry")
    check(all(s.is_array and s.rank >= axis for s in results[:count]), "an output's rank is low")
    outputs = [s.with_dims((*s.dims[:axis], length, *s.dims[axis:])) for s in results[:count]]
    if op.written is not None and op.written.is_tuple:
        return Shape.tuple_of([*outputs, *inits])
    return one_or_tuple([*outputs, *inits])


def _while(op: Operation) -> Shape:
    _apply(op["condition"], op.operands, _PRED)
    _apply(op["body"], op.operands, op.operands[0])
    return op.operands[0]


def _conditional(op: Operation) -> Shape:
    branches = op.attrs.get("branch_computations") or (
        op["true_computation"],
        op["false_computation"],
    )
    check(len(op.operands) == len(branches) + 1, "needs a selector and one operand a branch")
    selector = op.operands[0]
    if selector != _PRED or len(branches) != 2:
        check_same(selector, Shape("s32"), "the branch index")
    for branch, operand in zip(branches, op.operands[1:], strict=True):
        _apply(branch, [operand], branches[0].root.shape)
    result: Shape = branches[0].root.shape
    return result


RULES: dict[str, Rule] = {
    "call": lambda op: _apply(op["to_apply"], op.operands),
    "conditional": _conditional,
    "fusion": lambda op: _apply(op["calls"], op.operands),
    "map": _map,
    "reduce": _reduce,
    "reduce-window": _reduce_window,
    "scan": _scan,
    "scatter": _scatter,
    "select-and-scatter": _select_and_scatter,
    "sort": _sort,
    "while": _while,
}
