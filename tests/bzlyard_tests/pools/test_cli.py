import pytest

from tests.support.cli import run_cli
from tests.support.trees import write_tree

BUILD = """\
cc_test(name = "cpu", tags = ["gpu"], exec_properties = {"test.Pool": "linux_x64_gpu"})
cc_test(name = "one", tags = ["requires-gpu-amd"], exec_properties = {"test.Pool": "gpu"})
cc_test(name = "two", tags = ["manual", "multi_gpu"], exec_properties = {"test.Pool": "multi_gpu"})
cc_library(name = "lib")
"""
POLICY = "version: 1\nrules:\n  - {name: mine, tags: [accel], pool: gpu}\n"


@pytest.fixture
def root(tmp_path):
    suite = 'test_suite(name = "s", tests = ["//a:one", "//a:cpu"], tags = ["-gpu"])'
    return write_tree(tmp_path / "w", {"WORKSPACE": "", "a/BUILD": BUILD, "s/BUILD": suite})


def pools(root, *args):
    return run_cli("-C", root, "pools", *args)


def listed(root, *args):
    rows = pools(root, "list", "--format=json", *args).json()["tests"]
    return [(row["label"], row["pool"], row["rule"]) for row in rows]


def test_list(root):
    cpu, one, two = listed(root)
    assert cpu == ("//a:cpu", "default", "default")
    assert one == ("//a:one", "gpu", "single-gpu")
    assert two == ("//a:two", "multi_gpu", "multi-gpu")
    assert listed(root, "--pool=gpu") == listed(root, "//s") == [one]
    assert pools(root, "list", "//a:cpu").stdout.split() == ["default", "//a:cpu"]
    assert pools(root, "list", "--pool=tpu").code == 2


def test_a_conflict_is_an_error_in_every_command(root):
    write_tree(root, {"b/BUILD": 'cc_test(name = "b", tags = ["multi_gpu", "requires-gpu:1"])'})
    result = pools(root, "list")
    assert result.code == pools(root, "explain", "//b").code == 2
    assert "b/BUILD:1: //b:b: the tags multi_gpu and requires-gpu:1" in result.stderr
    assert listed(root, "//b") == [("//b:b", None, None)]
    assert "conflicting-needs" in pools(root, "check", "//b").stdout


def test_check(root):
    result = pools(root, "check", "--format=json")
    (finding,) = result.json()["findings"]
    assert result.code == 3
    assert finding | {"message": ""} == {
        "code": "wasted-gpu",
        "label": "//a:cpu",
        "location": "a/BUILD:1",
        "message": "",
    }
    assert pools(root, "check", "//a:one").code == 0


def test_a_broken_package_never_looks_clean(root):
    write_tree(root, {"b/BUILD": "cc_test(", "c/BUILD": 'cc_library(name = "c", deps = ["//b"])'})
    for command in (["list"], ["check"], ["explain", "//b"]):
        result = pools(root, *command)
        assert (result.code, "b/BUILD:1" in result.stderr) == (2, True)
    result = pools(root, "check", "//c")
    assert (result.code, "warning" in result.stderr) == (0, True)


@pytest.mark.parametrize("profile", ["cpu", "cuda", "rocm"])
def test_a_dependency_that_only_some_profiles_have_is_conditional(root, profile):
    build = """\
load("@local_config_cuda//cuda:build_defs.bzl", "if_cuda_is_configured")
cc_library(name = "guarded", deps = if_cuda_is_configured(["//k"]))
cc_library(name = "bare", deps = ["//k"])
cc_library(name = "far", deps = [":near"])
alias(name = "near", actual = "//via")
"""
    write_tree(root, {"b/BUILD": build, "k/BUILD": 'cc_library(name = "k", tags = ["cuda-only"])'})
    write_tree(root, {"via/BUILD": 'alias(name = "via", actual = "//k")'})
    result = pools(root, "check", "//b:all", "--profile", profile, "--format=json")
    found = [(finding["label"], finding["dep"]) for finding in result.json()["findings"]]
    assert found == [("//b:bare", "//k:k"), ("//b:far", "//b:near")]


def test_explain(root):
    text = pools(root, "explain", "//a:cpu").stdout
    assert "single-gpu: it needs no GPU" in text
    assert "test.Pool=linux_x64_gpu" in text
    assert "the tag gpu marks GPU code" in text
    write_tree(root, {"rbe/pools.yaml": POLICY, "b/BUILD": 'sh_test(name = "b", tags = ["accel"])'})
    (why,) = pools(root, "explain", "//b", "--format=json").json()["tests"]
    assert (why["pool"], why["rule"], why["tags"]) == ("gpu", "mine", ["accel"])
    assert why["rule_location"] == "rbe/pools.yaml:3"
    assert "names no test" in pools(root, "explain", "//a:lib").stderr
    assert "did you mean //a:one" in pools(root, "explain", "//a:on").stderr


