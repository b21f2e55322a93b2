"""Finds NVIDIA's shared libraries, which pip installs where the dynamic linker does not look."""

import ctypes
import sys
from importlib import import_module
from pathlib import Path

INSTALL = "run `pip install '.[gpu]'` in a checkout of this project"


def load(name: str) -> str:
    """Loads CUDA 13's build of a library such as "cublasLt", and gives its path.

    It can then be opened by name too.
    """
    found = str(import_module("cuda.pathfinder").load_nvidia_dynamic_lib(name).abs_path)
    if ".so.12" not in Path(found).name:
        return found
    # The search settles for CUDA 12's build if another package has loaded that.
    soname = f"lib{name}.so.13"
    installed = (Path(folder, "nvidia", "cu13", "lib", soname) for folder in sys.path)
    path = str(next(filter(Path.exists, installed), soname))
    ctypes.CDLL(path)
    return path
