"""Dead code elimination."""

from hlokit.ir import Module
from hlokit.passes.flags import Flags
from hlokit.passes.support.rewriting import Effects, remove_dead


def run(module: Module, flags: Flags) -> bool:
    changed = bool(module.unused)
    module.unused.clear()
    effects = Effects()
    for computation in module.computations:
        changed |= remove_dead(computation, effects)
    return changed
