"""The parser and the printer."""

import random

import numpy as np
import pytest

from hlokit.ir import (
    Builder,
    HloError,
    Module,
    Shape,
    WindowDim,
    dtypes,
    parse_module,
    parse_shape,
    print_module,
    verify,
)

CANONICAL = r"""HloModule m, is_scheduled=true, input_output_alias={ {0}: (0, {}, may-alias) }

FileNames
1 "a{.py"

sum {
  a = f32[] parameter(0)
  b = f32[] parameter(1)
  ROOT r = f32[] add(a, b), metadata={op_name="a \"}, b" source_line=3}
}, execution_thread="side"

ENTRY main {
  x = f32[1,4,4,2]{1,3,2,0:T(8,128)S(1)} parameter(0), sharding={devices=[1,2,1,1]<=[2]}
  w = f32[2,2,2,3]{3,2,1,0} parameter(1), backend_config={a=[1, (2)], b="}"}
  z = f32[] constant(-0.0)
  c = f32[1,2,4,3]{3,2,1,0} convolution(x, w), window={size=2x2 stride=2x1 pad=0_0x1_0}, dim_labels=b01f_01io->b01f
  s = f32[1,1,2,3]{3,2,1,0} slice(c), slice={[0:1:1], [1:2:1], [0:4:2], [0:3:1]}
  p = f32[1,1,3,2]{3,2,1,0} pad(s, z), padding=0_0_0x0_0_0x0_0_1x-1_0_0, control-predecessors={c}
  all = f32[] all-reduce(z), replica_groups=mesh['a'=2,'b'=2] {'b'}, to_apply=sum
  pair = (s4[2]{0}, c64[], pred[0,2]{1,0}) constant(({-8, 7}, (1.5, -inf), {}))
  ROOT k = (f32[<=4,?]{1,0}, token[]) custom-call(p), custom_call_target="a\\b", backend_config={"n":[1]}
}
"""  # noqa: E501


def test_prints_what_it_read():
    module = parse_module(CANONICAL)
    verify(module)
    assert print_module(module) == print_module(module.clone()) == CANONICAL


def test_attributes_are_typed():
    by_name = {i.name: i for i in parse_module(CANONICAL).entry}
    assert by_name["x"].shape.minor_to_major == (1, 3, 2, 0)
    assert by_name["c"].window == (WindowDim(2, stride=2), WindowDim(2, pad_low=1))
    assert by_name["c"].conv_dims.kernel_output == 3
    assert by_name["p"].padding[3].low == -1
    assert by_name["k"].attrs["custom_call_target"] == "a\\b"
    assert by_name["k"].backend_config == {"n": [1]}


@pytest.mark.parametrize(
    "text",
    [
        "HloModule module ENTRY %e (x: f32[2]) -> f32[2]{0} {\n"
        "  %x = f32[2]{0} parameter(0) ROOT %n = f32[2] negate(f32[2]{0} %x) }",
        "\ufeff// RUN: x\r\ne {\r\n\tx = f32[ 2 ] parameter( 0 )\r\n"
        " n=negate( /*index=0*/x ) // }\r\n}",
    ],
)
def test_other_spellings_mean_the_same(text):
    plain = "e { x = f32[2] parameter(0) n = f32[2] negate(x) }"
    assert print_module(parse_module(text)) == print_module(parse_module(plain))


@pytest.mark.parametrize("name", sorted(dtypes.NAMES - {"pred", "s1", "u1", "c64", "c128"}))
def test_constants_keep_every_bit(name):
    dtype, width = dtypes.to_numpy(name), dtypes.bits(name)
    if width <= 16:
        bits = np.arange(2**width).astype(f"u{dtype.itemsize}")
    else:
        bits = np.random.default_rng(0).integers(0, 2**width, 5000, f"u{dtype.itemsize}")
    builder = Builder("main")
    module = Module("m", builder.build(builder.constant(bits.view(dtype).reshape(2, -1))))
    literal = parse_module(print_module(module)).entry.root.literal
    np.testing.assert_array_equal(literal.reshape(-1).view(bits.dtype), bits)


