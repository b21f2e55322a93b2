import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
from jax import lax

import hlokit
from hlokit.cli import main
from hlokit.ir import parse_module, print_module
from hlokit.passes import Flags, run_passes

TRACE_OF_EXPM = """
add { a = f64[] parameter(0)  b = f64[] parameter(1)  ROOT c = f64[] add(a, b) }
ENTRY f {
  t = f64[] parameter(0)
  eye = f64[2,2] constant({{1, 0}, {0, 1}})
  turn = f64[2,2] constant({{0, -1}, {1, 0}})
  ts = f64[2,2] broadcast(t), dimensions={}
  diagonal = f64[2,2] multiply(ts, eye)
  m = f64[2,2] add(diagonal, turn)
  e = f64[2,2] custom-call(m), custom_call_target="Expm"
  kept = f64[2,2] multiply(e, eye)
  zero = f64[] constant(0)
  ROOT trace = f64[] reduce(kept, zero), dimensions={0,1}, to_apply=add
}"""


@pytest.fixture(autouse=True)
def double_precision():
    with jax.enable_x64():
        yield


def derive(text, times=1, flags=(), optimize=True):
    module = parse_module(text)
    run_passes(module, ["jvp"] * times, Flags.parse(["jvp_as_written", *flags]))
    return hlokit.load(print_module(module), optimize=optimize)


def lower(f, *args):
    lowered = jax.jit(f, keep_unused=True).lower(*args)
    return lowered.compiler_ir("hlo").as_hlo_text(print_large_constants=True)


def arrays(seed, shapes):
    rng = np.random.default_rng(seed)
    return [rng.uniform(0.1, 0.9, dims) for dims in shapes]


