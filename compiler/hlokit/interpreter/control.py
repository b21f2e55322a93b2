"""Calls, fusions, loops and branches."""

import numpy as np

from hlokit.interpreter.kernels import Consuming, Context, Kernel, Value, kernel
from hlokit.ir import Instruction
from hlokit.ir.errors import TimeLimitError
from hlokit.ir.nodes import instructions_within

_FIRST_CHECK = 1 << 10


@kernel("call", "fusion")
def _call(instruction: Instruction, context: Context) -> Kernel:
    return Consuming(context.compile(instruction.callee))


@kernel("conditional")
def _conditional(instruction: Instruction, context: Context) -> Kernel:
    branches = [context.compile(branch) for branch in instruction.branches]

    def run(values: list[Value]) -> Value:
        index = int(not values[0]) if values[0].dtype == bool else int(values[0])
        if not 0 <= index < len(branches):
            index = len(branches) - 1
        values[:] = [values[index + 1]]
        return branches[index](values)

    return Consuming(run)


def _fingerprint(value: Value) -> Value:
    if isinstance(value, tuple):
        return tuple(map(_fingerprint, value))
    return hash(np.asarray(value).tobytes())


@kernel("while")
def _while(instruction: Instruction, context: Context) -> Kernel:
    condition = context.compile(instruction.attrs["condition"])
    body = context.compile(instruction.attrs["body"])
    pure = not any(
        i.has_side_effect or "replica_groups" in i.attrs or "source_target_pairs" in i.attrs
        for i in instructions_within(instruction.called)
    )

    def run(values: list[Value]) -> Value:
        trips, next_check = 0, _FIRST_CHECK
        while condition(values.copy()):
            trips += 1
            before = _fingerprint(values[0]) if trips == next_check and pure else None
            values = [body(values)]
            if before is not None:
                if before == _fingerprint(values[0]):
                    message = f"{instruction!r}: never ends: its state has stopped changing"
                    raise TimeLimitError(message, instruction.location)
                next_check *= 4
        return values[0]

    return Consuming(run)
