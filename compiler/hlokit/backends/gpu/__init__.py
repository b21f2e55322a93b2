"""The GPU back end. docs/hlokit-gpu.md describes it; only the names here are public.

It starts at `compiler.compile_module`, and has four phases:

1. `compiler.prepare` runs the passes and, if asked, `autotuner`.
2. `lowering` turns each instruction into the steps of a `program`: launches of CUDA C++ that
   `codegen` writes, and the library calls that `products` and `convolutions` describe. `buffers`
   then lets values share memory.
3. `nvrtc` compiles the kernels. Up to here, only autotuning needs a device.
4. An `Executable` hands its program to a `runner`, which plans the library calls (`cublas`,
   `cudnn_graphs`, `nan_check`) and replays the steps on a `device`.
"""

from hlokit.backends.gpu.compiler import compile_module, prepare
from hlokit.backends.gpu.executable import Executable

__all__ = ["Executable", "compile_module", "prepare"]
