"""The shape that an operation yields. A rule also checks the operands and attributes."""

from collections.abc import Mapping, Sequence
from typing import Any

from hlokit.ir import opcodes
from hlokit.ir.errors import HloError
from hlokit.ir.rules import arrays, calls, elementwise, products
from hlokit.ir.rules.rule import Operation, Rule
from hlokit.ir.shapes import Shape

RULES: dict[str, Rule] = {
    **elementwise.RULES,
    **arrays.RULES,
    **products.RULES,
    **calls.RULES,
}
_TAKE_TUPLES = frozenset(
    "add-dependency after-all call conditional copy copy-done copy-start custom-call domain "
    "fusion get-tuple-element opt-barrier rng-bit-generator tuple while".split()
)


def infer_shape(
    opcode: str,
    operands: Sequence[Shape],
    attrs: Mapping[str, Any],
    declared: Shape | None = None,
) -> Shape:
    """`declared` supplies what operands cannot, such as the dimensions of a reshape."""
    arity = opcodes.ARITY.get(opcode)
    if arity is not None and len(operands) != arity:
        raise HloError(f"takes {arity} operand{'s' * (arity != 1)}, but has {len(operands)}")
    operation = Operation(opcode, operands, attrs, declared)
    if opcode not in RULES:
        return operation.declared
    if opcode not in _TAKE_TUPLES:
        if arity is None and not operands:
            raise HloError("needs at least one operand")
        for operand in operands:
            if not operand.is_array:
                raise HloError(f"takes arrays, not {operand}")
    return RULES[opcode](operation)
