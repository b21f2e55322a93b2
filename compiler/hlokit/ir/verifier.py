"""Checks that a module is well formed."""

from hlokit.ir.errors import HloError
from hlokit.ir.inference import infer_shape
from hlokit.ir.nodes import Computation, Instruction, Module
from hlokit.ir.rules.attribute_names import attribute_problem
from hlokit.ir.rules.collectives import CHECKS
from hlokit.ir.shapes import Shape

MAX_CALL_DEPTH = 100


def verify(module: Module) -> None:
    """Raises HloError at the first instruction whose operands, attributes or shape are wrong."""
    depths: dict[Computation, int] = {}
    for computation in module.computations:
        depths[computation] = 1 + max((depths[c] for c in computation.callees()), default=0)
        if depths[computation] > MAX_CALL_DEPTH:
            raise computation.root.error(f"calls nest more than {MAX_CALL_DEPTH} deep")
        if computation.root.parent is not computation:
            raise computation.root.error(f"is the root of {computation.name} but is not in it")
        for number, parameter in enumerate(computation.parameters):
            if parameter.parameter_number != number:
                raise parameter.error(f"{computation.name} needs exactly one parameter({number})")
        for instruction in computation.post_order():
            if instruction.parent is not computation:
                raise instruction.error(f"is used in {computation.name} but is not in it")
            _verify_instruction(instruction)


def _verify_instruction(instruction: Instruction) -> None:
    if problem := attribute_problem(instruction.opcode, instruction.attrs.items()):
        raise instruction.error(problem)
    operands = [operand.shape for operand in instruction.operands]
    try:
        expected = infer_shape(instruction.opcode, operands, instruction.attrs, instruction.shape)
    except HloError as error:
        raise instruction.error(error.message) from None
    if instruction.literal is not None and not instruction.shape.is_tuple:
        expected = Shape.of(instruction.literal)
    if not expected.compatible(instruction.shape):
        shapes = expected.text(layout=False), instruction.shape.text(layout=False)
        raise instruction.error(f"yields {shapes[0]}, but is declared as {shapes[1]}")
    if check := CHECKS.get(instruction.opcode):
        check(instruction)
