"""`bzlyard ci --dry-run`: jobs, selection, pools and checks, with no Bazel."""

import json
import os

import pytest

from tests.support.cli import run_cli
from tests.support.repos import git_repo

_FILES = {
    "MODULE.bazel": "",
    "a/BUILD": """
sh_test(name = "plain", srcs = ["t.sh"])
sh_test(name = "codegen", srcs = ["t.sh"], tags = ["gpu"])
sh_test(name = "by_hand", srcs = ["t.sh"], tags = ["manual"])
""",
    "a/t.sh": "#!/bin/sh\n",
    "b/BUILD": """
sh_test(name = "one", srcs = ["t.sh"], tags = ["gpu", "requires-gpu-nvidia"])
sh_test(name = "two", srcs = ["t.sh"], tags = ["gpu", "requires-gpu-nvidia:2"])
sh_test(name = "here", srcs = ["t.sh"], tags = ["requires-gpu", "no-remote"])
""",
    "b/t.sh": "#!/bin/sh\n",
    ".bazelrc": "build:rbe --remote_executor=grpcs://rbe.invalid\n",
    "ci/jobs.yaml": """\
version: 1
jobs:
  default: {gpus: 0}
  base:
    description: Shared settings
    patterns: [//...]
    configs: [rbe]
    flags: [--jobs, "8"]
    tags: [-no-remote]
  remote:
    extends: base
    tags: [gpu]
    gpus: 0
""",
}
_WASTEFUL = 'sh_test(name = "t", srcs = ["t.sh"], exec_properties = {"test.Pool": "gpu"})\n'


@pytest.fixture
def repo(tmp_path, monkeypatch):
    monkeypatch.setenv("BZLYARD_BAZEL", str(tmp_path / "no-bazel"))
    return git_repo(tmp_path / "repo", _FILES)


def _plan(repo, *args, code=0):
    done = run_cli("-C", repo.root, "ci", "--dry-run", "--format=json", *args)
    assert done.code == code, done.stderr + done.stdout
    return done.json()


def _labels(report, status=None):
    return [test["label"] for test in report["tests"] if status in (None, test["status"])]


def test_with_no_base_every_test_is_planned_on_its_pool(repo):
    report = _plan(repo)
    assert {pool["name"]: pool["tests"] for pool in report["plan"]["pools"]} == {
        "default": ["//a:codegen", "//a:plain"],
        "gpu": ["//b:here", "//b:one"],
        "multi_gpu": ["//b:two"],
    }
    assert report["counts"] == {"not_run": 3, "planned": 2}
    assert report["savings"]["rerouted"]["tests"] == 1


@pytest.mark.parametrize(
    ("args", "held"),
    [
        (["--gpus", "1"], ["//b:two"]),
        (["--gpus=2"], []),
        (["--remote_executor", "grpcs://rbe.invalid"], ["//b:here"]),
        (["--", "--config=rbe"], ["//b:here"]),
        (["--", "--config", "rbe", "--remote_executor="], ["//b:here", "//b:one", "//b:two"]),
    ],
)
def test_gpu_tests_need_a_gpu_here_or_an_executor(repo, args, held):
    assert _labels(_plan(repo, *args), "not_run") == held


def test_require_all_makes_a_missing_gpu_an_error(repo):
    assert "3 cannot" in _plan(repo, "--require-all", code=2)["errors"][0]["message"]


def test_a_base_selects_what_the_change_affects(repo):
    assert _plan(repo, "--base", "HEAD")["tests"] == []
    repo.write({"a/t.sh": "#!/bin/sh\ntrue\n"})
    report = _plan(repo, "--base", "HEAD")
    assert _labels(report) == ["//a:codegen", "//a:plain"]
    assert report["plan"]["changed"] == ["a/t.sh"]
    assert report["savings"]["unaffected"] == {"tests": 3, "timed": 0, "gpu_seconds": 0}


def test_the_reports_are_no_change_and_odd_file_names_do_not_break_them(repo):
    repo.write({os.fsdecode(b"caf\xe9.txt"): ""})
    for _ in range(2):
        assert len(_plan(repo, "--base=HEAD", "--report=out")["plan"]["changed"]) == 1


