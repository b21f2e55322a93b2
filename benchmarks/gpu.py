"""Times hlokit's GPU back end beside XLA, PyTorch and a device copy; prints a Markdown table.

    python -m benchmarks.gpu [NAME...]

It needs the `gpu` extra and JAX's CUDA plug-in. Without PyTorch, that column is left empty.
A time is wall time a call: the best of five batches of 50 calls, each batch then waited for.
The copy is of the first operand. hlokit's results are checked against XLA's.
"""

import argparse
import os
import sys
import time
import traceback
from collections.abc import Callable
from importlib import import_module
from typing import Any, NamedTuple

import jax
import jax.scipy.linalg
import numpy as np

from hlokit.backends import gpu
from hlokit.backends.gpu.device import Device
from hlokit.ir import Array, HloError, parse_module, parse_shape
from hlokit.passes import Flags

_BATCHES, _CALLS = 5, 50


class _Case(NamedTuple):
    shapes: str
    in_jax: Callable[..., Any]
    in_torch: Callable[..., Any]  # Its first argument is the `torch` module.
    goal: str = ""
    meets: Callable[[dict[str, float]], bool] | None = None
    hlo: str = ""  # In place of what JAX exports.


def _convolution(x: Any, w: Any, bias: Any) -> Any:
    layouts = ("NHWC", "OHWI", "NHWC")
    y = jax.lax.conv_general_dilated(x, w, (1, 1), "SAME", dimension_numbers=layouts)
    return jax.nn.relu(y + bias)


def _torch_convolution(torch: Any, x: Any, w: Any, bias: Any) -> Any:
    x, w = x.permute(0, 3, 1, 2), w.permute(0, 3, 1, 2)
    return torch.nn.functional.conv2d(x, w, bias, padding=1).relu_()


def _scan(shape: str) -> _Case:
    return _Case(
        shape,
        lambda x: x.cumsum(-1),
        lambda _, x: x.cumsum(-1),
        "within 1.25x the copy",
        lambda t: t["hlokit"] <= 1.25 * t["copy"],
    )


def _top_k(shape: str, k: int) -> _Case:
    return _Case(
        shape,
        lambda x: jax.lax.top_k(x, k),
        lambda _, x: x.topk(k),
        "10x XLA, ahead of PyTorch",
        lambda t: 10 * t["hlokit"] <= t["XLA"] and t["hlokit"] < t.get("PyTorch", np.inf),
    )


_NEAR_XLA: tuple[str, Callable[[dict[str, float]], bool]] = (
    "within 1.1x XLA",
    lambda t: t["hlokit"] <= 1.1 * t["XLA"],
)
_CASES = {
    "cumsum": _scan("f32[67108864]"),
    "cumsum-rows": _scan("f32[8192,8192]"),
    "cumsum-columns": _Case("f32[8192,8192]", lambda x: x.cumsum(0), lambda _, x: x.cumsum(0)),
    "top-40": _top_k("f32[1024,65536]", 40),
    "top-50": _top_k("f32[64,131072]", 50),
    "conv-bias-relu": _Case(
        "f16[32,56,56,64] f16[64,3,3,64] f16[64]",
        _convolution,
        _torch_convolution,
        "no slower than XLA",
        lambda t: t["hlokit"] <= t["XLA"],
    ),
    "softmax": _Case("f32[8192,8192]", jax.nn.softmax, lambda _, x: x.softmax(-1), *_NEAR_XLA),
    "gemm-bias-gelu": _Case(
        "bf16[4096,4096] bf16[4096,4096] bf16[4096]",
        lambda x, w, bias: jax.nn.gelu(x @ w + bias),
        lambda torch, x, w, b: torch.nn.functional.gelu(torch.addmm(b, x, w), approximate="tanh"),
        *_NEAR_XLA,
    ),
    "transpose": _Case("f32[8192,8192]", lambda x: x.T, lambda _, x: x.T.contiguous()),
    "expm": _Case(
        "f32[4096,16,16]",
        jax.scipy.linalg.expm,
        lambda torch, x: torch.linalg.matrix_exp(x),
        hlo="""ENTRY main {
          a = f32[4096,16,16] parameter(0)
          ROOT e = f32[4096,16,16] custom-call(a), custom_call_target="Expm"
        }""",
    ),
}


