"""The `bazel` loader, against expected values and against Bazel's other output formats."""

import os

import pytest

from bzlyard.base.errors import UserError
from bzlyard.bazel.program import find_bazel
from bzlyard.graph.model import Externals
from bzlyard.graph.query.mirror import mirror
from bzlyard.graph.query.names import Names
from tests.bzlyard_tests.graph.generator import generate
from tests.bzlyard_tests.graph.loaders import load, load_clean, make
from tests.support.cli import run_cli
from tests.support.trees import write_tree

GROUP = 'filegroup(name = "a")\n'


def test_kinds_and_edges_are_those_that_bazel_prints(bazel_workspace):
    workspace = bazel_workspace(generate(7, bzlmod=True))
    targets = load_clean(workspace.root, loader="bazel").targets.values()
    assert sorted(f"{t.kind} rule {t.label}" for t in targets) == workspace.query(
        "//...", "--output=label_kind"
    )
    printed = workspace.query("//...", "--output=xml", "--noimplicit_deps")
    inputs = {line.split('"')[1] for line in printed if "<rule-input" in line}
    inputs.discard("@platforms//os:windows")  # The built-in cc_test macro adds it.
    defaults = {"//defs:config", "@lib//:compiler", "@lib//:own"}
    assert {dep for target in targets for dep in target.deps} == inputs | defaults


def test_other_packages_load_beside_a_load_cycle(bazel_workspace):
    files = {
        "good/BUILD": GROUP,
        "one/BUILD": '\nload(":a.bzl", "a")\n',
        "one/a.bzl": 'load(":b.bzl", "b")\na = 1\n',
        "one/b.bzl": 'load(":a.bzl", "a")\nb = 1\n',
        "two/BUILD": 'load("//one:a.bzl", "a")\n',
    }
    root = bazel_workspace(files).root
    result = run_cli("-C", root, "--loader", "bazel", "targets", "--format", "json")
    assert result.code == 2
    assert [row["label"] for row in result.json()["targets"]] == ["//good:a"]
    errors = result.json()["errors"]
    assert [error["location"] for error in errors] == ["one/BUILD:2", "two/BUILD:1"]
    assert all("cycle" in error["message"] for error in errors)
    assert list(load_clean(root, "//...", "-//one/...", "-//two:all", loader="bazel").targets) == [
        "//good:a"
    ]


def test_closure_follows_edges_and_visibility(bazel_workspace):
    files = {
        "a/BUILD": 'filegroup(name = "a", srcs = ["//b", "//gone"], visibility = ["//g"])',
        "b/BUILD": 'filegroup(name = "b", srcs = ["//c:file"])',
        "c/BUILD": 'exports_files(["file"])',
        "g/BUILD": '\npackage_group(name = "g")',
        "far/BUILD": GROUP,
    }
    root = bazel_workspace(files).root
    assert list(load_clean(root, "//a", loader="bazel").packages) == ["//a"]
    for loader in ("bazel", "static"):
        graph = load_clean(root, "//a", loader=loader, closure=True)
        assert set(graph.packages) == {"//a", "//b", "//c", "//g"}
        assert graph.targets["//g:g"].location == "g/BUILD:2"


def test_overlapping_patterns_give_each_target_once(bazel_workspace):
    root = bazel_workspace({"a/BUILD": f'{GROUP}package_group(name = "g")\n'}).root
    for loader in ("bazel", "static"):
        graph = load_clean(root, "//...", "//a/...", "//a", loader=loader)
        assert [target.label for target in graph.packages["//a"].targets] == ["//a:a", "//a:g"]


@pytest.mark.parametrize("pattern", ["//absent/...", "//absent:all", "@absent//..."])
def test_a_pattern_that_matches_nothing_is_an_error(bazel_workspace, pattern):
    root = bazel_workspace({"a/BUILD": GROUP}).root
    for loader in ("bazel", "static"):
        result = run_cli("-C", root, "--loader", loader, "targets", pattern)
        assert (result.code, result.stdout) == (2, "")
        assert "absent" in result.stderr


