"""Changes to sources and BUILD files."""

import pytest

from tests.bzlyard_tests.affected.scenario import Scenario

FILES = {
    "lib/BUILD": """
package(default_visibility = ["//visibility:public"])
cc_library(name = "a", srcs = ["a.cc"], hdrs = glob(["include/**/*.h"]))
cc_library(name = "b", srcs = select({":linux": ["linux.cc"], "//conditions:default": ["b.cc"]}))
config_setting(name = "linux", values = {"cpu": "k8"})
alias(name = "other", actual = ":a")
genrule(name = "gen", srcs = ["table.txt"], outs = ["table.h"], cmd = "cp $< $@")
exports_files(["shared.txt", "deep/file.txt"])
""",
    "app/BUILD": """
cc_test(name = "a_test", deps = ["//lib:other"])
cc_test(name = "b_test", deps = ["//lib:b"])
cc_test(name = "gen_test", srcs = ["//lib:table.h"])
sh_test(name = "data_test", srcs = ["run.sh"], data = ["//lib:shared.txt", "//lib:deep/file.txt"])
cc_test(name = "folder_test", data = ["cases"])
cc_test(name = "manual_test", deps = ["//lib:a"], tags = ["manual"])
""",
    **dict.fromkeys(["lib/a.cc", "lib/b.cc", "lib/linux.cc", "lib/table.txt"], "1"),
    **dict.fromkeys(["lib/shared.txt", "lib/deep/file.txt", "app/run.sh", "app/cases/x/1"], "2"),
    **dict.fromkeys(["lib/include/a.h", "lib/include/sub/b.h", "README.md"], "3"),
}


@pytest.fixture
def change(tmp_path):
    return Scenario(tmp_path / "repo", FILES)


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, set()),
        ({"lib/a.cc": "2"}, {"a_test"}),
        ({"lib/linux.cc": "2"}, {"b_test"}),
        ({"lib/table.txt": "2"}, {"gen_test"}),
        ({"lib/shared.txt": ""}, {"data_test"}),
        ({"lib/a.cc": None}, {"a_test"}),
        ({"lib/include/new.h": ""}, {"a_test"}),
        ({"lib/include/sub/b.h": None}, {"a_test"}),
        ({"lib/include/a.h": None, "lib/include/renamed.h": "3"}, {"a_test"}),
        ({"lib/include/sub/BUILD": ""}, {"a_test"}),
        ({"lib/deep/BUILD": ""}, {"data_test"}),
        ({"app/cases/x/2": ""}, {"folder_test"}),
        ({"README.md": "", "lib/notes.txt": "", "lib/include/a.md": ""}, set()),
        ({"README.md": "", "lib/stray.cc": "", "lib/b.cc": ""}, {"b_test"}),
        ({"lib/BUILD": None, "lib/BUILD.bazel": FILES["lib/BUILD"]}, set()),
        ({"lib/BUILD": None}, {"a_test", "b_test", "gen_test", "data_test"}),
        ({"lib/BUILD": "# Moved.\n" + FILES["lib/BUILD"].replace("\n", "\r\n")}, set()),
        ({"new/BUILD": 'cc_test(name = "new_test")'}, {"new_test"}),
        ({"app/BUILD": None}, set()),
    ],
)
def test_files(change, files, expected):
    assert change.write(files).tests() == expected


def test_what_bazel_will_refuse_is_an_error_only_if_the_change_brings_it(tmp_path):
    files = {"a/BUILD": 'cc_test(name = "a", dep = [])', "b/BUILD": 'cc_test(name = "b")'}
    change = Scenario(tmp_path / "repo", {"MODULE.bazel": "", **files})
    assert change.write({"a/BUILD": f"\n{files['a/BUILD']}"}).tests() == set()
    with pytest.raises(AssertionError, match="b/BUILD:1: the file starts with a byte order mark"):
        change.write({"b/BUILD": f"\ufeff{files['b/BUILD']}"}).tests()


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ('name = "a",', 'name = "a", copts = ["-O3"],', {"a_test"}),
        ('name = "a", srcs = ["a.cc"]', 'srcs = ["//lib:a.cc"], name = "a"', set()),
        ('actual = ":a"', 'actual = ":b"', {"a_test"}),
        ('"k8"', '"arm"', {"b_test"}),
        ("cp $<", "cp -p $<", {"gen_test"}),
        ('["table.h"]', '["renamed.h"]', {"gen_test"}),
        ('name = "b"', 'name = "c"', {"b_test"}),
        ('"shared.txt", ', "", {"data_test"}),
        ('file.txt"]', 'file.txt"], visibility = ["//x:__pkg__"]', {"data_test"}),
        ("visibility:public", "visibility:private", {"a_test", "b_test", "gen_test"}),
        ("package(", 'package(features = ["layering_check"], ', {"a_test", "b_test", "gen_test"}),
    ],
)
def test_build_edits(change, old, new, expected):
    assert change.edit("lib/BUILD", old, new).tests() == expected


