"""What is selected on a guess, what is left out, and what the answer says of both."""

import pytest

from bzlyard.base.workspace import open_workspace
from bzlyard.ci.selection import compare
from tests.bzlyard_tests.affected.scenario import Scenario
from tests.support.cli import run_cli

ABSENT = 'load("@absent//:defs.bzl", "their")\n'
LIB = {"lib/BUILD": 'filegroup(name = "lib", srcs = ["f"])', "lib/f": "1"}
PROFILED = {
    "BUILD": """
load("@local_config_cuda//cuda:build_defs.bzl", "if_cuda_is_configured")
cc_test(name = "t", data = if_cuda_is_configured([], ["//lib"]))
cc_test(name = "u", args = if_cuda_is_configured([], ["old"]))
[cc_test(name = name, data = ["//lib"]) for name in if_cuda_is_configured([], ["cpu_only"])]
""",
    **LIB,
}


def selection(change, profile=""):
    return compare(open_workspace(change.root, profile=profile), "HEAD").selection


def dry_run(change):
    return run_cli("-C", change.root, "ci", "--base=HEAD", "--dry-run", "--format=json")


def test_with_no_profile_named_a_file_counts_under_each(tmp_path):
    change = Scenario(tmp_path / "repo", PROFILED).edit("lib/f", "1", "2")
    assert change.answer()["guesses"] == dict.fromkeys(["//:cpu_only", "//:t"], "another profile")
    assert [test["label"] for test in dry_run(change).json()["tests"]] == ["//:cpu_only", "//:t"]
    assert change.tests("--profile=cuda") == set()


def test_an_edit_for_another_profile_is_a_seed_even_if_one_is_named(tmp_path):
    change = Scenario(tmp_path / "repo", PROFILED).edit("BUILD", "old", "new")
    assert change.tests() == {"u"}
    named = selection(change, "cuda")
    assert (named.tests, list(named.seeds.targets)) == ((), ["//:u"])


def test_an_edge_makes_a_guess_sure_and_an_edit_is_a_seed_whatever_reaches_it_first(tmp_path):
    build = """
their(name = "made")
cc_test(name = "sure", srcs = ["f"], data = [":made"], args = ["old"])
cc_test(name = "guessed", data = [":made"])
"""
    change = Scenario(tmp_path / "repo", {"p/BUILD": ABSENT + build, "p/f": "1"})
    found = selection(change.edit("p/f", "1", "2").edit("p/BUILD", "old", "new"))
    assert found.tests == ("//p:guessed", "//p:sure")
    assert set(found.guesses) == {"//p:guessed", "//p:made"}
    assert (list(found.seeds.targets), list(found.seeds.packages)) == (["//p:sure"], ["//p"])


def test_irrelevant_edits_select_nothing_and_are_listed(tmp_path):
    files = {
        "BUILD": ABSENT + 'load(":m.bzl", "X")\ntheir(name = "w")\nexports_files(["README.md"])',
        "t/BUILD": ABSENT + 'their(name = "x")\ncc_test(name = "t", data = ["//:w", "//:y", ":x"])',
        "MODULE.bazel": 'bazel_dep(name = "absent", version = "1")\nfail("unread")\n',
        "REPO.bazel": "repo(features = [])\n",
        "m.bzl": "X = 1\n",
    }
    change = Scenario(tmp_path / "repo", files)
    unread = [".github/workflows/ci.yml", "README.md", "docs/a.rst", "scripts/x.sh", "t/README"]
    change.write(dict.fromkeys(unread, "new"))
    change.write({path: f"# Why.\n{text}" for path, text in files.items()})
    answer = change.answer()
    assert (answer["tests"], answer["unaccounted"]) == ([], unread)
    stderr = change.run().stderr
    assert "nothing in the graph reads .github/workflows/ci.yml, README.md" in stderr
    assert "Bazel may add tests: it can read @absent" in stderr


@pytest.mark.parametrize(
    ("arguments", "path"),
    [("", "top.py"), ('exts = ["md"]', "docs/a.md"), ('folder = "cases"', "cases/deep/x")],
)
def test_an_absent_macro_may_read_what_its_arguments_point_at(tmp_path, arguments, path):
    build = ABSENT + f'their(name = "w", {arguments})\ncc_test(name = "t", data = [":w"])'
    assert Scenario(tmp_path / "repo", {"BUILD": build}).write({path: ""}).tests() == {"t"}


