"""What JAX never emits, written as HLO and checked against NumPy."""

import itertools
import tracemalloc

import numpy as np
import pytest

from hlokit.interpreter.kernels import is_exclusive
from hlokit.ir import HloError
from hlokit.runtime.program import load

RNG = np.random.default_rng(0)


def run(body, *inputs, before=""):
    """The results of the entry `body`, which must be the same optimised and not."""
    text = f"{before}\nENTRY main {{\n{body}\n}}"
    plain, optimized = (load(text, optimize=flag)(*inputs) for flag in (False, True))
    for pair in zip(plain, optimized, strict=True):
        np.testing.assert_array_equal(*pair, strict=True)
    return plain


def ints(*dims, high=9):
    return RNG.integers(0, high, dims, np.int32)


@pytest.mark.parametrize("layout", list(itertools.permutations(range(3))))
def test_bitcast_reads_memory_as_the_layouts_say(layout):
    x = np.arange(24, dtype=np.int32).reshape(2, 3, 4)
    memory = np.empty(24, np.int32)
    for index in np.ndindex(x.shape):
        offset = 0
        for d in reversed(layout):
            offset = offset * x.shape[d] + index[d]
        memory[offset] = x[index]
    columns, floats = run(
        f"""x = s32[2,3,4]{{{",".join(map(str, layout))}}} parameter(0)
        ROOT t = tuple(s32[4,6]{{0,1}} bitcast(x), u32[24] bitcast(x))""",
        x,
    )
    np.testing.assert_array_equal(columns, memory.reshape(6, 4).T)
    np.testing.assert_array_equal(floats, memory)


def test_a_layout_changes_no_logical_value():
    x = ints(2, 3)
    (result,) = run("x = s32[2,3]{0,1} parameter(0) c = s32[2,3] copy(x) r = s32[6] reshape(c)", x)
    np.testing.assert_array_equal(result, x.reshape(6))


def test_broadcast_may_reorder_and_stretch():
    x = ints(2, 1, 3)
    (result,) = run(
        "x = s32[2,1,3] parameter(0) b = s32[3,4,2] broadcast(x), dimensions={2,1,0}", x
    )
    np.testing.assert_array_equal(result, np.broadcast_to(x.T, (3, 4, 2)))


def test_tokens_carry_no_data():
    (result,) = run(
        """k = token[] parameter(0) x = s32[] parameter(1)
        t = tuple(add-dependency(x, k), after-all(k, k))""",
        4,
    )
    assert result == 4


def test_integer_power():
    (result,) = run(
        """a = s32[7] constant({2, 0, 1, -1, -1, 2, 3})
        b = s32[7] constant({-1, 0, -5, -3, -2, 31, 4})
        p = power(a, b)"""
    )
    assert result.tolist() == [0, 1, 1, -1, 1, -(2**31), 81]


@pytest.mark.parametrize(("name", "dtype"), [("s8", "i1"), ("s64", "i8"), ("u64", "u8")])
def test_mulhi(name, dtype):
    info = np.iinfo(dtype)
    a, b = RNG.integers(info.min, info.max, (2, 50), dtype)
    (result,) = run(
        f"a = {name}[50] parameter(0) b = {name}[50] parameter(1) m = mulhi(a, b)", a, b
    )
    assert result.tolist() == [int(x) * int(y) >> info.bits for x, y in zip(a, b, strict=True)]


STEPS = {
    "add": ("r = add(c, x) t = tuple(r, r)", lambda x, c: (c + x, c + x)),
    "exclusive": ("r = maximum(c, x) t = tuple(c, r)", lambda x, c: (c, np.maximum(c, x))),
    "last nonzero": (
        "z = s32[2] broadcast(s32[] constant(0)), dimensions={} p = compare(x, z), direction=EQ "
        "r = select(p, c, x) t = tuple(r, r)",
        lambda x, c: (np.where(x, x, c),) * 2,
    ),
    "mixing": (
        "r = subtract(reverse(c), dimensions={0}, x) t = tuple(r, r)",
        lambda x, c: (c[::-1] - x,) * 2,
    ),
}


