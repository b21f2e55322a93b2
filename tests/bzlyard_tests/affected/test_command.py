"""Output, failures, and the changes that select everything."""

import os

import pytest

from tests.bzlyard_tests.affected.scenario import Scenario
from tests.support.cli import run_cli
from tests.support.repos import git_repo

FILES = {
    "MODULE.bazel": 'register_toolchains("//toolchains:all")',
    ".bazelrc": "build --copt=-O2\nimport %workspace%/ci.rc\ntry-import %workspace%/user.rc\n",
    "ci.rc": "test:ci --run_under=//ci:wrap --workspace_status_command=ci/status.sh\n"
    "build --//lib:flag=1\n",
    ".bazelversion": "7.7.1\n",
    "ci/BUILD": 'sh_binary(name = "wrap", srcs = ["wrap.sh"])',
    "toolchains/BUILD": 'toolchain(name = "t", toolchain = ":cc", toolchain_type = ":type")\n'
    'filegroup(name = "cc", srcs = ["cc.sh"])\nfilegroup(name = "docs", srcs = ["docs.md"])',
    "lib/BUILD": 'cc_library(name = "lib", srcs = ["lib.cc"])\nfilegroup(name = "flag")',
    "app/BUILD": 'cc_test(name = "a", deps = ["//lib"])\ncc_test(name = "b", tags = ["smoke"])',
    "bzlyard.yaml": "version: 1\naffected: {everything: [docker/*]}",
    **dict.fromkeys(["lib/lib.cc", "ci/wrap.sh", "toolchains/cc.sh", "toolchains/docs.md"], ""),
}


@pytest.fixture
def change(tmp_path):
    return Scenario(tmp_path / "repo", FILES)


@pytest.mark.parametrize(
    "files",
    [
        {".bazelrc": ""},
        {"ci.rc": "test --test_env=A"},
        {"user.rc": "common --config=ci"},
        {".bazelversion": "8.0.0"},
        {"REPO.bazel": 'repo(features = ["x"])'},
        {"MODULE.bazel": ""},
        {"WORKSPACE": 'workspace(name = "renamed")'},
        {"ci/wrap.sh": "1"},
        {"ci/status.sh": "1"},
        {"toolchains/cc.sh": "1"},
        {"docker/Dockerfile": ""},
    ],
    ids=lambda files: next(iter(files)),
)
def test_everything(change, files):
    answer = change.write(files).answer("//app/...")
    assert answer["everything"]
    assert answer["tests"] == ["//app:a", "//app:b"]
    assert answer["notes"][0].startswith("selected everything: ")
    assert answer["chains"]["//app:b"][-1] == "//app:b"


@pytest.mark.parametrize(
    "files",
    [
        {".bazelrc": "# Why.\r\nquery --x\r\n" + FILES[".bazelrc"].replace(" --", " \\\r\n  --")},
        {".bazelversion": "7.7.1"},
        {"toolchains/docs.md": "1"},
        {"lib/BUILD": FILES["lib/BUILD"].replace('"flag"', '"flag", tags = ["x"]')},
    ],
    ids=lambda files: next(iter(files)),
)
def test_nothing(change, files):
    assert change.write(files).tests() == set()


def test_patterns_and_flags_after_two_dashes(change):
    change.write({".bazelversion": "8.0.0"})
    assert change.answer("--", "//app/...", "-c", "opt", "-app:a")["tests"] == ["//app:b"]


def test_always_tags(change):
    change.write({"bzlyard.yaml": "version: 1\naffected: {always_tags: [smoke]}"})
    assert change.tests() == {"b"}


def test_text_output(change):
    change.write({"lib/lib.cc": "1"})
    assert change.run().stdout == "//app:a\n"
    assert change.run("--targets").stdout == "//app:a\n//lib:lib\n"
    assert change.run("--why").stdout.splitlines() == [
        "//app:a",
        "  lib/lib.cc changed",
        "  -> //lib:lib.cc",
        "  -> //lib:lib",
        "  -> //app:a",
    ]


def test_compares_with_the_merge_base(change):
    change.repo.git("branch", "topic")
    change.repo.commit({".bazelrc": ""}, "Only on main")
    change.repo.git("checkout", "-q", "topic")
    change.repo.commit({"lib/lib.cc": "1"}, "On the branch")
    assert change.tests(base="main") == {"a"}


def test_workspace_in_a_subfolder(tmp_path):
    repo = git_repo(tmp_path / "repo", {f"ws/{path}": text for path, text in FILES.items()})
    repo.write(
        {"ws/lib/BUILD": FILES["lib/BUILD"].replace("lib.cc", "x.cc"), ".bazelrc": "build x"}
    )
    assert run_cli("-C", repo.root / "ws/app", "affected", "--base", "HEAD").stdout == "//app:a\n"


def test_name_that_is_not_utf8(change):
    (change.root / "lib/caf\udce9.txt").write_text("")
    assert change.answer()["everything"]


@pytest.mark.parametrize(
    ("files", "base", "message"),
    [
        ({}, "mian", "did you mean main?"),
        ({}, "--output=x", "git knows no commit"),
        ({"app/BUILD": "cc_test("}, "HEAD", "app/BUILD:1"),
        ({"bzlyard.yaml": "version: 1\naffected: {typo: 1}"}, "HEAD", "bzlyard.yaml:2"),
    ],
)
def test_failure_never_looks_like_no_tests(change, files, base, message):
    text = change.write(files).run(base=base)
    assert (text.code, text.stdout) == (2, "//bzlyard-affected-failed::see-stderr\n")
    assert message in text.stderr
    as_json = change.run("--format", "json", base=base)
    assert as_json.code == 2
    assert "error" in as_json.json()
    assert "tests" not in as_json.json()


def test_mended_package_is_selected(change):
    change.repo.commit({"lib/BUILD": "broken("}, "Break")
    assert change.write({"lib/BUILD": FILES["lib/BUILD"]}).tests() == {"a"}


def test_broken_package_outside_the_patterns_selects_its_users(change):
    change.repo.commit({"lib/BUILD": "broken("}, "Break")
    answer = change.write({"lib/lib.cc": "1"}).answer("//app/...")
    assert answer["tests"] == ["//app:a"]
    assert "//lib" in answer["notes"][0]


@pytest.mark.parametrize("command", ["affected", "ci --dry-run", "deps check"])
def test_a_sparse_checkout_is_named_as_the_cause_of_an_absent_package(change, command):
    change.repo.git("sparse-checkout", "set", "lib")
    result = run_cli("-C", change.root, *command.split(), "--base=HEAD", "//app/...")
    assert result.code == 2
    assert "a sparse checkout hides this package" in result.stderr


def test_what_bazel_query_writes_is_no_part_of_the_change(tmp_path, monkeypatch):
    change = Scenario(tmp_path / "repo", {"MODULE.bazel": "", "MODULE.bazel.lock": "{}"})
    os.utime(change.root / "MODULE.bazel.lock", (1, 1))  # Only its contents can now clear it.
    (bazel := tmp_path / "bazel").write_text("#!/bin/sh\necho >> MODULE.bazel.lock\n")
    bazel.chmod(0o755)
    monkeypatch.setenv("BZLYARD_BAZEL", str(bazel))
    assert change.answer("--loader=bazel")["changed"] == []
