"""What JAX exports for everyday layers becomes the kernels that one would write by hand."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from hlokit.interpreter.evaluator import evaluate
from hlokit.ir import parse_module
from hlokit.passes import optimize
from hlokit.passes.fusion.kinds import fusion_kind

FREE = {"bitcast", "constant", "get-tuple-element", "parameter", "reshape", "tuple"}
X, ROW, W = (3, 5, 16), (16,), (16, 16)


def layer_norm(x, gain, shift):
    centred = x - x.mean(-1, keepdims=True)
    return centred * jax.lax.rsqrt(x.var(-1, keepdims=True) + 1e-5) * gain + shift


def rms_norm(x, gain):
    return x / jnp.sqrt((x * x).mean(-1, keepdims=True) + 1e-6) * gain


def residual_block(x, w, bias):
    y = jax.lax.conv_general_dilated(x, w, (1,), "SAME", dimension_numbers=("NWC", "WIO", "NWC"))
    return jax.nn.relu(y + bias + x)


def flattened_dense(x, w, bias):
    return jax.nn.silu((x.reshape(15, 16) @ w).reshape(X) + bias) + x


CASES = {
    "softmax": (jax.nn.softmax, [X], ["row"]),
    "softmax of one row": (jax.nn.softmax, [ROW], ["row"]),
    "log_softmax": (jax.nn.log_softmax, [X], ["row"]),
    "logsumexp": (lambda x: jax.nn.logsumexp(x, -1), [X], ["row"]),
    "layer_norm": (layer_norm, [X, ROW, ROW], ["row"]),
    "layer_norm of one row": (layer_norm, [(1, 1, 16), ROW, ROW], ["row"]),
    "rms_norm": (rms_norm, [X, ROW], ["row"]),
    "softmax, transposed": (lambda x: jax.nn.softmax(x).T * 2, [X], ["row", "loop"]),
    "column sums": (lambda x: (x * x).sum(0), [X], ["reduce"]),
    "argmax": (lambda x: jnp.abs(x).argmax(-1), [X], ["reduce"]),
    "gelu": (lambda x, w, b: jax.nn.gelu(x @ w + b), [X, W, ROW], ["gemm"]),
    "flattened dense": (flattened_dense, [X, W, ROW], ["gemm"]),
    "residual block": (residual_block, [X, (3, 16, 16), ROW], ["conv"]),
    "cumsum": (jnp.cumsum, [ROW], ["scan"]),
    "reverse cummax": (lambda x: jax.lax.cummax(x, reverse=True), [ROW], ["scan"]),
    "cumlogsumexp": (jax.lax.cumlogsumexp, [ROW], ["scan"]),
}


@pytest.mark.parametrize("case", CASES)
def test_kernels(case):
    function, shapes, expected = CASES[case]
    random = np.random.default_rng(0)
    arguments = [random.normal(size=shape).astype(np.float32) for shape in shapes]
    lowered = jax.jit(function).lower(*arguments)
    module = optimize(parse_module(lowered.as_text("hlo")))
    kernels = [fusion_kind(i) if i.opcode == "fusion" else i.opcode for i in module.entry]
    assert [kernel for kernel in kernels if kernel not in FREE] == expected
    wanted = lowered.compile()(*arguments)
    np.testing.assert_allclose(evaluate(module, arguments), wanted, rtol=1e-4, atol=1e-5)
