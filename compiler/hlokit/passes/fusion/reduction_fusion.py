"""Fuses what feeds a reduction into it, and makes one kernel of row-wise work such as softmax."""

from hlokit.ir import Computation, Module
from hlokit.passes.flags import Flags
from hlokit.passes.fusion.grouping import fuse, plan_groups
from hlokit.passes.support.rewriting import kernel_computations, rewrite_each


def run(module: Module, flags: Flags) -> bool:
    return rewrite_each(kernel_computations(module), _fuse_all)


def _fuse_all(computation: Computation) -> bool:
    if not any(instruction.opcode == "reduce" for instruction in computation.instructions):
        return False
    changed = False
    for group in plan_groups(computation, with_reductions=True):
        if reduces := [member for member in group.members if member.opcode == "reduce"]:
            fuse(group, "reduce" if reduces == [group.root] else "row", "kInput")
            changed = True
    return changed
