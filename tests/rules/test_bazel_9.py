"""The public macros on Bazel 9, which has no built-in rules or providers for them to lean on."""

from tests.rules.consumer import consumer_files, statuses

_BUILD = """
load("@bzlyard//tools/rules:exports.bzl", "export_list_test")
load("@bzlyard//tools/rules:lit.bzl", "lit_test_suite")

genrule(name = "object", outs = ["a.o"], cmd = "echo 'int api;' | cc -xc -c -o $@ -")
export_list_test(name = "exports", src = "api.def", library = ":object")
lit_test_suite(name = "lit", srcs = ["a.txt"], tools = [":tool"], deps = [])
filegroup(name = "tool", srcs = ["say.sh"])
"""


def test_lit_and_export_list_tests_pass(bazel_workspace):
    files = {
        "BUILD": _BUILD,
        "api.def": "EXPORTS\n  api DATA\n",
        "a.txt": "RUN: say.sh | grep hello\n",
        "say.sh": "#!/bin/sh\necho hello\n",
    }
    done = bazel_workspace(consumer_files() | files, major=9).run("test", "//...")
    assert list(statuses(done).values()) == ["PASSED", "PASSED"]
