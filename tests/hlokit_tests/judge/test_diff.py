import json

import numpy as np
import pytest

from hlokit.cli import main

ADD = "sum { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT r = f32[] add(a, b) }\n"
XY = "x = f32[64] parameter(0)\ny = f32[64] parameter(1)\n"
DOT = "lhs_contracting_dims={0}, rhs_contracting_dims={0}"
LESS = """less { a = s32[] parameter(0)  b = s32[] parameter(1)  c = s32[] parameter(2)
  d = s32[] parameter(3)  ROOT r = pred[] compare(a, b), direction=LT }
"""


def entry(body, before=""):
    return f"{before}ENTRY main {{\n{body}\n}}\n"


@pytest.fixture
def diff(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(*texts, options=()):
        names = [f"{letter}.hlo" for letter in "abc"[: len(texts)]]
        for name, text in zip(names, texts, strict=True):
            (tmp_path / name).write_text(text)
        code = main(["diff", *names, "--format", "json", *options])
        reports = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
        return code, *reports

    return run


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ("ROOT r = add(x, y)", "ROOT r = add(y, x)"),
        (
            f"ROOT r = f32[] dot(x, y), {DOT}",
            "m = multiply(x, y)\nv = reverse(m), dimensions={0}\nz = f32[] constant(0)\n"
            "ROOT r = reduce(v, z), dimensions={0}, to_apply=sum",
        ),
        (
            "c = f32[] constant(3)\nb = f32[64] broadcast(c)\nROOT r = divide(x, b)",
            "c = f32[] constant(0.33333334)\nb = f32[64] broadcast(c)\nROOT r = multiply(x, b)",
        ),
    ],
)
def test_rounding_is_no_difference(diff, a, b):
    code, report = diff(entry(XY + a, ADD), entry(XY + b, ADD))
    assert (code, report["outcome"]) == (0, "equal")


@pytest.mark.parametrize(
    ("a", "b", "kind"),
    [
        ("ROOT r = add(x, y)", "ROOT r = subtract(x, y)", "ordinary"),
        (
            f"ROOT r = f32[] dot(x, y), {DOT}",
            f"h = f16[64] convert(x)\nw = f32[64] convert(h)\nROOT r = f32[] dot(w, y), {DOT}",
            "ordinary",
        ),
        ("ROOT r = compare(x, y), direction=GE", "ROOT r = compare(x, y), direction=GT", "ties"),
        (
            "ROOT r = copy(x)",
            "z = f32[] constant(0)\nb = f32[64] broadcast(z)\nROOT r = add(x, b)",
            "ties",
        ),
        (
            "ROOT r = compare(x, y), direction=GE",
            "l = compare(x, y), direction=LT\nROOT r = not(l)",
            "sparse",
        ),
    ],
)
def test_finds_a_fault_and_saves_inputs_that_show_it(diff, a, b, kind):
    modules = entry(XY + a), entry(XY + b)
    code, report = diff(*modules)
    assert (code, report["outcome"], report["input_kind"]) == (1, "different", kind)
    assert diff(*modules, options=["--inputs", report["inputs"]])[0] == 1


@pytest.mark.parametrize(
    ("head", "a", "b"),
    [
        pytest.param(
            XY,
            "r = s32[64] bitcast-convert(tanh(x))",
            "r = s32[64] bitcast-convert(sine(x))",
            id="integers that rounding moves",
        ),
        pytest.param(
            f"{XY}i = s32[64] parameter(2)\nd = f32[] dot(x, y), {DOT}\n"
            "c = s32[] constant(2)\ntwo = s32[64] broadcast(c)\n",
            "r = tuple(d, divide(multiply(i, two), two))",
            "r = tuple(d, i)",
            id="beside a sum that overflows",
        ),
        pytest.param(
            "x = bf16[8,4096] parameter(0)\nz = bf16[] constant(0)\n"
            "most = slice(x), slice={[0:8], [0:3700]}\n",
            "r = reduce(x, z), dimensions={1}, to_apply=narrow_sum",
            "r = reduce(most, z), dimensions={1}, to_apply=narrow_sum",
            id="a long sum in a narrow type",
        ),
        pytest.param(
            "x = f32[6,6] parameter(0)\nc = cholesky(x), lower=true\n",
            "r = copy(c)",
            "r = negate(c)",
            id="a Cholesky factor",
        ),
        pytest.param(
            f"{XY}c = f32[64] constant({{...}})\nd = f32[64] constant({{...}})\n",
            "r = add(x, c)",
            "r = add(x, d)",
            id="elided constants of one shape",
        ),
        pytest.param(
            "x = f8e4m3fn[8] parameter(0)\nleast = f8e4m3fn[] parameter(1)\nn = negate(x)\n",
            "r = reduce(x, least), dimensions={0}, to_apply=top",
            "r = reduce(n, least), dimensions={0}, to_apply=top",
            id="a maximum in a type with no infinity",
        ),
    ],
)
def test_no_tolerance_hides_a_fault(diff, head, a, b):
    reducers = ADD.replace("f32", "bf16").replace("sum", "narrow_sum")
    reducers += ADD.replace("f32", "f8e4m3fn").replace("sum", "top").replace("add", "maximum")
    code, report = diff(entry(head + a, reducers), entry(head + b, reducers))
    assert (code, report["outcome"]) == (1, "different")


