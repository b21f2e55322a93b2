"""The settings of the passes, from `--flag` and from $HLOKIT_FLAGS."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Iterable
from typing import Any

from hlokit.ir import HloError

_VARIABLE = "HLOKIT_FLAGS"
_TRUTH = {"true": True, "1": True, "false": False, "0": False}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Flags:
    """A field is a bool, an int, a str, or a tuple of strings that each mention adds to."""

    gemm_fusion_v2: bool = False
    mark_fusion_duplications: bool = False
    fp8_unchecked_scales: bool = False
    gpu_autotune: bool = False
    gpu_tf32: bool = False
    scan_tile_size: int = 8192
    num_partitions: int = 0  # Left at 0, these two are the module's own.
    replica_count: int = 0
    jvp_wrt: tuple[str, ...] = ()
    jvp_as_written: bool = False
    asset: tuple[str, ...] = ()

    @staticmethod
    def parse(settings: Iterable[str] | None = None) -> Flags:
        """Reads `NAME[=VALUE]` items: those of $HLOKIT_FLAGS, then `settings`, which win."""
        inherited = os.environ.get(_VARIABLE, "").split(",")
        flags = Flags()
        for source, items in ((f"${_VARIABLE}", inherited), ("--flag", settings or ())):
            for item in filter(str.strip, items):
                flags = _apply(flags, item, source)
        return flags


def _apply(flags: Flags, item: str, source: str) -> Flags:
    name, equals, text = map(str.strip, item.partition("="))
    name = name.replace("-", "_")
    names = [field.name for field in dataclasses.fields(flags)]
    if name not in names:
        raise HloError(f"{source}: there is no flag {name!r}. The flags are {', '.join(names)}.")
    value: Any = getattr(flags, name)
    if isinstance(value, bool):
        value = _TRUTH.get(text.lower()) if equals else True
        if value is None:
            raise HloError(f"{source}: {name} takes true or false, not {text!r}")
    elif isinstance(value, int):
        if not text.isdecimal():
            raise HloError(f"{source}: {name} takes a whole number, not {text!r}")
        value = int(text)
    else:
        value = (*value, text) if isinstance(value, tuple) else text
    return dataclasses.replace(flags, **{name: value})
