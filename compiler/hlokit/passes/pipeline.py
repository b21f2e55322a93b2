"""Runs passes in sequence."""

from collections.abc import Callable, Iterable

from hlokit.ir import Module
from hlokit.ir.garbage_collection import collector_paused
from hlokit.passes import registry
from hlokit.passes.flags import Flags

# Folding decides conditionals, which are then inlined. Merging equal reducers lets CSE merge the
# reductions that use them.
_CLEANUP = ("inline", "simplify", "fold-constants", "inline", "simplify", "dedup", "cse", "dce")


def default_pipeline(flags: Flags) -> tuple[str, ...]:
    return (
        "expand",
        *_CLEANUP,
        "scan-rewrite",
        "fp8-canonicalize",
        "conv-fusion",
        "gemm-fusion",
        *(() if flags.gemm_fusion_v2 else ("hoist-bitcasts",)),
        "reduction-fusion",
        "loop-fusion",
        "dedup",
    )


def expand_pipelines(names: Iterable[str], flags: Flags) -> list[str]:
    """The names, with `default` and `cleanup` replaced by the passes that they stand for."""
    pipelines = {"default": default_pipeline(flags), "cleanup": _CLEANUP}
    return [step for name in names for step in pipelines.get(name, [name])]


@collector_paused()
def run_passes(
    module: Module,
    names: Iterable[str],
    flags: Flags | None = None,
    after: Callable[[str, Module, bool], None] | None = None,
) -> bool:
    """Changes `module` in place, and says whether it did.

    `default` and `cleanup` stand for their pipelines. `after(name, module, changed)` is called
    after each pass. Without `flags`, those of $HLOKIT_FLAGS apply.
    """
    flags = flags or Flags.parse()
    steps = [(step, registry.load(step)) for step in expand_pipelines(names, flags)]
    any_changed = False
    for name, run in steps:
        changed = run(module, flags)
        any_changed |= changed
        if after:
            after(name, module, changed)
    return any_changed


@collector_paused()
def optimize(module: Module, flags: Flags | None = None) -> Module:
    """A copy of `module`, after the default pipeline."""
    copy = module.clone()
    run_passes(copy, ["default"], flags)
    return copy