def test_an_error_shows_the_line_with_a_caret():
    with pytest.raises(HloError) as caught:
        parse_module("e {\n  x = f32[] parameter(0)\n  y = f32[] add(x, z)\n}", "a.hlo")
    assert str(caught.value).splitlines() == [
        "a.hlo:3:20: no instruction named 'z' is defined before this point",
        "  y = f32[] add(x, z)",
        "                   ^",
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "expected a computation"),
        ("e { x = f32[] parameter(0) } HloModule second", "a second module"),
        ('hlo_module { name: "m" }', "protocol buffer"),
        ("e { x = f32[] parameter(0), a={" + "/* " * 200_000, "never closed"),
        ("module @jit_f {}", "this is MLIR"),
        ("e { x = f32[] parameter(0)", "the text ends here"),
        ("e { x = f33[] parameter(0) }", "unknown element type 'f33'"),
        ("e { x = f32[-1] parameter(0) }", "a dimension must be"),
        ("e { x = f32[2,2]{0,0} parameter(0) }", "the layout must"),
        ("e { x = f32[] parameter(0) y = f32[] negat(x) }", "did you mean 'negate'"),
        ("e { x = f32[] parameter(0) x = f32[] negate(x) }", "defined twice"),
        ("e { x = f32[] parameter(0) y = f32[] negate(s32[] x) }", "has the shape f32"),
        ("e { x = f32[3] constant({1, 2}) }", "3 values, but 2"),
        ("e { x = f32[2,2] constant({1, 2, 3, 4}) }", "braces do not nest"),
        ("e { x = u8[] constant(256) }", "outside 0 to 255"),
        ("e { x = f32[] parameter(0), window={size=a} }", "malformed window"),
        ('e { x = f32[] parameter(0), metadata={op_name="a} }', "never closed"),
        ("e { x = f32[] call(), to_apply=e }", "no computation named 'e'"),
        ("e { x = " + "(" * 9999, "tuples nest more than"),
        ("e { x = " + "negate(" * 9999, "definitions nest more than"),
        ("e { x = f32[" + "1," * 99 + "1] parameter(0) }", "at most 32 dimensions"),
    ],
    ids=lambda value: value[:30],
)
def test_bad_text(text, message):
    with pytest.raises(HloError, match=message):
        parse_module(text)


@pytest.mark.parametrize(("copies", "message"), [(1, "nest more than 64"), (2, "too large")])
def test_inferred_tuples_cannot_grow_without_bound(copies, message):
    lines = [f"t{n + 1} = tuple({', '.join([f't{n}'] * copies)})" for n in range(2000)]
    with pytest.raises(HloError, match=message):
        parse_module("e { t0 = f32[] parameter(0) " + " ".join(lines) + " }")


def test_damaged_text_is_read_or_refused_but_never_crashes():
    r, read = random.Random(0), 0
    for _ in range(1500):
        at = r.randrange(len(CANONICAL))
        text = (
            CANONICAL[:at] + r.choice(["", *'0-9,(){}[]"x= ']) + CANONICAL[at + r.randint(0, 3) :]
        )
        try:
            module = parse_module(text)
            verify(module)
        except HloError:
            continue
        read += 1
        assert print_module(parse_module(print_module(module))) == print_module(module)
    assert read > 100


def test_the_entry_layout_follows_a_changed_signature():
    module = parse_module(
        "HloModule m, entry_computation_layout={(f32[2,3]{0,1})->f32[2,3]{0,1}}\n"
        "e { x = f32[2,3] parameter(0) }"
    )
    assert "->f32[2,3]{0,1}}" in print_module(module)
    module.entry.root = Builder(module.entry).convert(module.entry.root, "s8")
    assert "->s8[2,3]{1,0}}" in print_module(module)


def test_shapes_compare_with_and_without_layout():
    shape = parse_shape("(f32[2,3]{0,1}, s4[3])")
    row_major = Shape.tuple_of([Shape("f32", (2, 3)), Shape("s4", (3,))])
    assert (shape == row_major, shape.compatible(row_major), shape.byte_size) == (False, True, 27)
