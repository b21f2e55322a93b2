import subprocess

import pytest

from tests.bzlyard_tests.history.runs import open_store, record, result, run
from tests.support.cli import run_cli
from tests.support.trees import write_tree

KERNEL = {"WORKSPACE": "", "k/BUILD": 'cc_library(name = "k", tags = ["gpu"])\n'}
MACROS = """\
def both(name, tags = [], deps = []):
    native.cc_test(name = name + "_cpu", tags = tags)
    native.cc_test(name = name + "_gpu", tags = tags, deps = deps)

def helped(name, tags = [], deps = []):
    native.filegroup(name = name + "_files", tags = tags)
    native.cc_test(name = name, tags = tags, deps = deps)

def deaf(name, tags = [], deps = []):
    native.cc_test(name = name, deps = deps)

def strict(name, deps = []):
    native.cc_test(name = name, deps = deps)
"""
LOAD = 'load(":m.bzl", "both", "deaf", "helped", "strict")\n'


def fix(root, *args):
    return run_cli("-C", root, "pools", "fix", *args)


def test_a_tag_climbs_to_every_dependent_and_the_file_keeps_its_style(tmp_path):
    before = """\
COMMON = ["x"]

cc_library(
    name = "a",
    deps = ["//k"],
)

cc_library(
    name = "b",
    tags = [
        'apple',  # Keep.
        'manaul',
    ],
    deps = [":a"],
)

cc_library(
    name = "c",
    tags = COMMON,
    deps = [":b"],
)
""".replace("\n", "\r\n")
    after = (
        before.replace('"a",\r\n', '"a",\r\n    tags = ["gpu"],\r\n', 1)
        .replace("'manaul'", "'gpu',\r\n        'manual'")
        .replace("= COMMON", '= COMMON + ["gpu"]')
    )
    write_tree(tmp_path, KERNEL | {"p/BUILD": before.encode()})
    diff = fix(tmp_path, "--diff")
    assert (diff.code, (tmp_path / "p/BUILD").read_bytes()) == (3, before.encode())
    assert '+    tags = COMMON + ["gpu"],' in diff.stdout
    done = fix(tmp_path, "--format=json")
    assert (done.code, len(done.json()["fixed"]), done.json()["files"]) == (0, 4, ["p/BUILD"])
    assert (tmp_path / "p/BUILD").read_bytes() == after.encode()
    assert run_cli("-C", tmp_path, "pools", "check").code == 0


def test_a_device_user_gets_its_vendors_tag_and_buildifier_agrees(tmp_path):
    build = """\
cc_library(name = "driver")

cc_test(
    name = "amd",
    tags = ["rocm-only"],
    deps = [":driver"],
)

cc_test(
    name = "any",
    srcs = ["any.cc"],
    deps = [":driver"],
)
"""
    policy = "version: 1\npools: {default: {gpus: 0}, gpu: {properties: {Pool: g}, gpus: 1}}\n"
    policy += "device_libraries: [//:driver]\n"
    write_tree(tmp_path, {"WORKSPACE": "", "BUILD": build, "rbe/pools.yaml": policy})
    done = fix(tmp_path, "--format=json").json()
    assert [f["add_tags"] for f in done["fixed"]] == [["requires-gpu-amd"], ["requires-gpu"]]
    assert "exec_properties" in done["left"][0]["finding"]["message"]
    subprocess.run(["buildifier", "-mode=check", tmp_path / "BUILD"], check=True)


@pytest.mark.parametrize(
    ("call", "reason"),
    [
        ('helped(name = "t", deps = ["//k"])', None),
        ('cc_test(name = "t", tags = ["manual", "manaul"])', None),
        ('test_suite(name = "t", tags = ["-multi-gpu"])', None),
        ('cc_test(name = "t", deps = ["//k"], tags = ["a"] if True else [])', None),
        ('cc_test(name = "t", deps = ["//k"], tags = [t for t in ["a"]])', None),
        ('both(name = "t", deps = ["//k"])', "also makes //p:t_cpu"),
        ('[cc_library(name = n, deps = d) for n, d in [("a", ["//k"]), ("b", [])]]', "also makes"),
        ('deaf(name = "t", deps = ["//k"])', "does not pass `tags` on"),
        ('strict(name = "t", deps = ["//k"])', "would not load"),
        ('cc_test(name = "t", **{"deps": ["//k"]})', "arguments from `**`"),
        ('T = ["manaul"]\ncc_test(name = "t", tags = T)', "comes from a variable"),
        ('cc_test(name = "t", tags = ["requires-gpu-amd", "requires-gpu-nvida"])', "vendors"),
    ],
)
def test_an_edit_is_made_only_if_it_does_just_what_was_asked(tmp_path, call, reason):
    write_tree(tmp_path, KERNEL | {"p/m.bzl": MACROS, "p/BUILD": f"{LOAD}{call}\n"})
    done = fix(tmp_path, "--format=json").json()
    assert ((tmp_path / "p/BUILD").read_text() == f"{LOAD}{call}\n") == bool(reason)
    if reason:
        assert any(reason in left["reason"] for left in done["left"])
    else:
        assert done["left"] == []


def test_a_gpu_test_that_the_history_shows_to_skip_gets_its_tag_and_is_no_waste(tmp_path):
    build = """\
ON_GPU = {"test.Pool": "gpu"}
cc_library(name = "cuda", tags = ["cuda-only"])
cc_test(name = "amd", tags = ["gpu", "rocm-only"], exec_properties = ON_GPU)
cc_test(name = "by_dep", tags = ["gpu"], data = [":cuda"], exec_properties = ON_GPU)
cc_test(name = "emitter", tags = ["gpu"], exec_properties = ON_GPU)
cc_test(name = "windows_only")
"""
    write_tree(tmp_path, {"WORKSPACE": "", "BUILD": build})
    skipping = (
        result(f"//:{name}", all_skipped=True) for name in ("amd", "by_dep", "windows_only")
    )
    record(open_store(tmp_path / "h"), run("c", result("//:emitter"), *skipping))
    found = run_cli("-C", tmp_path, "pools", "check", "--history=h", "--format=json").json()
    assert [(f["label"], f["code"], f.get("add_tags")) for f in found["findings"]] == [
        ("//:amd", "skipped-without-gpu", ["requires-gpu-amd"]),
        ("//:by_dep", "skipped-without-gpu", ["requires-gpu-nvidia"]),
        ("//:emitter", "wasted-gpu", None),
    ]
    left = fix(tmp_path, "--history=h", "--format=json").json()["left"]
    assert [each["finding"]["label"] for each in left] == ["//:emitter"]