@pytest.mark.parametrize("length", [0, 1, 37])
@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("kind", STEPS)
def test_scan(kind, reverse, length):
    body, step = STEPS[kind]
    x, init = ints(2, length, high=3), ints(2)
    outputs, final = run(
        f"""x = s32[2,{length}] parameter(0) init = s32[2] parameter(1)
        s = scan(x, init), dimensions={{1}}, num_carries=1, to_apply=f,
            is_reverse={reverse}, is_associative={kind != "mixing"}""",
        x,
        init,
        before=f"f {{ x = s32[2] parameter(0) c = s32[2] parameter(1) {body} }}",
    )
    carry = init
    for i in range(length)[:: -1 if reverse else 1]:
        expected, carry = step(x[:, i], carry)
        np.testing.assert_array_equal(outputs[:, i], expected)
    np.testing.assert_array_equal(final, carry)


@pytest.mark.parametrize("length", [1, 2, 5, 16, 77])
def test_sort_with_a_comparator_that_has_no_key(length):
    x = ints(3, length)
    values, order = run(
        f"""x = s32[3,{length}] parameter(0)
        i = s32[3,{length}] iota(), iota_dimension=1
        s = sort(x, i), dimensions={{1}}, is_stable=true, to_apply=less""",
        x,
        before="""less { a = s32[] parameter(0) b = s32[] parameter(1)
            i = s32[] parameter(2) j = s32[] parameter(3)
            r = compare(subtract(a, b), s32[] constant(0)), direction=LT }""",
    )
    np.testing.assert_array_equal(order, np.argsort(x, kind="stable"))
    np.testing.assert_array_equal(values, np.sort(x))


def test_smallest_k_and_the_topk_custom_call():
    results = run(
        """x = f32[5] constant({3, 1, nan, 1, 3})
        small = topk(x), k=3, largest=false
        large = (f32[2], s32[2]) custom-call(x), custom_call_target="TopK"
        t = tuple(small, large)"""
    )
    assert [results[1].tolist(), results[3].tolist()] == [[1, 3, 0], [2, 0]]


def test_map_and_a_fusion_with_several_results():
    x = ints(4)
    squares, negated = run(
        "x = s32[4] parameter(0) f = fusion(x), kind=kOutput, calls=fused",
        x,
        before="""square { a = s32[] parameter(0) r = multiply(a, a) }
        fused { p = s32[4] parameter(0) m = map(p), dimensions={0}, to_apply=square
            t = tuple(m, negate(p)) }""",
    )
    assert (squares.tolist(), negated.tolist()) == ((x * x).tolist(), (-x).tolist())


def test_scatter_into_two_arrays_applies_updates_in_order():
    first, second = run(
        """z = s32[3] constant({0, 0, 0}) i = s32[5] constant({2, 0, 2, 3, 2})
        u = s32[5] constant({1, 2, 3, 4, 5})
        s = scatter(z, z, i, u, u), update_window_dims={}, inserted_window_dims={0},
            scatter_dims_to_operand_dims={0}, index_vector_dim=1, to_apply=f""",
        before="""f { a = s32[] parameter(0) b = s32[] parameter(1) c = s32[] parameter(2)
            d = s32[] parameter(3)
            t = tuple(add(multiply(a, s32[] constant(10)), c), add(b, d)) }""",
    )
    assert (first.tolist(), second.tolist()) == ([2, 0, 135], [2, 0, 9])


def test_convolution_with_a_reversed_window():
    x, w = ints(1, 9, 1), ints(3, 1, 1)
    (result,) = run(
        """x = s32[1,9,1] parameter(0) w = s32[3,1,1] parameter(1)
        c = convolution(x, w), window={size=3 rhs_reversal=1}, dim_labels=b0f_0io->b0f""",
        x,
        w,
    )
    np.testing.assert_array_equal(result.ravel(), np.convolve(x.ravel(), w.ravel(), "valid"))


