"""Turns cumulative reduce-windows, which take quadratic time as written, into scans."""

import numpy as np

from hlokit.interpreter.combiners import ufunc_of
from hlokit.interpreter.evaluator import Executable, evaluate
from hlokit.ir import Array, Builder, Computation, HloError, Instruction, Module, Shape, WindowDim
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

_SAMPLES = np.array([-3, -1, 0, 1, 2, 5])


def run(module: Module, flags: Flags) -> bool:
    return rewrite_each(kernel_computations(module), _rewrite_all)


def _rewrite_all(computation: Computation) -> bool:
    changed = False
    for op in computation.instructions:
        if op.opcode != "reduce-window" or len(op.operands) != 2 or not is_plain(op):
            continue
        if (found := _direction(op)) and _can_scan(op.callee, op.operands[1], found[1]):
            replace(op, _scan(op, *found))
            changed = True
    return changed


def _direction(op: Instruction) -> tuple[int, bool] | None:
    """The axis and whether it runs backwards, if each window reaches to one end of that axis."""
    moving = [(axis, dim) for axis, dim in enumerate(op.window) if dim != WindowDim(1)]
    if len(moving) == 1 and op.shape.size:
        axis, dim = moving[0]
        if dim.size >= op.shape.dims[axis]:
            if dim == WindowDim(dim.size, pad_low=dim.size - 1):
                return axis, False
            if dim == WindowDim(dim.size, pad_high=dim.size - 1):
                return axis, True
    return None


def _can_scan(reducer: Computation, init: Instruction, reverse: bool) -> bool:
    steps = [i for i in reducer.instructions if i.opcode != "parameter"]
    if init.literal is None or not all(
        not i.shape.dims and (is_elementwise(i) or is_scalar_constant(i)) for i in steps
    ):
        return False
    try:
        # Padding repeats the initial value and a scan does not, so a repeat must change nothing.
        if np.asarray(evaluate(reducer, [init.literal, init.literal])) != init.literal:
            return False
        return ufunc_of(reducer.root) is not None or _can_regroup(reducer, init.literal, reverse)
    except HloError:
        return False


def _can_regroup(reducer: Computation, init: Array, reverse: bool) -> bool:
    """Tries the laws that a scan relies on. HLO requires them, but people write `sum + x * x`."""
    samples = _SAMPLES.astype(init.dtype)
    a, b, c = (x.ravel() for x in np.meshgrid(samples, samples, samples))
    step = Executable(Module("step", _step(reducer, a.shape, reverse=False)))

    def combine(left: Array, right: Array) -> Array:
        result: Array = step(right, left)[0]
        return result

    laws = [(combine(combine(a, b), c), combine(a, combine(b, c)))]
    if reverse:  # A window starts from the initial value, where a backward scan ends with it.
        start = np.broadcast_to(init, a.shape)
        laws.append((combine(start, a), combine(a, start)))
    slack = 0.02 if init.itemsize <= 2 else 1e-5
    return all(np.allclose(x.astype(complex), y.astype(complex), slack, slack) for x, y in laws)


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