def nested(f, times):
    for _ in range(times):

        def f(*args, inner=f):
            return jax.jvp(inner, args[: len(args) // 2], args[len(args) // 2 :])

    return f


def check(f, shapes, times=1):
    args = arrays(0, shapes * 2**times)
    expected = jax.tree.leaves(jax.jit(nested(f, times))(*args))
    actual = derive(lower(f, *args[: len(shapes)]), times)(*args)
    assert len(actual) == len(expected)
    assert np.abs(expected[-1]).max() > 0
    for ours, theirs in zip(actual, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-9, atol=1e-11)


@pytest.mark.parametrize("optimize", [False, True])
def test_both_derivatives_of_the_trace_of_an_exponential(optimize):
    program = derive(TRACE_OF_EXPM, 2, ["jvp_wrt=t"], optimize)
    for value in program(0.7, 1.0, 1.0):
        assert abs(value - 2 * math.exp(0.7) * math.cos(1)) < 1e-12


def test_the_command_line_runs_a_derivative(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "f.hlo").write_text(TRACE_OF_EXPM)
    np.savez("in.npz", 0.7, 1.0)
    assert main("run f.hlo --passes jvp --inputs in.npz --output out.npz".split()) == 0
    assert np.load("out.npz")["arr_1"] == pytest.approx(2 * math.exp(0.7) * math.cos(1), abs=1e-12)


@pytest.mark.parametrize("scale", [0, 0.003, 0.05, 0.2, 0.5, 1, 9])
def test_the_exponential_has_scipys_frechet_derivative(scale):
    text = """ENTRY e { a = f64[4,4] parameter(0)
        ROOT r = f64[4,4] custom-call(a), custom_call_target="Expm" }"""
    a, direction = np.random.default_rng(1).standard_normal((2, 4, 4))
    expected = scipy.linalg.expm_frechet(a * scale, direction)[1]
    actual = derive(text)(a * scale, direction)[1]
    assert np.abs(actual - expected).max() < 1e-12 * np.abs(expected).max()


@pytest.mark.parametrize("length", [3, 4, 6])
@pytest.mark.parametrize("times", [1, 2, 3])
def test_chains_of_products(length, times):
    def chain(a, b):
        result = a
        for index in range(1, length):
            result = result @ (a, b, a.T)[index % 3]
        return result

    check(chain, [(3, 3), (3, 3)], times)


def elementwise(x, y):
    names = "exp expm1 log log1p sqrt cbrt sin cos tan tanh sinh cosh arcsin arccos arctanh arcsinh"
    results = [getattr(jnp, name)(x) for name in names.split()]
    results += [lax.rsqrt(x), lax.logistic(x), lax.erf(x), jnp.arccosh(x + 1), jnp.abs(x - y)]
    results += [
        x / y,
        x**y,
        (-x) ** 3.0,
        jnp.arctan2(x, y),
        lax.rem(x * 9, y),
        jnp.floor(x * 3) * y,
    ]
    results += [
        jnp.maximum(x, y),
        jnp.minimum(x, y),
        lax.clamp(y / 2, x, y),
        jnp.where(x > y, x, -y),
    ]
    return jnp.stack(results)


def loops(x, y):
    # `late` is constant until the second round, and `count` never varies.
    def body(state):
        count, a, early, late = state
        return count + 1, jnp.sin(a) * y + late, a, early

    start = (0, x, jnp.ones_like(x), jnp.ones_like(x))
    a = lax.while_loop(lambda state: state[0] < 4, body, start)[1]
    return lax.scan(lambda carry, row: (jnp.tanh(carry * row), carry), y[0], a)[1]


def branches(x, y):
    a = lax.cond(x.sum() > 0, lambda: x * jnp.exp(y), lambda: jnp.zeros_like(x))
    b = lax.cond(x.sum() < 0, lambda: x * y, lambda: jnp.ones_like(x))
    return lax.switch(jnp.argmax(y) % 3, [jnp.sin, jnp.cos, lambda v: v * y], a + b)


def indexing(x, y):
    rows = jnp.array([2, 0, 2])
    a = x[rows] * y.at[rows].add(x[:3])[:3] * y.at[1].set(x[0])[:3]
    a = lax.dynamic_update_slice(y, a[::-1, 1:3], (jnp.argmax(x[0]), 1))
    return jnp.pad(jnp.concatenate([a, x]).T, 1, constant_values=y[0, 0]) ** 2


def reductions(x, y):
    parts = [x.max(0) * y.min(1), x.prod(1), jnp.sort(x)[1], lax.top_k(y, 4)[0][0]]
    parts += [jnp.cumsum(x * y, 1)[2], jnp.cumprod(x, 0)[3], jax.nn.softmax(x * y)[0]]
    return jnp.stack(parts)


def convolution(x, y):
    a = lax.conv(x[None, None], y[None, None, :2, :2], (1, 1), "SAME")
    return lax.reduce_window(a, 0.0, lax.add, (1, 1, 2, 2), (1, 1, 2, 2), "VALID") ** 2


def solves(x, y):
    spd = x @ x.T + jnp.eye(4)
    upper = lax.linalg.triangular_solve(spd, y, left_side=False, transpose_a=True)
    return jnp.linalg.solve(x, y) / 99 + jnp.linalg.cholesky(spd) * jnp.linalg.det(y) + upper


def spectra(x, y):
    return jnp.abs(jnp.fft.fft(lax.complex(x, y)) * jnp.exp(1j * y))


@pytest.mark.parametrize(
    "f", [elementwise, loops, branches, indexing, reductions, convolution, solves, spectra]
)
@pytest.mark.parametrize("times", [1, 2])
def test_agrees_with_jax(f, times):
    check(f, [(4, 4), (4, 4)], times)


def test_pooling_and_its_gradient():
    def pool(x):
        return (lax.reduce_window(x, -np.inf, lax.max, (2, 2), (2, 2), "VALID") ** 3).sum()

    x, direction = arrays(2, [(4, 4)] * 2)
    gradient = jax.grad(pool)
    np.testing.assert_allclose(
        derive(lower(pool, x))(x, direction)[1], (gradient(x) * direction).sum()
    )
    expected = (gradient(x + 1e-6 * direction) - gradient(x - 1e-6 * direction)) / 2e-6
    np.testing.assert_allclose(derive(lower(gradient, x))(x, direction)[1], expected, rtol=1e-6)


def test_ties_share_the_derivative_as_in_jax():
    def f(x):
        return x.max() + 10 * jnp.maximum(x[0], x[1])

    x, direction = np.ones(3), np.array([1.0, 2, 6])
    assert derive(lower(f, x))(x, direction)[1] == jax.jvp(f, [x], [direction])[1] == 18


OPERATIONS = """
mul { a = f64[] parameter(0)  b = f64[] parameter(1)  ROOT c = f64[] multiply(a, b) }
step { x = f64[3] parameter(0)  c = f64[3] parameter(1)  r = f64[3] multiply(c, x)
  ROOT t = (f64[3], f64[3]) tuple(r, r) }
ENTRY e {
  p = (f64[3,3], s32[]) parameter(0)
  a = f64[3,3]{0,1} get-tuple-element(p), index=0
  n = s32[] get-tuple-element(p), index=1
  eye = f64[3,3] constant({{3, 0, 0}, {0, 3, 0}, {0, 0, 3}})
  m = f64[3,3] add(a, eye)
  flat = f64[9] bitcast(a)
  row = f64[3] slice(flat), slice={[1:4]}
  s = (f64[3,3], f64[3]) scan(a, row), dimensions={0}, num_carries=1, to_apply=step
  mapped = f64[3,3] map(a, m), dimensions={0,1}, to_apply=mul
  l = f64[3,3] cholesky(m), lower=true
  u = f64[3,3] cholesky(m), lower=false
  x = f64[3,3] triangular-solve(m, a), left_side=true, unit_diagonal=true, transpose_a=TRANSPOSE
  ROOT r = (s32[], (f64[3,3], f64[3]), f64[3,3], f64[3,3], f64[3,3], f64[3,3])
    tuple(n, s, mapped, l, u, x)
}"""


def test_operations_that_jax_does_not_emit_agree_with_differences():
    a, direction = arrays(3, [(3, 3)] * 2)
    f = hlokit.load(OPERATIONS)
    tangents = derive(OPERATIONS)(a, 5, direction, 0)[7:]
    after, before = f(a + 1e-6 * direction, 5), f(a - 1e-6 * direction, 5)
    for tangent, high, low in zip(tangents, after, before, strict=True):
        np.testing.assert_allclose(tangent, (high - low) / 2e-6, atol=1e-8)


def test_a_parameter_that_is_left_out_is_constant_even_where_its_slope_is_infinite():
    program = derive(lower(lambda x, y: x + jnp.sqrt(y), 1.0, 1.0), flags=["jvp_wrt=0"])
    assert program(2.0, 0.0, 3.0) == [2, 3]


@pytest.mark.parametrize(
    ("body", "flags", "message"),
    [
        ('r = f32[] custom-call(x), custom_call_target="Own"', [], "Own has no derivative"),
        ("r = f32[] negate(x)", ["jvp_wrt=n"], "no floating-point values"),
        ("r = f32[] negate(x)", ["jvp_wrt=7"], r"no parameter '7'.* x \(0\), n \(1\)"),
    ],
)
def test_refusals(body, flags, message):
    text = f"ENTRY e {{ x = f32[] parameter(0)  n = s32[] parameter(1)  ROOT {body} }}"
    with pytest.raises(hlokit.HloError, match=message):
        derive(text, flags=flags)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("f32[2] all-reduce(x), to_apply=mix", "only sums"),
        ("f32[2] select-and-scatter(x, x, z), window={size=1}, select=ge, scatter=mix", "adding"),
    ],
)
def test_a_combiner_that_only_ends_in_an_add_is_no_sum(body, message):
    pair = "a = f32[] parameter(0)  b = f32[] parameter(1)"
    text = f"""
    mix {{ {pair}  s = f32[] add(a, b)  p = f32[] multiply(a, b)  ROOT c = f32[] add(s, p) }}
    ge {{ {pair}  ROOT c = pred[] compare(a, b), direction=GE }}
    ENTRY e {{ x = f32[2] parameter(0)  z = f32[] constant(0)  ROOT y = {body} }}"""
    with pytest.raises(hlokit.HloError, match=message):
        derive(text)


