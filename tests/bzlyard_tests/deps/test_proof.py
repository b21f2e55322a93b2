"""`deps fix` with Bazel as the judge."""

import random

import pytest

from benchmarks.hidden_needs import NEEDS, generate, workspace_files
from bzlyard.base.workspace import open_workspace
from bzlyard.deps.fix.edits import plan_fixes
from bzlyard.deps.fix.proof import BuildAttempt, prove
from bzlyard.deps.linter import Linter
from tests.bzlyard_tests.deps.linting import cc, py, rule, write
from tests.support.cli import run_cli

# A test that may load any module, so that no removal from it is safe.
DYNAMIC = "import pickle\n"


class Judge:
    """A gate at which `//:t` fails once it has lost a dependency that it needs."""

    def __init__(self, needed=(), failing=(), error=""):
        self.needed, self.failing, self.error, self.runs = needed, failing, error, []

    def run(self, files, only=()):
        self.runs.append(dict(files))
        lost = [
            name for name in self.needed if files and f"':{name}'" not in files["BUILD"].decode()
        ]
        failed = dict.fromkeys([*self.failing, *["//:t"] * bool(lost)], "failed")
        return BuildAttempt({"//:t"} - failed.keys(), failed, self.error)

    def covers(self, label):
        return True


def proved(root, build, gate, unsafe=False):
    sources = dict.fromkeys([f"m{number}.py" for number in range(16)], "")
    workspace = open_workspace(write(root, {**sources, "BUILD": build, "t.py": DYNAMIC}))
    linter = Linter(workspace, (), None)

    def plan(veto):
        return plan_fixes(workspace, lambda files, left: linter.run((), files, left), veto)

    return prove(plan, gate, linter.scope.graph, unsafe=unsafe)


def test_bisection_finds_just_the_needed_ones(tmp_path):
    names = [f"m{number}" for number in range(16)]
    build = "".join(map(py, names)) + rule(
        "py_test", "t", srcs=["t.py"], deps=[f":{n}" for n in names]
    )
    gate = Judge(needed=sorted(random.Random(0).sample(names, 2)))
    outcome = proved(tmp_path, build, gate)
    assert [(each.dep, why) for each, why in outcome.fixes.left] == [
        (f"//:{name}", "with it, //:t fails: failed") for name in gate.needed
    ]
    assert len(outcome.proven) == 14
    assert gate.runs[-1] == outcome.fixes.new
    assert len(gate.runs) < 16


def test_independent_failures_are_bisected_in_the_same_runs(tmp_path):
    class Tests(Judge):
        def run(self, files, only=()):
            self.runs.append(only)
            lost = [n for n in range(4) if files and f"':m{5 * n}'" not in files["BUILD"].decode()]
            failed = {f"//:t{n}": "failed" for n in lost}
            return BuildAttempt({f"//:t{n}" for n in range(4)} - failed.keys(), failed)

    build = "".join(py(f"m{number}") for number in range(16))
    for n in range(4):
        build += rule("py_test", f"t{n}", srcs=["t.py"], deps=[f":m{4 * n + k}" for k in range(4)])
    outcome = proved(tmp_path, build, gate := Tests())
    assert {each.dep: why for each, why in outcome.fixes.left} == {
        f"//:m{5 * n}": f"with it, //:t{n} fails: failed" for n in range(4)
    }
    assert len(gate.runs) <= 7


def test_a_test_that_was_red_must_still_build(tmp_path):
    class RedTest(Judge):
        def run(self, files, only=()):
            return BuildAttempt((), {"//:t": "failed"}, unbuilt=["//:t"] * bool(files))

    build = py("m0") + rule("py_test", "t", srcs=["t.py"], deps=[":m0"])
    assert not proved(tmp_path, build, RedTest(), unsafe=True).fixes.fixed


