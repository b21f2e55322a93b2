"""`bzlyard ci` from a change to its reports, with real Bazel and git."""

import contextlib
import json
import os
import pty
import signal
import subprocess
import sys
import time

import pytest

from tests.support.cli import run_cli
from tests.support.repos import git_repo

_FILES = {
    "lib/BUILD": """
filegroup(name = "data", srcs = ["data.txt"])
sh_test(name = "reads", srcs = ["reads.sh"], data = [":data"])
sh_test(name = "on_gpu", srcs = ["reads.sh"], data = [":data"], tags = ["requires-gpu"])
""",
    "lib/data.txt": "good\n",
    "lib/reads.sh": "#!/bin/sh\ncat lib/data.txt; grep -q good lib/data.txt\n",
    "app/BUILD": 'sh_test(name = "filter", srcs = ["filter.sh"])\n',
    "app/filter.sh": '#!/bin/sh\n[ "${TESTBRIDGE_TEST_ONLY:-A B}" = "A B" ]\n',
}
_LOADERS = ("static", "bazel")
_BZLYARD = (sys.executable, "-m", "bzlyard")


@pytest.fixture
def workspace(bazel_workspace):
    return bazel_workspace(_FILES)


def _ci(workspace, *args, code):
    done = run_cli("-C", workspace.root, "ci", "--gpus=0", *args)
    assert done.code == code, done.stderr + done.stdout
    return done


def _statuses(report):
    return {test["label"]: test["status"] for test in report["tests"]}


def test_from_a_change_to_its_reports(workspace, tmp_path):
    repo = git_repo(workspace.root)
    done = _ci(workspace, code=0)
    assert "[2/2] PASSED" in done.stderr
    assert done.stdout.splitlines()[-1].startswith("2 tests passed, 1 not run")

    repo.write({"lib/data.txt": "spoilt\n"})
    done = _ci(workspace, "--base", "main", "--report", tmp_path, code=1)
    assert "FAILED       //lib:reads" in done.stdout
    assert "| spoilt" in done.stdout
    assert "Executing tests from" not in done.stdout
    report = json.loads((tmp_path / "report.json").read_text())
    assert _statuses(report) == {"//lib:on_gpu": "not_run", "//lib:reads": "failed"}
    for name in ("junit.xml", "summary.md", "report.html"):
        assert "spoilt" in (tmp_path / name).read_text()


def test_times_are_remembered_for_the_gpu_time_saved(workspace):
    git_repo(workspace.root)
    report = _ci(workspace, "--gpus=1", "--pool=gpu", "--format=json", code=0).json()
    saved = _ci(workspace, "--base=HEAD", "--format=json", code=0).json()["savings"]["unaffected"]
    assert saved == {"tests": 1, "timed": 1, "gpu_seconds": report["tests"][0]["seconds"]}


def test_flags_reach_bazel_in_every_form(workspace):
    _ci(workspace, "//app/...", "--test_filter", "A B", code=0)
    _ci(workspace, "--test_filter=C", "//app/...", code=1)
    _ci(workspace, "//app/...", "--", "--test_filter", "C", code=1)


def test_a_build_failure_is_the_changes_fault_and_outranks_findings(workspace):
    misspelt = 'sh_test(name = "filter", srcs = ["filter.sh"], tags = ["requires-gup"])\n'
    workspace.write({"app/BUILD": misspelt})
    assert "unknown-tag" in _ci(workspace, "//app/...", code=3).stdout
    workspace.write({"app/filter.sh": None})
    assert "BUILD FAILED //app:filter" in _ci(workspace, "//app/...", code=1).stdout


def test_a_target_that_no_test_needs_is_built(workspace):
    tools = """
genrule(name = "tool", srcs = ["tool.sh"], outs = ["out"], cmd = "sh $< >$@")
filegroup(name = "user", srcs = [":tool"])
filegroup(name = "other_os", target_compatible_with = ["@platforms//os:qnx"])
"""
    workspace.write({"tools/BUILD": tools, "tools/tool.sh": "true\n"})
    repo = git_repo(workspace.root)
    assert (
        _ci(workspace, "--build-all", "//tools/...", "--format=json", code=0).json()["tests"] == []
    )
    repo.write({"tools/tool.sh": "echo misprint >&2; false\n"})
    _ci(workspace, "--base=HEAD", "--build_tests_only", code=0)
    report = _ci(workspace, "--base=HEAD", "--format=json", code=1).json()
    assert _statuses(report) == {"//tools:tool": "build_failed", "//tools:user": "build_failed"}
    assert [test["log"] for test in report["tests"]] == [
        "misprint\n",
        "See the log of //tools:tool.",
    ]


