"""Turns each computation into a list of kernels over numbered slots, and runs it."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from hlokit.interpreter import (  # noqa: F401  Importing a module registers its kernels.
    batch_norm,
    control,
    elementwise,
    expansions,
    indexing,
    lanes,
    linear_algebra,
    movement,
    products,
    random_bits,
    reductions,
    sorting,
    windows,
)
from hlokit.interpreter.kernels import (
    CUSTOM_CALLS,
    KERNELS,
    Adapter,
    Consuming,
    Maker,
    Runner,
    Value,
    as_function,
)
from hlokit.interpreter.support import value_refusal
from hlokit.ir import Computation, HloError, Instruction, Module, opcodes
from hlokit.ir.nodes import instructions_within, post_order


def _maker(instruction: Instruction, extra: Mapping[str, Maker]) -> Maker | None:
    if instruction.opcode in extra:
        return extra[instruction.opcode]
    if instruction.opcode == "custom-call":
        return CUSTOM_CALLS.get(instruction.attrs.get("custom_call_target", ""))
    return KERNELS.get(instruction.opcode)


def _refusal(instruction: Instruction, extra: Mapping[str, Maker]) -> str | None:
    if instruction.opcode != "parameter" and _maker(instruction, extra) is None:
        if instruction.opcode in opcodes.COLLECTIVES and "all-reduce" not in extra:
            return "a collective needs devices; use `hlokit run` or hlokit.devices.load"
        target = instruction.attrs.get("custom_call_target")
        name = f"the custom call '{target}'" if target else f"the op '{instruction.opcode}'"
        return f"{name} is not supported; docs/hlokit.md lists what is"
    return value_refusal(instruction)


def is_supported(instruction: Instruction) -> bool:
    """Whether this instruction, and all that it calls, can run."""
    return not any(_refusal(i, {}) for i in [instruction, *instructions_within(instruction.called)])


def check_supported(module: Module, kernels: Mapping[str, Maker] | None = None) -> None:
    """Refuses, by name, the first instruction that cannot run."""
    for instruction in instructions_within([module.entry]):
        if reason := _refusal(instruction, kernels or {}):
            raise instruction.error(reason)


def _is_constant(instruction: Instruction) -> bool:
    """Whether its value can be kept at no cost in memory, rather than made on every call."""
    if instruction.opcode == "broadcast":
        return instruction.operands[0].opcode == "constant"
    return instruction.opcode == "constant"


def schedule(computation: Computation) -> list[Instruction]:
    """The live instructions. A tuple is taken apart at once, so that it keeps nothing alive."""
    roots = [i for i in computation.instructions if i.has_side_effect]
    live = dict.fromkeys(post_order([*roots, computation.root], lambda i: i.operands))
    order: dict[Instruction, None] = {}
    for instruction in live:
        pending = [] if instruction in order else [instruction]
        while pending:
            order[current := pending.pop()] = None
            if current.shape.is_tuple:
                pending += [
                    u for u in current.users if u.opcode == "get-tuple-element" and u in live
                ]
    return list(order)


class Compiler:
    """The context in which kernels are made. It compiles each computation once.

    `extra` adds to the table of kernels, or overrides it, by opcode.
    """

    def __init__(self, extra: Mapping[str, Maker], adapt: Adapter | None = None) -> None:
        self._extra = extra
        self._adapt = adapt
        self._runners: dict[Computation, Runner] = {}
        self._lanes: Compiler | None = None

    def compile(self, computation: Computation) -> Runner:
        if computation not in self._runners:
            self._runners[computation] = self.translate(computation)
        return self._runners[computation]

    def vectorize(self, computation: Computation) -> Callable[..., Value]:
        if not lanes.can_vectorize(computation):
            return lanes.lane_by_lane(self.compile(computation), computation.root.shape)
        self._lanes = self._lanes or Compiler(lanes.KERNELS, adapt=self._adapt)
        return lanes.across_lanes(self._lanes.compile(computation))

    def kernel(self, instruction: Instruction) -> tuple[Callable[..., Value], bool]:
        """The kernel, and whether it takes its operands as a list."""
        if reason := _refusal(instruction, self._extra):
            raise instruction.error(reason)
        maker = _maker(instruction, self._extra)
        assert maker is not None
        try:
            kernel = maker(instruction, self)
        except HloError as error:
            raise error if error.location else instruction.error(error.message) from None
        if self._adapt:
            plain = as_function(kernel)
            if (adapted := self._adapt(instruction, plain, self)) is not plain:
                return adapted, False
        return (kernel.run, True) if isinstance(kernel, Consuming) else (kernel, False)

    def constant(self, instruction: Instruction) -> Value:
        kernel, _ = self.kernel(instruction)
        return _read_only(kernel(*map(self.constant, instruction.operands)))

    def translate(self, computation: Computation) -> Runner:
        """A function that runs the kernels one by one, over numbered slots."""
        parameters, order = computation.parameters, schedule(computation)
        constants = {i: self.constant(i) for i in order if _is_constant(i)}
        order = [i for i in order if i not in constants and i.opcode != "parameter"]
        slots = {i: slot for slot, i in enumerate([*parameters, *constants, *order])}
        blank = [*constants.values()] + [None] * len(order)
        last_user = {operand: i for i in order for operand in i.operands}
        last_user[computation.root] = computation.root
        unread = [slots[p] for p in parameters if p not in last_user]
        steps = [
            (
                *self.kernel(i),
                [slots[operand] for operand in i.operands],
                [slots[operand] for operand in i.operands if last_user[operand] is i],
                slots[i],
                i.shape.is_array and not i.shape.dims,
            )
            for i in order
        ]
        root, asarray = slots[computation.root], np.asarray

        def run(arguments: list[Value]) -> Value:
            memory = arguments + blank
            arguments.clear()
            for slot in unread:
                memory[slot] = None
            for kernel, consumes, reads, frees, slot, is_scalar in steps:
                values = [memory[i] for i in reads]
                for i in frees:
                    memory[i] = None
                memory[slot] = kernel(values) if consumes else kernel(*values)
                if is_scalar:  # NumPy turns a result of rank zero into a scalar object.
                    memory[slot] = asarray(memory[slot])
            return memory[root]

        return run


def _read_only(value: Value) -> Value:
    if isinstance(value, tuple):
        return tuple(map(_read_only, value))
    view = np.asarray(value).view()
    view.flags.writeable = False
    return view


class Executable:
    """A verified module, ready to run."""

    def __init__(self, module: Module, compiler: Compiler | None = None) -> None:
        self._run = (compiler or Compiler({})).compile(module.entry)

    def __call__(self, *arguments: Value) -> Value:
        """The root's value, in which an array may be a read-only view."""
        with np.errstate(all="ignore"):
            return self._run(list(map(_read_only, arguments)))


def evaluate(target: Module | Computation, arguments: Sequence[Value] = ()) -> Value:
    """Runs a verified module or computation as it stands, on arguments of the right shapes."""
    return Executable(target if isinstance(target, Module) else Module("", target))(*arguments)


def evaluate_instruction(instruction: Instruction, operands: Sequence[Value]) -> Value:
    kernel, consumes = Compiler({}).kernel(instruction)
    values = list(map(_read_only, operands))
    with np.errstate(all="ignore"):
        result = kernel(values) if consumes else kernel(*values)
    return result if isinstance(result, tuple) else np.asarray(result)