def test_generate_then_drift(root):
    assert pools(root, "generate", "--check").code == 3
    assert not (root / "rbe").exists()
    written = pools(root, "generate").stdout
    assert written.startswith("wrote rbe/pools.bzl\nwrote rbe/BUILD.bazel\nwrote rbe/remote/")
    assert pools(root, "generate").stdout == "up to date\n"
    path = root / "rbe/pools.bzl"
    path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    assert pools(root, "generate", "--check").code == 0
    write_tree(root, {"rbe/pools.yaml": POLICY})
    for command in (["generate", "--check"], ["check", "//a:lib"]):
        result = pools(root, *command)
        assert (result.code, "rbe/pools.bzl:2: stale-pools" in result.stdout) == (3, True)
    assert pools(root, "generate").code == pools(root, "generate", "--check").code == 0
    assert path.read_bytes().count(b"\r\n") == path.read_bytes().count(b"\n")


def test_tests_that_use_the_generated_file_check_clean(root):
    build = """\
load("//rbe:pools.bzl", "pool_properties")
[
    cc_test(name = name, tags = tags, exec_properties = pool_properties(name, tags))
    for name, tags in {"a": ["gpu"], "b": ["requires-gpu-sm90-only:2"], "c": []}.items()
]
"""
    rules = "[{labels: [//b:c], pool: gpu}, {min_gpus: 2, pool: multi_gpu}]"
    write_tree(root, {"b/BUILD": build, "rbe/pools.yaml": f"version: 1\nrules: {rules}\n"})
    pools(root, "generate")
    assert [pool for _, pool, _ in listed(root, "//b:all")] == ["default", "multi_gpu", "gpu"]
    result = pools(root, "check", "//b:all")
    assert (result.code, result.stdout) == (0, "")


def test_generate_leaves_other_files_alone(root, tmp_path):
    (tmp_path / "outside").mkdir()
    (root / "rbe").symlink_to(tmp_path / "outside")
    assert "outside the workspace" in pools(root, "generate").stderr
    assert list((tmp_path / "outside").iterdir()) == []
    (root / "rbe").unlink()
    write_tree(root, {"rbe/pools.bzl": "MINE = 1\n"})
    assert pools(root, "generate").code == 2
    assert (root / "rbe/pools.bzl").read_text() == "MINE = 1\n"
    assert pools(root, "check", "//a:lib").code == 0


def test_a_misspelt_device_library_is_pointed_out(root):
    libraries = '["//a:lib", "//s:s", "//a:libb", "//gone/...", "@cuda//:runtime"]'
    write_tree(root, {"rbe/pools.yaml": f"version: 1\ndevice_libraries: {libraries}\n"})
    first, second = (
        x for x in pools(root, "check", "//a:all").stderr.split("\n") if "warning" in x
    )
    assert "//a:libb; did you mean //a:lib?" in first
    assert "//gone" in second


def test_a_baseline_accepts_todays_findings_and_no_new_one(root):
    typo = 'cc_test(name = "t", tags = ["manaul"])\n'
    write_tree(root, {"b/BUILD": typo})
    assert pools(root, "check", "--update-baseline", "//a:all").code == 0
    assert pools(root, "check", "--update-baseline", "//b:all").code == 0
    assert pools(root, "check", "--format=json").json()["baselined"] == 2
    assert pools(root, "check").code == run_cli("-C", root, "ci", "--dry-run").code == 0
    assert pools(root, "check", "--no-baseline").code == 3
    write_tree(root, {"b/BUILD": "", "c/BUILD": typo})
    result = pools(root, "check")
    assert (result.code, result.stdout.count("\n"), "//c:t" in result.stdout) == (3, 1, True)
    assert "1 entries of the baseline no longer apply" in result.stderr
    before = (root / "bzlyard-pools-baseline.json").read_text()
    write_tree(root, {"a/BUILD": "cc_test("})
    assert pools(root, "check", "--update-baseline").code == 2
    assert (root / "bzlyard-pools-baseline.json").read_text() == before
    assert "absent.json" in pools(root, "check", "--baseline=absent.json").stderr


def test_accepting_a_folded_finding_hides_no_later_test(root):
    build = '[cc_test(name = "t%d" % n, tags = ["requires-gpu"]) for n in range({})]'
    write_tree(root, {"a/BUILD": build.format(12), "s/BUILD": ""})
    assert "and 11 more tests alike" in pools(root, "check").stdout
    pools(root, "check", "--update-baseline")
    write_tree(root, {"a/BUILD": build.format(13)})
    (finding,) = pools(root, "check", "--format=json").json()["findings"]
    assert (finding["label"], "cause" in finding) == ("//a:t12", False)
