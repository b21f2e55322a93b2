"""Times hlokit's CPU back end beside XLA's and hand-written NumPy, and prints a Markdown table.

    python -m benchmarks.cpu_backend [NAME...]

All three run on one core, in a child process. A time is the least CPU time of several calls,
after compiling. Results are checked against XLA's first.
"""

import argparse
import os
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from numpy.lib.stride_tricks import sliding_window_view

from hlokit.backends.cpu import native
from hlokit.frontends.jit import jit
from hlokit.runtime.program import load

_BUDGET_SECONDS = 0.25
Function = Callable[..., Any]


class Work(NamedTuple):
    shapes: list[tuple[int, ...]]
    with_jax: Function
    with_numpy: Function


def _softmax(x: Any) -> Any:
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def _layer_norm(x: Any, scale: Any, bias: Any) -> Any:
    centred = x - x.mean(-1, keepdims=True)
    return centred / ((centred * centred).mean(-1, keepdims=True) + 1e-5) ** 0.5 * scale + bias


def _gelu(x: Any) -> Any:
    return 0.5 * x * (1 + np.tanh(0.7978845608 * (x + 0.044715 * x * x * x)))


def _convolution(x: Any, w: Any, bias: Any) -> Any:
    patches = sliding_window_view(np.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)]), (3, 3), (1, 2))
    return np.maximum(np.tensordot(patches, w, ((4, 5, 3), (0, 1, 2))) + bias, 0)


def _jax_convolution(x: Any, w: Any, bias: Any) -> Any:
    numbers = ("NHWC", "HWIO", "NHWC")
    y = lax.conv_general_dilated(x, w, (1, 1), "SAME", dimension_numbers=numbers)
    return jax.nn.relu(y + bias)


def _top_k(x: Any) -> Any:
    return -np.sort(np.partition(-x, 40)[:, :40])


def _rnn(w: Any, xs: Any) -> Any:
    states = [np.zeros_like(xs[0])]
    for x in xs:
        states.append(np.tanh(states[-1] @ w / 16 + x))
    return np.stack(states[1:])


def _jax_rnn(w: Any, xs: Any) -> Any:
    return lax.scan(lambda h, x: (jnp.tanh(h @ w / 16 + x),) * 2, jnp.zeros_like(xs[0]), xs)[1]


def _attention(softmax: Function) -> Function:
    return lambda q, k, v: softmax(q @ k.mT / 8) @ v


WORK = {
    "softmax, 2048x2048": Work([(2048, 2048)], jax.nn.softmax, _softmax),
    "layer norm, 4096x1024": Work([(4096, 1024), (1024,), (1024,)], _layer_norm, _layer_norm),
    "GELU, 4M": Work([(2**22,)], jax.nn.gelu, _gelu),
    "GEMM + bias + GELU, 1024x512x1024": Work(
        [(1024, 512), (512, 1024), (1024,)],
        lambda x, w, b: jax.nn.gelu(x @ w + b),
        lambda x, w, b: _gelu(x @ w + b),
    ),
    "attention, 8x512x64": Work(
        [(8, 512, 64)] * 3, _attention(jax.nn.softmax), _attention(_softmax)
    ),
    "conv 3x3 + bias + relu, 8x56x56x64": Work(
        [(8, 56, 56, 64), (3, 3, 64, 64), (64,)], _jax_convolution, _convolution
    ),
    "batched products, 4096x8x8": Work([(4096, 8, 8)] * 2, jnp.matmul, np.matmul),
    "cumsum, 2048x2048, rows": Work([(2048, 2048)], lambda x: x.cumsum(1), lambda x: x.cumsum(1)),
    "argmax, 2048x2048, rows": Work([(2048, 2048)], lambda x: x.argmax(1), lambda x: x.argmax(1)),
    "argsort, 256x1024": Work([(256, 1024)], jnp.argsort, lambda x: np.argsort(x, stable=True)),
    "top-k, 64x32768, k=40": Work([(64, 32768)], lambda x: lax.top_k(x, 40)[0], _top_k),
    "RNN, 1000 steps of 16x64": Work([(64, 64), (1000, 16, 64)], _jax_rnn, _rnn),
}


def _milliseconds(function: Function, inputs: list[Any]) -> float:
    times: list[float] = []
    while len(times) < 3 or sum(times) < _BUDGET_SECONDS:
        started = time.process_time()
        if isinstance(result := function(*inputs), jax.Array):
            result.block_until_ready()
        del result
        times.append(time.process_time() - started)
    return 1e3 * min(times)


def _row(name: str, work: Work) -> str:
    rng = np.random.default_rng(0)
    inputs = [rng.standard_normal(shape, np.float32) for shape in work.shapes]
    on_device = list(map(jnp.asarray, inputs))
    text = jit(work.with_jax).hlo(*inputs)
    program, plain, xla = (
        load(text),
        load(text, optimize=False),
        jax.jit(work.with_jax),
    )
    expected = np.asarray(xla(*on_device))
    for result in (program(*inputs)[0], plain(*inputs)[0], work.with_numpy(*inputs)):
        np.testing.assert_allclose(result, expected, rtol=0, atol=1e-4 * np.abs(expected).max())
    runs: list[tuple[Function, list[Any]]] = [
        (program, inputs),
        (plain, inputs),
        (xla, on_device),
        (work.with_numpy, inputs),
    ]
    return f"| {name} | " + " | ".join(f"{_milliseconds(*run):.2f}" for run in runs) + " |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help="part of a row's name")
    names = parser.parse_args().names or [""]
    if len(cores := os.sched_getaffinity(0)) > 1:  # Thread pools are sized as libraries load.
        os.sched_setaffinity(0, [max(cores)])
        sys.exit(subprocess.call([sys.executable, *sys.orig_argv[1:]]))
    library = "with" if native.describe() else "without"
    print(f"JAX {jax.__version__}, NumPy {np.__version__}, {library} the native library\n")
    print("| Work in f32 (ms) | hlokit | hlokit `--no-opt` | XLA | NumPy |\n|---|---|---|---|---|")
    for name, work in WORK.items():
        if any(part in name for part in names):
            print(_row(name, work), flush=True)


if __name__ == "__main__":
    main()