def _seconds(call: Callable[[], Any], wait: Callable[[Any], object]) -> float:
    batches = []
    for _ in range(1 + _BATCHES):  # The first compiles, and records graphs.
        started = time.perf_counter()
        for _ in range(_CALLS):
            result = call()
        wait(result)
        batches.append((time.perf_counter() - started) / _CALLS)
    return min(batches[1:])


def _error(actual: Array, expected: Array) -> float:
    """The largest difference, over the largest value."""
    wanted = expected.astype(np.float64)
    return float(np.abs(actual.astype(np.float64) - wanted).max() / np.abs(wanted).max())


def _measure(case: _Case, cupy: Any, torch: Any) -> tuple[dict[str, float], float]:
    random, shapes = np.random.default_rng(0), map(parse_shape, case.shapes.split())
    hosts = [(random.standard_normal(s.dims, np.float32) / 4).astype(s.numpy_dtype) for s in shapes]
    in_jax, xla = [jax.device_put(x) for x in hosts], jax.jit(case.in_jax)
    # As hlokit.jit exports it: JAX's lowering for a GPU may use ops that only XLA has.
    text = case.hlo or xla.trace(*hosts).lower(lowering_platforms=("cpu",)).as_text("hlo")
    executable = gpu.compile_module(parse_module(text), flags=Flags.parse(["gpu_autotune"]))
    pairs = zip(executable(*hosts), jax.tree.leaves(xla(*in_jax)), strict=True)
    error = max(_error(actual, np.asarray(expected)) for actual, expected in pairs)

    def synchronize(_: object) -> None:
        cupy.cuda.runtime.deviceSynchronize()

    arrays, runtime = [cupy.asarray(x) for x in hosts], cupy.cuda.runtime
    spare = cupy.cuda.alloc(hosts[0].nbytes)
    copy = spare.ptr, arrays[0].data.ptr, hosts[0].nbytes, runtime.memcpyDeviceToDevice, 0
    times = {
        "hlokit": _seconds(lambda: executable(*arrays), synchronize),
        "XLA": _seconds(lambda: xla(*in_jax), jax.block_until_ready),
        "copy": _seconds(lambda: runtime.memcpyAsync(*copy), synchronize),
    }
    if torch:
        tensors = [torch.from_dlpack(x) for x in arrays]
        times["PyTorch"] = _seconds(lambda: case.in_torch(torch, *tensors), synchronize)
    return times, error


def _torch() -> Any:
    try:
        torch: Any = import_module("torch")
    except ImportError:
        return None
    torch.backends.cudnn.benchmark = True
    return torch if torch.cuda.is_available() else None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(_CASES))
    names = parser.parse_args().names or list(_CASES)
    if unknown := set(names) - set(_CASES):
        parser.error(f"there is no case {min(unknown)!r}")
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    try:
        device = Device.current()
    except HloError as error:
        sys.exit(str(error))
    if jax.default_backend() != "gpu":
        sys.exit("XLA has no GPU; run `pip install 'jax[cuda13]'`")
    cupy, torch = import_module("cupy"), _torch()
    versions = f"CuPy {cupy.__version__}, JAX {jax.__version__}"
    print(f"{device.name}; {versions}, PyTorch {torch.__version__ if torch else 'missing'}\n")
    print("| Work | Operands | hlokit | XLA | PyTorch | Copy | Error | Goal | Met |")
    print("|---|---|---:|---:|---:|---:|---:|---|---|")
    failures = []
    for name in names:
        case = _CASES[name]
        try:
            times, difference = _measure(case, cupy, torch)
        except Exception:  # Four libraries can fail here, and the other cases are still wanted.
            failures.append(f"\n{name}: {traceback.format_exc()}")
            continue
        columns = ("hlokit", "XLA", "PyTorch", "copy")
        cells = [f"{times[key] * 1e6:,.0f} µs" if key in times else "" for key in columns]
        met = ("yes" if case.meets(times) else "no") if case.meets else ""
        row = [name, case.shapes, *cells, f"{difference:.0e}", case.goal, met]
        print(f"| {' | '.join(row)} |", flush=True)
    sys.exit("".join(failures) or None)


if __name__ == "__main__":
    main()