def test_a_checkout_that_shows_everything_has_no_blind_spots(tmp_path):
    files = {"BUILD": 'cc_test(name = "t", data = glob(["data/*"]))', "data/a": "", "data/b": ""}
    answer = Scenario(tmp_path / "repo", files).write({"data/a": None, "stray": ""}).answer()
    assert (answer["unaccounted"], answer["blind_spots"], answer["guesses"]) == (["stray"], [], {})


def test_a_test_tagged_external_is_selected_by_any_change(tmp_path):
    build = 'cc_test(name = "scan", tags = ["external"])\ncc_test(name = "t", data = [":scan"])'
    assert Scenario(tmp_path / "repo", {"BUILD": build}).write({"x.md": ""}).tests() == {"scan"}


def test_tests_that_no_platform_can_build_are_left_out(tmp_path):
    build = """
load("@local_config_cuda//cuda:build_defs.bzl", "if_cuda_is_configured")
NEVER = ["@platforms//:incompatible"]
cc_library(name = "parked", target_compatible_with = NEVER)
[cc_test(name = name, srcs = ["t.cc"], target_compatible_with = needs, deps = deps)
 for name, needs, deps in [
    ("direct", NEVER, []),
    ("indirect", [], [":parked"]),
    ("by_select", select({"//c": NEVER, "//conditions:default": []}), []),
    ("by_dep", [], select({"//c": [":parked"], "//conditions:default": []})),
    ("by_profile", if_cuda_is_configured(NEVER), []),
]]
"""
    change = Scenario(tmp_path / "repo", {"BUILD": build}).write({"t.cc": ""})
    assert change.tests() == {"by_select", "by_dep", "by_profile"}


@pytest.fixture
def broken(tmp_path):
    files = {
        "old/BUILD": 'load("//:m.bzl", "m")\nm()\nfilegroup(name = "x", srcs = ["//lib"])',
        "old/x.txt": "1",
        "m.bzl": 'def m():\n    fail("no")\n',
        "BUILD": 'cc_test(name = "t", data = ["//old:x"])\ncc_test(name = "u", srcs = ["u.cc"])',
    }
    return Scenario(tmp_path / "repo", files | LIB)


def test_a_package_that_was_as_broken_before_is_a_note(broken):
    broken.write({"u.cc": "", "old/README.md": ""}).edit("m.bzl", "def", "# Moved down.\ndef")
    answer = broken.answer()
    assert (answer["tests"], list(answer["already_broken"])) == (["//:u"], ["//old"])
    assert "//old did not load at the merge base either" in answer["notes"][0]
    assert dry_run(broken).code == 0
    assert broken.run("//old:all").code == 2


def test_what_a_broken_package_names_still_reaches_its_users(broken):
    assert broken.edit("lib/f", "1", "2").answer()["guesses"] == {
        "//:t": "a package that does not load"
    }


@pytest.mark.parametrize(
    ("path", "old", "new"),
    [("old/x.txt", "1", "2"), ("old/BUILD", '"x"', '"y"'), ("m.bzl", "m()", "m(a = 1)")],
)
def test_a_broken_package_whose_inputs_change_is_an_error(broken, path, old, new):
    assert broken.edit(path, old, new).run().code == 2


@pytest.mark.parametrize(("version", "expected"), [("1.5.7.bcr.9", set()), ("99.0", {"t"})])
def test_a_release_newer_than_the_table_may_use_anything(tmp_path, version, expected):
    module = f'bazel_dep(name = "zstd", version = "{version}")\n'
    module += 'bazel_dep(name = "re2", version = "2024-07-02")'
    files = {"MODULE.bazel": module, "BUILD": 'cc_test(name = "t", deps = ["@zstd"])'}
    assert Scenario(tmp_path / "repo", files).edit("MODULE.bazel", "07", "08").tests() == expected


def test_documentation_does_not_follow_a_branch_that_the_flags_rule_out(tmp_path):
    build = """
load(":flag.bzl", "string_flag")
string_flag(name = "mode", build_setting_default = "source")
config_setting(name = "packaged", flag_values = {":mode": "wheel"})
filegroup(name = "wheel", srcs = ["README.md", "z.py"])
cc_test(name = "t", data = select({":packaged": [":wheel"], "//conditions:default": []}))
cc_test(name = "wheel_test", data = [":wheel"])
"""
    flag = "string_flag = rule(lambda ctx: [], build_setting = config.string(flag = True))"
    change = Scenario(tmp_path / "repo", {"BUILD": build, "flag.bzl": flag})
    assert change.write({"README.md": ""}).tests() == {"wheel_test"}
    assert change.tests("--", "--//:mode=wheel") == {"t", "wheel_test"}
    assert change.write({"z.py": ""}).tests() == {"t", "wheel_test"}