def test_times_of_an_earlier_report_give_the_gpu_time_saved(repo, tmp_path):
    test = {"label": "//b:two", "status": "passed", "seconds": 30}
    earlier = {"version": 1, "tests": [test | {"attempts": [{"status": "passed"}]}]}
    (tmp_path / "old.json").write_text(json.dumps(earlier))
    report = _plan(repo, "--base=HEAD", "--times", tmp_path / "old.json")
    assert report["savings"]["unaffected"] == {"tests": 3, "timed": 1, "gpu_seconds": 60}
    assert "not a report.json" in run_cli("-C", repo.root, "ci", "--times", "a/t.sh").stderr


def test_a_job_extends_another_and_the_command_line_refines_it(repo):
    report = _plan(repo, "--job", "remote", "-//b:two", "--test_filter", "A B", "--", "-k")
    assert _labels(report, "planned") == ["//a:codegen", "//b:one"]
    assert report["plan"]["flags"] == [
        "--config=rbe",
        "--test_tag_filters=-no-remote,gpu",
        "--jobs=8",
        "--test_filter=A B",
        "-k",
    ]
    assert _labels(_plan(repo, "--pool=multi_gpu")) == ["//b:two"]
    assert _labels(_plan(repo, "a:by_hand")) == ["//a:by_hand"]
    assert "base     Shared settings\n" in run_cli("-C", repo.root, "ci", "--list-jobs").stdout


@pytest.mark.parametrize(
    ("job", "complaint"),
    [
        ("{tag: [a]}", "unknown field `tag`"),
        ("{extends: x}", "extend each other"),
        ("{extends: y}", "no such job 'y'"),
        ("{patterns: [a/...]}", "start it with //"),
        ("{flags: [--jobs 8]}", "--jobs=VALUE"),
        ("{flags: [//a:b]}", "is no flag"),
        ("{flags: [--target_pattern_file=f]}", "sets --target_pattern_file itself"),
        ("{tags: ['a,b']}", "an item of its own"),
        ("{checks: [pool]}", "no such check"),
    ],
)
def test_a_bad_job_is_refused_by_file_and_line(repo, job, complaint):
    repo.write({"ci/jobs.yaml": f"version: 1\njobs:\n  x: {job}\n"})
    done = run_cli("-C", repo.root, "ci", "--dry-run")
    assert (done.code, done.stdout) == (2, "")
    assert "ci/jobs.yaml:3" in done.stderr
    assert complaint in done.stderr


@pytest.mark.parametrize(
    ("args", "complaint"),
    [
        (["--job=remot"], "did you mean remote"),
        (["--pool=tpu"], "no such pool"),
        (["--base=nowhere"], "nowhere"),
        (["--base="], "no commit"),
        (["--dryrun"], "did you mean --dry-run"),
        (["--config=rbe"], "-- --config=rbe"),
        (["//typo/..."], "typo|no test matches"),
        (["--test_tag_filters=typo"], "no test matches"),
    ],
)
def test_a_mistake_never_looks_like_no_tests(repo, args, complaint):
    done = run_cli("-C", repo.root, "ci", "--dry-run", *args)
    assert done.code == 2
    assert any(text in done.stderr + done.stdout for text in complaint.split("|"))


def test_a_failed_plan_replaces_an_earlier_report(repo, tmp_path):
    _plan(repo, "--report", tmp_path / "out")
    assert run_cli("-C", repo.root, "ci", "--base=nowhere", "--report", tmp_path / "out").code == 2
    assert json.loads((tmp_path / "out/report.json").read_text())["status"] == "error"
    assert 'errors="1"' in (tmp_path / "out/junit.xml").read_text()


@pytest.mark.parametrize("args", [[], ["--base=HEAD"]])
def test_a_package_that_does_not_load_is_an_error_that_outranks_findings(repo, args):
    repo.write({"a/BUILD": "sh_test(\n", "c/BUILD": _WASTEFUL})
    report = _plan(repo, *args, code=2)
    assert report["errors"][0]["location"].startswith("a/BUILD:")
    assert "//c:t" in _labels(report)
    assert report["findings"]
    assert report["plan"]["open_packages"] == ["//a"]
    (advice,) = (note.split()[-1] for note in report["plan"]["notes"] if "leave out" in note)
    assert _plan(repo, *args, advice, code=3)["errors"] == []


