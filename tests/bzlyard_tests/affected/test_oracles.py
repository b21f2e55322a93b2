"""Random edits, judged by a hash of each test's inputs and by what Bazel runs again."""

import copy
import random
import re
import time

import pytest

from bzlyard.graph.static import known_files
from tests.bzlyard_tests.affected.scenario import Scenario
from tests.support.cli import run_cli

PACKAGES = ("a", "a/b", "c")
RULES = """
def _impl_{0}(ctx):
    out = ctx.actions.declare_file(ctx.label.name + ".out")
    inputs = ctx.files.srcs + ctx.files.deps
    command = "(echo {1} $1; cat /dev/null ${{@:3}}) > $2"
    words = [ctx.attr.text, out.path] + [file.path for file in inputs]
    ctx.actions.run_shell(inputs = inputs, outputs = [out], command = command, arguments = words)
    return [DefaultInfo(files = depset([out]))]

join_{0} = rule(implementation = _impl_{0}, attrs = {{
    "srcs": attr.label_list(allow_files = True), "deps": attr.label_list(), "text": attr.string(),
}})
"""
MACRO = """
def unit(name, rule, **kwargs):
    _ = "{0}"
    rule(name = name, visibility = ["//visibility:public"], **kwargs)
    native.sh_test(name = name + "_test", srcs = ["//:pass.sh"], data = [name])
"""