def test_one_compile_error_is_told_once(workspace):
    build = """
cc_library(name = "bad", srcs = ["bad.cc"])
[sh_test(name = n, srcs = ["t.sh"], data = [":bad"]) for n in ["x", "y"]]
"""
    workspace.write({"c/BUILD": build, "c/bad.cc": "#error misprint\n", "c/t.sh": "#!/bin/sh\n"})
    lines = _ci(workspace, "//c/...", code=1).stdout.splitlines()
    (failure,) = (line for line in lines if line.startswith("BUILD FAILED"))
    assert failure.endswith("CppCompile command (from target //c:bad))")
    assert "    The same failure stopped 1 other target: //c:y" in lines


def test_the_bazel_loader_gives_the_same_run(workspace):
    runs = [_ci(workspace, "--format=json", f"--loader={name}", code=0) for name in _LOADERS]
    assert _statuses(runs[0].json()) == _statuses(runs[1].json()) != {}


def test_tests_that_the_loader_cannot_see_still_run(workspace):
    rule = """
def _generate(ctx):
    ctx.file("BUILD")
    ctx.file("defs.bzl", "def check():\\n    native.sh_test(name='unseen', srcs=['fails.sh'])")
generate = repository_rule(_generate)
"""
    gpu_test = 'sh_test(name = "on_gpu", srcs = ["fails.sh"], tags = ["requires-gpu"])'
    workspace.write(
        {
            "MODULE.bazel": 'g = use_repo_rule("//lib:rule.bzl", "generate")\ng(name = "made")\n',
            "lib/rule.bzl": rule,
            "app/BUILD": f'load("@made//:defs.bzl", "check")\ncheck()\n{gpu_test}\n',
            "app/fails.sh": "#!/bin/sh\nfalse\n",
        }
    )
    report = _ci(workspace, "//app/...", "--format=json", code=1).json()
    assert _statuses(report) == {"//app:on_gpu": "not_run", "//app:unseen": "failed"}


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_bazel_and_the_report_says_what_is_known(workspace, tmp_path, number):
    # Exclusive tests run after the others, so those are done once this one has started.
    slow = 'sh_test(name = "slow", srcs = ["slow.sh"], tags = ["exclusive", "local"])\n'
    started = tmp_path / "pid"
    script = f"#!/bin/sh\necho $$ >'{started}.new'; mv '{started}.new' '{started}'\nsleep 600\n"
    workspace.write({"app/BUILD": slow, "app/slow.sh": script})
    command = [*_BZLYARD, "ci", "--gpus=0", "--report", tmp_path]
    with subprocess.Popen(command, cwd=workspace.root) as child:
        while not started.exists():
            assert child.poll() is None
            time.sleep(0.05)
        child.send_signal(number)
        assert child.wait(120) == 128 + number
    report = json.loads((tmp_path / "report.json").read_text())
    assert report["status"] == "interrupted"
    assert _statuses(report)["//lib:reads"] == "passed"
    assert _statuses(report)["//app:slow"] == "not_run"
    workspace.run("--noblock_for_lock", "info", "release")
    with pytest.raises(ProcessLookupError):
        os.kill(int(started.read_text()), 0)


def test_a_terminal_gets_a_progress_bar(workspace):
    ours, theirs = pty.openpty()
    shown = b""
    with subprocess.Popen(
        [*_BZLYARD, "ci", "--gpus=0", "--format=json"],
        cwd=workspace.root,
        env={**os.environ, "TERM": "xterm", "COLUMNS": "120"},
        stdout=subprocess.PIPE,
        stderr=theirs,
    ) as child:
        os.close(theirs)
        with contextlib.suppress(OSError):
            while data := os.read(ours, 2**16):
                shown += data
        assert json.load(child.stdout)["status"] == "passed"
    os.close(ours)
    assert "━" in shown.decode()
    assert b"2 passed" in shown
