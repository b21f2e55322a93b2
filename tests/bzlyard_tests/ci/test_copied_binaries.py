"""`bzlyard ci` flags a binary that reaches a test as a copy."""

import pytest

from tests.support.cli import run_cli
from tests.support.repos import git_repo

BINARIES = """
load("@bazel_skylib//rules:copy_file.bzl", "copy_file")

cc_binary(name = "tool", srcs = ["tool.cc"])
cc_binary(name = "static", srcs = ["tool.cc"], features = ["fully_static_link"])
py_binary(name = "script", srcs = ["script.py"])
alias(name = "other", actual = ":tool")
"""


def copy(src, **more):
    extra = "".join(f", {name} = {value!r}" for name, value in more.items())
    return f'copy_file(name = "copy", src = "{src}", out = "out"{extra})\n'


def genrule(cmd, attribute="srcs"):
    return f'genrule(name = "copy", {attribute} = [":tool"], outs = ["out"], cmd = {cmd!r})\n'


def used(*data):
    return f'sh_test(name = "t", srcs = ["t.sh"], data = {list(data)})\n'


FLAGGED = {
    "copy_file": copy(":tool") + used(":copy"),
    "output file": copy(":other") + used("out"),
    "python": copy(":script") + used(":copy"),
    "genrule": genrule("cp $< $@") + used(":copy"),
    "genrule tool": genrule("mkdir -p $(@D) && ln -f $(location :tool) $@", "tools") + used("out"),
    "stripped": genrule("$(STRIP) -o $@ $(execpath //p:tool)") + used("out"),
    "filegroup": copy(":tool") + 'filegroup(name = "g", srcs = ["out"])\n' + used(":g"),
    "library": copy(":tool")
    + 'cc_library(name = "l", data = ["out"])\ncc_test(name = "t", deps = [":l"])\n',
    "chain": 'copy_file(name = "a", src = ":tool", out = "b")\n' + copy("b") + used("out"),
    "select": copy(":tool")
    + 'sh_test(name = "t", data = select({"//conditions:default": ["out"]}))\n',
}
CLEAN = {
    "the binary itself": copy(":tool") + used(":tool"),
    "beside its original": copy(":tool") + used(":copy", ":tool"),
    "static": copy(":static") + used(":copy"),
    "text": copy("words.txt") + used(":copy"),
    "tagged": copy(":tool", tags=["self-contained"]) + used(":copy"),
    "generator": genrule("$(location :tool) > $@ && cp $@ $@.bak", "tools") + used("out"),
    "inspected": genrule("cat $< | sha256sum > $@") + used("out"),
    "build test": genrule("touch $@") + used("out"),
}


def findings(root, build):
    files = {"WORKSPACE": "", "p/BUILD": BINARIES + build}
    git_repo(root, files | dict.fromkeys(["p/tool.cc", "p/t.sh", "p/words.txt"], ""))
    result = run_cli("-C", str(root), "ci", "--dry-run", "--format", "json")
    assert result.code in (0, 3), result.stderr
    return [each for each in result.json()["findings"] if each["code"] == "copied-binary"]


@pytest.mark.parametrize("case", FLAGGED)
def test_flagged(tmp_path, case):
    (finding,) = findings(tmp_path, FLAGGED[case])
    assert finding["label"] == "//p:copy"
    assert "into the data of //p:t without" in finding["message"]


@pytest.mark.parametrize("case", CLEAN)
def test_clean(tmp_path, case):
    assert findings(tmp_path, CLEAN[case]) == []
