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
    assert "    The same failure stopped 2 other targets: //c:x, //c:y" in lines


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


_SKIPPED = '<testsuite><testcase name="a" classname="c"><skipped/></testcase></testsuite>'
_QUARANTINE = "version: 1\ntests: [{{label: //t:{}, reason: see the bug, expires: {}}}]\n"


def _tests_of(**scripts):
    """A package of tests, each with the given script and with any tag that its name ends in."""
    rule = 'sh_test(name = "{0}", srcs = ["{0}.sh"], tags = {1})\n'
    build = "".join(rule.format(name, ["gpu"] * name.endswith("gpu")) for name in scripts)
    return {"t/BUILD": build} | {f"t/{k}.sh": f"#!/bin/sh\n{v}\n" for k, v in scripts.items()}


def _marks(report):
    return {test["label"]: test["mark"] for test in report["tests"] if test["mark"]}


def test_the_history_tells_a_flaky_test_from_a_broken_one_and_runs_both_first(
    bazel_workspace, tmp_path
):
    counts = f"echo >>{tmp_path}/runs; [ $(($(wc -l <{tmp_path}/runs) % 5)) != 1 ]"
    others = {f"ok{n}": "true" for n in range(5)}
    files = _tests_of(z_fifth=counts, z_broken="true", later="true", **others)
    workspace = bazel_workspace(files | {".bazelrc": "test --spawn_strategy=local\n"})
    repo, out = git_repo(workspace.root), tmp_path / "out"
    assert _marks(_ci(workspace, "--format=json", code=1).json()) == {"//t:z_fifth": "new"}
    assert "no green commit is known" in _ci(workspace, "--since-green", code=0).stderr

    green, _ = repo.head, repo.commit({"t/z_broken.sh": "#!/bin/sh\nfalse\n"})
    repo.commit({"README.md": ""})
    report = _ci(workspace, "--since-green", "--format=json", code=1).json()
    assert (report["plan"]["merge_base"], _marks(report)) == (green, {"//t:z_broken": "new"})

    repo.write({"t/later.sh": "#!/bin/sh\nfalse\n"})
    (tmp_path / "runs").write_text("\n" * 5)
    uncached = ("--nocache_test_results", "--format=json", f"--report={out}")
    report = _ci(workspace, *uncached, code=1).json()
    assert _marks(report) == {
        "//t:later": "new",
        "//t:z_broken": "failing_at_base",
        "//t:z_fifth": "known_flaky",
    }
    by_start = sorted(report["tests"], key=lambda test: test["attempts"][0]["start"])
    assert {test["label"] for test in by_start[:2]} == {"//t:z_broken", "//t:z_fifth"}

    again = _ci(workspace, f"--rerun-failed={out}", f"--report={out}", "--format=json", code=1)
    assert _statuses(again.json()) == {
        "//t:later": "failed",
        "//t:z_broken": "failed",
        "//t:z_fifth": "passed",
    }
    flaky = run_cli("-C", workspace.root, "history", "flaky", "--format=json").json()["flaky"]
    assert [(test["label"], test["flakes"]) for test in flaky] == [("//t:z_fifth", 2)]


def test_shards_quarantine_and_skipped_cases(bazel_workspace, tmp_path):
    skips = f"echo '{_SKIPPED}' >$XML_OUTPUT_FILE"
    files = _tests_of(bad="false", good="true", skips=skips, skips_gpu=skips)
    quarantined = {"ci/quarantine.yaml": _QUARANTINE.format("bad", "2999-01-01")}
    workspace = bazel_workspace(files | quarantined)
    repo = git_repo(workspace.root)
    # A store that cannot be used changes no verdict.
    words = ("-C", workspace.root, "ci", f"--history={workspace.root / 't/BUILD'}")
    shards = [run_cli(*words, f"--shard={i}/2", f"--report={tmp_path}/{i}") for i in (1, 2)]
    assert [(done.code, "not a database" in done.stderr) for done in shards] == [
        (0, True),
        (3, True),
    ]
    merged = run_cli("-C", workspace.root, "shards", "merge", tmp_path)
    assert merged.code == 3
    assert "1 finding, 3 tests passed (2 by skipping every case), 1 failed in quar" in merged.stdout
    assert "quarantined until 2999-01-01: see the bug" in merged.stdout
    assert "skipped-without-gpu: //t:skips_gpu" in merged.stdout
    imported = run_cli("-C", workspace.root, "history", "import", tmp_path, "--format=json")
    assert imported.json() == {"recorded": 0, "known": 2, "expired": 0}
    assert "requires-gpu" in run_cli("-C", workspace.root, "pools", "check").stdout

    repo.write({"ci/quarantine.yaml": _QUARANTINE.format("bad", "2020-01-01")})
    released = _ci(workspace, "--base=HEAD", "--format=json", code=1).json()
    assert _statuses(released) == {"//t:bad": "failed"}
    assert "the quarantine of //t:bad ended on 2020-01-01" in released["plan"]["notes"][-1]

    repo.write(quarantined | {"t/bad.sh": None})
    assert "BUILD FAILED //t:bad" in _ci(workspace, "//t:bad", code=1).stdout
    repo.git("checkout", "t/bad.sh")

    # A quarantined failure that stops Bazel must not pass the tests that it kept from running.
    repo.write(quarantined | {"t/good.sh": "#!/bin/sh\nsleep 5\n"})
    _ci(workspace, "//t:bad", "//t:good", "--notest_keep_going", "--local_test_jobs=2", code=2)
