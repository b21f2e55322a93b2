"""XLA as the opponent, as the reader of what hlokit prints, and as the writer of what it reads."""

import pickle
import signal
import subprocess

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jaxlib import _hlo

import hlokit
from hlokit.cli import main
from hlokit.ir import parse_module, print_module, read_module, verify
from hlokit.judge import inputs, xla
from hlokit.judge.compare import compare
from hlokit.judge.reduce import instruction_count
from hlokit.passes import optimize, run_passes
from tests.hlokit_tests.passes.graphs import random_module

X = np.zeros((8, 16), np.float32)
# The result cannot be below `floor`. XLA's simplifier drops the maximum, as if floor <= ceiling.
FLOORED = """HloModule floored ENTRY e {
  floor = f32[5] parameter(0)  x = f32[5] parameter(1)  ceiling = f32[5] parameter(2)
  t = tanh(x)
  c = clamp(floor, t, ceiling)
  m = maximum(floor, c)
  ROOT s = sine(m)
}"""


@pytest.fixture(scope="module")
def opponent():
    with xla.opponent(timeout=120) as running:
        yield running


def held(text, opponent):
    module = parse_module(text)
    return compare(module, opponent, inputs.trials(module, 0, len(inputs.KINDS)))


@pytest.mark.parametrize(
    "f",
    [
        lambda x: jax.nn.softmax(x @ x.T / 4) @ jax.nn.gelu(x),
        lambda x: jax.nn.standardize(x.astype(jnp.bfloat16)).cumsum(1),
        lambda x: (jnp.argsort(x), (x * 3).astype(int) // 2, x.argmax(0)),
        lambda x: jax.lax.sort(x, is_stable=False),
        lambda x: jnp.linalg.eigh(x @ x.T),
        lambda x: (jnp.log(jnp.exp(x)), jnp.linalg.solve(x @ x.T, x)),
        lambda x: (jax.nn.log_softmax(x.astype(jnp.float16) ** 2), jax.lax.complex(x, -x) ** x),
    ],
)
def test_everyday_programs_show_no_fault(f, opponent):
    assert not held(hlokit.jit(f).hlo(X), opponent).is_fault


@pytest.mark.parametrize(
    "text",
    [
        "ENTRY e { c = f32[2] constant({7, -0.0})  ROOT b = s32[2] bitcast-convert(c) }",
        """last { a = s32[] parameter(0)  b = s32[] parameter(1)  c = s32[] parameter(2)
          d = s32[] parameter(3)  ROOT t = tuple(maximum(a, b), maximum(c, d)) }
        ENTRY e { x = s32[32,40] parameter(0)  y = s32[32,40] parameter(1)  z = s32[] constant(0)
          ROOT r = reduce(x, y, z, z), dimensions={1}, to_apply=last }""",
        """ENTRY e { x = f32[1,999] parameter(0)  y = f32[999] parameter(1)
          ROOT m = multiply(f32[999] bitcast(x), y) }""",
        """sum { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT r = add(a, b) }
        ENTRY e { x = f32[1024] parameter(0)  k = f32[] constant(0.1)
          ROOT r = reduce(abs(x), k), dimensions={0}, to_apply=sum }""",
    ],
    ids=["a negative zero", "an odd reducer", "a flush after a bitcast", "a repeated init"],
)
def test_no_false_alarm(text, opponent):
    assert not held(text, opponent).is_fault


def test_a_lone_element_need_not_meet_the_reducers_start(opponent):
    text = """
    first { ROOT a = f32[] parameter(0)  b = f32[] parameter(1) }
    ENTRY e {
      x = f32[3,1] parameter(0)  start = f32[] constant(0)
      ROOT r = f32[3] reduce(x, start), dimensions={1}, to_apply=first
    }"""
    assert held(text, opponent).outcome == "unspecified"


@pytest.mark.parametrize(
    "body",
    [
        """x = f32[4096] parameter(0)  a = f32[4096] constant({...})  b = f32[4096] constant({...})
        s = add(x, a)  ROOT t = add(s, b)""",
        """x = bf16[512,1] parameter(0)  y = f32[1,512] parameter(1)  z = bf16[1,512] convert(y)
        d = bf16[512,512] dot(x, z), lhs_contracting_dims={1}, rhs_contracting_dims={0}
        ROOT r = f32[512,512] convert(d)""",
    ],
    ids=["regrouped constants", "rare roundings"],
)
def test_rounding_raises_no_alarm_among_many_elements(body, opponent):
    module = parse_module(f"ENTRY e {{ {body} }}")
    inputs.fill_elided(module)
    assert compare(module, opponent, inputs.trials(module, 0, 2)).outcome == "equal"


def test_tokens_and_tuples_cross_over(opponent):
    text = """ENTRY e { p = (s4[2], token[], (c64[])) parameter(0)  ROOT t = tuple(p, p) }"""
    assert held(text, opponent).outcome == "equal"


def test_a_crash_or_a_hang_is_a_result_and_the_next_module_runs(monkeypatch):
    children, start = [], subprocess.Popen
    monkeypatch.setattr(
        subprocess, "Popen", lambda *a, **k: children.append(start(*a, **k)) or children[-1]
    )
    text = "ENTRY e { x = s32[2] parameter(0)  ROOT y = negate(x) }"
    with xla.opponent(timeout=120) as opponent:
        assert held(text, opponent).outcome == "equal"
        children[-1].send_signal(signal.SIGSEGV)
        assert held(text, opponent).outcome == "crash"
        assert held(text, opponent).outcome == "equal"
        children[-1].send_signal(signal.SIGSTOP)
        wait = xla.select.select
        monkeypatch.setattr(xla.select, "select", lambda r, w, x, _: wait(r, w, x, 0.1))
        assert held(text, opponent).outcome == "hang"
        assert children[-1].returncode == -signal.SIGKILL


def test_a_hanging_xla_ends_with_its_parent():
    endless = """
    always { x = s32[] parameter(0)  z = s32[] constant(0)  ROOT t = compare(x, z), direction=GE }
    same { x = s32[] parameter(0)  ROOT y = abs(x) }
    ENTRY e { x = s32[] parameter(0)  ROOT w = while(x), condition=always, body=same }"""
    worker = xla._Worker(timeout=120)
    worker._start()
    child = worker._process
    try:
        pickle.dump((print_module(parse_module(endless)), (np.int32(1),)), child.stdin)
        child.stdin.flush()
        with pytest.raises(subprocess.TimeoutExpired):
            child.wait(1)
        child.stdin.close()
        assert child.wait(60) == 0
    finally:
        worker.close()


def test_a_fault_of_xla_is_found_reduced_and_traced_to_its_pass(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m.hlo").write_text(FLOORED)
    with monkeypatch.context() as dumping:
        dumping.setenv("XLA_FLAGS", "--xla_dump_to=dump --xla_dump_hlo_pass_re=.*")
        assert main(["diff", "m.hlo"]) == 1
    assert "first diverges at m.hlo:5: m = " in capsys.readouterr().out
    assert main(["bisect", "dump", "--module", "floored"]) == 1
    assert "algsimp (in simplification) changes the results" in capsys.readouterr().out
    assert main(["reduce", "m.hlo", "--against", "xla", "-o", "small.hlo"]) == 0
    assert instruction_count(read_module("small.hlo")) <= 5


def test_xla_parses_what_hlokit_prints():
    names = """f { p = f32[4] parameter(0)  ROOT n = f32[4] negate(p) }
    g { p = f32[4] parameter(0)  ROOT n = f32[4] negate(p) }
    ENTRY %true { %nan = f32[4] parameter(0)  %f32 = f32[4] sine(%nan)
      a = ((f32[4]), f32[4], u32[]) async-start(%f32), calls=f  %inf = f32[4] async-done(a)
      b = ((f32[4]), f32[4], u32[]) async-start(%inf), calls=g
      ROOT %token = f32[4] async-done(b) }"""
    for module in [parse_module(names), *(random_module(seed)[0] for seed in range(60))]:
        tiled = module.clone()
        run_passes(tiled, ["scan-rewrite", "tile-scans"])
        for text in map(print_module, (module, optimize(module), tiled)):
            _hlo.hlo_module_from_text(text)
            verify(parse_module(text))


@pytest.mark.parametrize("form", ["text", "bytecode", "proto", "wrapped proto"])
def test_stablehlo_and_protos_are_read(form, tmp_path, capsys):
    lowered = jax.jit(lambda x: jnp.sin(x) * np.arange(16.0)).lower(X)
    proto = lowered.compiler_ir("hlo").as_serialized_hlo_module_proto()
    with (tmp_path / "m").open("wb") as file:
        if form == "bytecode":
            lowered.compiler_ir().operation.write_bytecode(file)
        elif form == "text":
            file.write(lowered.as_text(debug_info=True).encode())
        else:
            length = bytes([len(proto) & 127 | 128, len(proto) >> 7])
            file.write(proto if form == "proto" else b"\n" + length + proto)
    (tmp_path / "m.hlo").write_text(lowered.compiler_ir("hlo").as_hlo_text(True))
    assert main(["diff", str(tmp_path / "m"), str(tmp_path / "m.hlo"), "--trials", "1"]) == 0
    (tmp_path / "cut").write_bytes((tmp_path / "m").read_bytes()[:100])
    assert main(["opt", str(tmp_path / "cut")]) == 2
    assert "jaxlib cannot read" in capsys.readouterr().err
