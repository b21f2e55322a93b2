"""Changes that reach a test although no attribute shows the way."""

import pytest

from bzlyard.affected import inputs
from bzlyard.base.workspace import open_workspace
from bzlyard.graph.loading import load_externals
from tests.bzlyard_tests.affected.scenario import Scenario
from tests.support.cli import run_cli
from tests.support.trees import write_tree

BASE = {
    "lib/BUILD": 'filegroup(name = "lib", srcs = ["f"])\ncc_test(name = "other")',
    "lib/f": "1",
}
ABSENT = 'load("@absent//:defs.bzl", "ON", "their")\n'
ARCHIVE = 'load("@bazel_tools//tools/build_defs/repo:http.bzl", "http_archive")\n'


def user_of(label):
    return f'cc_test(name = "t", data = ["{label}"])\n'


def repository_rule(body, name="made"):
    return {
        "WORKSPACE": f'load("//:r.bzl", "r")\nr(name = "{name}")',
        "r.bzl": f"def _impl(ctx):\n    {body}\nr = repository_rule(_impl)",
        "BUILD": user_of(f"@{name}//:x"),
    }


# Each has the files, and the one in which "1" becomes "2".
CASES = {
    "argument_of_a_helper": (
        {"BUILD": ABSENT + 'cc_test(name = "t", args = [their("1")])'},
        "BUILD",
    ),
    "branch_not_taken": (
        {
            "m.bzl": ABSENT
            + 'def m():\n    native.cc_test(name = "t", args = ["1"] if ON else [])',
            "BUILD": 'load(":m.bzl", "m")\nm()',
        },
        "m.bzl",
    ),
    "label_given_to_a_helper": (
        {"BUILD": ABSENT + 'cc_test(name = "t", data = [their("//lib")])'},
        "lib/f",
    ),
    "list_given_to_a_helper": (
        {"BUILD": ABSENT + 'cc_test(name = "t", data = [] + their(["//lib"]))'},
        "lib/f",
    ),
    "positional_name": (
        {"BUILD": ABSENT + 'their("x", deps = ["//lib"])\n' + user_of(":x")},
        "lib/f",
    ),
    "transition": (
        {
            "r.bzl": """
def _set(settings, attr):
    return {"//:flag": "//lib"}

_switch = transition(implementation = _set, inputs = [], outputs = ["//:flag"])
switched_test, _unused = rule(lambda ctx: [], attrs = {"dep": attr.label(cfg = _switch)}), 0
""",
            "BUILD": 'load(":r.bzl", "switched_test")\nswitched_test(name = "t", dep = ":flag")',
        },
        "lib/f",
    ),
    "override_repo": (
        {
            "MODULE.bazel": 'e = use_extension("@m//:e.bzl", "e")\nuse_repo(e, "r")\n'
            'override_repo(e, inner = "v1")',
            "BUILD": user_of("@r//:x"),
        },
        "MODULE.bazel",
    ),
    "argument_of_a_workspace_macro": (
        {"WORKSPACE": ABSENT + 'their("1")', "BUILD": user_of("@made//:x")},
        "WORKSPACE",
    ),
    "build_file_in_a_string": (
        repository_rule(
            """ctx.file("BUILD", 'alias(name = "x", actual = "@//lib")\\n')""", "local_config_x"
        ),
        "lib/f",
    ),
    "file_read_from_the_root": (
        repository_rule('ctx.read(ctx.workspace_root.get_child("lib/f"))'),
        "lib/f",
    ),
    "file_beside_a_label": (
        repository_rule('ctx.read(ctx.path(Label("//:BUILD")).dirname.get_child("VERSION"))')
        | {"VERSION": "1"},
        "VERSION",
    ),
    "file_that_a_manifest_lists": (
        repository_rule('ctx.read("%s/%s" % (ctx.workspace_root, ctx.read(Label("//:list"))))')
        | {"list": "lib/f\n"},
        "lib/f",
    ),
    "folder_that_a_rule_links": (
        repository_rule('ctx.symlink(ctx.path(Label("//lib:BUILD")).dirname, "src")'),
        "lib/f",
    ),
    "file_that_a_script_of_a_rule_reads": (
        repository_rule('ctx.execute([ctx.path(Label("//lib:make.sh"))])')
        | {"lib/make.sh": 'cat "$HERE/f"'},
        "lib/f",
    ),
    "file_that_an_extension_reads": (
        {
            "MODULE.bazel": 'e = use_extension("//:e.bzl", "e")\nuse_repo(e, "made")',
            "e.bzl": """
_r = repository_rule(lambda ctx: None, attrs = {"text": attr.string()})
def _impl(ctx):
    _r(name = "made", text = ctx.read(ctx.path(Label("//:BUILD")).dirname.get_child("VERSION")))
e = module_extension(_impl)
""",
            "VERSION": "1",
            "BUILD": user_of("@made//:x"),
        },
        "VERSION",
    ),
    "new_local_repository": (
        {
            "WORKSPACE": 'new_local_repository(name = "x", path = "x", build_file = "//:x.BUILD")',
            "x.BUILD": 'filegroup(name = "a", srcs = ["a.txt"])',
            "x/a.txt": "1",
            "BUILD": user_of("@x//:a"),
        },
        "x/a.txt",
    ),
    "computed_default_that_reads_a_select": (
        {
            "r.bzl": """
_file = attr.label(default = lambda key: Label("//lib:%s" % key))
computing_test = rule(lambda ctx: [], test = True, attrs = {"key": attr.string(), "_file": _file})
""",
            "BUILD": 'load(":r.bzl", "computing_test")\n'
            'computing_test(name = "t", key = select({"//conditions:default": "f"}))',
        },
        "lib/f",
    ),
    "label_that_a_transition_takes_as_text": (
        {
            "r.bzl": """
_switch = transition(implementation = lambda _, attr: {}, inputs = [], outputs = [])
switched_test = rule(lambda ctx: [], test = True, cfg = _switch, attrs = {"to": attr.string()})
""",
            "BUILD": 'load(":r.bzl", "switched_test")\nswitched_test(name = "t", to = "//lib")',
        },
        "lib/f",
    ),
    "default_label_of_an_absent_macro": (
        {
            "BUILD": 'exports_files(["setup.cfg"])',
            "setup.cfg": "1",
            "p/BUILD": 'load("@absent//:defs.bzl", "their_test")\ntheir_test(name = "t")',
        },
        "setup.cfg",
    ),
    "configured_repository": (
        {
            "WORKSPACE": ARCHIVE + 'http_archive(name = "nccl_archive", sha256 = "1")',
            "BUILD": user_of("@local_config_nccl//:nccl"),
        },
        "WORKSPACE",
    ),
    "library_of_a_known_library": (
        {
            "WORKSPACE": ARCHIVE + 'http_archive(name = "gmp", sha256 = "1")',
            "BUILD": user_of("@mpfr"),
        },
        "WORKSPACE",
    ),
    "alias_in_bazel_tools": (
        {
            "MODULE.bazel": 'bazel_dep(name = "rules_shell", version = "1")',
            "BUILD": user_of("@bazel_tools//tools/bash/runfiles"),
        },
        "MODULE.bazel",
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_selects_the_one_user(tmp_path, name):
    files, path = CASES[name]
    assert Scenario(tmp_path / "repo", BASE | files).edit(path, "1", "2").tests() == {"t"}


def test_a_rule_that_links_a_readable_folder_adds_no_guess(tmp_path):
    files = {
        "WORKSPACE": 'load("//:r.bzl", "r")\nr(name = "made", path = "lib")',
        "r.bzl": "def _impl(ctx):\n    ctx.workspace_root.get_child(ctx.attr.path)\n"
        'r = repository_rule(_impl, attrs = {"path": attr.string()})',
        "BUILD": user_of("@made//:lib") + 'cc_test(name = "u", data = ["@made//:other"])',
    }
    assert Scenario(tmp_path / "repo", BASE | files).edit("lib/f", "1", "2").tests() == {"t"}


def test_a_transition_leads_out_of_the_patterns(tmp_path):
    change = Scenario(tmp_path / "repo", BASE | CASES["transition"][0])
    assert change.edit("lib/f", "1", "2").tests("//:all") == {"t"}


def test_an_edit_beside_an_uncertain_target_leaves_it_alone(tmp_path):
    build = ABSENT + 'cc_test(name = "a", args = ["1"])\ncc_test(name = "t", args = ON)'
    change = Scenario(tmp_path / "repo", {"BUILD": build})
    assert change.edit("BUILD", '["1"]', '[\n"2"]').tests() == {"a"}


def test_bazel_is_asked_for_the_tests_of_a_nameless_macro(tmp_path):
    change = Scenario(tmp_path / "repo", BASE | {"p/BUILD": ABSENT + 'their(data = ["//lib"])'})
    assert "//p, and may make tests" in change.edit("lib/f", "1", "2").answer()["notes"][0]
    result = run_cli("-C", change.root, "ci", "--base=HEAD", "--dry-run", "--format=json")
    assert result.json()["plan"]["open_packages"] == ["//p"]


def test_a_tool_that_many_repositories_share_is_read_once(tmp_path, monkeypatch):
    rule = 'r = repository_rule(lambda ctx: ctx.execute([ctx.path(Label("//:tool.jar"))]))'
    files = {
        "WORKSPACE": 'load("//:r.bzl", "r")\n[r(name = "r%d" % i) for i in range(9)]',
        "r.bzl": rule,
        "tool.jar": "PK\0 '@not//a:label'",
    }
    root, paths, read = write_tree(tmp_path, files), [], inputs.read_data
    monkeypatch.setattr(inputs, "read_data", lambda *at: paths.append(at[1]) or read(*at))
    found = inputs.repository_inputs(root, load_externals(open_workspace(root)))
    assert [(each.files, each.labels) for _, each in found] == [({"tool.jar"}, set())] * 9
    assert paths.count("tool.jar") == 1
