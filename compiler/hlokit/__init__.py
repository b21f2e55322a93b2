"""An independent interpreter, compiler and differential tester for XLA's HLO.

A module is read (`frontends`, `ir`), transformed (`passes`, `spmd`) and run (`runtime`, on the
`interpreter` or one of the `backends`). `judge` compares such runs. docs/hlokit.md is the manual.
"""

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
