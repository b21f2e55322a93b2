"""Ops that are defined by simpler ones. Start at `expansion_of`."""

from hlokit.expansions import products
from hlokit.expansions.expm import expm_computation
from hlokit.ir import Computation, HloError, Instruction

EXPM = "Expm"
OPCODES = {"ragged-dot": products.ragged_dot, "scaled-dot": products.scaled_dot}


def expansion_of(instruction: Instruction) -> Computation | None:
    """The computation that an instruction stands for; None if it is a basic op."""
    if instruction.opcode in OPCODES:
        return OPCODES[instruction.opcode](instruction)
    if instruction.attrs.get("custom_call_target") != EXPM:
        return None
    shapes = [operand.shape for operand in instruction.operands]
    if len(shapes) != 1 or not shapes[0].compatible(instruction.shape):
        raise instruction.error(f"{EXPM} takes one operand, of the shape of its result")
    try:
        return expm_computation(shapes[0])
    except HloError as error:
        raise instruction.error(error.message) from None
