"""Turns each scan that is not tiled into a loop over its slices."""

from hlokit.ir import Builder, Computation, Instruction, Module, Shape
from hlokit.passes.flags import Flags
from hlokit.passes.support.rewriting import kernel_computations


def run(module: Module, flags: Flags) -> bool:
    scans = [
        op
        for computation in kernel_computations(module)
        for op in computation.instructions
        if op.opcode == "scan" and "tile_size" not in op.attrs
    ]
    for scan in scans:
        _expand(scan)
    return bool(scans)


def _expand(op: Instruction) -> None:
    """The loop's state is a counter, the inputs, the outputs and the carries."""
    assert op.parent is not None
    builder, carry_count = Builder(op.parent), op.attrs["num_carries"]
    input_count, length = (
        len(op.operands) - carry_count,
        op.operands[0].shape.dims[op.dimensions[0]],
    )
    shapes = op.shape.elements if op.shape.is_tuple else (op.shape,)
    outputs = [builder.full(shape, 0) for shape in shapes[: len(shapes) - carry_count]]
    results = outputs + op.operands[input_count:]
    if length:
        start = builder.tuple(builder.constant(0, "s64"), *op.operands[:input_count], *results)
        test = Builder("scan_condition")
        counter = test.get(test.parameter(start.shape), 0)
        condition = test.build(test.compare(counter, test.constant(length, "s64"), "LT"))
        body = _body(op, start.shape, input_count, length)
        loop = builder.op("while", start, condition=condition, body=body, name=op.name)
        results = [builder.get(loop, 1 + input_count + i) for i in range(len(results))]
    result = builder.tuple(*results) if op.shape.is_tuple else results[0]
    op.parent.replace(op, builder.op("copy", result, shape=op.shape))


def _body(op: Instruction, state_shape: Shape, input_count: int, length: int) -> Computation:
    builder, (axis,) = Builder("scan_body"), op.dimensions
    state = builder.parameter(state_shape)
    counter, *values = (builder.get(state, i) for i in range(len(state_shape.elements)))
    split = len(values) - op.attrs["num_carries"]
    inputs, outputs, carries = values[:input_count], values[input_count:split], values[split:]
    zero, position = builder.constant(0, "s64"), counter
    if op.attrs.get("is_reverse"):
        position = builder.op("subtract", builder.constant(length - 1, "s64"), counter)

    def corner(array: Instruction) -> list[Instruction]:
        return [position if d == axis else zero for d in range(array.shape.rank)]

    def unit(array: Instruction) -> list[int]:
        return [1 if d == axis else size for d, size in enumerate(array.shape.dims)]

    slices = [
        builder.reshape(
            builder.op("dynamic-slice", x, *corner(x), dynamic_slice_sizes=unit(x)),
            x.shape.dims[:axis] + x.shape.dims[axis + 1 :],
        )
        for x in inputs
    ]
    step = builder.op("call", *slices, *carries, to_apply=op.callee)
    results = [builder.get(step, i) for i in range(len(step.shape.elements))] or [step]
    updated = [
        builder.op("dynamic-update-slice", y, builder.reshape(result, unit(y)), *corner(y))
        for y, result in zip(outputs, results, strict=False)
    ]
    following = builder.op("add", counter, builder.constant(1, "s64"))
    return builder.build(builder.tuple(following, *inputs, *updated, *results[len(outputs) :]))
