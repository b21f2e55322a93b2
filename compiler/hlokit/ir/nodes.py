"""Instructions, computations and modules. No walk here recurses."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from hlokit.ir import opcodes
from hlokit.ir.attributes import (
    ConvDims,
    DotDims,
    GatherDims,
    Ints,
    PadDim,
    ScatterDims,
    SliceDim,
    WindowDim,
)
from hlokit.ir.errors import HloError, Location
from hlokit.ir.shapes import Shape
from hlokit.ir.text.attributes import COMPUTATION_KEYS, COMPUTATION_LIST_KEYS, unquote

_Node = TypeVar("_Node")


def post_order(roots: Iterable[_Node], children: Callable[[_Node], Iterable[_Node]]) -> list[_Node]:
    """Every node that the roots reach, each after its children."""
    done: dict[_Node, None] = {}
    open_nodes: set[_Node] = set()
    for root in roots:
        if root in done:
            continue
        stack = [(root, iter(children(root)))]
        open_nodes.add(root)
        while stack:
            node, remaining = stack[-1]
            for child in remaining:
                if child not in done:
                    if child in open_nodes:
                        raise HloError(f"{child!r} depends on itself")
                    open_nodes.add(child)
                    stack.append((child, iter(children(child))))
                    break
            else:
                stack.pop()
                open_nodes.discard(node)
                done[node] = None
    return list(done)


class Instruction:
    """One operation, compared and hashed by identity.

    Change `operands` only through `set_operand` and `set_operands`, which keep `users` right.
    Names need not be unique: the printer makes them so.
    """

    __slots__ = (
        "_uses",
        "attrs",
        "control_predecessors",
        "literal",
        "location",
        "name",
        "opcode",
        "operands",
        "parameter_number",
        "parent",
        "shape",
    )

    def __init__(
        self,
        opcode: str,
        shape: Shape,
        operands: Iterable[Instruction] = (),
        attrs: Mapping[str, Any] | None = None,
        *,
        name: str = "",
        literal: Any = None,
        parameter_number: int = -1,
        location: Location | None = None,
    ) -> None:
        self.opcode = opcode
        self.shape = shape
        self.attrs: dict[str, Any] = dict(attrs or ())
        self.name = name or opcode
        # A constant's array or tuple of them; None if the text left it out as `{...}`.
        self.literal = literal
        self.parameter_number = parameter_number
        self.location = location
        self.parent: Computation | None = None
        self.control_predecessors: tuple[Instruction, ...] = ()
        # Positions are kept so that replacing one operand of a huge tuple takes constant time.
        self._uses: dict[Instruction, set[int]] = {}
        self.operands: list[Instruction] = []
        self.set_operands(operands)

    def __repr__(self) -> str:
        return f"{self.name} ({self.opcode})"

    def error(self, message: str) -> HloError:
        """An error that points at this instruction."""
        return HloError(f"{self!r}: {message}", self.location)

    @property
    def users(self) -> list[Instruction]:
        """A copy of the list of distinct users. Being the root is not a use."""
        return list(self._uses)

    @property
    def user_count(self) -> int:
        return len(self._uses)

    @property
    def is_root(self) -> bool:
        return self.parent is not None and self.parent._root is self

    def set_operands(self, operands: Iterable[Instruction]) -> None:
        replacement = list(operands)
        for operand in self.operands:
            operand._uses.pop(self, None)
        self.operands = replacement
        for position, operand in enumerate(replacement):
            operand._uses.setdefault(self, set()).add(position)

    def set_operand(self, position: int, operand: Instruction) -> None:
        position %= len(self.operands)
        uses = self.operands[position]._uses
        uses[self].discard(position)
        if not uses[self]:
            del uses[self]
        self.operands[position] = operand
        operand._uses.setdefault(self, set()).add(position)

    def replace_all_uses_with(self, other: Instruction) -> None:
        """Makes every user but `other` itself read `other`, and moves the root there."""
        if other is self:
            return
        for user in self.users:
            if user is not other:
                for position in list(self._uses[user]):
                    user.set_operand(position, other)
        if self.parent is not None and self.is_root:
            self.parent.root = other

    def clone(
        self, operands: Iterable[Instruction] | None = None, shape: Shape | None = None
    ) -> Instruction:
        """A copy that is in no computation yet. It calls the same computations."""
        return Instruction(
            self.opcode,
            shape or self.shape,
            self.operands if operands is None else operands,
            self.attrs,
            name=self.name,
            literal=self.literal,
            parameter_number=self.parameter_number,
            location=self.location,
        )

    @property
    def called(self) -> list[Computation]:
        """Every computation that an attribute names."""
        found = []
        for key, value in self.attrs.items():
            if key in COMPUTATION_KEYS:
                found.append(value)
            elif key in COMPUTATION_LIST_KEYS:
                found.extend(value)
        return found

    def map_called(self, replace: Callable[[Computation], Computation]) -> None:
        for key, value in self.attrs.items():
            if key in COMPUTATION_KEYS:
                self.attrs[key] = replace(value)
            elif key in COMPUTATION_LIST_KEYS:
                self.attrs[key] = tuple(map(replace, value))

    @property
    def callee(self) -> Computation:
        """`calls` of a fusion, `to_apply` of anything else."""
        callee: Computation = self.attrs["calls" if "calls" in self.attrs else "to_apply"]
        return callee

    @property
    def branches(self) -> tuple[Computation, ...]:
        """A conditional's branches in operand order: for a predicate, true and then false."""
        if "branch_computations" in self.attrs:
            return tuple(self.attrs["branch_computations"])
        return self.attrs["true_computation"], self.attrs["false_computation"]

    @property
    def has_side_effect(self) -> bool:
        """Of this instruction alone, not of the computations that it calls."""
        return self.opcode in opcodes.SIDE_EFFECTS or bool(
            self.attrs.get("custom_call_has_side_effect")
        )

    @property
    def dimensions(self) -> Ints:
        return tuple(self.attrs.get("dimensions", ()))

    @property
    def window(self) -> tuple[WindowDim, ...]:
        return tuple(self.attrs.get("window", ()))

    @property
    def slices(self) -> tuple[SliceDim, ...]:
        return tuple(self.attrs["slice"])

    @property
    def padding(self) -> tuple[PadDim, ...]:
        return tuple(self.attrs.get("padding", ()))

    @property
    def conv_dims(self) -> ConvDims:
        dims: ConvDims = self.attrs["dim_labels"]
        return dims

    @property
    def dot_dims(self) -> DotDims:
        return DotDims.of(self.attrs)

    @property
    def gather_dims(self) -> GatherDims:
        return GatherDims.of(self.attrs)

    @property
    def scatter_dims(self) -> ScatterDims:
        return ScatterDims.of(self.attrs)

    @property
    def backend_config(self) -> dict[str, Any]:
        """A copy of `backend_config` as a JSON object; empty if it is absent or is not one."""
        text = self.attrs.get("backend_config", "{}")
        try:
            config = json.loads(unquote(text) if text.startswith('"') else text)
        except (ValueError, RecursionError):
            return {}
        return config if isinstance(config, dict) else {}

    @backend_config.setter
    def backend_config(self, config: Mapping[str, Any]) -> None:
        self.attrs["backend_config"] = json.dumps(config, separators=(",", ":"))


