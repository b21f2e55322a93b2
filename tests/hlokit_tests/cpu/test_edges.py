"""Values at the edges, and the ops that other ops define."""

import itertools

import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
from jax import lax

import hlokit
from hlokit.ir import HloError, parse_module

INF = np.inf


def both_ways(text, *arrays):
    first, second = (hlokit.load(text, optimize=flag)(*arrays) for flag in (False, True))
    for a, b in zip(first, second, strict=True):
        np.testing.assert_array_equal(a.astype(complex), b.astype(complex))
    return first


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize(
    "f",
    [
        lambda x: lax.cummax(x),
        lambda x: lax.cummin(x[::-1], reverse=True),
        lambda x: jnp.stack([x.max(), x.min(), x[::2].max(), x[1::2].min()]),
        lambda x: lax.reduce_window(x, x.dtype.type(-INF), lax.max, (2,), (1,), "VALID"),
        lambda x: x.at[jnp.array([0, 1, 1, 2])].max(x[::-1]),
    ],
)
def test_minus_zero_is_below_zero_in_every_extremum(f, dtype):
    x = np.array([-0.0, 0.0, -0.0, 0.0], dtype)
    order = np.array([-1, 1, -1, 1], dtype)
    for optimize in (False, True):
        run = hlokit.jit(f, optimize=optimize)
        assert np.signbit(run(x).astype(float)).tolist() == (run(order) < 0).tolist()


def test_a_convolution_skips_its_holes_and_padding():
    text = """ENTRY e { x = f32[1,2,1] parameter(0)  w = f32[3,1,1] parameter(1)
      ROOT c = convolution(x, w), window={size=3 pad=1_1 lhs_dilate=2}, dim_labels=b0f_0io->b0f }"""
    (y,) = both_ways(text, np.float32([[[2], [5]]]), np.float32([[[INF]], [[3]], [[1]]]))
    assert y.ravel().tolist() == [6, INF, 15]


def test_complex_log1p_keeps_a_small_real_part():
    z = np.complex64([1e-9 + 2e-9j, -3e-7, 0.3 - 0.2j, 40j])
    y = hlokit.jit(jnp.log1p)(z)
    np.testing.assert_allclose(y.real, np.log(1 + z.astype(np.clongdouble)).real, rtol=1e-6)


@pytest.mark.parametrize(("dims", "axes"), [((8000, 3), 0), ((70, 2, 130), (0, 2)), ((999, 2), 0)])
def test_a_long_sum_does_not_drift_along_any_axis(dims, axes):
    x = np.full(dims, 0.1, np.float32)
    np.testing.assert_allclose(hlokit.jit(lambda x: x.sum(axes))(x), x.sum(axes, float), rtol=2e-6)


@pytest.mark.parametrize(
    ("f", "a"),
    [
        (jnp.linalg.eigvalsh, np.diag([1, np.nan, 3])),
        (jnp.linalg.inv, [[1, 2, 3], [2, 4, 6], [0, 0, 1]]),
        (jnp.linalg.inv, [[0, 1], [0, 2]]),
    ],
)
def test_linear_algebra_fails_as_xlas_does(f, a):
    np.testing.assert_array_equal(hlokit.jit(f)(np.float32(a)), f(np.float32(a)))


@pytest.mark.parametrize("dtype", ["f16", "bf16", "f32"])
def test_an_fp8_scale_that_overflows_its_operand_still_does(dtype):
    text = f"""ENTRY e {{
      a = f8e4m3fn[1,2] parameter(0)  b = f8e4m3fn[2,1] parameter(1)  s = {dtype}[] parameter(2)
      x = {dtype}[1,2] convert(a)  y = {dtype}[2,1] convert(b)  t = {dtype}[1,2] broadcast(s)
      m = multiply(x, t)
      ROOT d = dot(m, y), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}} }}"""
    a, b = (np.full(d, v, ml_dtypes.float8_e4m3fn) for d, v in (((1, 2), 448), ((2, 1), 2**-9)))
    wide = hlokit.ir.Shape(dtype).numpy_dtype
    assert both_ways(text, a, b, np.array(ml_dtypes.finfo(wide).max / 8, wide))[0] == INF
    assert both_ways(text, a, b, np.array(2, wide))[0] == 3.5


