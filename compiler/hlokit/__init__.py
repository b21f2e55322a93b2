"""A compiler for XLA's HLO. docs/hlokit.md describes it."""

import importlib
from typing import Any

# Loaded on first use, so that the command line can explain a missing NumPy.
_EXPORTS = {
    "HloError": "hlokit.ir",
    "jit": "hlokit.frontends.jit",
    "load": "hlokit.runtime.program",
}
_SUBMODULES = ("devices", "ir", "linalg")


def __getattr__(name: str) -> Any:
    if name in _EXPORTS:
        return getattr(importlib.import_module(_EXPORTS[name]), name)
    if name in _SUBMODULES:
        return importlib.import_module(f"hlokit.{name}")
    raise AttributeError(f"module 'hlokit' has no attribute {name!r}")
