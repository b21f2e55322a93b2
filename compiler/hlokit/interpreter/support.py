"""What every back end refuses, and what each passes over."""

from hlokit.ir import Instruction, Shape

ANNOTATIONS = """LayoutConstraint MoveToDevice MoveToHost SPMDFullToShardShape SPMDShardToFullShape
Sharding annotate_device_placement xla.sdy.FuncResultSharding xla.sdy.GlobalToLocalShape
xla.sdy.LocalToGlobalShape""".split()
"""The targets of the custom calls that compute nothing on one device."""


def annotation_packs(instruction: Instruction) -> bool:
    """Whether an annotation gives a tuple of its operands, and not its one operand."""
    shapes = [operand.shape for operand in instruction.operands]
    if len(shapes) == 1 and shapes[0].compatible(instruction.shape):
        return False
    if Shape.tuple_of(shapes).compatible(instruction.shape):
        return True
    raise instruction.error("changes its operand's shape, so it needs more than one device")


def value_refusal(instruction: Instruction) -> str | None:
    """Why no back end can hold this instruction's value."""
    if instruction.opcode == "constant" and is_elided(instruction.literal):
        return "the text leaves out its values; print the module with print_large_constants"
    for shape in instruction.shape.leaves():
        if shape.dynamic:
            return f"the dynamic shape {shape} is not supported"
        if not shape.is_array and shape.dtype != "token":
            return f"the type {shape.dtype} is not supported"
    return None


def is_elided(literal: object) -> bool:
    return any(map(is_elided, literal)) if isinstance(literal, tuple) else literal is None
