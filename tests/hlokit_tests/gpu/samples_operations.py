"""Modules for elementwise semantics, indexing and control flow."""

import itertools

import numpy as np

from hlokit.ir import Builder, Module, Shape, dtypes, print_module
from tests.hlokit_tests.gpu.harness import Sample, by_group, module, reducer

RANDOM = np.random.default_rng(11)
ELEMENTWISE, STRUCTURE = {}, {}

_FLOATS = [0.0, -0.0, np.nan, np.inf, -np.inf, 0.5, -0.5, 1, -1, 1.5, 2.5, -2.5, 3, 0.001, -7]
_INTEGERS = [0, 1, -1, 2, -2, 3, 4, 7, 8, 31, 32, 33, 63, 64, 100]


def edge_values(dtype):
    if dtype == "pred":
        return np.array([False, True])
    if dtypes.is_complex(dtype):
        return np.array([1 + 2j, -0.5 + 0.25j, -3 - 1j, 0.1 - 0.2j, 2], dtypes.to_numpy(dtype))
    if dtypes.is_float(dtype):
        return np.array(_FLOATS).astype(dtypes.to_numpy(dtype))
    low, high = dtypes.integer_range(dtype)
    return np.array(
        [low, high, *(n for n in _INTEGERS if low <= n <= high)], dtypes.to_numpy(dtype)
    )


def stacked(inputs, results_of, **options):
    """Joins the results of `results_of(builder, *inputs)` by type, which makes few kernels."""
    builder = Builder("main")
    results = results_of(builder, *(builder.parameter(Shape.of(x)) for x in inputs))
    groups = itertools.groupby(results, lambda result: result.shape.dtype)
    root = builder.tuple(*(builder.op("concatenate", *g, dimensions=[0]) for _, g in groups))
    return Sample(print_module(Module("stacked", builder.build(root))), tuple(inputs), **options)


def on_all_pairs(dtype, unary, binary, **options):
    def results_of(builder, a, b):
        results = [builder.op(name, a) for name in unary.split()]
        for name in binary.split():
            direction, _, kind = name.partition(":")
            attrs = {"direction": direction} | ({"type": kind} if kind else {})
            results.append(
                builder.op("compare", a, b, **attrs) if name.isupper() else builder.op(name, a, b)
            )
        return results

    values, options["pointwise"] = edge_values(dtype), True
    return stacked(
        [values.repeat(len(values)), np.tile(values, len(values))], results_of, **options
    )


for dtype in ("s4", "u4", "s8", "u16", "s32", "u32", "s64", "u64"):
    ELEMENTWISE[dtype] = on_all_pairs(
        dtype,
        "abs negate not sign popcnt count-leading-zeros",
        "add subtract multiply divide remainder power maximum minimum and or xor mulhi shift-left "
        "shift-right-arithmetic shift-right-logical LT GE EQ",
    )
ELEMENTWISE["pred"] = on_all_pairs("pred", "not", "add multiply and or xor maximum minimum LT NE")
for dtype in ("f8e4m3fn", "f16", "bf16", "f32", "f64"):
    ELEMENTWISE[f"{dtype}_exact"] = on_all_pairs(
        dtype,
        "abs negate sign floor ceil round-nearest-afz round-nearest-even sqrt",
        "add subtract multiply divide remainder maximum minimum LE NE LT:TOTALORDER EQ:TOTALORDER",
        tolerance=0,
    )
_FUNCTIONS = """acos acosh asin asinh atanh cbrt cosine cosh exponential exponential-minus-one log
    log-plus-one logistic rsqrt sine sinh sqrt tan tanh"""
for dtype, tolerance in {"f16": 2e-3, "f32": 1e-6, "f64": 1e-14}.items():
    ELEMENTWISE[f"{dtype}_functions"] = on_all_pairs(
        dtype, f"{_FUNCTIONS} erf real imag is-finite", "atan2", tolerance=tolerance
    )
    ELEMENTWISE[f"{dtype}_power"] = on_all_pairs(dtype, "", "power", tolerance=tolerance)
