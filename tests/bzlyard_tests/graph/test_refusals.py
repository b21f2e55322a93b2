"""Broken, runaway and prying files are refused by file and line, and the rest still loads."""

import os

import pytest

from tests.bzlyard_tests.graph.loaders import load, make
from tests.support.cli import run_cli
from tests.support.trees import write_tree

GOOD = {"a_before/BUILD": 'filegroup(name = "a")', "z_after/BUILD": 'filegroup(name = "z")'}
LOADS = {"bad/BUILD": 'load(":defs.bzl", "f")\nf()\n'}
SECRET = 'f = lambda: native.filegroup(name = "leaked")\n'


def refusal(root, seconds=1):
    """The one error of a workspace whose other packages load."""
    if seconds:
        write_tree(root, {"bzlyard.yaml": f"version: 1\ngraph: {{limits: {{seconds: {seconds}}}}}"})
    started = sum(os.times()[:4])
    result = run_cli("-C", root, "targets", "--format", "json")
    # Processor time, children included, so that a busy machine does not fail the test.
    assert sum(os.times()[:4]) - started < 10
    assert result.code == 2
    assert [row["label"] for row in result.json()["targets"]] == ["//a_before:a", "//z_after:z"]
    [error] = result.json()["errors"]
    assert error["location"] in result.stderr
    assert error["message"]
    assert len(result.stderr) < 5000
    return error


SECOND_LINES = {
    "syntax": "filegroup(name = = 1)",
    "python_only": "import os",
    "while": "while True: pass",
    "huge_list": "x = [0] * 2000000000",
    "huge_string": 'x = "a" * 2000000000 * 100',
    "huge_range": "x = list(range(2000000000))",
    "deep_brackets": "x = " + "[" * 100_000 + "]" * 100_000,
    "deep_unary": "x = " + "-" * 100_000 + "1",
    "long_sum": "x = " + "1 + " * 200_000 + "nope",
    "endless_loop": "[0 for a in range(2000000000) for b in range(2000000000) if False]",
    "endless_builtin": "[max(range(2000000000)) for a in range(1000)]",
    "nul": "x = \0",
}


@pytest.mark.parametrize("name", SECOND_LINES)
def test_bad_build_file(tmp_path, name):
    text = f'filegroup(name = "first")\n{SECOND_LINES[name]}\n'
    # The slowest to refuse runs under the default limit, and the others under a short one.
    seconds = None if name == "endless_builtin" else 1
    error = refusal(make(tmp_path, {**GOOD, "bad/BUILD": text}), seconds)
    assert error["location"] == "bad/BUILD:2"


BODIES = {
    "recursion": "    f()\n",
    "doubling": "    x = [1]\n    for _ in range(64):\n        x = x + x\n",
    "deep_value": "    x = []\n    for _ in range(1000000):\n        x = [x]\n    fail(str(x))\n",
    "cyclic_value": '    x = []\n    x.append(x)\n    native.filegroup(name = "a", tags = x)\n',
}


@pytest.mark.parametrize("name", BODIES)
def test_runaway_macro(tmp_path, name):
    error = refusal(make(tmp_path, {**GOOD, **LOADS, "bad/defs.bzl": f"def f():\n{BODIES[name]}"}))
    assert error["location"].startswith(("bad/BUILD:2", "bad/defs.bzl:"))


def test_load_cycle(tmp_path):
    files = {
        "bad/defs.bzl": 'load(":b.bzl", "b")\nf = 1',
        "bad/b.bzl": 'load(":defs.bzl", "f")\nb = 1',
    }
    error = refusal(make(tmp_path, {**GOOD, **LOADS, **files}))
    assert error["location"].endswith(":1")
    assert all(word in error["message"] for word in ("cycle", "defs.bzl", "b.bzl"))


def test_a_runaway_file_that_many_packages_load_is_refused_once(tmp_path):
    files = {f"p{i}/BUILD": 'load("//bad:defs.bzl", "f")' for i in range(20)}
    files["bad/defs.bzl"] = f"a = 1\nf = {SECOND_LINES['endless_loop']}\n"
    assert refusal(make(tmp_path, {**GOOD, **LOADS, **files}))["location"] == "bad/defs.bzl:2"


def test_a_pipe_in_place_of_a_file(tmp_path):
    root = make(tmp_path, {**GOOD, **LOADS})
    os.mkfifo(root / "bad/defs.bzl")
    assert refusal(root)["location"] == "bad/BUILD:1"


@pytest.mark.parametrize(
    "label",
    [
        ":../../outside/defs.bzl",
        "../../outside/defs.bzl",
        "//../outside:defs.bzl",
        "//bad/../../outside:defs.bzl",
        "//:{outside}/defs.bzl",
        "//{outside}:defs.bzl",
        "{outside}/defs.bzl",
        ":file_link.bzl",
        ":folder_link/defs.bzl",
    ],
)
def test_loads_stay_inside(tmp_path, label):
    outside = write_tree(tmp_path / "outside", {"defs.bzl": SECRET})
    build = f'load("{label.format(outside=outside)}", "f")\nf()\n'
    root = make(tmp_path / "root", {**GOOD, "bad/BUILD": build})
    (root / "bad/file_link.bzl").symlink_to(outside / "defs.bzl")
    (root / "bad/folder_link").symlink_to(outside)
    assert refusal(root)["location"] == "bad/BUILD:1"


def test_a_repository_name_is_no_way_out(tmp_path):
    write_tree(tmp_path / "outside", {"defs.bzl": SECRET})
    root = make(tmp_path / "root", {"BUILD": 'load("@../outside//:defs.bzl", "f")\nf()\n'})
    assert "//:leaked" not in load(root).targets


