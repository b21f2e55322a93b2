"""A warm load gives what a cold one gives, whatever happened in between."""

import os
import pickle
import random
import shutil
import subprocess
import sys
import time

import pytest

from bzlyard.base.cache import Cache, digest
from bzlyard.graph.memo import Memo
from bzlyard.graph.static import known_files, tree
from bzlyard.graph.static.protocol import EXTERNALS
from bzlyard.graph.static.workers import Workers
from tests.bzlyard_tests.graph.generator import generate
from tests.bzlyard_tests.graph.loaders import load, load_clean, make
from tests.support.trees import write_tree

FILES = {
    "WORKSPACE": 'local_repository(name = "lib", path = "one")',
    ".bazelignore": "one\ntwo\n",
    "one/BUILD": "",
    "one/v.bzl": 'V = "one"',
    "two/BUILD": "",
    "two/v.bzl": 'V = "two"',
    "defs/BUILD": "",
    "defs/inner.bzl": 'TAG = "old"',
    "defs/outer.bzl": 'load(":inner.bzl", "TAG")\nTAGS = [TAG]',
    "a/BUILD": 'load("//defs:outer.bzl", "TAGS")\nfilegroup(name = "a", tags = TAGS)',
    "b/BUILD": 'filegroup(name = "b", srcs = glob(["**/*.h"]))',
    "b/x.h": "",
    "b/d/y.h": "",
    "c/BUILD": 'load("@lib//:v.bzl", "V")\nfilegroup(name = "c", tags = [V])',
    "d/BUILD": 'load(":later.bzl", "N")\nfilegroup(name = N)',
}

# An edit, and the packages that it changes.
EDITS = {
    "build_file": ({"a/BUILD": 'filegroup(name = "n")'}, {"//a"}),
    "indirect_load": ({"defs/inner.bzl": 'TAG = "new"'}, {"//a"}),
    "deleted_load": ({"defs/inner.bzl": None}, {"//a"}),
    "added_load": ({"d/later.bzl": 'N = "d"'}, {"//d"}),
    "globbed_file_added": ({"b/d/e/z.h": ""}, {"//b"}),
    "globbed_file_deleted": ({"b/x.h": None}, {"//b"}),
    "new_subpackage": ({"b/d/BUILD": ""}, {"//b", "//b/d"}),
    "preferred_build_file": ({"a/BUILD.bazel": ""}, {"//a"}),
    "deleted_package": ({"c/BUILD": None}, {"//c"}),
    "ignored": ({".bazelignore": "one\ntwo\nb/d\nc\n"}, {"//b", "//c"}),
    "repository_moved": ({"WORKSPACE": 'local_repository(name = "lib", path = "two")'}, {"//c"}),
    "vendored_file": ({"one/v.bzl": 'V = "uno"'}, {"//c"}),
    "source_text": ({"b/x.h": "int x;"}, set()),
}


@pytest.fixture(autouse=True)
def small_indexes(monkeypatch):
    """The index and the record of files, which only a large workspace gets otherwise."""
    monkeypatch.setattr(known_files, "WORTH_SAVING", 0)


def settled(root):
    """The state of a file that was written a moment ago is not trusted."""
    time.sleep(0.03)
    return root


def results(graph):
    return {name: (p.targets, p.error) for name, p in graph.packages.items()}


def entries(cache_dir):
    return {path: path.read_bytes() for path in cache_dir.rglob("*") if path.is_file()}


@pytest.mark.parametrize("name", EDITS)
def test_edits_are_seen(tmp_path, monkeypatch, name):
    edit, changed = EDITS[name]
    root = settled(make(tmp_path / "root", FILES))
    before = load(root)
    overlay = {path: text if text is None else text.encode() for path, text in edit.items()}
    overlaid = load(root, overlay=overlay)
    assert results(load(root)) == results(before)
    times = {path: path.stat() for path in root.rglob("*")}
    write_tree(root, edit)
    for path, old in times.items():
        if path.is_file():  # Some edits keep the size, so only the content tells.
            os.utime(path, ns=(old.st_atime_ns, old.st_mtime_ns))
    warm = load(settled(root))
    monkeypatch.setenv("BZLYARD_CACHE_DIR", str(tmp_path / "cold"))
    assert results(warm) == results(overlaid) == results(load(root))
    old, new = results(before), results(warm)
    assert {name for name in old | new if old.get(name) != new.get(name)} == changed
    for name in changed & old.keys() & new.keys():
        fingerprint = warm.packages[name].fingerprint
        assert not fingerprint or fingerprint != before.packages[name].fingerprint


