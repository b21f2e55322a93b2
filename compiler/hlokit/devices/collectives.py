"""The kernels that depend on the device: collectives, its ids, and loops that can be stopped."""

import functools
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass

import numpy as np

from hlokit.devices.barrier import Barrier, Exchange, Group
from hlokit.interpreter.kernels import KERNELS, Context, Kernel, Maker, Runner, Value
from hlokit.ir import Array, Computation, Instruction
from hlokit.ir.collectives import (
    KINDS,
    Device,
    Topology,
    groups_of,
    mode_of,
    pairs_of,
    participants,
)

# That of the run which the calling thread is part of.
BARRIER: ContextVar[Barrier] = ContextVar("barrier")

_Arrays = Sequence[Array]  # One for each member of a group.


def kernels(device: Device, topology: Topology) -> dict[str, Maker]:
    def number(value: int) -> Maker:
        return lambda instruction, context: lambda: np.array(value, np.uint32)

    return {
        **dict.fromkeys(KINDS, functools.partial(_collective, device, topology)),
        "partition-id": number(device.partition),
        "replica-id": number(device.replica),
        "while": lambda instruction, context: KERNELS["while"](instruction, _Stoppable(context)),
    }


@dataclass(frozen=True)
class _Stoppable:
    """Keeps a loop from running on, perhaps for ever, after its run has failed."""

    context: Context

    def compile(self, computation: Computation) -> Runner:
        run = self.context.compile(computation)

        def checked(values: list[Value]) -> Value:
            BARRIER.get().check()
            return run(values)

        return checked

    def vectorize(self, computation: Computation) -> Callable[..., Value]:
        return self.context.vectorize(computation)


def _collective(
    device: Device, topology: Topology, instruction: Instruction, context: Context
) -> Kernel:
    mode = mode_of(instruction)
    group: Group = tuple(participants(device, groups_of(instruction), mode, topology))
    exchange: Exchange
    if instruction.opcode == "collective-permute":
        sources = {group[target]: group[source] for source, target in pairs_of(instruction)}
        group = tuple(sorted({*sources, *sources.values()}))
        if device not in group:
            group, sources = (device,), {}
        exchange = _each_operand(functools.partial(_permute, group, sources))
    elif instruction.opcode == "all-to-all" and not instruction.dimensions:
        exchange = _transpose
    else:
        exchange = _each_operand(_of_arrays(instruction, context))

    def run(*values: Array) -> Value:
        results = BARRIER.get().meet(device, group, instruction, values, exchange)
        return results if instruction.shape.is_tuple else results[0]

    return run


def _transpose(rows: Sequence[Sequence[Array]]) -> list[tuple[Array, ...]]:
    return list(zip(*rows, strict=True))


def _each_operand(function: Callable[[_Arrays], _Arrays]) -> Exchange:
    return lambda brought: _transpose([function(arrays) for arrays in _transpose(brought)])


def _permute(group: Group, sources: dict[Device, Device], arrays: _Arrays) -> _Arrays:
    sent = dict(zip(group, arrays, strict=True))
    return [sent[sources[m]] if m in sources else np.zeros_like(sent[m]) for m in group]


def _shared(array: Array) -> Array:
    """Several devices will hold it, so none may update it in place."""
    view = np.asarray(array).view()
    view.flags.writeable = False
    return view


def _of_arrays(instruction: Instruction, context: Context) -> Callable[[_Arrays], _Arrays]:
    axis = (*instruction.dimensions, 0)[0]
    if instruction.opcode == "all-gather":
        return lambda arrays: [_shared(np.concatenate(arrays, axis))] * len(arrays)
    if instruction.opcode == "all-to-all":
        return lambda arrays: [
            np.concatenate(pieces, axis)
            for pieces in _transpose([np.split(x, len(arrays), axis) for x in arrays])
        ]
    combine = context.vectorize(instruction.callee)
    working = instruction.callee.root.shape.numpy_dtype

    def total(arrays: _Arrays) -> Array:
        """In the group's order, so that a result does not depend on who arrives last."""
        result = functools.reduce(combine, (x.astype(working, copy=False) for x in arrays))
        return _shared(np.asarray(result, arrays[0].dtype))

    if instruction.opcode == "all-reduce":
        return lambda arrays: [total(arrays)] * len(arrays)
    return lambda arrays: np.split(total(arrays), len(arrays), axis)
