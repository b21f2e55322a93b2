"""Transformations of HLO modules. Start at `pipeline`; docs/hlokit-passes.md describes each.

By default a module goes through `cleanup`, then `lowering`, then `fusion`. The passes in `entry`
change its signature, and run only when asked for. `registry` names them all.
"""

from hlokit.passes.flags import Flags
from hlokit.passes.pipeline import default_pipeline, optimize, run_passes
from hlokit.passes.registry import pass_names

__all__ = ["Flags", "default_pipeline", "optimize", "pass_names", "run_passes"]
