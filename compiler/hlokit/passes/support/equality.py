"""Keys that are equal when instructions do the same, whatever their names and metadata."""

from collections.abc import Hashable, Mapping
from typing import Any

from hlokit.ir import Computation, Instruction


def _literal_key(literal: Any) -> Hashable:
    # Bytes tell -0 from 0, and find a NaN equal to itself.
    if isinstance(literal, tuple):
        return tuple(map(_literal_key, literal))
    return object() if literal is None else bytes(literal.tobytes())


def operation_key(
    instruction: Instruction, same: Mapping[Computation, Computation] | None = None
) -> Hashable:
    """All but the operands. `same` gives the computation that stands for each callee."""
    if same is not None and instruction.attrs and instruction.called:
        instruction = instruction.clone(())
        instruction.map_called(same.__getitem__)
    return (
        instruction.opcode,
        instruction.shape,
        frozenset(item for item in instruction.attrs.items() if item[0] != "metadata"),
        _literal_key(instruction.literal)
        if instruction.opcode == "constant"
        else instruction.parameter_number,
    )