ELEMENTWISE["c64"] = on_all_pairs(
    "c64", f"{_FUNCTIONS} sign negate abs real imag", "divide multiply power EQ", tolerance=1e-5
)


def round_trips(values, types, back):
    def results_of(builder, x):
        there = [builder.convert(x, dtype) for dtype in types]
        return [builder.convert(value, back) for value in there]

    return stacked([values], results_of, tolerance=0)


_SMALL_FLOATS = sorted(n for n in dtypes.NAMES if dtypes.is_float(n) and dtypes.bits(n) < 32)
_EVERY_F16 = np.arange(0, 2**16, 8, dtype=np.uint16).view(np.float16)
_FINITE = _EVERY_F16[np.isfinite(_EVERY_F16)].astype(np.float32)
ELEMENTWISE |= {
    "rounding_to_small_floats": round_trips(
        np.append(_FINITE, np.float32(_FLOATS)), _SMALL_FLOATS, "f32"
    ),
    "saturating": round_trips(
        np.float32([*_FLOATS, 127.9, 128, -129, 256, 2**31, -(2**31), 2**32, 2**63, 2**64, -1e30]),
        ["pred", "s4", "u4", "s8", "u8", "s16", "s32", "u32", "s64", "u64"],
        "f64",
    ),
    "rounding_a_double_once": round_trips(
        np.array([1 + 2**-11 + 2**-40, 1e-300, 1e300]), ["f16"], "f64"
    ),
    "wrapping": round_trips(
        edge_values("s64"), ["pred", "u2", "s4", "u8", "s16", "u32", "f32"], "s64"
    ),
    "reduced_precision": stacked(
        [np.append(_FINITE * 1.001, np.float32(_FLOATS))],
        lambda b, x: [
            b.op("reduce-precision", x, exponent_bits=e, mantissa_bits=m)
            for e, m in [(5, 10), (8, 7), (3, 0), (1, 2), (9, 30)]
        ],
        tolerance=0,
    ),
}


def structure(name, parameters, body, callees="", **options):
    STRUCTURE[name] = Sample(module(parameters.split(), body, callees), **options)


structure(
    "bitcasts_honour_layouts_and_widths",
    "f32[2,3,4]{0,2,1} u8[3,8] u4[5,2]",
    """a = f32[6,4]{0,1} bitcast(p0)
    b = u16[2,3,4,2] bitcast-convert(p0)
    c = u64[3] bitcast-convert(p1)
    d = u8[5] bitcast-convert(p2)
    e = s4[3,8,2] bitcast-convert(p1)
    f = u8[96] bitcast(p0)
    ROOT t = (f32[6,4]{0,1}, u16[2,3,4,2], u64[3], u8[5], s4[3,8,2], u8[96])
      tuple(a, b, c, d, e, f)""",
)
structure(
    "results_that_are_arguments_constants_and_each_other",
    "f32[5] token[]",
    """n = f32[5] negate(p0)
    c = s32[3] constant({1, 2, 3})
    s = f32[] constant(2.5)
    b = f32[2,2] broadcast(s), dimensions={}
    k = token[] after-all(p1)
    inner = (f32[5], token[]) tuple(n, k)
    ROOT t = (f32[5], f32[5], (f32[5], token[]), s32[3], f32[], f32[2,2])
      tuple(p0, n, inner, c, s, b)""",
)
structure(
    "an_update_leaves_its_operand_for_later_readers",
    "f32[4,6] f32[2,2] s32[] u64[]",
    """n = f32[4,6] negate(p0)
    u = f32[4,6] dynamic-update-slice(n, p1, p2, p3)
    v = f32[4,6] dynamic-update-slice(u, p1, p2, p2)
    r = f32[4,6] reverse(n), dimensions={1}
    ROOT s = f32[4,6] subtract(v, r)""",
    optimize=False,
)
_STATE = "(s32[], f32[8], f32[8], f32[5,8])"
_LOOP = f"""
test {{
  s = {_STATE} parameter(0)
  i = s32[] get-tuple-element(s), index=0
  n = s32[] constant(5)
  ROOT r = pred[] compare(i, n), direction=LT
}}
step {{
  s = {_STATE} parameter(0)
  i = s32[] get-tuple-element(s), index=0
  a = f32[8] get-tuple-element(s), index=1
  b = f32[8] get-tuple-element(s), index=2
  log = f32[5,8] get-tuple-element(s), index=3
  zero = s32[] constant(0)
  two = s32[] constant(2)
  next = s32[] add(i, two)
  r = f32[8] reverse(a), dimensions={{0}}
  sum = f32[8] add(r, b)
  row = f32[1,8] reshape(sum)
  logged = f32[5,8] dynamic-update-slice(log, row, i, zero)
  ROOT t = {_STATE} tuple(next, b, RESULT, logged)
}}"""
for name, start, result in [
    ("a_counted_loop", "constant(0)", "sum"),
    ("a_loop_that_swaps", "constant(-1)", "a"),
    ("a_loop_that_never_runs", "constant(9)", "sum"),
    ("a_loop_with_a_condition", "negate(p3)", "sum"),
]:
    structure(
        name,
        "f32[8] f32[8] f32[5,8] s32[]",
        f"""i = s32[] {start}
        s = {_STATE} tuple(i, p0, p1, p2)
        w = {_STATE} while(s), condition=test, body=step
        ROOT t = ({_STATE}, f32[8]) tuple(w, p0)""",
        _LOOP.replace("RESULT", result),
    )