def test_removing_a_build_file_gives_its_files_to_the_glob_above(change):
    change.repo.commit({"lib/include/sub/BUILD": ""}, "Split")
    assert change.write({"lib/include/sub/BUILD": None}).tests() == {"a_test"}


def test_executable_bit(change):
    (change.root / "app/run.sh").chmod(0o755)
    assert change.tests() == {"data_test"}


def test_source_that_is_a_link_to_a_changed_file(change):
    (change.root / "lib/b.cc").unlink()
    (change.root / "lib/b.cc").symlink_to("../README.md")
    change.repo.commit({}, "Link")
    assert change.write({"README.md": "new"}).tests() == {"b_test"}


def test_patterns_narrow_the_answer_but_not_the_search(change):
    change.write({"lib/a.cc": "2", "lib/b.cc": "2"})
    assert change.answer("//app:b_test")["targets"] == ["//app:b_test"]
    assert change.tests("//app/...", "-//app:b_test") == {"a_test"}


def test_pattern_that_names_a_new_package(change):
    change.write({"new/BUILD": 'cc_test(name = "new_test")'})
    assert change.tests("//new:new_test", "//app:all") == {"new_test"}


def test_manual_tests_run_only_when_named_or_in_a_suite(change):
    change.repo.commit(
        {"suite/BUILD": 'test_suite(name = "s", tests = ["//app:manual_test"])'}, "Suite"
    )
    change.write({"lib/a.cc": "2"})
    assert change.tests("//app:all") == {"a_test"}
    assert change.tests("//app:manual_test") == {"manual_test"}
    assert change.tests("//suite:all") == {"manual_test"}


GROUPS = {
    "acl/BUILD": """
package_group(name = "inner", packages = ["//app"])
package_group(name = "outer", includes = [":inner"])
""",
    "lib/BUILD": """
package(default_visibility = ["//acl:inner"])
cc_library(name = "default")
cc_library(name = "gated", visibility = ["//acl:outer"])
cc_library(name = "open", visibility = ["//visibility:public"])
exports_files(["file"], visibility = ["//acl:inner"])
""",
    "app/BUILD": '[cc_test(name = n, data = ["//lib:" + n])'
    ' for n in ["default", "gated", "open", "file"]]',
    "lib/file": "",
}


def test_package_group_selects_what_it_gates(tmp_path):
    change = Scenario(tmp_path / "repo", GROUPS).edit("acl/BUILD", "//app", "//elsewhere")
    assert change.tests("//app:all") == {"default", "gated", "file"}


def test_vendored_repository(tmp_path):
    files = {
        "WORKSPACE": 'local_repository(name = "tsl", path = "third_party/tsl")',
        ".bazelignore": "third_party/tsl",
        "third_party/tsl/WORKSPACE": "",
        "third_party/tsl/BUILD": 'cc_library(name = "a", srcs = glob(["a*"]))\n'
        'cc_library(name = "b")',
        "third_party/tsl/a.cc": "",
        "BUILD": '[cc_test(name = n, deps = ["@tsl//:" + n]) for n in ["a", "b"]]',
    }
    change = Scenario(tmp_path / "repo", files)
    assert change.write({"third_party/tsl/a.cc": "1"}).tests() == {"a"}
    assert change.write({"third_party/tsl/a.cc": None}).tests() == {"a"}


UNCERTAIN = {
    "odd/BUILD": """
load("@absent//:defs.bzl", "odd_library", "odd_test")
odd_library(name = "odd")
odd_test(name = "odd_test", deps = ["//lib"])
""",
    "lib/BUILD": 'cc_library(name = "lib", srcs = ["lib.cc"])',
    "app/BUILD": 'cc_test(name = "user", deps = ["//odd:odd_extra"])\ncc_test(name = "plain")',
    **dict.fromkeys(["odd/data.txt", "lib/lib.cc", "README"], ""),
}


def test_uncertain_target_may_read_any_file_of_its_package(tmp_path):
    change = Scenario(tmp_path / "repo", UNCERTAIN).write({"odd/data.txt": "1"})
    assert change.tests() == {"odd_test", "user"}
    assert "uncertain" in change.answer()["notes"][0]


def test_ignored_paths_select_nothing(tmp_path):
    config = {"bzlyard.yaml": "version: 1\naffected: {ignore: ['*.txt']}"}
    change = Scenario(tmp_path / "repo", UNCERTAIN | config).write({"odd/data.txt": "1"})
    assert change.tests() == set()


def test_uncertain_target_follows_its_arguments(tmp_path):
    change = Scenario(tmp_path / "repo", UNCERTAIN).write({"lib/lib.cc": "1"})
    assert {"odd_test"} <= change.tests() <= {"odd_test", "user"}


def test_uncertain_targets_can_be_selected_always(tmp_path):
    config = {"bzlyard.yaml": "version: 1\naffected: {uncertain: always}"}
    change = Scenario(tmp_path / "repo", UNCERTAIN | config).write({"README": "1"})
    assert change.tests() == {"odd_test", "user"}
