"""Times whole programs on hlokit's CPU back end beside XLA's, and prints a Markdown table.

    python -m benchmarks.programs [NAME...]

Both run on one core, in turns. A run's time is the least CPU time of several calls. Compiling is
timed from the exported module to something callable. Results are checked against XLA's first.
"""

import argparse
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from hlokit.runtime.program import load

_BUDGET_SECONDS = 0.3
Work = tuple[Callable[..., Any], list[Any]]
_RNG = np.random.default_rng(0)


def _normal(*dims: int, scale: float = 1) -> Any:
    return _RNG.standard_normal(dims, np.float32) * np.float32(scale)


def _descent(loss: Callable[..., Any]) -> Callable[..., Any]:
    def step(weights: Any, *batch: Any) -> Any:
        return jax.tree.map(lambda w, g: w - 0.01 * g, weights, jax.grad(loss)(weights, *batch))

    return step


def _cross_entropy(logits: Any, labels: Any) -> Any:
    return -jnp.take_along_axis(jax.nn.log_softmax(logits), labels[..., None], -1).mean()


def _transformer() -> Work:
    width, heads, words = 256, 4, 1000

    def loss(weights: Any, tokens: Any) -> Any:
        embedding, layers = weights
        x = embedding[tokens]
        for qkv, out, up, down in layers:
            q, k, v = jnp.split(
                (jax.nn.standardize(x) @ qkv).reshape(*tokens.shape, heads, -1), 3, -1
            )
            x += jax.nn.dot_product_attention(q, k, v, is_causal=True).reshape(x.shape) @ out
            x += jax.nn.gelu(jax.nn.standardize(x) @ up) @ down
        return _cross_entropy(x @ embedding.T, jnp.roll(tokens, -1, 1))

    sizes = [(1, 3), (1, 1), (1, 4), (4, 1)]
    layers = [[_normal(a * width, b * width, scale=0.03) for a, b in sizes] for _ in range(2)]
    tokens = _RNG.integers(0, words, (4, 128), np.int32)
    return _descent(loss), [(_normal(words, width, scale=0.1), layers), tokens]


def _resnet() -> Work:
    def layer(x: Any, w: Any, stride: int = 1) -> Any:
        numbers = ("NHWC", "HWIO", "NHWC")
        y = lax.conv_general_dilated(x, w, (stride,) * 2, "SAME", dimension_numbers=numbers)
        return jax.nn.standardize(y, (0, 1, 2))

    def loss(weights: Any, x: Any, labels: Any) -> Any:
        stages, head = weights
        for number, (widen, first, second) in enumerate(stages):
            x = jax.nn.relu(layer(x, widen, 2 if number else 1))
            x = jax.nn.relu(x + layer(jax.nn.relu(layer(x, first)), second))
        return _cross_entropy(x.mean((1, 2)) @ head, labels)

    stages = [
        [_normal(3, 3, n, after, scale=0.1) for n in (before, after, after)]
        for before, after in ((3, 16), (16, 32), (32, 64))
    ]
    batch = [_normal(16, 32, 32, 3), _RNG.integers(0, 10, 16, np.int32)]
    return _descent(loss), [(stages, _normal(64, 10)), *batch]


def _lstm() -> Work:
    def loss(weights: Any, xs: Any) -> Any:
        def step(state: Any, x: Any) -> Any:
            i, f, g, o = jnp.split(
                jnp.concatenate([x, state[0]], 1) @ weights[0] + weights[1], 4, 1
            )
            cell = jax.nn.sigmoid(f) * state[1] + jax.nn.sigmoid(i) * jnp.tanh(g)
            hidden = jax.nn.sigmoid(o) * jnp.tanh(cell)
            return (hidden, cell), hidden

        return (lax.scan(step, (jnp.zeros((16, 64)),) * 2, xs)[1] ** 2).mean()

    return jax.grad(loss), [(_normal(96, 256, scale=0.1), _normal(256)), _normal(200, 16, 32)]