structure(
    "control_flow_in_a_map",
    "s32[40]",
    "ROOT m = s32[40] map(p0), dimensions={0}, to_apply=f",
    """small {
      x = s32[] parameter(0) n = s32[] constant(50) ROOT r = pred[] compare(x, n), direction=LT
    }
    more { x = s32[] parameter(0) n = s32[] constant(7) ROOT r = s32[] add(x, n) }
    grow { x = s32[] parameter(0) ROOT r = s32[] while(x), condition=small, body=more }
    keep { ROOT x = s32[] parameter(0) }
    f {
      x = s32[] parameter(0)
      zero = s32[] constant(0)
      positive = pred[] compare(x, zero), direction=GT
      ROOT r = s32[] conditional(positive, x, x), true_computation=grow, false_computation=keep
    }""",
)
structure(
    "windows",
    "f32[7,9] f32[] f32[3,4]",
    """r = f32[7,4] reduce-window(p0, p1), to_apply=f,
      window={size=2x3 stride=2x2 pad=1_1x-1_3 lhs_dilate=2x1 rhs_dilate=1x2}
    s = f32[7,9] select-and-scatter(p0, p2, p1), window={size=3x4 stride=2x2 pad=0_0x1_0},
      select=ge, scatter=minus
    ROOT t = (f32[7,4], f32[7,9]) tuple(r, s)""",
    reducer("add", "f32")
    + reducer("subtract", "f32", "minus")
    + """ge {
      a = f32[] parameter(0) b = f32[] parameter(1) ROOT r = pred[] compare(a, b), direction=GE
    }""",
)
_SCATTER = (
    "update_window_dims={0}, inserted_window_dims={0}, scatter_dims_to_operand_dims={0,1}, "
    "index_vector_dim=1, to_apply=f"
)
for dtype, opcode in [("f32", "add"), ("s64", "maximum"), ("bf16", "add"), ("s32", "subtract")]:
    structure(
        f"scatter_{opcode}_{dtype}",
        f"{dtype}[4,5] s8[300,2] {dtype}[3,300]",
        f"ROOT s = {dtype}[4,5] scatter(p0, p1, p2), {_SCATTER}",
        reducer(opcode, dtype),
    )