def test_overlay_leaves_the_checkout_alone(bazel_workspace):
    files = {
        "a/BUILD": 'filegroup(name = "a", srcs = glob(["**/*.txt"]))',
        "a/old.txt": "",
        "a/kept.txt": "",
        "gone/BUILD": GROUP,
    }
    root = bazel_workspace(files).root
    before = _contents(root)
    overlay = {"a/old.txt": None, "a/d/new.txt": b"", "gone/BUILD": None, "n/BUILD": GROUP.encode()}
    for loader in ("bazel", "static"):
        graph = load_clean(root, loader=loader, overlay=overlay)
        assert graph.root == root
        assert {t.label: t.deps for t in graph.targets.values()} == {
            "//a:a": ("//a:d/new.txt", "//a:kept.txt"),
            "//n:a": (),
        }
    assert _contents(root) == before


def _contents(root):
    return {path: path.read_bytes() for path in root.rglob("*") if path.is_file()}


def test_writes_to_a_mirror_never_reach_the_checkout(tmp_path):
    files = {"MODULE.bazel.lock": "old", "real/f": "old", "was_file": "old", "was_dir/f": "old"}
    root = write_tree(tmp_path / "checkout", files)
    write_tree(tmp_path / "sibling", {"f": "sibling"})
    (root / "link").symlink_to("real")
    (root / "alias").symlink_to("real/f")
    before = _contents(root)
    overlay = {"link/f": b"1", "real/f": b"2", "was_file/f": b"3", "was_dir": b"4"}
    copy = mirror(root, overlay, tmp_path / "mirror", [str(tmp_path / "sibling")])
    (copy / "MODULE.bazel.lock").write_text("new")
    assert {path: (copy / path).read_bytes() for path in overlay} == overlay
    assert (copy / "alias").read_text() == "2"
    assert (copy / "../sibling/f").read_text() == "sibling"
    assert _contents(root) == before
    with pytest.raises(UserError, match="not a path inside"):
        mirror(root, {"../f": b""}, tmp_path / "second")


@pytest.mark.parametrize(
    ("printed", "label"),
    [
        ("@@//a:b", "//a:b"),
        ("@top//a:b", "//a:b"),
        ("@lib//a:b", "@lib//a:b"),
        ("@@library~//a:b", "@lib//a:b"),
        ("@@zlib+//:z", "@zlib//:z"),
        ("@@zlib~1.3//:z", "@zlib//:z"),
        ("@@rules_python++pip+numpy//:pkg", "@numpy//:pkg"),
        ("@@[unknown repo 'gone' requested from @@]//:a", "@gone//:a"),
    ],
)
def test_repository_names(printed, label):
    assert Names(Externals(names={"top": "", "library": "lib"})).label(printed) == label


@pytest.mark.parametrize(
    ("script", "said"),
    [("echo 'ERROR: no disk' >&2; exit 37", "no disk"), ("echo nonsense", "cannot read")],
)
def test_a_failing_bazel_never_looks_like_an_empty_graph(tmp_path, monkeypatch, script, said):
    root = make(tmp_path, {"bazel": f"#!/bin/sh\n{script}\n", "a/BUILD": GROUP})
    monkeypatch.setenv("BZLYARD_BAZEL", str(root / "bazel"))
    with pytest.raises(UserError, match=said):
        load(root, loader="bazel")


def test_finding_bazel(tmp_path, monkeypatch):
    monkeypatch.delenv("BZLYARD_BAZEL", raising=False)
    monkeypatch.setenv("PATH", os.fspath(tmp_path))
    with pytest.raises(UserError, match="put bazel or bazelisk on PATH"):
        find_bazel()
    for name in ("bazelisk", "bazel"):
        write_tree(tmp_path, {name: "#!/bin/sh\n"})
        assert find_bazel() == str(tmp_path / name)
    monkeypatch.setenv("BZLYARD_BAZEL", "bazelisk")
    assert find_bazel() == str(tmp_path / "bazelisk")
    monkeypatch.setenv("BZLYARD_BAZEL", str(tmp_path / "absent"))
    with pytest.raises(UserError, match="BZLYARD_BAZEL is"):
        find_bazel()


def test_a_broken_package_is_told_from_its_namesake_in_another_repository(bazel_workspace):
    files = {
        "WORKSPACE": 'local_repository(name = "lib", path = "lib")',
        "lib/WORKSPACE": "",
        "lib/a/BUILD.bazel": GROUP + 'fail("no")',
        "a/BUILD.bazel": GROUP,
    }
    graph = load(bazel_workspace(files, bzlmod=False).root, "//a", "@lib//a", loader="bazel")
    assert list(graph.targets) == ["//a:a"]
    assert [error.location for error in graph.errors] == ["lib/a/BUILD.bazel:2"]