class Computation:
    """A graph of instructions with one root. Iterating gives a snapshot, operands first."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.attrs: dict[str, str] = {}
        self._instructions: dict[Instruction, None] = {}
        self._parameters: dict[Instruction, None] = {}
        self._root: Instruction | None = None

    def __repr__(self) -> str:
        return f"computation {self.name}"

    def __len__(self) -> int:
        return len(self._instructions)

    def __iter__(self) -> Iterator[Instruction]:
        return iter(self.post_order())

    def __contains__(self, instruction: Instruction) -> bool:
        return instruction in self._instructions

    @property
    def root(self) -> Instruction:
        if self._root is None:
            raise HloError(f"{self!r} has no root")
        return self._root

    @root.setter
    def root(self, instruction: Instruction) -> None:
        self._root = instruction

    @property
    def parameters(self) -> list[Instruction]:
        """In order of their numbers."""
        return sorted(self._parameters, key=lambda p: p.parameter_number)

    @property
    def signature(self) -> tuple[Shape, Shape]:
        """The tuple of its parameters' shapes, and its result's shape."""
        return Shape.tuple_of(parameter.shape for parameter in self.parameters), self.root.shape

    @property
    def instructions(self) -> list[Instruction]:
        """In the order they were added, which is cheaper than `post_order`."""
        return list(self._instructions)

    def post_order(self) -> list[Instruction]:
        """All instructions, dead ones too, each after its operands and control predecessors."""

        def before(instruction: Instruction) -> Sequence[Instruction]:
            if not instruction.control_predecessors:
                return instruction.operands
            controls = [c for c in instruction.control_predecessors if c.parent is self]
            return instruction.operands + controls

        return post_order(self._instructions, before)

    def add(self, instruction: Instruction) -> Instruction:
        instruction.parent = self
        self._instructions[instruction] = None
        if instruction.opcode == "parameter":
            self._parameters[instruction] = None
        return instruction

    def remove(self, instruction: Instruction) -> None:
        """Removes an unused instruction. Later parameters are not renumbered."""
        if instruction.user_count or instruction is self._root:
            raise instruction.error("cannot be removed while it is in use")
        del self._instructions[instruction]
        self._parameters.pop(instruction, None)
        instruction.set_operands(())
        instruction.parent = None

    def replace(self, old: Instruction, new: Instruction) -> None:
        """Redirects the uses of `old`, then removes it and the operands that this leaves dead."""
        if new.parent is None:
            self.add(new)
        old.replace_all_uses_with(new)
        pending = [old]
        while pending:
            dead = pending.pop()
            if dead.parent is not self or dead.user_count or dead is self._root or dead is new:
                continue
            if dead.opcode == "parameter" or (dead is not old and _may_have_effects(dead)):
                continue
            pending.extend(dead.operands)
            self.remove(dead)

    def clone(self, name: str = "") -> Computation:
        """A copy that calls the same computations."""
        copy = Computation(name or self.name)
        copy.attrs = dict(self.attrs)
        copies: dict[Instruction, Instruction] = {}
        for old in self.post_order():
            new = copies[old] = copy.add(old.clone(copies[o] for o in old.operands))
            if old.control_predecessors:
                kept = [copies[c] for c in old.control_predecessors if c in copies]
                new.control_predecessors = tuple(kept)
        copy.root = copies[self.root]
        return copy

    def callees(self) -> list[Computation]:
        """The computations that its instructions call directly."""
        return [callee for i in self._instructions if i.attrs for callee in i.called]


def instructions_within(computations: Iterable[Computation]) -> Iterator[Instruction]:
    """The instructions of these computations and of all that they call, callees first."""
    for computation in post_order(computations, Computation.callees):
        yield from computation.instructions


def takes_parameters(instruction: Instruction, first: int, second: int) -> bool:
    """Whether its operands are just these two parameters, in either order."""
    return sorted(operand.parameter_number for operand in instruction.operands) == [first, second]


def _may_have_effects(instruction: Instruction) -> bool:
    return any(i.has_side_effect for i in (instruction, *instructions_within(instruction.called)))


class Module:
    """An entry computation and those that it calls. A new callee needs no registering."""

    def __init__(self, name: str, entry: Computation) -> None:
        self.name = name
        self.entry = entry
        self.attrs: dict[str, str] = {}  # The header's attributes, as text.
        self.preamble = ""  # The tables of stack frames that metadata refers to.
        # While the entry has this signature, the header's `entry_computation_layout` holds.
        self.parsed_signature: tuple[Shape, Shape] | None = None
        self.unused: list[Computation] = []  # Those that the text defines and nothing calls.

    @property
    def computations(self) -> list[Computation]:
        """Callees before their callers. Each read walks the whole module."""
        return post_order([*self.unused, self.entry], Computation.callees)

    def instructions(self) -> Iterator[Instruction]:
        for computation in self.computations:
            yield from computation.instructions

    def clone(self) -> Module:
        copies: dict[Computation, Computation] = {}
        for computation in self.computations:
            copies[computation] = computation.clone()
            for instruction in copies[computation].instructions:
                instruction.map_called(copies.__getitem__)
        module = Module(self.name, copies[self.entry])
        module.attrs = dict(self.attrs)
        module.preamble = self.preamble
        module.parsed_signature = self.parsed_signature
        module.unused = [copies[computation] for computation in self.unused]
        return module