structure(
    "scatter_of_two_arrays_where_the_last_wins",
    "f32[4,5] s8[4,5] u32[50,2] f32[3,50] s8[3,50]",
    f"ROOT s = (f32[4,5], s8[4,5]) scatter(p0, p1, p2, p3, p4), {_SCATTER}",
    """f {
      a = f32[] parameter(0) b = s8[] parameter(1) c = f32[] parameter(2) d = s8[] parameter(3)
      sum = s8[] add(b, d)
      ROOT t = (f32[], s8[]) tuple(c, sum)
    }""",
)
structure(
    "many_operands",
    "s32[2,1] s32[2,2]",
    f"ROOT c = s32[2,450] concatenate({', '.join(['p0, p1'] * 150)}), dimensions={{1}}",
    optimize=False,
)
structure(
    "transforms_of_awkward_lengths",
    "c128[2,7,24] f32[3,30] c64[2,3,5]",
    """a = c128[2,7,24] fft(p0), fft_type=IFFT, fft_length={7,24}
    b = c64[3,16] fft(p1), fft_type=RFFT, fft_length={30}
    c = f32[2,3,9] fft(p2), fft_type=IRFFT, fft_length={3,9}
    ROOT t = (c128[2,7,24], c64[3,16], f32[2,3,9]) tuple(a, b, c)""",
    tolerance=1e-5,
)
for algorithm, state, result in [
    ("three_fry", "u64[2]", "u16[3,5]"),
    ("three_fry", "u64[2]", "u64[5]"),
    ("philox", "u64[3]", "u32[3,5]"),
    ("philox", "u64[2]", "u64[5]"),
]:
    structure(
        f"{algorithm}_{result}",
        state,
        f"ROOT r = ({state}, {result}) rng-bit-generator(p0), algorithm=rng_{algorithm}",
        inputs=(np.array([2**63 + 12345, 2**64 - 2, 7][: int(state[4])], np.uint64),),
    )
structure(
    "triangles",
    "c64[2,4,4] c64[2,3,4] f32[3,5,5]",
    """x = c64[2,3,4] triangular-solve(p0, p1), lower=false, unit_diagonal=true, transpose_a=ADJOINT
    u = f32[3,5,5] cholesky(p2), lower=false
    ROOT t = (c64[2,3,4], f32[3,5,5]) tuple(x, u)""",
    inputs=(
        RANDOM.standard_normal((2, 4, 8), np.float32).view(np.complex64),
        RANDOM.standard_normal((2, 3, 8), np.float32).view(np.complex64),
        np.float32(RANDOM.random((3, 5, 5)) + np.eye(5) * np.array([5, -5, 9])[:, None, None]),
    ),
    tolerance=1e-5,
)
structure(
    "batch_norm",
    "f32[4,3,5] f32[3] f32[3] f32[4,3,5]",
    """t = (f32[4,3,5], f32[3], f32[3]) batch-norm-training(p0, p1, p2),
      epsilon=0.01, feature_index=1
    m = f32[3] get-tuple-element(t), index=1
    v = f32[3] get-tuple-element(t), index=2
    i = f32[4,3,5] batch-norm-inference(p3, p1, p2, m, v), epsilon=1, feature_index=1
    g = (f32[4,3,5], f32[3], f32[3]) batch-norm-grad(p0, p1, m, v, p3), epsilon=1, feature_index=1
    ROOT r = tuple(t, i, g)""",
    tolerance=1e-5,
)
structure(
    "the_matrix_exponential",
    "f64[2,3,3]",
    'ROOT e = f64[2,3,3] custom-call(p0), custom_call_target="Expm"',
    tolerance=1e-12,
)
structure(
    "ragged_and_scaled_products",
    "f32[7,4] f32[3,4,2]",
    """groups = s32[3] constant({2, 0, 4})
    r = f32[7,2] ragged-dot(p0, p1, groups), lhs_contracting_dims={1}, rhs_contracting_dims={1},
      lhs_ragged_dims={0}, rhs_group_dims={0}
    x = f8e4m3fn[7,4] convert(p0)
    y = bf16[4,1] constant({{1}, {-1}, {2}, {3}})
    two = f8e8m0fnu[] constant(2)
    twos = f8e8m0fnu[7,2] broadcast(two), dimensions={}
    one = bf16[] constant(1)
    s = f32[7,1] scaled-dot(x, y, twos, one), lhs_contracting_dims={1}, rhs_contracting_dims={0}
    ROOT t = tuple(r, s)""",
)

SAMPLES = by_group(elementwise=ELEMENTWISE, structure=STRUCTURE)
