import shlex

import pytest

from hlokit.cli import main
from hlokit.cli import reduce as reduce_command
from hlokit.ir import print_module, read_module
from hlokit.judge.reduce import instruction_count
from hlokit.passes.cleanup import cse

LOOP = """
step { s = (s32[], f32[40,30]) parameter(0)  one = s32[] constant(1)
  k = f32[] constant(2.5)  ks = f32[40,30] broadcast(k)
  e = cosine(s#1)  m = minimum(e, ks)  w = subtract(m, s#1)  ROOT t = tuple(add(s#0, one), w) }
test { s = (s32[], f32[40,30]) parameter(0)  n = s32[] constant(3)
  ROOT l = compare(s#0, n), direction=LT }
sum { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT r = f32[] add(a, b) }
ENTRY e { x = f32[40,20] parameter(0)  y = f32[20,30] parameter(1)
  d = dot(x, y), lhs_contracting_dims={1}, rhs_contracting_dims={0}
  z = s32[] constant(0)  start = tuple(z, d)
  end = while(start), condition=test, body=step
  zero = f32[] constant(0)  r = reduce(end#1, zero), dimensions={0}, to_apply=sum
  ROOT both = tuple(r, tanh(d)) }
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m.hlo").write_text(LOOP)
    return tmp_path


@pytest.fixture
def wrong_pass(monkeypatch):
    """`cse` also swaps the operands of each subtraction."""
    honest = cse.run

    def run(module, flags):
        for instruction in module.instructions():
            if instruction.opcode == "subtract":
                instruction.set_operands(instruction.operands[::-1])
        return honest(module, flags) or True

    monkeypatch.setattr(cse, "run", run)


def test_bisect_names_a_planted_pass(wrong_pass, capsys):
    assert main(["bisect", "m.hlo"]) == 1
    assert "m.hlo: cse changes the results\n  pass 8 of" in capsys.readouterr().out


def test_bisect_names_a_pass_that_raises(monkeypatch, capsys):
    monkeypatch.setattr(cse, "run", lambda module, flags: 1 / 0)
    assert main(["bisect", "m.hlo"]) == 1
    assert "cse fails" in capsys.readouterr().out


def test_bisect_blames_no_right_pass(capsys):
    assert main(["bisect", "m.hlo", "--trials", "7"]) == 0
    assert main(["bisect", "m.hlo", "--passes", "csee"]) == 2


def test_bisect_blames_no_pass_for_inputs_that_do_not_fit(folder):
    (folder / "in.npz").write_text("")
    assert main(["bisect", "m.hlo", "--inputs", "in.npz"]) == 2


def test_a_pass_that_raises_is_a_crash(monkeypatch, capsys):
    monkeypatch.setattr(cse, "run", lambda module, flags: 1 / 0)
    assert main(["diff", "m.hlo", "--against", "no-opt"]) == 1
    assert "the passes fail with ZeroDivisionError" in capsys.readouterr().out


def write_dump(folder, bodies):
    (folder / "dump").mkdir()
    for stage, body in bodies.items():
        text = f"ENTRY e {{ x = f32[99] parameter(0)  {body} }}"
        (folder / f"dump/module_0003.jit_f.{stage}.txt").write_text(text)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("y = divide(x, c)", "d = f32[99] constant({...})  y = multiply(x, d)"),
        ("y = slice(c), slice={[0:1]}", "k = f32[1] constant({7})"),
    ],
)
def test_bisect_does_not_blame_the_folding_of_an_elided_constant(before, after, folder, capsys):
    elided = "c = f32[99] constant({...})  "
    write_dump(folder, {"0001.p.after_a": elided + before, "0002.p.after_fold": elided + after})
    assert main(["bisect", "dump"]) == 2
    assert "fold (in p): it may have folded an elided constant" in capsys.readouterr().out


def test_bisect_fills_the_elided_constants_of_a_dump_alike(folder, capsys):
    bodies = {
        "before_optimizations": "c = f32[99] constant({...})  ROOT y = add(x, c)",
        "0001.p.after_rename.before_x": "c.1 = f32[99] constant({...})  ROOT y = add(c.1, x)",
        "0002.p.after_lower.before_x": 'ROOT y = f32[99] custom-call(x), custom_call_target="k"',
        "0010.p.after_wrong.before_x": "c.1 = f32[99] constant({...})  y = subtract(x, c.1)",
    }
    write_dump(folder, bodies)
    assert main(["bisect", "dump"]) == 1
    out = capsys.readouterr().out
    assert "module_0003.jit_f: wrong (in p) changes the results" in out
    assert "not compared: lower (in p)" in out


def test_diff_looks_inside_a_loop(wrong_pass, capsys):
    assert main(["diff", "m.hlo", "--against", "no-opt"]) == 1
    assert "first diverges at m.hlo:4: w = " in capsys.readouterr().out


def test_reduce_keeps_the_difference(wrong_pass, capsys):
    assert main(["reduce", "m.hlo", "--against", "no-opt", "--output", "small.hlo"]) == 0
    small = read_module("small.hlo")
    assert instruction_count(small) == 3
    assert (small.entry.root.opcode, small.entry.root.shape.size) == ("subtract", 1)
    replay = capsys.readouterr().out.partition("see it with: hlokit ")[2]
    assert main(shlex.split(replay)) == 1


@pytest.mark.parametrize("command", ["grep -q 'minimum('", "grep 'minimum(' {} | wc -l | grep 1"])
def test_reduce_keeps_a_command_succeeding(command):
    assert main(["reduce", "m.hlo", "--test", command, "--output", "small.hlo"]) == 0
    small = read_module("small.hlo")
    assert [i.opcode for i in small.instructions()] == ["parameter", "minimum"]
    assert small.entry.root.shape.size == 1


def test_ctrl_c_leaves_the_best_so_far(monkeypatch, folder):
    accepted, succeeds = [], reduce_command._succeeds

    def interrupted(command, timeout):
        if len(accepted) == 3:
            raise KeyboardInterrupt
        if holds := succeeds(command, timeout):
            accepted.append(print_module(read_module(shlex.split(command)[-1])))
        return holds

    monkeypatch.setattr(reduce_command, "_succeeds", interrupted)
    assert main(["reduce", "m.hlo", "--test", "grep -q cosine", "-o", "small.hlo"]) == 130
    assert (folder / "small.hlo").read_text() == accepted[-1] != accepted[0]


@pytest.mark.parametrize(
    "options",
    [
        ["--test", "false", "-o", "small.hlo"],
        ["--against", "no-opt", "--trials", "1", "-o", "small.hlo"],
        ["--test", "true", "-o", "m.hlo"],
    ],
)
def test_reduce_writes_nothing_when_it_cannot_start(options, folder):
    assert main(["reduce", "m.hlo", *options]) == 2
    assert [path.read_text() for path in folder.glob("*.hlo")] == [LOOP]