@pytest.mark.parametrize(
    ("user", "gate", "reason"),
    [
        (py("t", deps=[":m0"]), Judge(), "no test or binary links the target"),
        (rule("py_binary", "t", srcs=["t.py"], deps=[":m0"]), Judge(), "no test runs //:t"),
        (rule("py_test", "u", srcs=["t.py"], deps=[":m0"]), Judge(), "//:u did not run"),
        (
            rule("py_test", "t", srcs=["t.py"], deps=[":m0"]),
            Judge(failing=["//:t"]),
            "not build and pass",
        ),
        (
            rule("py_test", "t", srcs=["t.py"], deps="=select({':x': [':m0'], ':y': []})"),
            Judge(),
            "only some configurations",
        ),
        (rule("py_test", "t", srcs=["t.py"], deps=[":m0"]), Judge(error="no network"), "unsafe: "),
    ],
)
def test_a_removal_that_nothing_exercises_is_not_proven(tmp_path, user, gate, reason):
    ((_, why),) = proved(tmp_path, py("m0") + user, gate).fixes.left
    assert reason in why


def only_if(*items):
    return f"=select({{':x': {list(items)}, '//conditions:default': []}})"


@pytest.mark.parametrize(
    ("libraries", "test"),
    [
        (py("lib", srcs=["t.py"], deps=[":m0"]), {"deps": only_if(":lib")}),
        (py("lib", srcs=["t.py"]), {"deps": f"{only_if(':lib')} + [':m0']"}),
        ("", {"srcs": f"{only_if('t.py')} + ['m9.py']", "deps": [":m0"]}),
    ],
)
def test_a_build_proves_nothing_of_another_branch_of_a_select(tmp_path, libraries, test):
    build = py("m0") + libraries + rule("py_test", "t", **{"srcs": ["m9.py"], **test})
    left = {each.dep: why for each, why in proved(tmp_path, build, Judge()).fixes.left}
    assert "only some configurations" in left["//:m0"]


@pytest.mark.parametrize(("attribute", "is_proven"), [("", True), ("__attribute__((weak))", False)])
def test_linking_a_binary_proves_that_no_strong_name_is_missed(tmp_path, attribute, is_proven):
    files = {
        "a.h": "int a();",
        "a.cc": "int a() {}",
        "t.cc": f"int main() {{ {attribute} int a; }}",
    }
    build = cc("a", hdrs=["a.h"], srcs=["a.cc"]) + rule(
        "cc_binary", "b", srcs=["t.cc"], deps=[":a"]
    )
    outcome = proved(write(tmp_path, files), build, Judge())
    assert (len(outcome.proven), len(outcome.fixes.left)) == (is_proven, not is_proven)


def test_unsafe_does_not_make_an_edit_that_bazel_refutes(tmp_path):
    build = py("m0") + py("m1") + rule("py_test", "t", srcs=["t.py"], deps=[":m0"])
    build += py("lib", srcs=["t.py"], deps=[":m1"])
    outcome = proved(tmp_path, build, Judge(needed=["m0"]), unsafe=True)
    assert [each.dep for each in outcome.fixes.fixed] == ["//:m1"]
    assert not outcome.proven


def test_without_bazel_no_generated_test_loses_its_hidden_library(tmp_path, monkeypatch):
    monkeypatch.setenv("BZLYARD_BAZEL", str(tmp_path / "absent"))
    projects = [generate(seed) for seed in range(2 * len(NEEDS))]
    result = run_cli(
        "-C", write(tmp_path, workspace_files(projects)), "deps", "fix", "--format=json"
    )
    assert "not proven with Bazel" in result.stderr
    removed = {(each["label"], each["dep"]) for each in result.json()["fixed"]}
    assert {dep.partition(":")[2] for _, dep in removed} == {"idle"}
    assert removed >= {pair for project in projects for pair in project.plain}


def test_bazel_keeps_what_a_test_needs_and_proves_the_rest(bazel_workspace):
    build = py("m0") + py("m1") + rule("py_test", "t", srcs=["t.py"], deps=[":m0", ":m1"])
    test = "import os\nassert 'm%d.py' % 0 in os.listdir('.')\n"
    workspace = bazel_workspace({"BUILD": build, "m0.py": "", "m1.py": "", "t.py": test})
    result = run_cli("-C", workspace.root, "deps", "fix", "--format=json")
    data = result.json()
    assert (
        [each["dep"] for each in data["fixed"]]
        == [each["dep"] for each in data["proven"]]
        == ["//:m1"]
    )
    (left,) = data["left"]
    assert left["reason"].startswith("with it, //:t fails: failed: AssertionError")
    assert result.code == 3
    assert (workspace.root / "BUILD").read_text() == build.replace(", ':m1'", "")
