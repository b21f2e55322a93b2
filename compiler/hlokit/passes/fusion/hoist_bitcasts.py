"""Moves reshapes and bitcasts out of fusions that hold a product, onto their operands and result.

Version 2 of GEMM fusion leaves none inside, so this does nothing under `gemm_fusion_v2`.
"""

from hlokit.ir import Computation, Instruction, Module
from hlokit.passes.flags import Flags
from hlokit.passes.fusion.kinds import library_tag
from hlokit.passes.fusion.outlining import can_fuse
from hlokit.passes.fusion.reshaping import copy_reshaped, view
from hlokit.passes.support.rewriting import (
    Effects,
    is_plain,
    is_rewritable,
    kernel_computations,
    replace,
    rewrite_each,
)

_MAX_BODY = 256


def run(module: Module, flags: Flags) -> bool:
    return not flags.gemm_fusion_v2 and rewrite_each(kernel_computations(module), _hoist_all)


def _hoist_all(computation: Computation) -> bool:
    fusions = [i for i in computation.instructions if i.opcode == "fusion" and can_fuse(i)]
    return sum(map(_hoist, fusions)) > 0


def _reshapes(body: Computation) -> int:
    return sum(i.opcode in ("bitcast", "reshape") for i in body.instructions)


def _can_rebuild(fusion: Instruction) -> bool:
    body = fusion.callee
    return (
        len(body) <= _MAX_BODY
        and fusion.shape.is_array
        and fusion.shape == body.root.shape
        and library_tag(fusion) != "__cudnn$fusion"
        and fusion not in Effects()
        and is_rewritable(body)
        and all(map(is_plain, body.parameters))
    )


def _hoist(fusion: Instruction) -> bool:
    body = fusion.callee
    dots = [i for i in body.instructions if i.opcode in ("dot", "scaled-dot")]
    if not dots or not _reshapes(body) or not _can_rebuild(fusion):
        return False
    members = {i for i in body.instructions if i.opcode != "parameter"}
    # The result takes whichever shape leaves the fewest reshapes inside.
    ends = [body.root, *dots, *(i.operands[0] for i in body if i.opcode in ("bitcast", "reshape"))]
    shapes = dict.fromkeys(i.shape.dims for i in ends if i.shape.size == fusion.shape.size)
    rebuilt = (copy_reshaped(members, body.root, dims) for dims in shapes)
    new_body, inputs = min(rebuilt, key=lambda candidate: _reshapes(candidate[0]))
    if _reshapes(new_body) >= _reshapes(body):
        return False
    operands = [view(fusion, fusion.operands[p.parameter_number], dims) for p, dims in inputs]
    new = fusion.clone(operands, new_body.root.shape)
    new.attrs["calls"], new_body.name, new_body.attrs = new_body, body.name, dict(body.attrs)
    assert fusion.parent is not None
    replace(fusion, view(fusion, fusion.parent.add(new), fusion.shape.dims))
    return True