def test_a_loop_that_ends_only_in_the_first_module_is_a_hang(diff):
    loop = """test { s = s32[] parameter(0)  n = s32[] constant(3)
      ROOT l = compare(s, n), direction=LT }
    step { s = s32[] parameter(0)  k = s32[] constant(1)  ROOT t = add(s, k) }
    ENTRY e { z = s32[] constant(0)  ROOT w = while(z), condition=test, body=step }"""
    code, report = diff(loop, loop.replace("constant(1)", "constant(0)"))
    assert (code, report["outcome"]) == (1, "hang")


def test_async_operands_may_be_bound_late(diff):
    late = """start = ((), (), s32[]) async-start(), calls=less
    one = ((f32[]), (), s32[]) async-update(start, x)
    both = ((f32[], f32[]), f32[], s32[]) async-update(one, y)
    ROOT done = f32[] async-done(both)"""
    head, less = XY.replace("64", ""), ADD.replace("sum", "less").replace("add", "subtract")
    assert diff(entry(head + late, less), entry(head + "r = subtract(x, y)"))[0] == 0


def test_indices_go_out_of_range(diff):
    head = "x = f32[8] parameter(0)\ni = s32[] parameter(1)\n"
    take = "ROOT r = dynamic-slice(x, j), dynamic_slice_sizes={1}"
    wrapped = "n = s32[] constant(7)\nj = and(i, n)\n"
    code, report = diff(entry(head + "j = copy(i)\n" + take), entry(head + wrapped + take))
    assert code == 1
    assert not 0 <= np.load(report["inputs"])["arr_1"] < 8


def test_names_the_first_divergence_whatever_the_names(diff):
    chain = XY + "{0} = tanh(x)\n{1} = {op}({0}, y)\n{2} = sine({1})\nROOT {3} = add({2}, {0})"
    a, b = chain.format(*"pqrs", op="maximum"), chain.format(*"tuvw", op="minimum")
    assert diff(entry(a), entry(b))[1]["first_divergence"] == "q"


def sort_of(keys, stable=""):
    return entry(
        f"k = s32[16] parameter(0)\ni = s32[16] iota(), iota_dimension=0\n{keys}"
        f"ROOT s = sort(keys, values), dimensions={{0}}, to_apply=less{stable}",
        LESS,
    )


def test_ties_are_unspecified_only_in_an_unstable_sort(diff):
    plain = "keys = copy(k)\nvalues = copy(i)\n"
    backwards = "keys = reverse(k), dimensions={0}\nvalues = reverse(i), dimensions={0}\n"
    code, report = diff(sort_of(plain), sort_of(backwards))
    assert (code, report["outcome"]) == (0, "unspecified")
    assert "ties" in report["unspecified"][0]
    assert diff(sort_of(plain, ", is_stable=true"), sort_of(backwards))[0] == 1
    assert diff(sort_of(plain), sort_of("keys = negate(k)\nvalues = copy(i)\n"))[0] == 1


def test_a_reducer_that_is_not_associative_is_unspecified(diff):
    squares = ADD.replace("add(a, b)", "add(a, multiply(b, b))")
    tail = "z = f32[] constant(0)\nROOT r = reduce(v, z), dimensions={0}, to_apply=sum"
    a, b = (
        entry(f"{XY}v = {v}\n{tail}", squares) for v in ("copy(x)", "reverse(x), dimensions={0}")
    )
    code, report = diff(a, b)
    assert (code, report["outcome"]) == (0, "unspecified")


def test_one_module_that_cannot_run_leaves_the_others(diff):
    good = entry(XY + "ROOT r = add(x, y)")
    code, *reports = diff(good, "ENTRY e {", good, options=["--against", "no-opt"])
    assert code == 2
    assert [report["outcome"] for report in reports] == ["equal", "could not run", "equal"]


def test_modules_with_other_parameters_cannot_be_compared(diff):
    assert diff(entry(XY), entry("ROOT x = f32[3] parameter(0)")) == (2,)


def test_a_row_with_nan_has_no_order_under_less_than(diff):
    less = ADD.replace("f32[] add(a, b)", "pred[] compare(a, b), direction=LT")
    sort = "sort({}), dimensions={{0}}, is_stable=true, to_apply=sum"
    tail = f"a = {sort.format('v')}\nb = {sort.format('y')}\nROOT r = multiply(a, b)"
    a = entry(f"{XY}v = copy(x)\n{tail}", less)
    b = a.replace("pred[] compare(a, b), direction=LT", "not(not(compare(a, b), direction=LT))")
    code, report = diff(a, b)
    assert (code, report["outcome"]) == (0, "unspecified")
    assert "strict weak order" in report["unspecified"][0]


def test_random_numbers_are_unspecified(diff):
    text = entry(
        "a = f32[] constant(0)\nb = f32[] constant(1)\n"
        "ROOT r = f32[9] rng(a, b), distribution=rng_uniform"
    )
    assert diff(text, text)[1]["outcome"] == "unspecified"
