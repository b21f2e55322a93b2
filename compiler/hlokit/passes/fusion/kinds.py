"""The forms of fusion that the passes build and the back ends rely on."""

from collections.abc import Iterable, Mapping
from math import prod
from typing import Literal, NamedTuple

from hlokit.ir import Instruction, opcodes
from hlokit.ir.attributes import Ints
from hlokit.passes.support.dimensions import broadcast_mapping, non_unit
from hlokit.passes.support.rewriting import is_plain, is_scalar_constant

FusionKind = Literal["loop", "reduce", "row", "conv", "gemm", "other"]

# The `kind` in a library fusion's backend_config, by the opcode that it is built around.
LIBRARY_TAGS = {"convolution": "__conv", "dot": "__gemm"}
_INDEXING = frozenset(
    "broadcast concatenate dynamic-slice iota pad reshape reverse slice transpose".split()
)
# One block of threads takes a whole row, so a few long rows would leave a GPU idle.
_LONG_ROW = 1 << 16
_MANY_ROWS = 128


def is_elementwise(instruction: Instruction) -> bool:
    if instruction.opcode == "bitcast-convert":
        return instruction.shape.dims == instruction.operands[0].shape.dims
    return instruction.opcode in opcodes.ELEMENTWISE and instruction.shape.is_array


def is_loop_op(instruction: Instruction) -> bool:
    """Whether each element of the result can be computed alone, in constant time."""
    return (
        is_elementwise(instruction)
        or instruction.opcode in _INDEXING
        or is_scalar_constant(instruction)
    )


class Rows(NamedTuple):
    """A shape, seen as rows: the dimensions from `split` on are reduced."""

    dims: Ints
    split: int

    @property
    def row_count(self) -> int:
        return prod(self.dims[: self.split])


def _reduced_rows(reduce: Instruction) -> Rows | None:
    init = reduce.operands[-1]
    if len(reduce.operands) != 2 or not is_scalar_constant(init) or not is_plain(init):
        return None
    dims = reduce.operands[0].shape.dims
    rows = Rows(dims, len(dims) - len(reduce.dimensions))
    length = prod(dims[rows.split :])
    if sorted(reduce.dimensions) != list(range(rows.split, len(dims))) or length < 2:
        return None
    return rows if rows.row_count >= (1 if length <= _LONG_ROW else _MANY_ROWS) else None


def stays_in_row(operand: Instruction, user: Instruction, rows: Rows) -> bool:
    """Whether `user` reads each row of `operand` only for the same row of its own result."""
    if user.opcode == "reduce":
        return _reduced_rows(user) == rows
    if is_elementwise(user):
        return user.shape.dims == operand.shape.dims
    if operand.shape.size != rows.row_count:
        return False
    return user.opcode == "reshape" or (
        user.opcode == "broadcast"
        and user.shape.dims == rows.dims
        and list(broadcast_mapping(user)) == non_unit(rows.dims[: rows.split])
    )


def row_values(order: Iterable[Instruction]) -> dict[Instruction, Rows]:
    """The reductions of trailing dimensions, and what follows from them row by row."""
    found: dict[Instruction, Rows] = {}
    for instruction in order:
        if instruction.opcode == "reduce":
            if rows := _reduced_rows(instruction):
                found[instruction] = rows
        elif found:
            for operand in instruction.operands:
                if operand in found and stays_in_row(operand, instruction, found[operand]):
                    found[instruction] = found[operand]
                    break
    return found


def users_stay_in_row(value: Instruction, found: Mapping[Instruction, Rows]) -> bool:
    rows = found[value]
    return all(found.get(user) == rows and stays_in_row(value, user, rows) for user in value.users)


def library_tag(fusion: Instruction) -> object:
    config = fusion.backend_config.get("fusion_backend_config")
    return config.get("kind") if isinstance(config, dict) else None


def fusion_kind(fusion: Instruction) -> FusionKind:
    """Which form of docs/hlokit-passes.md a fusion has, judged by its body."""
    body = fusion.callee
    heavy = [i for i in body.instructions if i.opcode != "parameter" and not is_loop_op(i)]
    if not heavy:
        return "loop" if body.root.shape.is_array else "other"
    if len(heavy) == 1 and (tag := LIBRARY_TAGS.get(heavy[0].opcode)):
        if library_tag(fusion) != tag:
            return "other"
        return "gemm" if heavy[0].opcode == "dot" else "conv"
    if any(instruction.opcode != "reduce" for instruction in heavy):
        return "other"
    if heavy == [body.root]:
        return "reduce"
    found = row_values(body)
    in_rows = all(reduce in found for reduce in heavy) and body.root in found
    return "row" if in_rows and all(users_stay_in_row(v, found) for v in found) else "other"