def test_only_what_changed_is_evaluated(tmp_path, monkeypatch):
    evaluated = []
    run = Workers.run
    monkeypatch.setattr(
        Workers, "run", lambda self, names: run(self, evaluated.extend(names) or names)
    )
    root = make(tmp_path, {**FILES, "d/later.bzl": 'N = "d"'})
    steps = [
        ({}, []),
        ({"b/x.h": "int x;", "a/BUILD": FILES["a/BUILD"]}, []),
        ({"defs/inner.bzl": 'TAG = "new"'}, ["//a"]),
        ({"defs/inner.bzl": FILES["defs/inner.bzl"]}, []),
        ({"b/z.h": ""}, ["//b"]),
    ]
    load_clean(root)
    for edit, expected in steps:
        evaluated.clear()
        load_clean(write_tree(root, edit))
        assert evaluated == expected


def test_clones_and_earlier_revisions_find_what_only_the_index_held(tmp_path, monkeypatch):
    files = {**FILES, "d/later.bzl": 'N = "d"'}
    edit = {"defs/inner.bzl": 'TAG = "new"', "b/BUILD": ""}
    first = results(load_clean(make(tmp_path / "one", files)))
    second = results(load_clean(write_tree(tmp_path / "one", edit)))
    clone, evaluated, run = make(tmp_path / "two", files), [], Workers.run
    monkeypatch.setattr(
        Workers, "run", lambda self, names: run(self, evaluated.extend(names) or names)
    )
    assert results(load_clean(clone)) == first
    assert results(load_clean(write_tree(clone, edit))) == second
    monkeypatch.setattr(known_files, "WORTH_SAVING", 32)
    assert list(load_clean(clone, "//c:all").targets) == ["//c:c"]
    assert evaluated == [EXTERNALS]


def test_a_warm_load_reads_only_what_changed(tmp_path, monkeypatch):
    root = settled(make(tmp_path, {**FILES, "d/later.bzl": 'N = "d"'}))
    load_clean(root)
    write_tree(root, {"a/BUILD": ""})
    read, read_bytes = [], tree.read_bytes
    monkeypatch.setattr(tree, "read_bytes", lambda p, n: read.append(p) or read_bytes(p, n))
    assert not load_clean(root).packages["//a"].targets
    assert [path for path in read if path.endswith(("BUILD", ".bzl"))] == [f"{root}/a/BUILD"]


@pytest.mark.parametrize("kind", ["file", "folder", "ancestor"])
def test_what_a_link_leads_to_may_change(tmp_path, monkeypatch, kind):
    root = make(tmp_path / "root", {**FILES, "spare/BUILD": 'filegroup(name = "s")'})
    if kind == "file":
        (root / "b/z.h").symlink_to("../spare/z.h")
    elif kind == "folder":
        (root / "b/more").symlink_to("../one/more")
    before = load(settled(root))
    write_tree(root, {"spare/z.h": "", "one/more/z.h": ""})
    if kind == "ancestor":
        (root / "b").rename(tmp_path / "outside")
        (root / "b").symlink_to(tmp_path / "outside")
    warm = load(settled(root))
    monkeypatch.setenv("BZLYARD_CACHE_DIR", str(tmp_path / "cold"))
    assert results(before) != results(warm) == results(load(root))


def test_the_cache_may_go_while_a_graph_is_in_use(tmp_path, cache_dir):
    root = make(tmp_path, FILES)
    expected, graph = results(load(root)), load(root)
    shutil.rmtree(cache_dir)
    assert results(graph) == expected


def test_background_work_may_find_the_cache_gone_while_children_are_busy(tmp_path, cache_dir):
    root, seen = make(tmp_path, {**FILES, "d/later.bzl": 'N = "d"'}), []
    load_clean(root)

    def background():
        shutil.rmtree(cache_dir)
        yield seen.extend(t.label for package in memo.packages() for t in package.targets)

    memo = Memo(background())
    graph = load_clean(write_tree(root, {"a/BUILD": 'filegroup(name = "n")'}), memo=memo)
    assert seen == ["//b:b", "//c:c", "//d:d"]
    assert list(graph.targets) == ["//a:n", *seen]


