"""Graphs on which a careless pass would recurse too deep, or grow without bound."""

import numpy as np
import pytest

from hlokit.interpreter.evaluator import evaluate
from hlokit.ir import Builder, Module, Shape, parse_module, print_module, verify
from hlokit.passes import Flags, optimize, run_passes
from hlokit.passes.cleanup import inline

VECTOR = Shape("f32", (4,))


def fusions(module):
    return [i for i in module.entry if i.opcode == "fusion"]


def test_a_long_chain_becomes_fusions_of_bounded_size():
    b = Builder("main")
    value = b.parameter(VECTOR)
    for _ in range(3000):
        value = b.op("add", value, b.parameter(VECTOR))
    module = optimize(Module("m", b.build(value)), Flags())
    assert 40 < len(fusions(module)) < 60
    assert max(len(fusion.operands) for fusion in fusions(module)) <= 64
    assert evaluate(module, [np.ones(4, np.float32)] * 3001).tolist() == [3001] * 4


def test_a_repeated_stencil_is_not_one_kernel():
    b = Builder("main")
    value = b.parameter(Shape("f32", (64,)))
    for size in range(64, 34, -1):
        value = b.op("add", b.slice(value, [(0, size - 1)]), b.slice(value, [(1, size)]))
    module = optimize(Module("m", b.build(value)), Flags())
    assert max(sum(i.opcode == "add" for i in f.callee) for f in fusions(module)) <= 3


def test_a_chain_of_views_is_not_copied_into_every_reader():
    b = Builder("main")
    view, outputs = b.parameter(Shape("f32", (400,))), []
    for size in range(400, 100, -1):
        view = b.slice(view, [(1, size)])
        outputs.append(b.op("sine", b.op("negate", view)))
    module = optimize(Module("m", b.build(b.tuple(*outputs))), Flags())
    assert len(list(module.instructions())) < 10 * len(outputs)


def test_calls_that_double_at_each_level_stop_being_inlined(monkeypatch):
    monkeypatch.setattr(inline, "_MAX_COPIES", 2000)
    b = Builder("leaf")
    callee = b.build(b.op("sine", b.parameter(VECTOR)))
    for _ in range(60):
        b = Builder("level")
        once = b.op("call", b.parameter(VECTOR), to_apply=callee)
        callee = b.build(b.op("call", once, to_apply=callee))
    module = Module("m", callee)
    assert run_passes(module, ["inline"], Flags())
    verify(module)
    assert len(list(module.instructions())) < 3000


@pytest.mark.parametrize(
    "body",
    [
        "x = f32[<=4] parameter(0) \n y = f32[<=4] negate(x) \n ROOT z = f32[<=4] negate(y)",
        "x = f32[4] parameter(0) \n y = f32[4] negate(x) \n"
        "ROOT z = f32[4] negate(y), control-predecessors={y}",
        "x = f32[4] constant({...}) \n y = f32[4] constant({...}) \n ROOT z = f32[4] add(x, y)",
        "x = f32[] constant(1) \n y = f32[] opt-barrier(x) \n ROOT z = f32[] negate(y)",
        'x = f32[] constant(1) \n ROOT y = f32[] custom-call(x), custom_call_target="mystery"',
    ],
)
def test_what_no_pass_understands_is_left_alone(body):
    module = parse_module("HloModule m \n ENTRY main {" + body + "}")
    assert print_module(optimize(module, Flags())) == print_module(module)
