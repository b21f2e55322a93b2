"""Modules for products and convolutions."""

import dataclasses

import numpy as np

from hlokit.ir import Builder, ConvDims, Module, Shape, WindowDim, print_module
from tests.hlokit_tests.gpu.harness import Sample, by_group, random_array

PRODUCTS, CONVOLUTIONS = {}, {}


def built(function, *shapes, **options):
    """`function(builder, *parameters)` gives the root. A shape is (type, *dimensions)."""
    builder = Builder("main")
    root = function(builder, *(builder.parameter(Shape(s[0], s[1:])) for s in shapes))
    options.setdefault("tolerance", 1e-5 if shapes[0][0] in ("f32", "f64") else 1e-2)
    return Sample(print_module(Module("sample", builder.build(root))), **options)


def with_constant(b, opcode, x, value):
    return b.op(opcode, x, b.full(x.shape, value))


def biased(b, x, bias, axis=-1):
    return b.op("add", x, b.broadcast(bias, x.shape.dims, [axis % x.shape.rank]))


def relu(b, x):
    return with_constant(b, "maximum", x, 0)


def gelu(b, x, cubic=0.044715):
    cube = b.op("multiply", b.op("multiply", x, x), x)
    inner = b.op("add", x, with_constant(b, "multiply", cube, cubic))
    tanh = b.op("tanh", with_constant(b, "multiply", inner, (2 / np.pi) ** 0.5))
    return b.op("multiply", x, with_constant(b, "multiply", with_constant(b, "add", tanh, 1), 0.5))


def dot(b, x, y, left, right, batch=((), ()), **options):
    contracting = {"lhs_contracting_dims": left, "rhs_contracting_dims": right}
    return b.op(
        "dot", x, y, **contracting, lhs_batch_dims=batch[0], rhs_batch_dims=batch[1], **options
    )


def _math_epilogues(b, x, w):
    for opcode in ("tanh", "sine", "erf", "exponential"):
        x = b.op(opcode, with_constant(b, "multiply", b.matmul(x, w), 0.125))
    return x


def _fp8(b, x, y, scale):
    product = dot(b, x, y, [1], [1], shape=Shape("f32", (256, 256)))
    return b.op("multiply", product, b.broadcast(scale, (256, 256)))


X, W, BIAS = ("f32", 5, 7), ("f32", 7, 6), ("f32", 6)
PRODUCTS |= {
    "plain": built(Builder.matmul, X, W, kinds="cublas"),
    "both_transposed": built(
        lambda b, x, y: dot(b, x, y, [0], [1]), ("f64", 7, 5), ("f64", 6, 7), kinds="cublas"
    ),
    "batch_in_the_middle": built(
        lambda b, x, y: dot(b, x, y, [2], [0], ([1], [1])),
        ("f16", 4, 3, 8),
        ("f16", 8, 3, 5),
        kinds="cublas",
    ),
    "batch_at_the_end": built(
        lambda b, x, y: dot(b, x, y, [1], [0], ([2], [2])),
        ("f32", 4, 8, 3),
        ("f32", 8, 5, 3),
        kinds="loop loop cublas",
    ),
    "contracting_out_of_order": built(
        lambda b, x, y: dot(b, x, y, [2, 1], [0, 1]),
        ("f32", 4, 2, 3),
        ("f32", 3, 2, 5),
        kinds="loop cublas",
    ),
    "two_vectors": built(
        lambda b, x, y: dot(b, x, y, [0], [0]), ("f32", 9), ("f32", 9), kinds="cublas"
    ),
    "matrix_and_vector": built(
        lambda b, x, y: dot(b, x, y, [0], [0]), W, ("f32", 7), kinds="cublas"
    ),
    "bias_and_relu": built(
        lambda b, x, w, c: relu(b, biased(b, b.matmul(x, w), c)), X, W, BIAS, kinds="cublas"
    ),
    "bias_along_rows": built(
        lambda b, x, w, c: biased(b, b.matmul(x, w), c, 0), X, W, ("f32", 5), kinds="cublas loop"
    ),
    "scale_bias_and_residual": built(
        lambda b, x, w, c, r: b.op(
            "add", r, biased(b, with_constant(b, "multiply", b.matmul(x, w), 3), c)
        ),
        *(X, W, BIAS, ("f32", 5, 6)),
        kinds="cublas",
    ),
    "bias_after_relu": built(
        lambda b, x, w, c: biased(b, relu(b, b.matmul(x, w)), c), X, W, BIAS, kinds="cublas loop"
    ),
    "bias_and_gelu": built(
        lambda b, x, w, c: gelu(b, biased(b, b.matmul(x, w), c)),
        *(("bf16", 16, 8), ("bf16", 8, 8), ("bf16", 8)),
        kinds="cublas",
    ),
    "almost_gelu": built(lambda b, x, w: gelu(b, b.matmul(x, w), 0.05), X, W, kinds="cublas loop"),
    "math_functions_in_several_fusions": built(
        _math_epilogues, X, ("f32", 7, 7), kinds="cublas loop " * 4, tolerance=1e-4
    ),
    "widened_operands": built(
        lambda b, x, w: b.matmul(b.convert(x, "f32"), b.convert(w, "f32")),
        ("bf16", 5, 7),
        ("bf16", 7, 6),
        kinds="cublas",
    ),
    "narrow_result": built(
        lambda b, x, w: dot(b, x, w, [1], [0], shape=Shape("f16", (5, 6))),
        X,
        W,
        kinds="cublas loop",
    ),
    "scaled_fp8": built(
        _fp8, ("f8e4m3fn", 256, 256), ("f8e5m2", 256, 256), ("f32",), kinds="cublas"
    ),
    "small_fp8": built(
        Builder.matmul, ("f8e5m2", 5, 7), ("f8e5m2", 7, 6), kinds="loop loop cublas loop"
    ),
    "batch_past_a_grid": built(
        lambda b, x, w, r: b.op("add", b.matmul(x, w), r),
        *(("f32", 65537, 1, 3), ("f32", 65537, 3, 2), ("f32", 65537, 1, 2)),
        kinds="cublas",
    ),
    "batch_that_breaks_alignment": built(
        lambda b, x, y: dot(b, x, y, [2], [0], ([1], [1])),
        *(("f16", 16, 8, 9), ("f16", 9, 8, 17)),
        kinds="cublas",
    ),
    "operand_tiled_into_place": built(
        lambda b, x, y: dot(b, x, y, [1], [1], ([2], [0])),
        *(("f32", 5, 6, 17), ("f32", 17, 6, 3)),
        kinds="transpose cublas",
    ),
    "integers": built(Builder.matmul, ("s8", 2, 5, 70), ("s8", 2, 70, 6), kinds="dot"),
    "pred": built(Builder.matmul, ("pred", 5, 3), ("pred", 3, 6), kinds="dot"),
}