@pytest.mark.parametrize(
    ("lhs", "rhs", "sizes", "numbers"),
    [
        ((6, 4), (3, 4, 2), [1, 0, 4], (([1], [1]), ([], []), [0], [0])),
        ((2, 6, 4), (2, 4, 3, 5), [[1, 2, 3], [4, 0, 1]], (([2], [1]), ([0], [0]), [1], [2])),
        ((3, 6), (6, 2), [2, 3], (([1], [0]), ([], []), [1], [])),
    ],
)
def test_ragged_dot(lhs, rhs, sizes, numbers):
    rng = np.random.default_rng(0)
    x, y = (rng.integers(-4, 5, dims).astype(np.float32) for dims in (lhs, rhs))
    contracting, batch, ragged, groups = numbers
    described = lax.RaggedDotDimensionNumbers((contracting, batch), ragged, groups)
    expected = lax.ragged_dot_general(x, y, np.int32(sizes), described)
    names = "lhs_contracting rhs_contracting lhs_batch rhs_batch lhs_ragged rhs_group".split()
    pairs = zip(names, [*contracting, *batch, ragged, groups], strict=True)
    attrs = ", ".join(f"{name}_dims={{{','.join(map(str, dims))}}}" for name, dims in pairs)
    text = f"""ENTRY e {{ x = f32{list(lhs)} parameter(0)  y = f32{list(rhs)} parameter(1)
      g = s32{list(np.shape(sizes))} parameter(2)  ROOT r = ragged-dot(x, y, g), {attrs} }}"""
    np.testing.assert_array_equal(both_ways(text, x, y, np.int32(sizes))[0], expected, strict=True)


def test_scaled_dot():
    text = """ENTRY e { x = f8e4m3fn[1,4] constant({{1, 2, 3, 4}})
      y = bf16[4,1] constant({{1}, {1}, {2}, {2}})
      s = f8e8m0fnu[1,2] constant({{2, 0.5}})  none = bf16[] constant(1)
      ROOT r = f32[1,1] scaled-dot(x, y, s, none),
        lhs_contracting_dims={1}, rhs_contracting_dims={0} }"""
    assert both_ways(text)[0] == (1 + 2) * 2 + (3 + 4) * 2 * 0.5


def test_asynchronous_ops_in_long_and_short_form():
    text = """f { p = f32[2] parameter(0)  ROOT n = f32[2] negate(p) }
    ENTRY e { x = f32[2] parameter(0)
      start = ((f32[2]), f32[2], u32[]) async-start(x), calls=f
      update = ((f32[2]), f32[2], u32[]) async-update(start)
      y = f32[2] async-done(update)
      short = ((f32[2]), f32[1], s32[]) slice-start(y), slice={[1:2]}
      ROOT z = f32[1] slice-done(short) }"""
    assert both_ways(text, np.float32([1, 2]))[0].tolist() == [-2]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("topk(x), k=1, larges=false", "did you mean 'largest'"),
        ("negate(x), dimensions={0}", "negate has no attribute 'dimensions'"),
        ("compare(x, x), direction=LT, type=TOTAL", "type must be one of"),
    ],
)
def test_attributes_that_xla_refuses_are_refused(line, message):
    with pytest.raises(HloError, match=message):
        parse_module(f"e {{ x = f32[3] parameter(0)  y = {line} }}")


def test_a_layout_may_follow_a_space():
    module = parse_module("e (x: f32[1,2]) -> f32[1,2] { x = f32[1,2] {0,1} parameter(0) }")
    assert module.entry.root.shape.minor_to_major == (0, 1)


def test_both_spellings_of_a_total_order_are_read():
    text = "e {{ n = f32[] constant(nan)  i = f32[] constant(inf) "
    text += "c = compare(i, n), direction=LT, {} }}"
    spellings = ("order=TOTAL", "type=TOTALORDER", "order=PARTIAL")
    assert [bool(both_ways(text.format(s))[0]) for s in spellings] == [True, True, False]


@pytest.mark.parametrize("size", [8, 200])
def test_a_running_sum_that_saturates_is_not_regrouped(size):
    text = f"""clipped {{ a = s32[] parameter(0)  b = s32[] parameter(1)
      ROOT r = clamp(s32[] constant(-100), add(a, b), s32[] constant(100)) }}
    ENTRY e {{ x = s32[{size}] parameter(0)  zero = s32[] constant(0)
      ROOT y = reduce-window(x, zero), window={{size={size} pad={size - 1}_0}},
        to_apply=clipped }}"""
    x = np.random.default_rng(0).integers(-90, 91, size, np.int32)
    expected = itertools.accumulate(x.tolist(), lambda a, b: min(max(a + b, -100), 100))
    assert both_ways(text, x)[0].tolist() == list(expected)


@pytest.mark.parametrize("optimize", [False, True])
def test_the_power_one_half_is_no_square_root(optimize):
    text = """ENTRY e { x = f32[3] parameter(0)  half = f32[] constant(0.5)
      ROOT p = power(x, f32[3] broadcast(half)) }"""
    (result,) = hlokit.load(text, optimize=optimize)(np.float32([-0.0, -np.inf, 4]))
    assert result.tobytes() == np.float32([0, np.inf, 2]).tobytes()