@pytest.mark.parametrize(
    "f", [jax.nn.relu, jax.nn.softplus, jax.nn.sigmoid, lambda x: x * lax.stop_gradient(x)]
)
def test_a_jax_program_whose_rules_hlo_has_lost_is_refused_with_the_way_out(f):
    for text in (lower(f, 0.0), hlokit.jit(f).hlo(0.0)):
        with pytest.raises(hlokit.HloError, match=r"jax\.jvp.*jvp_as_written"):
            run_passes(parse_module(text), ["jvp"])
    way_out = hlokit.jit(lambda x, dx: jax.jvp(f, (x,), (dx,)))
    for x in (0.0, -100.0, 3.0):
        np.testing.assert_allclose(way_out(x, 1.0), jax.jvp(f, (x,), (1.0,)), rtol=1e-12)


def test_jit_vouches_for_a_program_of_plain_primitives():
    def f(x):
        kinks = (
            jnp.maximum(x, 0) + jnp.abs(x) + jnp.clip(x, 0, 1) + x.max() + lax.clamp(0.0, x, 1.0)
        )
        return kinks + jnp.tanh(x).cumsum() + x**3

    x = np.float64([0, 1, 1, -2])
    module = parse_module(hlokit.jit(f).hlo(x))
    run_passes(module, ["jvp"])
    np.testing.assert_allclose(hlokit.load(module)(x, x + 1), jax.jvp(f, (x,), (x + 1,)))