def test_with_a_base_only_affected_targets_are_checked(repo):
    repo.write({"b/BUILD": None, "c/BUILD": _WASTEFUL})
    assert [f["code"] for f in _plan(repo, "--base=HEAD", code=3)["findings"]] == ["wasted-gpu"]
    assert _plan(repo, "--no-checks")["findings"] == []
    repo.commit()
    assert _plan(repo, "--base=HEAD")["findings"] == []


def test_a_test_that_no_pool_can_run_is_a_finding_even_without_checks(repo):
    tags = '["requires-gpu-amd", "requires-gpu-nvidia"]'
    repo.write({"c/BUILD": f'sh_test(name = "t", srcs = ["t.sh"], tags = {tags})\n'})
    for args in ([], ["--no-checks"]):
        report = _plan(repo, "//c:t", "--gpus=8", *args, code=3)
        assert [finding["code"] for finding in report["findings"]] == ["conflicting-needs"]
        assert _labels(report, "not_run") == ["//c:t"]


def test_without_bazel_the_run_is_an_error_and_still_reported(repo):
    done = run_cli("-C", repo.root, "ci", "--remote_header", "x-api-key=hunter2", "--format=json")
    assert done.code == 2
    assert done.json()["counts"] == {"not_run": 5}
    assert "BZLYARD_BAZEL" in done.stderr
    assert "hunter2" not in done.stdout + done.stderr


_USERS = {
    "lib/BUILD": 'filegroup(name = "lib", srcs = ["lib.txt"])\nexports_files(["t.sh"])\n',
    "lib/lib.txt": "",
    "lib/defs.bzl": 'POOLS = {"old": "gpu", "new": "default"}\n',
    "c/BUILD": """
load("//lib:defs.bzl", "POOLS")
[sh_test(name = n, data = ["//lib"], exec_properties = {"test.Pool": p}) for n, p in POOLS.items()]
""",
}


@pytest.mark.parametrize(
    ("change", "expected", "left_out"),
    [
        ({"lib/lib.txt": "1"}, [], True),
        ({"lib/lib.txt": "1", "lib/added.txt": ""}, [], True),
        ({"lib/lib.txt": "1", "c/notes.txt": ""}, [], True),
        (
            {"lib/lib.txt": "1", "lib/defs.bzl": 'POOLS = {"old": "gpu", "new": "gpu"}'},
            ["//c:new"],
            True,
        ),
    ],
)
def test_only_a_finding_that_the_change_brings_counts(repo, change, expected, left_out):
    repo.commit(_USERS)
    repo.write(change)
    report = _plan(repo, "--base=HEAD", "//c/...", code=3 if expected else 0)
    assert [finding["label"] for finding in report["findings"]] == expected
    assert any("1 wasted-gpu" in note for note in report["plan"]["notes"]) == left_out


@pytest.mark.parametrize(
    ("flag", "everything"),
    [
        ("--run_under=//tools:wrap", True),
        ("--run_under=//tools:wrap --verbose", True),
        ("--workspace_status_command=./tools/wrap.sh", True),
        ("--instrumentation_filter=//tools:wrap", False),
        ("--execution_log_json_file=tools/wrap.sh", False),
    ],
)
def test_what_a_flag_names_is_part_of_every_test(repo, flag, everything):
    repo.commit(
        {"tools/BUILD": 'sh_binary(name = "wrap", srcs = ["wrap.sh"])', "tools/wrap.sh": ""}
    )
    repo.write({"tools/wrap.sh": "exit 1\n"})
    report = _plan(repo, "--base=HEAD", "//a/...", flag)
    assert _labels(report) == (["//a:codegen", "//a:plain"] if everything else [])


def test_a_changed_job_file_selects_everything(repo):
    repo.write({"ci/jobs.yaml": "version: 1\njobs: {default: {flags: [--copt=-O0]}}\n"})
    plan = _plan(repo, "--base=HEAD", "//a/...")["plan"]
    assert plan["everything"]
    assert "ci/jobs.yaml" in plan["notes"][0]
