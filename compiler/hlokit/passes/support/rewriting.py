"""What a pass may touch, and how it replaces and removes instructions."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from hlokit.ir import Array, Computation, Instruction, Module, Shape, opcodes
from hlokit.ir.nodes import post_order
from hlokit.ir.text.attributes import COMPUTATION_KEYS, COMPUTATION_LIST_KEYS, READERS

# The attributes that say what an instruction computes, and the source that it came from.
_UNDERSTOOD = {
    *READERS,
    *COMPUTATION_KEYS,
    *COMPUTATION_LIST_KEYS,
    *"direction kind metadata operand_precision type".split(),
}
_SEE_LAYOUTS = frozenset(["bitcast", "custom-call", "tuple"])
_CONTROL_FLOW = frozenset(["call", "conditional", "while"])
_PURE = frozenset(
    opcode
    for opcode in opcodes.ARITY.keys() - opcodes.COLLECTIVES - opcodes.SIDE_EFFECTS
    if not opcode.endswith(("-start", "-update", "-done"))
)


def is_plain(instruction: Instruction) -> bool:
    """Whether it can be rewritten without losing a sharding or an unknown attribute."""
    return instruction.attrs.keys() <= _UNDERSTOOD


class Effects:
    """Which instructions must run exactly as written, used or not.

    Collectives are among them, since other devices wait, and so are unknown operations.
    """

    def __init__(self) -> None:
        self._known: dict[Computation, bool] = {}

    def __contains__(self, instruction: Instruction) -> bool:
        if instruction.opcode not in _PURE:
            return True
        return bool(instruction.attrs) and (
            instruction.has_side_effect or any(map(self._within, instruction.called))
        )

    def _within(self, computation: Computation) -> bool:
        if computation not in self._known:
            self._known[computation] = any(i in self for i in computation.instructions)
        return self._known[computation]


def remove_dead(computation: Computation, effects: Effects) -> bool:
    """Removes what neither the root, an effect nor a control dependency needs."""
    ordered = {
        end
        for instruction in computation.instructions
        for before in instruction.control_predecessors
        for end in (before, instruction)
    }
    size = len(computation)
    pending = [i for i in computation.instructions if not i.user_count]
    while pending:
        dead = pending.pop()
        if dead.user_count or dead.parent is None or dead.is_root or dead.opcode == "parameter":
            continue
        if dead not in ordered and dead not in effects:
            pending += dead.operands
            computation.remove(dead)
    return len(computation) < size


def _is_dynamic(shape: Shape) -> bool:
    return bool(shape.dynamic) or (bool(shape.elements) and any(map(_is_dynamic, shape.elements)))


def is_rewritable(computation: Computation) -> bool:
    """No pass reasons about control dependencies or dynamic sizes, so none disturbs them."""
    return not any(i.control_predecessors or _is_dynamic(i.shape) for i in computation.instructions)


def unfused_computations(module: Module) -> list[Computation]:
    """Callees first. The body of a fusion or an `async-start` is left in the form that it has."""
    computations = module.computations
    fused = {i.attrs["calls"] for c in computations for i in c.instructions if "calls" in i.attrs}
    return [computation for computation in computations if computation not in fused]


def kernel_computations(module: Module) -> list[Computation]:
    """The entry, loops and branches, whose instructions are kernels; not reducers and the like."""
    computations = module.computations
    applied = (
        callee
        for computation in computations
        for instruction in computation.instructions
        if instruction.attrs and instruction.opcode not in _CONTROL_FLOW
        for callee in instruction.called
    )
    inner = set(post_order(applied, Computation.callees))
    return [computation for computation in computations if computation not in inner]


def rewrite_each(
    computations: Iterable[Computation], rewrite: Callable[[Computation], bool]
) -> bool:
    """Applies `rewrite` wherever that is safe, and removes what it leaves dead."""
    effects = Effects()
    changed = False
    for computation in computations:
        if is_rewritable(computation) and rewrite(computation):
            remove_dead(computation, effects)
            changed = True
    return changed


def derive(
    origin: Instruction,
    opcode: str,
    shape: Shape,
    operands: Iterable[Instruction] = (),
    attrs: Mapping[str, Any] | None = None,
) -> Instruction:
    """A new instruction beside `origin`, which keeps its place in the user's source."""
    assert origin.parent is not None
    name = origin.name if opcode == origin.opcode else ""
    new = Instruction(opcode, shape, operands, attrs, name=name, location=origin.location)
    if "metadata" in origin.attrs:
        new.attrs["metadata"] = origin.attrs["metadata"]
    return origin.parent.add(new)


def derive_constant(origin: Instruction, shape: Shape, literal: Array) -> Instruction:
    constant = derive(origin, "constant", shape)
    constant.literal = literal.copy()
    constant.literal.flags.writeable = False
    return constant


def replace(old: Instruction, new: Instruction) -> None:
    """Removes `old` for `new`, through a copy if their layouts differ and that could be seen."""
    assert old.parent is not None
    if new.shape != old.shape and (
        old.is_root or any(user.opcode in _SEE_LAYOUTS for user in old.users)
    ):
        new = derive(old, "copy", old.shape, [new])
    old.replace_all_uses_with(new)
    old.parent.remove(old)


def is_scalar_constant(instruction: Instruction) -> bool:
    shape = instruction.shape
    return instruction.opcode == "constant" and shape.is_array and not shape.dims


def broadcast_scalar(instruction: Instruction) -> Instruction | None:
    """The scalar that every element equals, if this is a scalar or a broadcast of one."""
    if instruction.opcode == "broadcast" and is_plain(instruction):
        instruction = instruction.operands[0]
    return instruction if instruction.shape.is_array and not instruction.shape.dims else None


def uniform_value(instruction: Instruction) -> Array | None:
    """The value of a scalar constant, or of a broadcast of one."""
    scalar = broadcast_scalar(instruction)
    return scalar.literal if scalar is not None else None