def test_cholesky_and_triangular_solve():
    a = RNG.standard_normal((2, 5, 5))
    a = a @ a.mT + np.eye(5)
    upper, solved = run(
        """a = f64[2,5,5] parameter(0) u = cholesky(a), lower=false
        s = triangular-solve(u, a), left_side=true, transpose_a=TRANSPOSE
        t = tuple(u, s)""",
        a,
    )
    np.testing.assert_allclose(upper.mT @ upper, a, atol=1e-12)
    np.testing.assert_allclose(solved, upper, atol=1e-12)


def test_batch_normalisation_and_its_gradient():
    x, dy = RNG.standard_normal((2, 5, 2, 3))
    scale = np.array([2.0, 3.0])
    body = """x = f64[5,2,3] parameter(0) s = f64[2] parameter(1) dy = f64[5,2,3] parameter(2)
        t = batch-norm-training(x, s, s), epsilon=1e-9, feature_index=1
        i = batch-norm-inference(x, s, s, t#1, t#2), epsilon=1e-9, feature_index=1
        g = batch-norm-grad(x, s, t#1, t#2, dy), epsilon=1e-9, feature_index=1
        r = tuple(t#0, i, g#0)"""
    y, inferred, dx = run(body, x, scale, dy)
    np.testing.assert_allclose([y.mean((0, 2)), y.std((0, 2))], [scale, scale])
    np.testing.assert_array_equal(inferred, y)
    step = 1e-7 * RNG.standard_normal(x.shape)
    change = ((run(body, x + step, scale, dy)[0] - y) * dy).sum()
    np.testing.assert_allclose(change, (dx * step).sum(), rtol=1e-4)


def test_rng_has_the_distribution_asked_for():
    text = """ENTRY main { a = f32[] constant(3) b = f32[] constant(5)
        n = f32[40000] rng(a, b), distribution=rng_normal
        u = s32[4000] rng(s32[] constant(-2), s32[] constant(2)), distribution=rng_uniform
        t = tuple(n, u) }"""
    normal, uniform = load(text)()
    np.testing.assert_allclose([normal.mean(), normal.std()], [3, 5], atol=0.3)
    assert set(uniform.tolist()) == {-2, -1, 0, 1}


def test_long_sums_do_not_drift():
    x = np.full((2**20, 2), 0.1, np.float32)
    (result,) = run(
        "x = f32[1048576,2] parameter(0)\n"
        "r = reduce(x, f32[] constant(0)), dimensions={0}, to_apply=f",
        x,
        before="f { a = f32[] parameter(0) b = f32[] parameter(1) r = add(a, b) }",
    )
    np.testing.assert_allclose(result, 0.1 * 2**20, rtol=1e-6)


LOOP = """
more { s = (s32[], f32[1000000]) parameter(0)
    r = compare(s#0, s32[] constant(LIMIT)), direction=LT }
step { s = (s32[], f32[1000000]) parameter(0)
    u = dynamic-update-slice(s#1, f32[1] constant({7}), s#0)
    t = tuple(add(s#0, s32[] constant(STEP)), u) }
ENTRY main { x = f32[1000000] parameter(0)
    w = while(tuple(s32[] constant(0), x)), condition=more, body=step }
"""


