"""Evaluates operations on constants, with the interpreter."""

from typing import Any

import numpy as np

from hlokit.interpreter.evaluator import evaluate_instruction, is_supported
from hlokit.ir import Computation, HloError, Instruction, Module, opcodes
from hlokit.passes.flags import Flags
from hlokit.passes.support.rewriting import (
    Effects,
    derive,
    derive_constant,
    is_plain,
    replace,
    rewrite_each,
    unfused_computations,
)

# These are smaller and faster than the constants that they would become.
_GENERATORS = frozenset(["broadcast", "iota"])
# These could run for ever, depend on the device, or are there to stop the optimiser.
_NEVER = {
    *_GENERATORS,
    *opcodes.BARRIERS,
    *"call conditional constant custom-call fusion parameter partition-id replica-id".split(),
    *"scan tuple while".split(),
}
# A result may have this many elements, or as many as the constants that it comes from.
_SMALL = 64
_MAX_ELEMENTS = 1 << 24


def run(module: Module, flags: Flags) -> bool:
    effects = Effects()
    return rewrite_each(unfused_computations(module), lambda c: _fold_all(c, effects))


def _fold_all(computation: Computation, effects: Effects) -> bool:
    changed = False
    for instruction in computation:
        if not _is_foldable(instruction) or instruction in effects:
            continue
        try:
            result = _value(instruction)
        except HloError:
            continue  # Reported if the module is ever run.
        if instruction.shape.is_tuple:
            pairs = zip(instruction.shape.elements, result, strict=True)
            elements = [derive_constant(instruction, s, np.asarray(value)) for s, value in pairs]
            new = derive(instruction, "tuple", instruction.shape, elements)
        else:
            new = derive_constant(instruction, instruction.shape, np.asarray(result))
        operands = instruction.operands
        replace(instruction, new)
        # Freed now, so that a long chain of large constants is never in memory at once.
        for operand in operands:
            if operand.parent and not (operand.user_count or operand.is_root):
                computation.remove(operand)
        changed = True
    return changed


def _is_known(instruction: Instruction) -> bool:
    if instruction.opcode == "broadcast":
        known = instruction.operands[0].literal is not None
    else:
        known = instruction.opcode == "iota" or instruction.literal is not None
    return known and instruction.shape.is_array and is_plain(instruction)


def _is_foldable(instruction: Instruction) -> bool:
    operands = instruction.operands
    if instruction.opcode in _NEVER or not all(map(_is_known, operands)):
        return False
    results = instruction.shape.elements or (instruction.shape,)
    stored = sum(operand.shape.size for operand in operands if operand.opcode == "constant")
    return (
        all(result.is_array and result.size <= max(stored, _SMALL) for result in results)
        and sum(operand.shape.size for operand in operands) <= _MAX_ELEMENTS
        and is_plain(instruction)
        and is_supported(instruction)
    )


def _value(instruction: Instruction) -> Any:
    if instruction.opcode == "constant":
        return instruction.literal
    return evaluate_instruction(instruction, [_value(o) for o in instruction.operands])
