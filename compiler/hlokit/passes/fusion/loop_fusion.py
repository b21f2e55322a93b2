"""Fuses elementwise and shape operations, so that their intermediates never reach memory."""

from hlokit.ir import Computation, Module
from hlokit.passes.flags import Flags
from hlokit.passes.fusion.grouping import fuse, plan_groups
from hlokit.passes.support.rewriting import kernel_computations, rewrite_each


def run(module: Module, flags: Flags) -> bool:
    return rewrite_each(kernel_computations(module), _fuse_all)


def _fuse_all(computation: Computation) -> bool:
    groups = plan_groups(computation, with_reductions=False)
    for group in groups:
        fuse(group, "loop", "kLoop")
    return bool(groups)
