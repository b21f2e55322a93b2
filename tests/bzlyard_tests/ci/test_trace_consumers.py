"""Which uses of a source keep a test that executed none of it."""

import pytest

from bzlyard.trace import model
from bzlyard.trace.configuration import configuration_of
from bzlyard.trace.index import FunctionIndex
from bzlyard.trace.store import write_trace
from tests.support.cli import run_cli
from tests.support.repos import git_repo
from tests.support.trees import write_tree

FILES = {
    "MODULE.bazel": "",
    "a.h": "const int kLimit = 1;\ninline int Inline() { return 2; }\nint Other();\n",
    "a.cc": '#include "a.h"\nint A() { return 3; }\n',
    "other.cc": "int Other() { return 0; }\n",
    "t.cc": "int main() {}\n",
    "ops.inc": '#include "a.h"\n',
    "rules.bzl": """\
def _headers(ctx):
    return [DefaultInfo(files = ctx.attr.of[CcInfo].compilation_context.headers)]

headers = rule(_headers, attrs = {"of": attr.label()})
""",
    "gather.bzl": """\
_look = aspect(lambda target, ctx: [])
gather = rule(lambda ctx: [], attrs = {"of": attr.label(aspects = [_look])})

def leak(name, deps, visibility):
    native.cc_library(name = name, deps = deps, defines = visibility)
""",
}
BUILD = """\
load(":gather.bzl", "gather", "leak")
load(":rules.bzl", "headers")

cc_library(name = "a", srcs = ["a.cc"], hdrs = ["a.h"])
cc_test(name = "t", srcs = ["t.cc"], deps = [":x"])
"""
CONSTANT, INLINE = ("a.h", "1", "0"), ("a.h", "2", "0")
BODY, NEW_CALL = ("a.cc", "3", "0"), ("a.cc", "3", "Other()")
PLAIN = 'cc_library(name = "x", deps = [":a"])'
TEXTUAL = 'cc_library(name = "x", deps = [":a", ":y"])\ncc_library(name = "y", {} = ["ops.inc"])'
FOREIGN = 'cc_library(name = "x", deps = [":a", "@other//:lib"])'
SHARED = 'cc_binary(name = "x", deps = [":a"], linkshared = True, linkopts = [{}])'


HIDDEN = 'cc_library(name = "x", deps = [":a"], visibility = ["//a:__pkg__"])'
GROUPED = HIDDEN.replace("//a:__pkg__", ":g") + '\npackage_group(name = "g", packages = ["//a"])'
VISIBILITY = ("BUILD", "//a", "//b")


@pytest.mark.parametrize(
    ("rules", "flags", "edit", "stays"),
    [
        (PLAIN, "", CONSTANT, False),
        (PLAIN, "--copt=-include --copt=a.h", CONSTANT, True),
        ('cc_library(name = "x", deps = [":a"], copts = ["-I. -include a.h"])', "", CONSTANT, True),
        (TEXTUAL.format("textual_hdrs"), "", CONSTANT, True),
        (TEXTUAL.format("hdrs"), "", CONSTANT, True),
        (TEXTUAL.format("hdrs"), "", INLINE, False),
        (PLAIN, "", NEW_CALL, False),
        (SHARED.format(""), "", NEW_CALL, True),
        (SHARED.format(""), "", BODY, False),
        (SHARED.format('"-Wl,-z,defs"'), "", NEW_CALL, False),
        ('headers(name = "x", of = ":a")', "", INLINE, True),
        ('gather(name = "x", of = ":a")', "", INLINE, False),
        ('filegroup(name = "x", srcs = [":a"], output_group = "sources")', "", BODY, True),
        (PLAIN, "", ("a.cc", "int A", "#include <map>\nint A"), False),
        (PLAIN, "", ("a.cc", "int A", '#include "other/repo.h"\nint A'), True),
        (PLAIN, "", ("a.cc", "int A", "int Fresh() { return 0; }\nint A"), False),
        (PLAIN, "", ("a.cc", "int A", "int Other() { return 0; }\nint A"), True),
        (FOREIGN, "", BODY, False),
        (FOREIGN, "", ("a.cc", "3", "std::abs(rand())"), False),
        (FOREIGN, "", ("a.cc", "3", "other::Call()"), True),
        (HIDDEN, "", VISIBILITY, False),
        (GROUPED, "", VISIBILITY, False),
        (HIDDEN, "", ("BUILD", '"a",', '"a", testonly = 1, licenses = ["notice"],'), False),
        (HIDDEN, "", ("BUILD", '//a:__pkg__"]', '//b:__pkg__"], copts = ["-g"]'), True),
        (HIDDEN.replace("deps", 'data = ["BUILD"], deps'), "", VISIBILITY, True),
        (HIDDEN.replace("cc_library", "leak"), "", VISIBILITY, True),
        (HIDDEN.replace('"x"', '"y"') + '\ngather(name = "x", of = ":y")', "", VISIBILITY, True),
    ],
)
def test_a_test_that_executed_nothing(tmp_path, rules, flags, edit, stays):
    assert stays_after(tmp_path, f"{BUILD}{rules}\n", flags, edit) == stays