def test_equal_files_in_two_packages_are_two_entries(tmp_path):
    root = make(tmp_path, {f"{p}/BUILD": 'filegroup(name = "x", srcs = ["y"])' for p in "ab"})
    load(root, "//a:all")
    assert load(root).targets["//b:x"].deps == ("//b:y",)


class _Payload:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (self.path,)


@pytest.mark.parametrize("damage", ["empty", "cut", "flipped", "swapped", "pickle", "folder"])
def test_damage_is_a_miss(tmp_path, cache_dir, damage):
    root = make(tmp_path / "root", generate(1, bzlmod=True, packages=3))
    expected = results(load_clean(root))
    stored = entries(cache_dir)
    assert stored
    rng = random.Random(0)
    for path, data in stored.items():
        at = rng.randrange(len(data) or 1)
        path.unlink()
        if damage == "folder":
            path.mkdir()
            continue
        damaged = {
            "empty": b"",
            "cut": data[:at],
            "flipped": data[:at] + bytes(byte ^ 1 for byte in data[at : at + 1]) + data[at + 1 :],
            "swapped": rng.choice(list(stored.values())),
            "pickle": pickle.dumps(_Payload(str(tmp_path / "ran"))),
        }
        path.write_bytes(damaged[damage])
    assert results(load(root)) == expected
    assert not (tmp_path / "ran").exists()


def test_no_place_for_a_cache(tmp_path, monkeypatch):
    root = make(tmp_path, {"BUILD": 'filegroup(name = "a")'})
    monkeypatch.setenv("BZLYARD_CACHE_DIR", str(root / "BUILD/cache"))
    assert list(load_clean(root).targets) == ["//:a"]


def test_parallel_runs_share_a_cache(tmp_path):
    root = make(tmp_path, generate(2, bzlmod=True))
    command = [sys.executable, "-m", "bzlyard", "-C", root, "targets", "--format=json", "--details"]
    runs = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(4)]
    outputs = {run.communicate(timeout=120)[0] for run in runs}
    assert [run.returncode for run in runs] == [0] * 4
    assert outputs == {subprocess.run(command, capture_output=True, check=True).stdout}


def test_an_entry_of_another_type_is_a_miss():
    key = digest("a", b"b")
    Cache("things", list[str]).put(key, ["x"])
    assert Cache("things", list[str]).get(key) == ["x"]
    assert Cache("things", list[int]).get(key) is None
    assert key != digest("ab", b"")


def test_profiles_share_the_packages_that_read_no_setting_in_which_they_differ(
    tmp_path, monkeypatch
):
    evaluated = []
    run = Workers.run
    monkeypatch.setattr(
        Workers, "run", lambda self, names: run(self, evaluated.extend(names) or names)
    )
    tags = {
        "cuda": ('"@local_config_cuda//cuda:build_defs.bzl", f = "is_cuda_configured"', "f()"),
        "rocm": ('"@local_config_rocm//rocm:build_defs.bzl", f = "is_rocm_configured"', "f()"),
        "constant": ('"@cuda_cudart//:version.bzl", "VERSION"', "VERSION"),
        "select": ('"@local_config_cuda//cuda:build_defs.bzl", "if_cuda"', "bool(if_cuda([]))"),
    }
    files = {}
    for name, (symbol, value) in tags.items():
        files[f"{name}/v.bzl"] = f"load({symbol})\nV = str({value})"
        files[f"{name}/BUILD"] = 'load(":v.bzl", "V")\nfilegroup(name = "a", tags = [V])'
    root, memo = make(tmp_path / "root", files), Memo()
    with memo.keeping_children():
        load_clean(root, memo=memo)
        (children,) = memo.idle.values()
        for profile, expected in (("cpu", {"//constant", "//cuda"}), ("rocm", {"//rocm"})):
            evaluated.clear()
            shared = load_clean(root, memo=memo, profile=profile)
            assert set(evaluated) == expected
            assert list(memo.idle.values()) == [children]
            with monkeypatch.context() as cold:
                cold.setenv("BZLYARD_CACHE_DIR", str(tmp_path / profile))
                assert results(shared) == results(load_clean(root, profile=profile))
