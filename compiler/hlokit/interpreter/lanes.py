"""Runs a scalar computation on many elements at once, one in each lane of an array.

Elementwise kernels do that as they are. Control flow runs every lane and masks the results.
"""

from collections.abc import Callable

import numpy as np

from hlokit.interpreter.kernels import Consuming, Context, Kernel, Maker, Runner, Value
from hlokit.interpreter.movement import zeros
from hlokit.ir import Computation, Instruction, Shape, opcodes
from hlokit.ir.nodes import instructions_within

_STRUCTURAL = frozenset(
    "call conditional constant fusion get-tuple-element opt-barrier parameter tuple while".split()
)
_RESHAPING = frozenset(["bitcast", "broadcast", "reshape"])


def _is_lanewise(instruction: Instruction) -> bool:
    opcode = instruction.opcode
    if opcode in opcodes.ELEMENTWISE or opcode in _STRUCTURAL:
        return True
    if len(instruction.operands) != 1:
        return False
    operand, shape = instruction.operands[0].shape, instruction.shape
    if opcode == "bitcast-convert":
        return operand.dims == shape.dims
    return opcode in _RESHAPING and not operand.dims and operand.dtype == shape.dtype


def can_vectorize(computation: Computation) -> bool:
    return all(map(_is_lanewise, instructions_within([computation])))


def _where(mask: Value, chosen: Value, other: Value) -> Value:
    if isinstance(chosen, tuple):
        return tuple(_where(mask, *pair) for pair in zip(chosen, other, strict=True))
    return np.where(mask, chosen, other)


def _like_active(mask: Value, value: Value) -> Value:
    """Gives each masked lane the value of one that is not."""
    if isinstance(value, tuple):
        return tuple(_like_active(mask, element) for element in value)
    mask, value = np.broadcast_arrays(mask, value)
    return np.where(mask, value, value.flat[mask.argmax()])


def _masked(computation: Computation, context: Context) -> Callable[[Value, Value, Value], Value]:
    """A function that gives the computation's result where a mask holds, and `other` elsewhere."""
    compiled = context.compile(computation)
    # A loop need not end on a value that was never meant to reach it.
    loops = any(i.opcode == "while" for i in instructions_within([computation]))

    def run(mask: Value, operand: Value, other: Value) -> Value:
        if not mask.any():
            return other
        return _where(mask, compiled([_like_active(mask, operand) if loops else operand]), other)

    return run


def _conditional(instruction: Instruction, context: Context) -> Kernel:
    branches = [_masked(branch, context) for branch in instruction.branches]
    blank, last = _blank(instruction.shape), len(branches) - 1

    def run(selector: Value, *operands: Value) -> Value:
        index = ~selector if selector.dtype == bool else selector
        index = np.where((index < 0) | (index > last), last, index)
        result = blank
        for number, branch in enumerate(branches):
            result = branch(index == number, operands[number], result)
        return result

    return run


def _blank(shape: Shape) -> Value:
    if shape.is_tuple:
        return tuple(map(_blank, shape.elements))
    return np.broadcast_to(zeros(shape), shape.dims)  # Read-only, so no kernel reuses it.


def _while(instruction: Instruction, context: Context) -> Kernel:
    condition = context.compile(instruction.attrs["condition"])
    body = _masked(instruction.attrs["body"], context)

    def run(state: Value) -> Value:
        while (active := condition([state])).any():
            state = body(active, state, state)
        return state

    return run


KERNELS: dict[str, Maker] = {
    **dict.fromkeys(_RESHAPING, lambda instruction, context: lambda x: x),
    "conditional": _conditional,
    "fusion": lambda instruction, context: Consuming(context.compile(instruction.callee)),
    "while": _while,
}


def _spread(value: Value, dims: tuple[int, ...]) -> Value:
    if isinstance(value, tuple):
        return tuple(_spread(element, dims) for element in value)
    return value if value.shape == dims else np.broadcast_to(value, dims)


def across_lanes(run: Runner) -> Callable[..., Value]:
    """Gives every result the shape of the lanes, also one that depends on no argument."""

    def function(*values: Value) -> Value:
        shapes = {value.shape for value in values}
        dims = shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*shapes)
        return _spread(run(list(values)), dims)

    return function


def lane_by_lane(run: Runner, result: Shape) -> Callable[..., Value]:
    """The last resort, for a scalar computation that builds arrays inside."""

    def function(*values: Value) -> Value:
        arrays = np.broadcast_arrays(*values)
        outputs = [zeros(leaf.with_dims(arrays[0].shape)) for leaf in result.leaves()]
        for lane in np.ndindex(arrays[0].shape):
            value = run([x[*lane, ...] for x in arrays])
            for output, scalar in zip(outputs, value if result.is_tuple else [value], strict=True):
                output[lane] = scalar
        return tuple(outputs) if result.is_tuple else outputs[0]

    return function