def stays_after(tmp_path, build, flags, edit):
    repo = git_repo(tmp_path / "repo", FILES | {"BUILD": build})
    index = FunctionIndex(FILES, lambda path: FILES[path].encode())
    configuration = configuration_of(repo.root, flags.split())
    summary = model.Summary(repo.head, configuration, index.files, index.names)
    nothing = model.Executed(model.Test("//:t"), bytes(index.offsets[-1]))
    write_trace(tmp_path / "trace", summary, index.keys, [nothing])
    path, old, new = edit
    repo.write({path: (repo.root / path).read_text().replace(old, new, 1)})
    options = "--base=HEAD", "--format=json", f"--trace={tmp_path}/trace", "--", *flags.split()
    found = run_cli("-C", repo.root, "affected", *options).json()
    assert (found["trace"]["selected"], found["trace"]["unusable"]) == (1, "")
    return found["tests"] == ["//:t"]


def test_a_test_that_runs_no_program_may_check_its_size(tmp_path):
    build = BUILD.replace('cc_test(name = "t", srcs = ["t.cc"], deps', 'sh_test(name = "t", data')
    assert stays_after(tmp_path, f'{build}cc_binary(name = "x", deps = [":a"])', "", BODY)


@pytest.mark.parametrize(("log", "expected"), [("at a.cc:2]", "//:t\n"), ("at b.cc:2]", "")])
def test_a_line_number_in_an_expected_log(tmp_path, log, expected):
    repo = git_repo(tmp_path / "repo", FILES | {"BUILD": f"{BUILD}{PLAIN}\n", "golden.txt": log})
    report = "SF:a.cc\nDA:2,1\nend_of_record\n"
    write_tree(tmp_path / "t", {"coverage.dat": report, "test.xml": "<testsuites/>"})
    run_cli("-C", repo.root, "trace", f"--output={tmp_path}/trace", "--lcov", tmp_path)
    repo.write({"a.cc": "\n" + FILES["a.cc"]})
    done = run_cli("-C", repo.root, "affected", "--base=HEAD", f"--trace={tmp_path}/trace")
    assert (done.code, done.stdout) == (0, expected)


def test_coverage_does_not_speak_for_a_death_test_or_a_header(tmp_path):
    build = f'{BUILD}{PLAIN}\ncc_test(name = "dies", deps = [":a", ":helper"])\n'
    build += 'cc_library(name = "helper", srcs = ["dies.cc"])\n'
    files = FILES | {"BUILD": build, "dies.cc": 'TEST(A, B) { EXPECT_DEATH(A(), ""); }'}
    repo = git_repo(tmp_path / "repo", files)
    report = "SF:a.cc\nDA:2,0\nend_of_record\nSF:a.h\nDA:2,0\nend_of_record\n"
    for test in ("t", "dies"):
        write_tree(tmp_path / test, {"coverage.dat": report, "test.xml": "<testsuites/>"})
    done = run_cli("-C", repo.root, "trace", f"--output={tmp_path}/trace", "--lcov", tmp_path)
    assert (
        "//:dies has no trace: coverage may miss the process that EXPECT_DEATH in dies.cc"
        in done.stdout
    )
    for (path, old, new), expected in ((BODY, "//:dies\n"), (INLINE, "//:dies\n//:t\n")):
        repo.write(files | {path: FILES[path].replace(old, new)})
        done = run_cli("-C", repo.root, "affected", "--base=HEAD", f"--trace={tmp_path}/trace")
        assert done.stdout == expected