def _sampler(draw: Callable[[Any], Any]) -> Work:
    return lambda bits: draw(jax.random.wrap_key_data(bits)), [np.array([1, 2], np.uint32)]


def _least_squares(a: Any, b: Any) -> Any:
    return jax.scipy.linalg.cho_solve(jax.scipy.linalg.cho_factor(a.T @ a), a.T @ b)


WORK: dict[str, Callable[[], Work]] = {
    "transformer training step, 2 layers, 4x128x256": _transformer,
    "ResNet training step, 9 convolutions, 16x32x32": _resnet,
    "LSTM gradient, 200 steps of 16x64": _lstm,
    "gamma sampling, 10,000": lambda: _sampler(lambda key: jax.random.gamma(key, 2.5, (10_000,))),
    "normal sampling, 1,000,000": lambda: _sampler(lambda key: jax.random.normal(key, (10**6,))),
    "solve, 256x256": lambda: (jnp.linalg.solve, [_normal(256, 256), _normal(256)]),
    "least squares by Cholesky, 2048x256": lambda: (
        _least_squares,
        [_normal(2048, 256), _normal(2048, 8)],
    ),
    "eigenvalues, 256x256": lambda: (jnp.linalg.eigvalsh, [_normal(256, 256)]),
}


def _timed(function: Callable[[], Any]) -> tuple[float, Any]:
    started = time.process_time()
    result = function()
    return time.process_time() - started, result


def _measure(work: Work) -> tuple[float, float, float, float]:
    """The seconds that hlokit and XLA take to run, then to compile."""
    function, arguments = work
    lowered = jax.jit(function, keep_unused=True).lower(*arguments)
    text = lowered.compiler_ir("hlo").as_hlo_text(print_large_constants=True)  # type: ignore[union-attr]
    compiling, program = min((_timed(lambda: load(text)) for _ in range(2)), key=lambda t: t[0])
    xla_compiling, compiled = _timed(lowered.compile)
    arrays, on_device = jax.tree.leaves(arguments), jax.device_put(arguments)
    for ours, theirs in zip(program(*arrays), jax.tree.leaves(compiled(*on_device)), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=2e-3 * np.abs(theirs).max())
    times: list[tuple[float, float]] = []
    while len(times) < 5 or sum(map(sum, times)) < _BUDGET_SECONDS:
        own = _timed(lambda: program(*arrays))[0]
        times.append(
            (own, _timed(lambda: list(map(np.asarray, jax.tree.leaves(compiled(*on_device)))))[0])
        )
    return min(t[0] for t in times), min(t[1] for t in times), compiling, xla_compiling


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help="part of a row's name")
    names = parser.parse_args().names or [""]
    if len(cores := os.sched_getaffinity(0)) > 1:  # Thread pools are sized as libraries load.
        os.sched_setaffinity(0, [max(cores)])
        sys.exit(subprocess.call([sys.executable, *sys.orig_argv[1:]]))
    jax.jit(jnp.sin)(1.0)  # XLA's first compilation also starts LLVM.
    print("| Program | hlokit (ms) | XLA | Ratio | Compiling: hlokit (ms) | XLA | Times sooner |")
    print("|---" * 7 + "|")
    ratios = []
    for name, work in WORK.items():
        if any(part in name for part in names):
            own, xla, compiling, xla_compiling = (1e3 * t for t in _measure(work()))
            ratios.append((own / xla, xla_compiling / compiling))
            running = f"{own:.1f} | {xla:.1f} | {own / xla:.1f}"
            sooner = f"{compiling:.1f} | {xla_compiling:.0f} | {xla_compiling / compiling:.0f}"
            print(f"| {name} | {running} | {sooner} |", flush=True)
    slower, sooner_mean = map(statistics.geometric_mean, zip(*ratios, strict=True))
    print(f"| Geometric mean | | | {slower:.1f} | | | {sooner_mean:.0f} |")


if __name__ == "__main__":
    main()