class World:
    """A workspace as data. It knows each test's inputs without reading any BUILD file."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.rules = ["first", "second"]
        self.macro = "unused"
        self.units, self.sources, self.fences = [], {}, set()
        for _ in range(12):
            self._add_unit()
            self._add_source()

    def _word(self):
        return f"w{self.random.getrandbits(40)}"

    def _add_unit(self):
        count = len(self.units)
        deps = self.random.sample(range(count), min(count, self.random.randrange(3)))
        package, rule = self.random.choice(PACKAGES), self.random.randrange(2)
        self.units.append({"package": package, "rule": rule, "deps": deps, "text": "t"})

    def _folder(self, index):
        return f"{self.units[index]['package']}/u{index}_files"

    def _add_source(self):
        folder = self._folder(self.random.randrange(len(self.units)))
        tail = self.random.choice(["{}.txt", "sub/{}.txt", "{}.md"]).format(self._word())
        self.sources[f"{folder}/{tail}"] = self._word()

    def mutate(self):
        choice = self.random.choice
        index = self.random.randrange(len(self.units))
        match self.random.randrange(10):
            case 0:
                self._add_unit()
            case 1:
                self._add_source()
            case 2:
                self.sources[choice(sorted(self.sources))] = self._word()
            case 3 if len(self.sources) > 1:
                del self.sources[choice(sorted(self.sources))]
            case 4:
                text = self.sources.pop(choice(sorted(self.sources)))
                self.sources[f"{self._folder(index)}/{self._word()}.txt"] = text
            case 5:
                self.units[index]["text"] = self._word()
            case 6:
                self.units[index]["deps"] = self.random.sample(range(index), min(index, 2))
            case 7:
                self.rules[choice([0, 1])] = self._word()
            case 8:
                self.macro = self._word()
            case 9:
                self.fences ^= {choice(sorted(self.sources)).rpartition("/")[0] + "/"}

    def files(self):
        rules = "".join(RULES.format(*rule) for rule in enumerate(self.rules))
        files = {"defs.bzl": rules + MACRO.format(self.macro), **self.sources}
        files |= {"BUILD": 'exports_files(["pass.sh"])', "pass.sh": "#!/bin/sh\n"}
        files |= {f"{fence}BUILD": "" for fence in self.fences}
        files |= {f"{p}/BUILD": 'load("//:defs.bzl", "join_0", "join_1", "unit")' for p in PACKAGES}
        for index, unit in enumerate(self.units):
            deps = [f"//{self.units[dep]['package']}:u{dep}" for dep in unit["deps"]]
            files[f"{unit['package']}/BUILD"] += (
                f"\nunit('u{index}', join_{unit['rule']}, deps = {deps}, text = '{unit['text']}',"
                f" srcs = glob(['u{index}_files/**/*.txt'], allow_empty = True))"
            )
        return files

    def hashes(self):
        hashes = []
        for index, unit in enumerate(self.units):
            sources = frozenset(
                (path, text)
                for path, text in self.sources.items()
                if path.startswith(self._folder(index) + "/")
                and path.endswith(".txt")
                and not path.startswith(tuple(self.fences))
            )
            deps = tuple((dep, hashes[dep]) for dep in unit["deps"])
            hashes.append(hash((sources, deps, unit["text"], self.rules[unit["rule"]])))
        return {(f"u{index}_test", value) for index, value in enumerate(hashes)}


def edit(world, change, count):
    """Edits the world and its checkout; returns the tests whose inputs differ."""
    before = copy.deepcopy(world)
    for _ in range(count):
        world.mutate()
    old = before.files()
    new = dict.fromkeys(old) | world.files()
    change.write({path: text for path, text in new.items() if text != old.get(path)})
    return {name for name, _ in world.hashes() - before.hashes()}


@pytest.mark.parametrize("seed", range(3))
def test_selects_exactly_the_tests_whose_inputs_differ(tmp_path, seed):
    world = World(seed)
    change = Scenario(tmp_path / "repo", world.files())
    for step in range(10):
        base = change.repo.head
        expected = edit(world, change, 1 + step % 3)
        if step % 2:
            change.repo.git("add", "-A")
        assert change.tests(base=base) == expected
        change.repo.commit()


def test_a_warm_plan_equals_a_cold_one(tmp_path, monkeypatch):
    monkeypatch.setattr(known_files, "WORTH_SAVING", 0)  # As a large workspace has it.
    world = World(11)
    # A branch that only another profile takes, so that all three graphs are in play.
    first, last = (f"//{world.units[index]['package']}:u{index}" for index in (0, 11))
    branch = (
        'load("@local_config_cuda//cuda:build_defs.bzl", "if_cuda_is_configured")\n'
        f'cc_test(name = "t", data = if_cuda_is_configured(["{first}"], ["{last}"]))'
    )
    change = Scenario(tmp_path / "repo", world.files() | {"gpu/BUILD": branch})

    def plan(cache):
        monkeypatch.setenv("BZLYARD_CACHE_DIR", str(tmp_path / cache))
        report = run_cli(
            "-C", change.root, "ci", "--base=HEAD", "--dry-run", "--format=json"
        ).json()
        return change.answer(), [report[key] for key in ("plan", "tests", "findings", "errors")]

    for step in range(4):
        edit(world, change, 1 + step % 2)
        time.sleep(0.03)  # The state of a file that was written a moment ago is not trusted.
        assert plan("warm") == plan(f"cold{step}")
        if step == 1:
            change.repo.commit()


def test_misses_no_test_that_bazel_runs_again(bazel_workspace):
    world = World(7)
    workspace = bazel_workspace(world.files())
    change = Scenario(workspace.root, {"MODULE.bazel": "", ".gitignore": "/bazel-*"})
    workspace.run("test", "//...")
    total = 0
    for _ in range(3):
        edit(world, change, 2)
        log = workspace.run("test", "//...", "--test_summary=short").stdout
        ran = set(re.findall(r":(\w+) +PASSED", log))
        assert ran <= change.tests()
        total += len(ran)
        change.repo.commit()
    assert total


def test_the_bazel_loader_selects_the_same_tests(bazel_workspace):
    world = World(1)
    change = Scenario(bazel_workspace(world.files()).root, {"MODULE.bazel": ""})
    expected = edit(world, change, 3)
    assert expected
    assert change.tests("--loader=bazel") == expected