def conv(b, x, w, labels="b01f_o01i->b01f", window=None, **attrs):
    dims = ConvDims.parse(labels)
    window = window or [{"pad_low": 1, "pad_high": 1}] * len(dims.kernel_spatial)
    window = [
        WindowDim(w.shape.dims[d], **f) for d, f in zip(dims.kernel_spatial, window, strict=True)
    ]
    return b.op("convolution", x, w, window=window, dim_labels=dims, **attrs)


def _shared_bias(b, x, w, y, v, bias):
    first, second = conv(b, x, w), conv(b, y, v)
    spread = b.broadcast(bias, first.shape.dims, [3])
    return b.tuple(b.op("add", first, spread), b.op("add", second, spread))


def _leaky(b, x, w, residual):
    y = b.op("subtract", residual, conv(b, x, w))
    positive = b.compare(y, b.full(y.shape, 0), "GT")
    leaky = b.op("select", positive, y, with_constant(b, "multiply", y, 0.25))
    return b.op("clamp", b.full(y.shape, -6), leaky, b.full(y.shape, 6))


IMAGE, FILTER, FEATURES = ("f16", 2, 6, 5, 8), ("f16", 16, 3, 3, 8), ("f16", 16)
SMALL, TAPS = ("f32", 2, 6, 5, 4), ("f32", 6, 3, 2, 4)
CONVOLUTIONS |= {
    "shared_bias": built(_shared_bias, IMAGE, FILTER, IMAGE, FILTER, FEATURES, kinds="cudnn cudnn"),
    "bias_and_relu": built(
        lambda b, x, w, c: relu(b, biased(b, conv(b, x, w), c)),
        IMAGE,
        FILTER,
        FEATURES,
        kinds="cudnn",
    ),
    "relu_alone": built(lambda b, x, w: relu(b, conv(b, x, w)), IMAGE, FILTER, kinds="cudnn"),
    "bias_residual_and_relu": built(
        lambda b, x, w, c, r: relu(b, b.op("add", r, biased(b, conv(b, x, w), c))),
        *(IMAGE, FILTER, FEATURES, ("f16", 2, 6, 5, 16)),
        kinds="cudnn",
    ),
    "residual_leaky_relu_and_clamp": built(
        _leaky, IMAGE, FILTER, ("f16", 2, 6, 5, 16), kinds="cudnn"
    ),
    "gelu": built(lambda b, x, w: gelu(b, conv(b, x, w)), SMALL, TAPS, kinds="cudnn"),
    "an_epilogue_that_cudnn_lacks": built(
        lambda b, x, w: b.op("cbrt", conv(b, x, w)), SMALL, TAPS, kinds="cudnn loop", tolerance=1e-2
    ),
    "channels_first": built(
        lambda b, x, w, c: biased(b, conv(b, x, w, "bf01_oi01->bf01"), c, 1),
        *(("f32", 2, 4, 6, 5), ("f32", 6, 4, 3, 3), ("f32", 6)),
        kinds="cudnn",
    ),
    "odd_layouts": built(
        lambda b, x, w: relu(b, conv(b, x, w, "f1b0_i0o1->1fb0")),
        *(("f32", 4, 5, 2, 6), ("f32", 4, 3, 6, 2)),
        kinds="loop loop cudnn loop",
    ),
    "layouts_tiled_both_ways": built(
        lambda b, x, w: relu(b, conv(b, x, w, "bf01_o01i->f01b")),
        *(("f32", 16, 17, 4, 5), ("f32", 16, 3, 3, 17)),
        kinds="transpose cudnn transpose",
    ),
    "every_window_field": built(
        lambda b, x, w: conv(
            b,
            x,
            w,
            window=[
                {"stride": 2, "pad_low": -1, "pad_high": 3, "base_dilation": 2},
                {"pad_low": 2, "pad_high": 1, "window_dilation": 2, "reversed": True},
            ],
        ),
        *(SMALL, TAPS),
        kinds="loop loop cudnn",
    ),
    "feature_groups": built(
        lambda b, x, w: conv(b, x, w, feature_group_count=2),
        SMALL,
        ("f32", 6, 3, 3, 2),
        kinds="cudnn",
    ),
    "batch_groups": built(
        lambda b, x, w: conv(b, x, w, batch_group_count=2), SMALL, TAPS, kinds="convolution"
    ),
    "one_dimension": built(
        lambda b, x, w: conv(b, x, w, "b0f_o0i->b0f"),
        ("bf16", 2, 9, 8),
        ("bf16", 8, 3, 8),
        kinds="cudnn",
    ),
    "three_dimensions": built(
        lambda b, x, w: conv(b, x, w, "b012f_o012i->b012f"),
        ("f32", 1, 4, 3, 5, 2),
        ("f32", 3, 2, 2, 3, 2),
        kinds="cudnn",
    ),
    "doubles": built(
        lambda b, x, w: relu(b, conv(b, x, w)),
        ("f64", *SMALL[1:]),
        ("f64", *TAPS[1:]),
        kinds="convolution",
    ),
}


