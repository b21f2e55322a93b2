"""Copies instructions into a fusion's body while pushing their reshapes out to its edges."""

from collections.abc import Collection

from hlokit.ir import Builder, Computation, Instruction
from hlokit.ir.attributes import Ints
from hlokit.passes.fusion.kinds import is_elementwise
from hlokit.passes.support.dimensions import reshaped_broadcast, reshaped_transpose
from hlokit.passes.support.rewriting import derive, is_plain


def _is_row_major(instruction: Instruction) -> bool:
    return instruction.shape.has_default_layout and not instruction.shape.layout_suffix


def is_free_reshape(instruction: Instruction) -> bool:
    """Whether this is a reshape and a bitcast at once: it moves and reinterprets nothing."""
    if instruction.opcode not in ("bitcast", "reshape") or not is_plain(instruction):
        return False
    operand = instruction.operands[0]
    same_type = operand.shape.dtype == instruction.shape.dtype
    return same_type and _is_row_major(operand) and _is_row_major(instruction)


def operand_dims(value: Instruction, dims: Ints) -> tuple[list[Ints], dict[str, Ints]] | None:
    """The operands' sizes and the attributes with which `value` would have the shape `dims`."""
    if dims == value.shape.dims:
        return [operand.shape.dims for operand in value.operands], {}
    if not _is_row_major(value) or "sharding" in value.attrs:
        return None
    if is_elementwise(value):
        return [dims if o.shape.dims == value.shape.dims else () for o in value.operands], {}
    if value.opcode == "broadcast" and (mapped := reshaped_broadcast(value, dims)) is not None:
        return [tuple(dims[d] for d in mapped)], {"dimensions": mapped}
    if value.opcode == "transpose" and (moved := reshaped_transpose(value, dims)):
        return [moved[0]], {"dimensions": moved[1]}
    return None


def copy_reshaped(
    members: Collection[Instruction], root: Instruction, dims: Ints
) -> tuple[Computation, list[tuple[Instruction, Ints]]]:
    """A body that yields `root` in the shape `dims`, and each parameter's value and shape.

    A reshape stays inside only below an operation that it cannot pass.
    """
    builder = Builder("fused")
    copies: dict[tuple[Instruction, Ints], Instruction] = {}
    inputs = []

    def copy(value: Instruction, dims: Ints) -> Instruction:
        if (value, dims) in copies:
            return copies[value, dims]
        shape = value.shape if dims == value.shape.dims else value.shape.with_dims(dims)
        if value not in members:
            inputs.append((value, dims))
            new = builder.parameter(shape)
        elif is_free_reshape(value):
            new = copy(value.operands[0], dims)
        elif (plan := operand_dims(value, dims)) is not None:
            operands = list(map(copy, value.operands, plan[0]))
            new = builder.computation.add(value.clone(operands, shape))
            new.attrs.update(plan[1])
        else:
            new = builder.reshape(copy(value, value.shape.dims), dims)
        copies[value, dims] = new
        return new

    return builder.build(copy(root, dims)), inputs


def view(origin: Instruction, value: Instruction, dims: Ints) -> Instruction:
    """`value` in the shape `dims`: a bitcast where its layout allows one."""
    if value.shape.dims != dims and is_free_reshape(value):
        value = value.operands[0]
    if value.shape.dims == dims:
        return value
    opcode = "bitcast" if _is_row_major(value) else "reshape"
    return derive(origin, opcode, value.shape.with_dims(dims), [value])