def test_a_loop_updates_its_buffer_in_place_but_never_an_argument():
    program = load(LOOP.replace("LIMIT", "5").replace("STEP", "1"))
    x = np.zeros(10**6, np.float32)
    tracemalloc.start()
    _, result = program(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (result.sum(), x.any()) == (35, False)
    assert peak < 1.5 * x.nbytes


def test_a_loop_that_cannot_end_is_an_error():
    program = load(LOOP.replace("LIMIT", "5").replace("STEP", "0"))
    with pytest.raises(HloError, match="never ends"):
        program(np.zeros(10**6, np.float32))


def test_memory_that_a_view_can_see_is_not_exclusive():
    values = [np.zeros(4), np.zeros(4).reshape(2, 2)]
    assert [is_exclusive(values, 0), is_exclusive(values, 1)] == [True, True]
    views = [value[1:] for value in values]
    assert [is_exclusive(values, 0), is_exclusive(values, 1)] == [False, False]
    assert not is_exclusive(views, 0)


def test_results_share_no_memory_with_arguments_constants_or_each_other():
    program = load(
        "main { x = s32[2] parameter(0) n = negate(x) t = tuple(x, s32[2] constant({1, 2}), n, n) }"
    )
    x = np.array([5, 6], np.int32)
    results = program(x)
    for result in results:
        result += 1
    assert [r.tolist() for r in results] == [[6, 7], [2, 3], [-4, -5], [-4, -5]]
    assert [r.tolist() for r in program(x)[:2]] == [[5, 6], [1, 2]]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('f32[] custom-call(), custom_call_target="mystery"', "custom call 'mystery' is not"),
        ("(f32[], token[]) infeed(token[] after-all())", "the op 'infeed' is not supported"),
        (
            "f32[1,2,1] convolution(f32[1,1,1] parameter(0), f32[1,1,1] parameter(1)), "
            "window={size=1 stride=99999999999999 pad=0_99999999999999}, dim_labels=b0f_0io->b0f",
            "over the limit",
        ),
        ("f32[<=4] parameter(0)", "dynamic shape"),
        ("f32[20] constant({...})", "leaves out its values"),
        ("f32[99999999,99999999] iota(), iota_dimension=0", "over the limit"),
        ("f32[0,9999999999,9999999999] iota(), iota_dimension=0", "too large"),
    ],
)
def test_is_refused_before_any_pass_runs(line, message, monkeypatch):
    monkeypatch.setattr("hlokit.passes.optimize", None)
    with pytest.raises(HloError, match=f"<hlo>:2:.*{message}"):
        load(f"main {{\n r = {line}\n}}")


@pytest.mark.parametrize("x", [[3, 0, -4, 60], [0, 0, -1, -2], [1, 2, 3, 4]])
def test_a_loop_in_a_mapped_branch_sees_only_the_elements_that_take_it(x):
    before = """
        small { x = f32[] parameter(0) k = f32[] constant(50) ROOT c = compare(x, k), direction=LT }
        double { x = f32[] parameter(0) ROOT y = add(x, x) }
        grow { x = f32[] parameter(0) ROOT y = f32[] while(x), condition=small, body=double }
        keep { ROOT x = f32[] parameter(0) }
        each {
          x = f32[] parameter(0) zero = f32[] constant(0) p = compare(x, zero), direction=GT
          ROOT y = f32[] conditional(p, x, x), true_computation=grow, false_computation=keep
        }"""
    body = "x = f32[4] parameter(0) ROOT y = f32[4] map(x), dimensions={0}, to_apply=each"
    expected = [next(v << n for n in range(7) if v <= 0 or v << n >= 50) for v in x]
    assert run(body, np.float32(x), before=before)[0].tolist() == expected


@pytest.mark.parametrize("pad", ["7_0", "0_7"])
@pytest.mark.parametrize(
    "step",
    ["c = multiply(b, b) ROOT d = add(a, c)", "ROOT c = subtract(a, b)", "ROOT c = copy(b)"],
)
def test_a_cumulative_window_that_cannot_be_regrouped_keeps_its_results(step, pad):
    body = f"""x = s32[8] parameter(0) zero = s32[] constant(0)
        ROOT y = s32[8] reduce-window(x, zero), window={{size=8 pad={pad}}}, to_apply=step"""
    before = f"step {{ a = s32[] parameter(0) b = s32[] parameter(1) {step} }}"
    run(body, ints(8) + 1, before=before)


def test_a_collective_on_one_device_points_to_the_way_to_run_it():
    with pytest.raises(HloError, match=r"hlokit\.devices\.load"):
        run("x = f32[2] parameter(0) ROOT y = f32[4] all-gather(x), dimensions={0}")
