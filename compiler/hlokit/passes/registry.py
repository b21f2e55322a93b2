"""The passes by name. A pass's module is imported only when it runs."""

import difflib
import importlib
from collections.abc import Callable

from hlokit.ir import HloError, Module
from hlokit.passes.flags import Flags

# Changes the module in place, and says whether it did.
Pass = Callable[[Module, Flags], bool]

# name: (the module that defines `run`, a summary)
_PASSES = {
    "jvp": ("hlokit.passes.entry.jvp", "Add the forward-mode derivative to the entry"),
    "freeze-assets": (
        "hlokit.passes.entry.freeze_assets",
        "Replace asset parameters with constants",
    ),
    "propagate-shardings": ("hlokit.spmd.propagate", "Annotate what has no sharding"),
    "spmd-partition": ("hlokit.spmd.partition", "Make the program of one partition"),
    "expand": ("hlokit.passes.lowering.expand", "Write out Expm, ragged-dot and scaled-dot"),
    "expand-async": ("hlokit.passes.lowering.expand_async", "Do asynchronous work at its start"),
    "inline": (
        "hlokit.passes.cleanup.inline",
        "Replace calls with the instructions that they call",
    ),
    "simplify": (
        "hlokit.passes.cleanup.simplify",
        "Collapse shape chains and algebraic identities",
    ),
    "fold-constants": ("hlokit.passes.cleanup.fold_constants", "Evaluate operations on constants"),
    "cse": ("hlokit.passes.cleanup.cse", "Merge equal instructions"),
    "dce": ("hlokit.passes.cleanup.dce", "Remove unused instructions and computations"),
    "dedup": ("hlokit.passes.cleanup.dedup", "Merge equal computations, or mark equal fusions"),
    "scan-rewrite": (
        "hlokit.passes.lowering.scan_rewrite",
        "Turn cumulative reduce-windows into scans",
    ),
    "expand-batch-norm": (
        "hlokit.passes.lowering.expand_batch_norm",
        "Write out the batch-norm ops",
    ),
    "tile-scans": (
        "hlokit.passes.lowering.tile_scans",
        "Give associative scans the GPU's tiled form",
    ),
    "expand-scans": (
        "hlokit.passes.lowering.expand_scans",
        "Turn the scans that are not tiled into loops",
    ),
    "fp8-canonicalize": ("hlokit.passes.fusion.fp8", "Move the scales of fp8 products after them"),
    "conv-fusion": ("hlokit.passes.fusion.conv_fusion", "Fuse epilogues into convolutions"),
    "gemm-fusion": (
        "hlokit.passes.fusion.gemm_fusion",
        "Fuse converts and epilogues into products",
    ),
    "hoist-bitcasts": ("hlokit.passes.fusion.hoist_bitcasts", "Move reshapes out of GEMM fusions"),
    "reduction-fusion": ("hlokit.passes.fusion.reduction_fusion", "Fuse around reductions"),
    "loop-fusion": ("hlokit.passes.fusion.loop_fusion", "Fuse elementwise and shape operations"),
}


def pass_names() -> tuple[str, ...]:
    return tuple(_PASSES)


def summary(name: str) -> str:
    return _PASSES[name][1]


def load(name: str) -> Pass:
    if name not in _PASSES:
        names = [*_PASSES, "cleanup", "default"]
        close = difflib.get_close_matches(name, names, n=1)
        hint = f"Did you mean {close[0]}? " if close else ""
        raise HloError(f"there is no pass {name!r}. {hint}The passes are {', '.join(names)}.")
    run: Pass = importlib.import_module(_PASSES[name][0]).run
    return run