def test_a_build_file_that_links_outside_is_not_read(tmp_path):
    outside = write_tree(tmp_path / "outside", {"text": "password123"})
    root = make(tmp_path / "root", {**GOOD, "bad/file": ""})
    (root / "bad/BUILD").symlink_to(outside / "text")
    result = run_cli("-C", root, "targets")
    assert "password123" not in result.stdout + result.stderr
    assert "//z_after:z" in result.stdout


def test_links_inside_are_followed_and_loops_end(tmp_path):
    root = make(tmp_path, {"a/BUILD": 'load(":link.bzl", "f")\nf()', "real.bzl": SECRET})
    (root / "a/link.bzl").symlink_to("../real.bzl")
    write_tree(root, {"b/BUILD": 'filegroup(name = "b", srcs = glob(["**/*.h"]))', "b/d/x.h": ""})
    (root / "b/d/loop").symlink_to(".")
    (root / "b/dangling.h").symlink_to("absent")
    graph = load(root)
    assert "//a:leaked" in graph.targets
    assert len(graph.packages) == 2


@pytest.mark.parametrize("name", ["open", "__import__", "eval", "getattr(glob, '__globals__')"])
def test_python_is_out_of_reach(tmp_path, name):
    assert (
        refusal(make(tmp_path, {**GOOD, "bad/BUILD": f"x = {name}"}))["location"] == "bad/BUILD:1"
    )


def test_print_does_not_reach_the_results(tmp_path, capfd):
    root = make(tmp_path, {"BUILD": 'print("noise")\nfilegroup(name = "a")'})
    assert run_cli("-C", root, "targets").stdout == "filegroup //:a\n"
    assert capfd.readouterr().out == ""


@pytest.mark.parametrize("marker", ["WORKSPACE", "MODULE.bazel"])
def test_packages_load_beside_a_broken_repository_file(tmp_path, marker):
    result = run_cli("-C", make(tmp_path, {**GOOD, marker: "x = 1\nx = = 2\n"}), "targets")
    assert result.stdout == "filegroup //a_before:a\nfilegroup //z_after:z\n"
    assert f"{marker}:2" in result.stderr


@pytest.mark.parametrize("name", ["huge_list", "deep_brackets"])
def test_packages_load_beside_a_fatal_workspace(tmp_path, name):
    files = {"WORKSPACE": f'workspace(name = "w")\n{SECOND_LINES[name]}\n'}
    files["BUILD"] = 'alias(name = "x", actual = "@w//a_before:a")'
    graph = load(make(tmp_path, {**GOOD, **files}))
    assert graph.targets["//:x"].deps == ("//a_before:a",)
    assert [error.location for error in graph.externals.errors] == ["WORKSPACE:2"]


def test_an_open_bracket_is_named_where_it_opens(tmp_path):
    text = 'filegroup(name = "a")\n\nfilegroup(\n    name = "b",\n\n'
    assert refusal(make(tmp_path, {**GOOD, "bad/BUILD": text}))["location"] == "bad/BUILD:3"


@pytest.mark.parametrize(
    ("body", "count", "whole"),
    [("[0 for a in range(n) for b in range(n) if False]", 12, 1), ("[max(range(n))] * 9", 3, 3)],
)
def test_a_runaway_macro_that_many_packages_call(tmp_path, body, count, whole):
    files = {
        f"p{i}/BUILD": 'load("//:defs.bzl", "f")\nf(len(glob([])) + 2000000000)'
        for i in range(count)
    }
    files["defs.bzl"] = f"def f(n):\n    return {body}\n"
    files["sound/BUILD"] = 'load("//:defs.bzl", "f")\nf(9)\nfilegroup(name = "s")'
    files["bzlyard.yaml"] = "version: 1\ngraph: {limits: {seconds: 0.5}}"
    graph = load(make(tmp_path, {**GOOD, **files}))
    assert set(graph.targets) == {"//a_before:a", "//sound:s", "//z_after:z"}
    assert len(graph.errors) == count
    assert sum("longer than the limit" in error.message for error in graph.errors) == whole


def test_a_package_that_keeps_declaring_targets_may_pass_the_time_limit(tmp_path):
    files = {
        "BUILD": '[filegroup(name = "t%d" % max(i, *range(-60, 0))) for i in range(12000)]',
        "bzlyard.yaml": "version: 1\ngraph: {limits: {seconds: 0.2}}",
    }
    assert len(load(make(tmp_path, files)).targets) == 12000


def test_large_files_do_not_add_up_to_the_memory_limit(tmp_path):
    files = {f"p{i}/BUILD": 'filegroup(name = "a")\n#' + "x" * 6_000_000 for i in range(20)}
    files["bzlyard.yaml"] = "version: 1\ngraph: {limits: {memory_mib: 256}}"
    graph = load(make(tmp_path, files))
    assert (len(graph.targets), list(graph.errors)) == (20, [])


@pytest.mark.parametrize(
    "line", ["bazel_dep(name = 3)", 'use_repo(use_extension("@a//:e.bzl", "e"), 4)']
)
def test_a_name_that_is_no_string(tmp_path, line):
    graph = load(make(tmp_path, {**GOOD, "MODULE.bazel": f"x = 1\n{line}\n"}))
    assert [error.location for error in graph.externals.errors] == ["MODULE.bazel:2"]
    assert len(graph.targets) == 2


def test_a_broken_dependency_that_the_patterns_subtract_fails_no_check(tmp_path):
    root = make(tmp_path, {"BUILD": 'cc_test(name = "t", deps = ["//bad"])', "bad/BUILD": "x("})
    assert run_cli("-C", root, "pools", "check").code == 2
    assert run_cli("-C", root, "pools", "check", "//...", "-//bad/...").code == 0
