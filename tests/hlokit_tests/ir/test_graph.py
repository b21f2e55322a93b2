"""The builder, graph editing and the verifier."""

import numpy as np
import pytest

from hlokit.interpreter.evaluator import evaluate
from hlokit.ir import Builder, HloError, Module, Shape, parse_module, print_module, verify

VECTOR = Shape("f32", (3,))


def test_the_builder_infers_shapes_and_the_printer_tells_names_apart():
    b = Builder("main")
    x = b.parameter(Shape("f32", (2, 3)))
    gram = b.matmul(x, b.transpose(x, (1, 0)))
    total = b.reduce(b.op("add", gram, b.full(gram.shape, 1)), b.constant(0, "f32"), "add", [0])
    module = parse_module(print_module(Module("m", b.build(total))))
    verify(module)
    assert evaluate(module, [np.ones((2, 3), np.float32)]).tolist() == [8, 8]
    with pytest.raises(HloError, match="cannot build add"):
        b.op("add", x, gram)


def test_replacing_moves_users_and_the_root_and_removes_what_dies():
    b = Builder("main")
    x = b.parameter(VECTOR)
    old = b.op("negate", b.op("negate", x))
    square = b.op("multiply", old, old)
    computation = b.build(square)
    computation.replace(old, x)
    assert (square.operands, x.users, len(computation)) == ([x, x], [square], 2)
    wrapped = b.op("abs", square)
    square.replace_all_uses_with(wrapped)
    assert (computation.root, wrapped.operands) == (wrapped, [square])
    with pytest.raises(HloError, match="in use"):
        computation.remove(square)


def test_a_cycle_is_reported():
    b = Builder("main")
    first = b.op("negate", b.parameter(VECTOR))
    first.set_operand(0, b.op("abs", first))
    with pytest.raises(HloError, match="depends on itself"):
        verify(Module("m", b.build(first)))


PRELUDE = """sum { a = f32[] parameter(0) b = f32[] parameter(1) r = add(a, b) }
main { x = f32[2,3] parameter(0) i = s32[] parameter(1) z = f32[] constant(0)
"""


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("f32[3,2] negate(x)", r"yields f32\[2,3\], but is declared as f32\[3,2\]"),
        ("f32[2,3] add(x)", "takes 2 operands, but has 1"),
        ("f32[2,3] add(x, z)", "the second operand is"),
        ("s32[] sine(i)", "not defined on s32"),
        ("pred[] compare(i, i)", "needs the attribute 'direction'"),
        ("f32[] parameter(3)", r"exactly one parameter\(2\)"),
        ("f32[5] reshape(x)", "6 elements into 5"),
        ("f32[2,4] broadcast(x), dimensions={0,1}", "cannot stretch"),
        ("f32[2,3] transpose(x), dimensions={0,0}", "each of the operand's 2 once"),
        ("f32[2,4] slice(x), slice={[0:2], [0:4]}", "does not fit"),
        ("f32[0,3] pad(x, z), padding=-3_0x0_0", "removes more"),
        ("f32[1,1] dynamic-slice(x, i), dynamic_slice_sizes={1,1}", "2 integer scalars"),
        ("f32[3,2] dot(x, x), lhs_contracting_dims={0}, rhs_contracting_dims={1}", "sizes"),
        ("f32[2] reduce(x, z), dimensions={2}, to_apply=sum", "below the rank"),
        ("f32[2,3] reduce-window(x, z), window={size=1x1 stride=0x1}, to_apply=sum", "positive"),
        ("f32[2,3] sort(x), dimensions={0}, to_apply=sum", "the result of sum is f32"),
        ("f32[] call(z), to_apply=sum", "has 2 parameters, not 1"),
        ("(f32[2,4], s32[2,4]) topk(x), k=4", "cannot take 4"),
        ("f32[] get-tuple-element(x), index=0", "not a tuple"),
        ("f32[3] gather(x, z), index_vector_dim=0, slice_sizes={1,3}", "must be integers"),
    ],
)
def test_the_verifier_points_at_the_fault(line, message):
    with pytest.raises(HloError, match=f"<hlo>:3:.* bad .*{message}"):
        verify(parse_module(f"{PRELUDE} bad = {line} }}"))


def nested_calls(depth):
    lines = ["c0 { p = s32[] parameter(0) }"]
    lines += [f"c{n + 1} {{ r = call(s32[] parameter(0)), to_apply=c{n} }}" for n in range(depth)]
    return parse_module("\n".join(lines))


def test_calls_nest_up_to_a_limit():
    verify(module := nested_calls(99))
    assert evaluate(module, [np.int32(4)]) == 4
    with pytest.raises(HloError, match="nest more than 100 deep"):
        verify(nested_calls(2000))


def test_a_chain_of_100000_instructions():
    lines = [f"v{n + 1} = s32[] add(v{n}, one)" for n in range(100_000)]
    text = "main { v0 = s32[] parameter(0) one = s32[] constant(1)\n" + "\n".join(lines) + "}"
    module = parse_module(text)
    verify(module)
    assert print_module(module).count("add(") == 100_000
    assert evaluate(module, [np.int32(5)]) == 100_005
