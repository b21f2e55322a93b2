"""Fuses widening converts before a product, and elementwise operations after it.

Version 1 takes the reshapes between them into the fusion, and `hoist-bitcasts` then moves out
those that it can. Version 2 builds the fusion in the product's own shape, and ends it before an
operation that cannot have that shape, so no reshape is ever inside.
"""

from hlokit.ir import Computation, Instruction, Module, dtypes
from hlokit.passes.flags import Flags
from hlokit.passes.fusion.epilogues import find_epilogue, library_attrs, side_inputs
from hlokit.passes.fusion.kinds import is_elementwise
from hlokit.passes.fusion.outlining import add_fusion, can_fuse, copy_body
from hlokit.passes.fusion.reshaping import copy_reshaped, is_free_reshape, operand_dims, view
from hlokit.passes.support.rewriting import (
    broadcast_scalar,
    kernel_computations,
    replace,
    rewrite_each,
)

_MAX_PROLOGUE = 8


def run(module: Module, flags: Flags) -> bool:
    return rewrite_each(kernel_computations(module), lambda c: _fuse_all(c, flags.gemm_fusion_v2))


def _fuse_all(computation: Computation, version_2: bool) -> bool:
    dots = [i for i in computation.instructions if i.opcode == "dot" and can_fuse(i)]
    positions = {i: n for n, i in enumerate(computation)} if dots else {}
    changed = False
    for dot in sorted(dots, key=positions.__getitem__):
        changed |= _fuse(dot, positions, version_2)
    return changed


def _fuse(dot: Instruction, positions: dict[Instruction, int], version_2: bool) -> bool:
    def accepts(value: Instruction) -> bool:
        if is_free_reshape(value):
            return True
        if not is_elementwise(value) or value.shape.size != dot.shape.size:
            return False
        return not version_2 or _can_take_shape(value, dot)

    epilogue = find_epilogue(dot, positions, accepts)[1:]
    prologue = [step for operand in dot.operands for step in _prologue(operand, version_2)]
    if not epilogue and not prologue:
        return False
    root = epilogue[-1] if epilogue else dot
    members = {dot, *prologue, *epilogue} | (side_inputs(prologue + epilogue) - set(dot.operands))
    if version_2:
        body, inputs = copy_reshaped(members, root, dot.shape.dims)
        operands = [view(dot, value, dims) for value, dims in inputs]
    else:
        body, operands = copy_body(members, root)
        for instruction in body.instructions:
            if instruction.opcode == "bitcast":
                instruction.opcode = "reshape"  # Back ends take no bitcast inside a fusion.
    fusion = add_fusion(dot, body, operands, "gemm", library_attrs(dot))
    replace(root, view(root, fusion, root.shape.dims))
    assert fusion.parent is not None
    for fused in reversed([dot, *epilogue][:-1]):
        fusion.parent.remove(fused)
    return True


def _can_take_shape(value: Instruction, like: Instruction) -> bool:
    broadcasts = [o for o in value.operands if o.opcode == "broadcast" and o.shape.dims]
    return all(operand_dims(i, like.shape.dims) is not None for i in (value, *broadcasts))


def _prologue(operand: Instruction, version_2: bool) -> list[Instruction]:
    """A widening convert, perhaps scaled, with its reshapes: the product then reads less."""
    steps: list[Instruction] = []
    value, scaled = operand, False
    while len(steps) < _MAX_PROLOGUE:
        if value.user_count > 1 or value.is_root or not can_fuse(value):
            break
        steps.append(value)
        if is_free_reshape(value):
            value = value.operands[0]
        elif not is_elementwise(value) or (version_2 and not _can_take_shape(value, operand)):
            break
        elif value.opcode == "convert":
            narrow, wide = (dtypes.bits(i.shape.dtype) for i in (value.operands[0], value))
            return steps if narrow < wide else []
        elif value.opcode == "multiply" and not scaled:
            others = [o for o in value.operands if not broadcast_scalar(o)]
            if len(others) != 1:
                break
            value, scaled = others[0], True
        else:
            break
    return []
