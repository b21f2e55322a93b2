import json
import subprocess

import pytest
import yaml

from tests.support.cli import run_cli
from tests.support.trees import write_tree

POLICY = """\
version: 1
platform:
  properties: {container-image: "docker://x/y:1"}
  constraints: ["@platforms//os:linux", "@platforms//cpu:x86_64"]
pools:
  big: {properties: {Pool: gpu, cards: "8"}, gpus: 8}
  default: {properties: {Pool: cpu}}
  g+: {properties: {Pool: 'a"b: #c'}, gpus: 1}
"""
IMAGE = {"container-image": "docker://x/y:1"}


@pytest.fixture
def root(tmp_path):
    return write_tree(tmp_path, {"WORKSPACE": "", "rbe/pools.yaml": POLICY})


def generate(root, *args):
    return run_cli("-C", root, "pools", "generate", *args)


def read(root, name):
    return list(yaml.load_all((root / "rbe/remote" / name).read_text(), yaml.BaseLoader))


def test_each_service_gets_the_properties_that_its_actions_arrive_with(root):
    assert generate(root).code == 0
    odd = {"Pool": 'a"b: #c', **IMAGE}
    assert read(root, "buildbuddy.yaml")[0]["pools"]["g+"] == {
        "environment": {"MY_POOL": odd["Pool"]},
        "properties": odd,
    }
    assert read(root, "engflow.yaml")[0]["pools"]["default"]["pool"] == "cpu"
    # The Jsonnet is kept so plain that it is YAML too.
    barn = read(root, "buildbarn.libsonnet")[0]["big"]["properties"]
    assert [pair["name"] for pair in barn] == ["Pool", "cards", "container-image"]
    server, *workers = read(root, "buildfarm.yaml")
    queues = server["backplane"]["queues"]
    assert [queue["name"] for queue in queues] == ["big", "g+", "default"]
    assert [worker["backplane"]["queues"] for worker in workers] == [[queue] for queue in queues]
    grid = read(root, "buildgrid.yaml")[0]["property-set"]
    assert [entry["label"] for entry in grid["property-labels"]] == ["default", "g.plus.", "big"]
    assert dict(grid["property-labels"][1]["properties"]) == odd | {"bzlyard-pool": "g+"}
    assert "container-image" not in grid["wildcard-property-keys"]


@pytest.mark.parametrize("policy", [POLICY, "version: 1\n"])
def test_the_platform_passes_buildifier(root, policy):
    write_tree(root, {"rbe/pools.yaml": policy})
    generate(root)
    platform = root / "rbe/remote/BUILD.bazel"
    subprocess.run(["buildifier", "-mode=check", "-lint=warn", platform], check=True)
    assert ('"Pool": "cpu"' in platform.read_text()) == (policy == POLICY)


def test_pools_that_differ_in_no_pool_name_get_a_warning(root):
    assert "warning" not in generate(root).stderr
    write_tree(root, {"rbe/pools.yaml": POLICY.replace("Pool: gpu, ", "")})
    assert "does not tell these pools apart: big, default" in generate(root).stderr


def test_a_changed_file_is_stale_and_a_deleted_one_only_on_request(root):
    generate(root)
    write_tree(root, {"rbe/remote/engflow.yaml": None})
    assert run_cli("-C", root, "pools", "check").code == 0
    assert "engflow.yaml is missing" in generate(root, "--check").stdout
    write_tree(root, {"rbe/pools.yaml": POLICY.replace("y:1", "y:2")})
    assert "rbe/remote/BUILD.bazel:" in run_cli("-C", root, "pools", "check").stdout


@pytest.mark.parametrize("name", ["BUILD", "BUILD.bazel", "bazelrc"])
def test_a_file_of_the_users_stops_all_writing(root, name):
    write_tree(root, {f"rbe/remote/{name}": "# Mine.\n"})
    result = generate(root)
    assert (result.code, f"rbe/remote/{name}:1" in result.stderr) == (2, True)
    assert not (root / "rbe/pools.bzl").exists()


@pytest.mark.parametrize(
    ("platform", "error"),
    [
        ("{properties: {Pool: x}}", "give 'Pool' to a pool"),
        ("{properties: {cores: 010}}", "put it in quotes"),
        ("{constraints: [linux]}", "no absolute label"),
        ("{image: x}", "unknown field"),
    ],
)
def test_a_bad_platform_is_refused(root, platform, error):
    write_tree(root, {"rbe/pools.yaml": f"version: 1\nplatform: {platform}\n"})
    result = generate(root)
    assert result.code == 2
    assert "rbe/pools.yaml:2: " in result.stderr and error in result.stderr


def test_on_bazel_9_a_test_runs_on_a_platform_that_names_only_the_os(bazel_workspace):
    policy = POLICY.replace(', "@platforms//cpu:x86_64"', "")
    build = (
        'load("@rules_shell//shell:sh_test.bzl", "sh_test")\nsh_test(name = "t", srcs = ["t.sh"])'
    )
    files = {"rbe/pools.yaml": policy, "BUILD": build, "t.sh": "#!/bin/sh\n"}
    workspace = bazel_workspace(files, major=9)
    generate(workspace.root)
    workspace.write({".bazelrc": "import %workspace%/rbe/remote/bazelrc\n"})
    query = ("aquery", "--config=pools", "--output=jsonproto", "mnemonic(TestRunner, //:t)")
    (action,) = json.loads(workspace.run(*query).stdout)["actions"]
    assert action["executionPlatform"] == "//rbe/remote:platform"
    assert {"key": "container-image", "value": "docker://x/y:1"} in action["executionInfo"]
