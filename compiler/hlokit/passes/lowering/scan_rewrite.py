"""Turns cumulative reduce-windows, which take quadratic time as written, into scans."""

from hlokit.ir import Builder, Computation, Instruction, Module, Shape, WindowDim, reducers
from hlokit.ir.attributes import Ints
from hlokit.passes.flags import Flags
from hlokit.passes.fusion.kinds import is_elementwise
from hlokit.passes.support.rewriting import (
    derive,
    is_plain,
    is_scalar_constant,
    kernel_computations,
    replace,
    rewrite_each,
)


def run(module: Module, flags: Flags) -> bool:
    return rewrite_each(kernel_computations(module), _rewrite_all)


def _rewrite_all(computation: Computation) -> bool:
    changed = False
    for op in computation.instructions:
        if op.opcode != "reduce-window" or len(op.operands) != 2 or not is_plain(op):
            continue
        if (found := _direction(op)) and _can_scan(op.callee, op.operands[1]):
            replace(op, _scan(op, *found))
            changed = True
    return changed


def _direction(op: Instruction) -> tuple[int, bool] | None:
    """The axis and whether it runs backwards, if each window reaches to one end of that axis."""
    moving = [(axis, dim) for axis, dim in enumerate(op.window) if dim != WindowDim(1)]
    if len(moving) == 1 and op.shape.size:
        axis, dim = moving[0]
        if direction := reducers.cumulative_direction(dim, op.shape.dims[axis]):
            return axis, direction < 0
    return None


def _can_scan(reducer: Computation, init: Instruction) -> bool:
    """A scan regroups the elements, and applies once the initial value that padding repeats."""
    operator = reducers.associative_operator(reducer)
    steps = [i for i in reducer.instructions if i.opcode != "parameter"]
    return (
        operator is not None
        and init.literal is not None
        and reducers.is_idempotent(operator, init.literal)
        and all(not i.shape.dims and (is_elementwise(i) or is_scalar_constant(i)) for i in steps)
    )


def _step(reducer: Computation, dims: Ints, reverse: bool) -> Computation:
    """The reducer on whole slices: (element, carry) -> (output, carry)."""
    builder = Builder("scan_step")
    shape = reducer.root.shape.with_dims(dims)
    element, carry = builder.parameter(shape, "element"), builder.parameter(shape, "carry")
    arguments = (element, carry) if reverse else (carry, element)
    copies = dict(zip(reducer.parameters, arguments, strict=True))
    for old in reducer:
        if old.opcode == "constant":
            constant = builder.computation.add(old.clone())
            copies[old] = builder.broadcast(constant, dims) if dims else constant
        elif old not in copies:
            new = old.clone([copies[o] for o in old.operands], old.shape.with_dims(dims))
            copies[old] = builder.computation.add(new)
    return builder.build(builder.tuple(copies[reducer.root], copies[reducer.root]))


def _scan(op: Instruction, axis: int, reverse: bool) -> Instruction:
    operand, init = op.operands
    dims = op.shape.dims[:axis] + op.shape.dims[axis + 1 :]
    if dims:
        init = derive(op, "broadcast", init.shape.with_dims(dims), [init], {"dimensions": ()})
    attrs = {
        "dimensions": (axis,),
        "num_carries": 1,
        **({"is_reverse": True} if reverse else {}),
        "is_associative": True,
        "to_apply": _step(op.callee, dims, reverse),
    }
    scan = derive(op, "scan", Shape.tuple_of([op.shape, init.shape]), [operand, init], attrs)
    return derive(op, "get-tuple-element", op.shape, [scan], {"index": 0})
