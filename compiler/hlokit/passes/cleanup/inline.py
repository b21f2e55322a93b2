"""Inlines calls, conditionals on a constant, and fusions of a form that no back end knows."""

from hlokit.ir import Computation, Instruction, Module
from hlokit.passes.flags import Flags
from hlokit.passes.fusion.kinds import fusion_kind
from hlokit.passes.support.rewriting import (
    is_plain,
    is_rewritable,
    replace,
    rewrite_each,
    unfused_computations,
)

# Nested calls can double the code at each level. Past this many copies, calls stay calls.
_MAX_COPIES = 500_000


def run(module: Module, flags: Flags) -> bool:
    budget = _MAX_COPIES

    def inline_all(computation: Computation) -> bool:
        nonlocal budget
        before = budget
        pending = computation.post_order()[::-1]
        while pending:
            caller = pending.pop()
            callee, arguments = _target(caller)
            if callee is not None and len(callee) <= budget and _can_move(callee):
                budget -= len(callee)
                pending += _inline(caller, callee, arguments)[::-1]
        return budget < before

    return rewrite_each(unfused_computations(module), inline_all)


def _target(caller: Instruction) -> tuple[Computation | None, list[Instruction]]:
    if caller.opcode == "call" and is_plain(caller):
        return caller.callee, list(caller.operands)
    if caller.opcode == "fusion":
        # A foreign fusion's backend_config is another compiler's, and goes with it.
        foreign = caller.attrs.keys() <= {"backend_config", "calls", "kind", "metadata"}
        if foreign and fusion_kind(caller) == "other":
            return caller.callee, list(caller.operands)
    if caller.opcode == "conditional" and is_plain(caller):
        selector, branches = caller.operands[0], caller.branches
        if selector.literal is not None:
            index = int(
                not selector.literal if selector.shape.dtype == "pred" else selector.literal
            )
            index = index if 0 <= index < len(branches) else len(branches) - 1
            return branches[index], [caller.operands[1 + index]]
    return None, []


def _can_move(callee: Computation) -> bool:
    if any(i.opcode == "async-start" for i in callee.instructions):
        return False  # Its copies would share a computation, which XLA refuses.
    return not callee.attrs and is_rewritable(callee) and all(map(is_plain, callee.parameters))


def _inline(
    caller: Instruction, callee: Computation, arguments: list[Instruction]
) -> list[Instruction]:
    """Returns the new instructions, operands first."""
    assert caller.parent is not None
    copies: dict[Instruction, Instruction] = {}
    for old in callee:
        copies[old] = caller.parent.add(old.clone(copies[o] for o in old.operands))
    replace(caller, copies[callee.root])
    for parameter, argument in zip(callee.parameters, arguments, strict=True):
        replace(copies.pop(parameter), argument)
    return list(copies.values())
