"""Emits the code for one element of an instruction's result, and for all that it needs."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from hlokit.backends.gpu.codegen import scalars
from hlokit.backends.gpu.codegen.code import Code
from hlokit.backends.gpu.codegen.indices import Index, Indices, row_major_strides
from hlokit.backends.gpu.codegen.kernel import Kernel
from hlokit.backends.gpu.program import Buffer
from hlokit.ir import Computation, Instruction, opcodes
from hlokit.ir.nodes import post_order

Value = Any  # A C++ expression, or nested tuples of them.
Reader = Callable[[Indices], Value]


@dataclass(frozen=True)
class Stored:
    """An array in memory, row-major unless it has strides, and perhaps in a wider type."""

    buffer: Buffer
    strides: tuple[int, ...] | None = None
    dtype: str = ""


# Where a value comes from, if not from its own operands. An instruction stands for its value.
Sources = Mapping[Instruction, Stored | Instruction | Reader]
Emitter = Callable[["Elemental", Instruction, Indices], Value]

EMITTERS: dict[str, Emitter] = {}


def emits(*names: str) -> Callable[[Emitter], Emitter]:
    def register(emitter: Emitter) -> Emitter:
        EMITTERS.update(dict.fromkeys(names, emitter))
        return emitter

    return register


class Elemental:
    """One call of a computation, inside one C++ function."""

    def __init__(self, kernel: Kernel, sources: Sources, code: Code | None = None) -> None:
        self.kernel = kernel
        self.code = code or kernel.code
        self.sources = dict(sources)
        self._callees: dict[Instruction, Elemental] = {}

    def at(self, instruction: Instruction, indices: Sequence[Index] = ()) -> Value:
        indices = tuple(indices)

        def inputs(node: Instruction) -> list[Instruction]:
            if node.opcode not in opcodes.ELEMENTWISE or node in self.sources:
                return []
            if self.code.recall((self, node, indices)):
                return []
            return [operand for operand in node.operands if operand.shape.rank == len(indices)]

        # Elementwise chains are long, so they are walked without recursion.
        for node in post_order([instruction], inputs):
            if not (value := self.code.recall((self, node, indices))):
                value = self._compute(node, indices)
                self.code.remember((self, node, indices), value)
        return value

    def apply(self, computation: Computation, arguments: Sequence[Value]) -> Value:
        """The result of a computation on scalars."""
        readers = [functools.partial(lambda value, _: value, value) for value in arguments]
        sources = dict(zip(computation.parameters, readers, strict=True))
        return Elemental(self.kernel, sources, self.code).at(computation.root)

    def callee(self, call: Instruction) -> Elemental:
        if call not in self._callees:
            readers = [functools.partial(self.at, operand) for operand in call.operands]
            sources = dict(zip(call.callee.parameters, readers, strict=True))
            self._callees[call] = Elemental(self.kernel, sources, self.code)
        return self._callees[call]

    def load(self, buffer: Buffer, dtype: str, offset: Index) -> str:
        self.kernel.loads.append((buffer, dtype, offset))
        staged: str | None = self.code.recall((buffer, dtype, offset))
        return staged or self.code.load(self.kernel.read(buffer, dtype), offset)

    def _compute(self, instruction: Instruction, indices: Indices) -> Value:
        source, shape = self.sources.get(instruction), instruction.shape
        if isinstance(source, Stored):
            offset = self.code.offset(indices, source.strides or row_major_strides(shape.dims))
            dtype = source.dtype or shape.dtype
            return scalars.convert(dtype, shape.dtype, self.load(source.buffer, dtype, offset))
        if callable(source):
            return source(indices)
        if source is not None and source is not instruction:
            return self.at(source, indices)
        return EMITTERS[instruction.opcode](self, instruction, indices)


def flat_values(value: Value) -> list[str]:
    return [value] if isinstance(value, str) else [v for item in value for v in flat_values(item)]


def _mutable(code: Code, value: Value) -> Value:
    if isinstance(value, str):
        return code.mutable("auto", value)
    return tuple(_mutable(code, item) for item in value)


def assign(code: Code, targets: Value, value: Value) -> None:
    """Assigns all at once, since a new value may be another's old one."""
    values = flat_values(value)
    values = [code.let("auto", item) for item in values] if len(values) > 1 else values
    for target, item in zip(flat_values(targets), values, strict=True):
        code.line(f"{target} = {item};")


@emits(*opcodes.ELEMENTWISE - {"copy"})
def _elementwise(e: Elemental, op: Instruction, indices: Indices) -> Value:
    operands = [e.at(operand, indices if operand.shape.rank else ()) for operand in op.operands]
    return e.code.let(op.shape.dtype, scalars.elementwise(op, operands))


@emits("copy", "opt-barrier")
def _identity(e: Elemental, op: Instruction, indices: Indices) -> Value:
    return e.at(op.operands[0], indices)


@emits("constant")
def _constant(e: Elemental, op: Instruction, indices: Indices) -> Value:
    def element(literal: Value) -> Value:
        if isinstance(literal, tuple):
            return tuple(map(element, literal))
        return e.code.let("auto", scalars.literal(literal[(*[0] * literal.ndim, ...)]))

    if op.shape.is_tuple or op.shape.size == 1:
        return element(op.literal)
    values = [scalars.literal(op.literal.reshape(-1)[i, ...]) for i in range(op.shape.size)]
    table = e.code.name()
    e.code.line(f"const {op.shape.dtype} {table}[] = {{{', '.join(values)}}};")
    return f"{table}[{e.code.text(e.code.flatten(indices, op.shape.dims))}]"


@emits("tuple")
def _tuple(e: Elemental, op: Instruction, indices: Indices) -> Value:
    return tuple(e.at(operand, indices) for operand in op.operands)


@emits("get-tuple-element")
def _get_tuple_element(e: Elemental, op: Instruction, indices: Indices) -> Value:
    return e.at(op.operands[0], indices)[op.attrs["index"]]


@emits("call", "fusion")
def _call(e: Elemental, op: Instruction, indices: Indices) -> Value:
    return e.callee(op).at(op.callee.root, indices)


@emits("map")
def _map(e: Elemental, op: Instruction, indices: Indices) -> Value:
    return e.apply(op.callee, [e.at(operand, indices) for operand in op.operands])


@emits("while")
def _while(e: Elemental, op: Instruction, indices: Indices) -> Value:
    """Only on scalars, inside a reducer or the like. So too `conditional`."""
    state = _mutable(e.code, e.at(op.operands[0]))
    with e.code.block("while (true)"):
        e.code.line(f"if (!{e.apply(op.attrs['condition'], [state])}) break;")
        assign(e.code, state, e.apply(op.attrs["body"], [state]))
    return state


@emits("conditional")
def _conditional(e: Elemental, op: Instruction, indices: Indices) -> Value:
    def declare(shape: Any) -> Value:
        if shape.is_tuple:
            return tuple(map(declare, shape.elements))
        return e.code.mutable(shape.dtype)

    selector, *arguments = map(e.at, op.operands)
    selector = f"!{selector}" if op.operands[0].shape.dtype == "pred" else selector
    result = declare(op.shape)
    for number, (branch, argument) in enumerate(zip(op.branches, arguments, strict=True)):
        relation = "==" if number < len(arguments) - 1 else ">="
        with e.code.block(f"if ((u32){selector} {relation} {number})"):
            assign(e.code, result, e.apply(branch, [argument]))
    return result
