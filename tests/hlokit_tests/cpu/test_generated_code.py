"""The CPU back end's generated functions give exactly what the interpreter gives."""

import itertools

import numpy as np
import pytest

from hlokit.ir import dtypes, parse_module
from hlokit.runtime.program import interpret, load


def assert_same(text, argument_lists):
    module = parse_module(text)
    generated, interpreted = load(module, optimize=False), interpret(module)
    for arguments in argument_lists:
        before = [x.copy() for x in arguments]
        for ours, theirs in zip(generated(*arguments), interpreted(*before), strict=True):
            np.testing.assert_array_equal(ours, theirs, str(before), strict=True)
        assert all(map(np.array_equal, arguments, before))


@pytest.mark.parametrize("dtype", ["s8", "u8", "s32", "u32", "s64", "u64"])
def test_python_numbers_wrap_and_clamp_as_arrays_do(dtype):
    binary = [f"{op}(a, b)" for op in "add subtract multiply and or xor maximum minimum".split()]
    text = f"""ENTRY e {{
      a = {dtype}[] parameter(0)  b = {dtype}[] parameter(1)  v = {dtype}[5] parameter(2)
      less = compare(a, b), direction=LT
      one = dynamic-slice(v, a), dynamic_slice_sizes={{1}}
      two = dynamic-slice(v, b), dynamic_slice_sizes={{2}}
      index = {dtype}[1] reshape(b)
      set = scatter(v, index, a), inserted_window_dims={{0}}, scatter_dims_to_operand_dims={{0}},
        update_window_dims={{}}, index_vector_dim=0,
        to_apply={{ old = {dtype}[] parameter(0)  ROOT new = {dtype}[] parameter(1) }}
      ROOT t = tuple({", ".join(binary)}, less, select(less, a, b), clamp(a, b, a),
        s16[] convert(a), u64[] convert(a), s32[] convert(less), xor(less, less), one, two, set,
        dynamic-update-slice(v, two, a)) }}"""
    low, high = dtypes.integer_range(dtype)
    values = np.array([low, max(low, -1), 0, 3, 4, 5, high], dtypes.to_numpy(dtype))
    pairs = itertools.product(map(np.asarray, values), repeat=2)
    assert_same(text, ([a, b, values[:5].copy()] for a, b in pairs))


def test_an_array_is_not_overwritten_while_a_view_or_a_tuple_holds_it():
    text = """ENTRY e { x = f32[2,3] parameter(0)
      a = negate(x)  view = f32[6] reshape(a)  b = add(a, a)
      c = multiply(b, x)  kept = tuple(c)  d = subtract(c, x)
      row = f32[3] constant({1, 2, 3})  rows = f32[2,3] broadcast(row), dimensions={1}
      small = negate(rows)
      ROOT t = tuple(view, kept, d, add(small, rows), multiply(small, d)) }"""
    assert_same(text, [[np.arange(6, dtype=np.float32).reshape(2, 3)]] * 2)