def with_nan(function, *shapes, operand=0):
    """One element of an operand is NaN, which must reach just the results that depend on it."""
    sample = built(function, *shapes)
    random = np.random.default_rng(0)
    inputs = [random_array(random, Shape(s[0], s[1:])) for s in shapes]
    inputs[operand].flat[3] = np.nan
    return dataclasses.replace(sample, inputs=tuple(inputs))


def _dense_layer(b, x, w, bias):
    return relu(b, biased(b, b.matmul(x, w), bias))


def _conv_layer(b, x, w, bias):
    return relu(b, biased(b, conv(b, x, w), bias))


NANS = {
    "product_relu": with_nan(_dense_layer, X, W, BIAS),
    "product_relu_of_bias": with_nan(
        _dense_layer, ("f16", 64, 32), ("f16", 32, 64), ("f16", 64), operand=2
    ),
    "product_relu_narrowed": with_nan(
        lambda b, x, w: b.convert(
            relu(b, b.matmul(b.convert(x, "f32"), b.convert(w, "f32"))), "bf16"
        ),
        *(("bf16", 16, 8), ("bf16", 8, 8)),
    ),
    "product_gelu": with_nan(
        lambda b, x, w: gelu(b, b.matmul(x, w)), ("bf16", 16, 8), ("bf16", 8, 8)
    ),
    "convolution_relu": with_nan(_conv_layer, IMAGE, FILTER, FEATURES),
    "convolution_relu_of_bias": with_nan(_conv_layer, SMALL, TAPS, ("f32", 6), operand=2),
    "convolution_clamp": with_nan(_leaky, IMAGE, FILTER, ("f16", 2, 6, 5, 16)),
    "convolution_relu6": with_nan(
        lambda b, *operands: with_constant(b, "minimum", _conv_layer(b, *operands), 6),
        *(IMAGE, FILTER, FEATURES),
    ),
    "convolution_minimum": with_nan(
        lambda b, x, w, r: b.op("minimum", conv(b, x, w), r),
        *(IMAGE, FILTER, ("f16", 2, 6, 5, 16)),
        operand=2,
    ),
}

SAMPLES = by_group(dot=PRODUCTS, conv=CONVOLUTIONS, nan=NANS)
