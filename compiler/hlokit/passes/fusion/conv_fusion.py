"""Fuses bias, residual and activation into the convolution before them."""

from hlokit.ir import Computation, Module
from hlokit.passes.flags import Flags
from hlokit.passes.fusion.epilogues import find_epilogue, library_attrs, side_inputs
from hlokit.passes.fusion.kinds import is_elementwise
from hlokit.passes.fusion.outlining import add_fusion, can_fuse, copy_body
from hlokit.passes.support.rewriting import kernel_computations, replace, rewrite_each


def run(module: Module, flags: Flags) -> bool:
    return rewrite_each(kernel_computations(module), _fuse_all)


def _fuse_all(computation: Computation) -> bool:
    convs = [i for i in computation.instructions if i.opcode == "convolution" and can_fuse(i)]
    positions = {i: n for n, i in enumerate(computation)} if convs else {}
    changed = False
    for conv in sorted(convs, key=positions.__getitem__):
        if epilogue := find_epilogue(conv, positions, is_elementwise)[1:]:
            members = {conv, *epilogue} | (side_inputs(epilogue) - set(conv.operands))
            body, operands = copy_body(members, epilogue[-1])
            replace(epilogue[-1], add_fusion(conv, body, operands, "conv", library_attrs(conv)))
            for fused in reversed(epilogue[:-1]):
                computation.remove(fused)
            changed = True
    return changed
