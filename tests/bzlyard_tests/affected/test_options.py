"""What .bazelrc and a run's flags bring into a selection, and what they leave out."""

import pytest

from tests.bzlyard_tests.affected.scenario import Scenario
from tests.support.cli import run_cli

ASPECT = """
def _check(target, ctx):
    return [1]  # 3
lint = aspect(_check, attrs = {"_tool": attr.label(default = "//f:b")})
unused = 4
"""
FILES = {
    "BUILD": 'cc_test(name = "t")\ncc_test(name = "user", data = ["@lib//:a"])',
    "f/BUILD": 'filegroup(name = "b", srcs = ["b.txt"])\n'
    'label_flag(name = "f", build_setting_default = "//:t")',
    "f/b.txt": "1",
    "f/aspect.bzl": ASPECT,
}


def scenario(tmp_path, rc, files=None):
    return Scenario(tmp_path / "repo", FILES | {".bazelrc": rc} | (files or {}))


@pytest.mark.parametrize(
    ("option", "path", "old", "new"),
    [
        ("--//f=f:b", "f/b.txt", "1", "2"),
        ("--flag_alias=short=//f --short=f:b.txt", "f/b.txt", "1", "2"),
        ("--//f=t", "BUILD", 'name = "t"', 'name = "t", args = ["x"]'),
        ("--platforms f:b", "f/b.txt", "1", "2"),
        ("--//f=:t", "f/BUILD", 'name = "f"', 'name = "renamed"'),
        ("--aspects=//f:aspect.bzl%lint", "f/aspect.bzl", "1", "2"),
        ("--aspects f:aspect.bzl%lint", "f/b.txt", "1", "2"),
    ],
)
def test_what_an_option_names_selects_everything(tmp_path, option, path, old, new):
    assert scenario(tmp_path, f"build {option}").edit(path, old, new).answer()["everything"]


def test_code_beside_an_aspect_selects_nothing(tmp_path):
    change = scenario(tmp_path, "build --aspects=//f:aspect.bzl%lint")
    assert change.edit("f/aspect.bzl", "3", "5").edit("f/aspect.bzl", "4", "6").tests() == set()


def test_a_line_counts_only_for_the_configs_in_use(tmp_path):
    rc = """
common --enable_platform_specific_config
build:asan --copt=1
build:ci --config=asan
build:windows --copt=1
coverage --copt=1
"""
    change = scenario(tmp_path, rc).edit(".bazelrc", "=1", "=2")
    answer = change.answer()
    assert answer["tests"] == []
    assert "--config=asan" in answer["notes"][0]
    assert change.answer("--", "--config=ci")["everything"]
    plan = ("-C", change.root, "ci", "--base=HEAD", "--dry-run", "--no-checks", "--format=json")
    assert run_cli(*plan).json()["tests"] == []
    assert run_cli(*plan, "--", "--config=ci").json()["plan"]["everything"]


def test_with_no_job_named_the_configs_of_every_job_count(tmp_path):
    jobs = {"ci/jobs.yaml": "version: 1\njobs: {plain: {}, asan: {configs: [asan]}}"}
    change = scenario(tmp_path, "build:asan --copt=1", jobs).edit(".bazelrc", "=1", "=2")
    assert change.answer()["everything"]
    assert change.answer("--job=asan")["everything"]
    assert change.tests("--job=plain") == set()


def test_a_line_for_this_operating_system_counts(tmp_path):
    rc = "common --enable_platform_specific_config\nbuild:linux --copt=1\nbuild:macos --copt=1"
    assert scenario(tmp_path, rc).edit(".bazelrc", "=1", "=2").answer()["everything"]


@pytest.mark.parametrize(
    ("flag", "path"),
    [
        ("--override_module=lib=%workspace%/own", "own/a"),
        ("--override_repository=lib+=own", "own/a"),
        ("--registry=file://%workspace%/reg", "reg/modules/lib/1/patches/x.patch"),
        ("--registry=file://%workspace%/reg", "reg/src/lib/a"),
        ("--vendor_dir=vendor", "vendor/lib~/a"),
    ],
)
def test_a_flag_puts_a_repository_into_the_checkout(tmp_path, flag, path):
    files = {
        "MODULE.bazel": 'bazel_dep(name = "lib", version = "1")',
        "reg/bazel_registry.json": '{"module_base_path": "src"}',
        "reg/modules/lib/1/source.json": '{"type": "local_path", "path": "lib"}',
        path: "1",
    }
    assert scenario(tmp_path, "", files).edit(path, "1", "2").tests("--", flag) == {"user"}


def test_what_the_status_script_reads_selects_what_is_stamped(tmp_path):
    files = {
        "tools/status.sh": '#!/bin/sh\n. "$(dirname "$0")/common.sh"',
        "tools/common.sh": '#!/bin/sh\necho "STABLE_V $(cat "$ROOT/meta/VERSION")"',
        "meta/VERSION": "1",
        "other.txt": "1",
        "s/r.bzl": "r = rule(lambda ctx: [DefaultInfo(files = depset([ctx.info_file]))])",
        "s/BUILD": """
load(":r.bzl", "r")
r(name = "r")
genrule(name = "g", outs = ["o"], stamp = 1, cmd = "")
cc_binary(name = "b")
[cc_test(name = name + "_test", data = [name]) for name in ("r", "g", "b")]
""",
    }
    change = scenario(tmp_path, "build --workspace_status_command=tools/status.sh", files)
    assert change.edit("other.txt", "1", "2").tests() == set()
    assert change.edit("meta/VERSION", "1", "2").tests() == {"r_test", "g_test"}
    assert change.tests("--", "--stamp") == {"r_test", "g_test", "b_test"}
