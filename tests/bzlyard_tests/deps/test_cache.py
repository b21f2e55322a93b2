"""A run that reuses verdicts must say what a run with an empty cache says."""

import random
import re
import shutil
import time

import pytest

from bzlyard.deps.analysis.per_call import PackageChecker
from tests.bzlyard_tests.deps.generator import generate
from tests.bzlyard_tests.deps.linting import cc, edits, includes, report, write
from tests.support.repos import git_repo


def _edit(draw, root):
    path = draw.choice(sorted(p for p in root.glob("w/**/*") if p.is_file()))
    text = path.read_text()
    if path.name == "BUILD":
        changes = [
            (r"^", "# A line more.\n"),
            (r"'//w[^']*', ", ""),
            (r"hdrs = \['[^']*'\]", "hdrs = []"),
            (r"deps = .*,$", r"\g<0>  # keep"),
            (r"    srcs = ", "    alwayslink = 1,\n    srcs = "),
            (r"//visibility:public", "//visibility:private"),
        ]
        pattern, replacement = draw.choice(changes)
        found = list(re.finditer(pattern, text, re.MULTILINE))
        if found and "alwayslink" not in text:
            at = draw.choice(found)
            path.write_text(text[: at.start()] + at.expand(replacement) + text[at.end() :])
    else:
        lines = text.splitlines(keepends=True)
        others = re.findall(r"#include.*\n", draw.choice(sorted(root.glob("w/*/*.cc"))).read_text())
        path.write_text("".join(draw.choice([lines[1:], others + lines, ["\n", *lines]])))


@pytest.mark.parametrize("seed", range(2))
def test_random_edits(tmp_path, cache_dir, seed):
    draw, root = random.Random(seed), write(tmp_path / "ws", generate(seed, "w")[0])
    for _ in range(25):
        _edit(draw, root)
        time.sleep(0.03)  # A file that was only just written is never taken from the cache.
        warm = report(root)
        (cache_dir / "deps").rename(tmp_path / "deps")
        assert report(root) == warm
        shutil.rmtree(cache_dir / "deps")
        (tmp_path / "deps").rename(cache_dir / "deps")


def test_base_gives_the_findings_that_random_edits_bring(tmp_path):
    def found(*args):
        return {(f["label"], f["code"], f["dep"]) for f in report(repo.root, *args)["findings"]}

    draw = random.Random(0)
    repo = git_repo(tmp_path, {"MODULE.bazel": "", **generate(0, "w")[0]})
    before, count = found(), 0
    for _ in range(20):
        _edit(draw, repo.root)
        after, brought = found(), found("--base=HEAD")
        assert brought == after - before
        repo.git("commit", "-qam", "Edit", "--allow-empty")
        before, count = after, count + len(brought)
    assert count > 3


def test_a_report_follows_the_sources_of_an_unused_library(tmp_path):
    build = cc("a", hdrs=["a.h"], srcs=["a.cc"]) + cc("u", srcs=["u.cc"], deps=[":a"])
    write(tmp_path, {"BUILD": build, "a.h": "", "u.cc": ""})
    for code, expected in [("int a;", ["u -a"]), ("int a = Add();", []), ("", ["u -a"])]:
        write(tmp_path, {"a.cc": code})
        time.sleep(0.03)
        assert edits(tmp_path) == edits(tmp_path) == expected


def test_a_package_is_checked_again_only_if_a_target_that_it_looked_at_changes(
    tmp_path, monkeypatch
):
    def library(source):
        return cc("a", hdrs=["a.h"], srcs=[source], visibility=["//visibility:public"])

    files = {"q/BUILD": cc("u", srcs=["u.cc"], deps=["//p:a"]), "q/u.cc": "", "p/a.h": ""}
    files |= {"p/BUILD": "", "p/plain.cc": "int a;", "p/main.cc": "int main() {}"}
    write(tmp_path, files)
    checked, results = [], PackageChecker.results
    monkeypatch.setattr(
        PackageChecker,
        "results",
        lambda self, known: checked.append(self.package.name) or results(self, known),
    )
    for text, is_checked, expected in [
        (library("plain.cc"), True, ["//q:u -//p:a"]),
        ('filegroup(name = "more")\n' + library("plain.cc"), False, ["//q:u -//p:a"]),
        ('NAME = "plain.cc"\n' + library("@").replace("'@'", "NAME"), True, ["//q:u -//p:a"]),
        ('NAME = "main.cc"\n' + library("@").replace("'@'", "NAME"), True, []),
    ]:
        (tmp_path / "p/BUILD").write_text(text)
        time.sleep(0.03)
        checked.clear()
        assert (edits(tmp_path), "//q" in checked) == (expected, is_checked)


def test_a_provider_and_a_source_that_appear_later(tmp_path):
    assert edits(tmp_path, {"q/BUILD": cc("u", srcs=["u.cc"])}) == []
    assert edits(tmp_path, {"q/u.cc": includes("p/a.h")}) == []
    time.sleep(0.03)
    assert edits(tmp_path) == []
    library = cc("a", hdrs=["a.h"], visibility=["//visibility:public"])
    assert edits(tmp_path, {"p/BUILD": library, "p/a.h": ""}) == ["//q:u +//p:a"]


def test_a_provider_that_is_edited_deleted_and_restored(tmp_path):
    public = cc("a", hdrs=["a.h"], visibility=["//visibility:public"])
    files = {f"other{n}/BUILD": cc("o") for n in range(30)} | {"p/BUILD": cc("a"), "p/a.h": ""}
    files |= {"q/BUILD": cc("u", srcs=["u.cc"]), "q/u.cc": includes("p/a.h")}
    assert edits(tmp_path, files) == []
    for text in (public, cc("a"), public, None, public):
        if text is None:
            (tmp_path / "p/BUILD").unlink()
        else:
            (tmp_path / "p/BUILD").write_text(text)
        time.sleep(0.03)
        assert edits(tmp_path) == edits(tmp_path) == (["//q:u +//p:a"] if text == public else [])


def test_many_packages_are_judged_in_several_processes(tmp_path):
    files = {f"p{n}/BUILD": cc("a", hdrs=["a.h"]) + cc("u", srcs=["u.cc"]) for n in range(90)}
    files |= {f"p{n}/u.cc": includes("a.h") for n in range(90)}
    assert edits(tmp_path, files) == sorted(f"//p{n}:u +//p{n}:a" for n in range(90))
