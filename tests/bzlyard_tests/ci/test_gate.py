"""Whose fault a failure is, and what Bazel makes of the static selection."""

import os

import pytest

from tests.support.cli import run_cli
from tests.support.repos import git_repo

_FILES = {
    "app/BUILD": """
config_setting(name = "opt", values = {"compilation_mode": "opt"})
DATA = select({":opt": ["opt.txt"], "//conditions:default": []})
sh_test(name = "t", srcs = ["t.sh"], data = DATA)
""",
    "app/t.sh": "#!/bin/sh\n",
    "app/opt.txt": "",
    "gpu/BUILD": 'sh_test(name = "t", srcs = ["t.sh"], tags = ["requires-gpu"])\n',
    "gpu/t.sh": "#!/bin/sh\nfalse\n",
    "README.md": "",
}
_BROKEN = {
    "typo/BUILD": 'filegroup(name = "a", src = [])\n',
    "unloadable/BUILD": 'load(":defs.bzl", "x")\n',
    "unloadable/defs.bzl": "x = y\n",
    "dangling/BUILD": 'filegroup(name = "a", srcs = ["//app:none"])\nfilegroup(name = "b")\n',
    "scan/BUILD": 'sh_test(name = "t", srcs = ["//app:none"], tags = ["external"])\n',
}


@pytest.fixture
def repo(bazel_workspace):
    return git_repo(bazel_workspace(_FILES).root)


def _ci(repo, *args, code):
    done = run_cli("-C", repo.root, "ci", "--gpus=0", "--no-checks", "--format=json", *args)
    assert done.code == code, done.stderr + done.stdout
    return done.json() | {"stderr": done.stderr}


def _statuses(report):
    return {test["label"]: test["status"] for test in report["tests"]}


def test_bazel_drops_a_branch_that_is_not_taken_and_its_analysis_is_reused(repo):
    repo.write({"app/opt.txt": "new"})
    report = _ci(repo, "--base=HEAD", code=0)
    assert report["tests"] == []
    assert report["plan"]["dropped"] == [
        {"label": "//app:t", "reason": "no change reaches it in this configuration"}
    ]
    report = _ci(repo, "--base=HEAD", "-c", "opt", "--test_output=streamed", code=0)
    assert (_statuses(report), report["plan"]["dropped"]) == ({"//app:t": "passed"}, [])
    assert "Analyzed target //app:t (0 packages loaded, 0 targets configured)" in report["stderr"]


def test_what_was_as_broken_at_the_base_is_a_note_unless_it_is_touched(repo):
    repo.commit(_BROKEN)
    repo.write({"app/t.sh": "#!/bin/sh\ntrue\n", "README.md": "words"})
    report = _ci(repo, "--base=HEAD", code=0)
    assert _statuses(report) == {"//app:t": "passed"}
    (note,) = report["plan"]["notes"]
    assert "//typo:all" in note and "and 1 more failed the same way" in note
    assert report["plan"]["unaccounted"] == ["README.md"]

    repo.write({"suite/BUILD": 'test_suite(name = "s", tests = ["//app:gone"])\n'})
    (failure,) = _ci(repo, "--base=HEAD", "//suite/...", "//dangling/...", "//gpu:t", code=1)[
        "tests"
    ]
    assert "//app:gone" in failure["reason"]

    repo.write({"typo/BUILD": 'filegroup(name = "b", src = [])\n'})
    (failure,) = _ci(repo, "--base=HEAD", "//typo/...", code=1)["tests"]
    assert (failure["label"], failure["location"]) == ("//typo:all", "typo/BUILD:1")
    assert "no such attribute 'src'" in failure["reason"]


def test_with_no_base_each_failure_has_bazels_message(repo):
    repo.commit(_BROKEN)
    failures = {t["label"]: t for t in _ci(repo, code=1)["tests"] if t["status"] == "build_failed"}
    assert failures.keys() == {"//typo:all", "//unloadable:all", "//dangling:a", "//scan:t"}
    assert "name 'y' is not defined" in failures["//unloadable:all"]["reason"]
    assert failures["//unloadable:all"]["location"] == "unloadable/defs.bzl:1"
    assert "no such target '//app:none'" in failures["//dangling:a"]["reason"]


def test_in_ci_a_test_that_cannot_run_fails_the_job(repo, monkeypatch):
    repo.commit({"ci/jobs.yaml": "version: 1\njobs: {lenient: {require_all: false}}\n"})
    repo.write({"gpu/t.sh": "#!/bin/sh\nexit 1\n"})
    assert _statuses(_ci(repo, "--base=HEAD", code=0)) == {"//gpu:t": "not_run"}
    monkeypatch.setenv("CI", "true")
    assert "require_all: false" in _ci(repo, "--base=HEAD", code=2)["errors"][0]["message"]
    _ci(repo, "--base=HEAD", "--job=lenient", code=0)
    _ci(repo, "--base=HEAD", "--dry-run", code=0)


@pytest.mark.parametrize("flag", ["--test_tag_filters=none", "--test_timeout_filters=eternal"])
def test_filters_that_leave_no_test_are_no_pass(repo, flag):
    repo.commit({".bazelrc": f"test {flag}\n"})
    repo.write({"README.md": "words"})
    for arguments in (["--base=HEAD"], ["--base=HEAD", "--dry-run"], []):
        assert "no test matches" in _ci(repo, *arguments, code=2)["errors"][0]["message"]


def test_an_incompatible_test_fails_only_a_job_that_names_it(repo):
    never = 'target_compatible_with = ["@platforms//:incompatible"], data'
    repo.write({"app/BUILD": _FILES["app/BUILD"].replace("data", never)})
    (failure,) = _ci(repo, "--base=HEAD", "//app:t", code=1)["tests"]
    assert (failure["label"], failure["location"]) == ("//app:t", "app/BUILD:4")
    assert "incompatible" in failure["reason"]
    allowed = ["//app:t", "--skip_incompatible_explicit_targets"]
    for words in (["//app:all"], allowed):
        assert _statuses(_ci(repo, "--base=HEAD", *words, code=0)) == {"//app:t": "skipped"}


def test_patterns_in_an_rc_file_are_refused_with_their_line(tmp_path):
    rc = "test -k\ntest:some -- //app/... -//gpu/...\n"
    repo = git_repo(tmp_path / "repo", _FILES | {"MODULE.bazel": "", ".bazelrc": rc})
    done = run_cli("-C", repo.root, "ci", "--", "--config=some")
    assert done.code == 2
    assert ".bazelrc:2" in done.stderr and "move it from the rc file" in done.stderr


def test_a_failing_status_command_is_the_changes_fault(repo):
    script = "#!/bin/sh\n! grep -q stop *.md\n"
    repo.commit({".bazelrc": "build --workspace_status_command=ci/s.sh\n", "ci/s.sh": script})
    repo.write({"README.md": "stop"})
    assert "build_failed" in _statuses(_ci(repo, "--base=HEAD", code=1)).values()


def test_an_rc_file_that_a_wrapper_adds_counts(repo, monkeypatch):
    wrapper = f'#!/bin/sh\nexec "{os.environ["BZLYARD_BAZEL"]}" --bazelrc=ci/more.rc "$@"\n'
    repo.commit({"ci/bazel": wrapper, "ci/more.rc": ""})
    monkeypatch.setenv("BZLYARD_BAZEL", str(repo.root / "ci/bazel"))
    repo.write({"ci/more.rc": "test --run_under=false\n"})
    assert _statuses(_ci(repo, "--base=HEAD", "//app/...", code=1)) == {"//app:t": "failed"}


def test_a_stable_status_key_selects_only_what_is_stamped(repo):
    stamped = 'genrule(name = "g", outs = ["o"], stamp = True, cmd = "touch $@")\n'
    rc = "test --workspace_status_command=ci/s.sh\n"
    repo.commit({".bazelrc": rc, "ci/s.sh": "#!/bin/sh\necho STABLE_A b\n", "s/BUILD": stamped})
    repo.write({"README.md": "words"})
    report = _ci(repo, "--base=HEAD", code=0)
    assert (report["tests"], report["plan"]["builds"]) == ([], 1)


def test_only_ignored_paths_need_no_bazel(tmp_path, monkeypatch):
    config = {"MODULE.bazel": "", "bzlyard.yaml": "version: 1\naffected: {ignore: ['*.md']}\n"}
    repo = git_repo(tmp_path / "repo", _FILES | config)
    monkeypatch.setenv("BZLYARD_BAZEL", str(tmp_path / "none"))
    repo.write({"README.md": "words"})
    assert not _ci(repo, "--base=HEAD", code=0)["plan"]["analyzed"]
    repo.write({"notes.txt": "words"})
    assert "BZLYARD_BAZEL" in _ci(repo, "--base=HEAD", code=2)["errors"][0]["message"]


@pytest.mark.parametrize(
    "word",
    "--dry_run --no-check --fail-fast --bse=HEAD --jbo=x --jab -dry-run -base --dry --BASE".split(),
)
def test_a_mistyped_option_does_not_reach_bazel(tmp_path, word):
    done = run_cli("-C", tmp_path, "ci", word)
    assert (done.code, f"unknown option {word.partition('=')[0]}" in done.stderr) == (2, True)


@pytest.mark.parametrize("words", [["--jobs=nightly"], ["--jobs", "nightly"]])
def test_a_job_name_is_not_taken_for_a_number_of_jobs(tmp_path, words):
    done = run_cli("-C", tmp_path, "ci", *words)
    assert (done.code, "did you mean --job nightly?" in done.stderr) == (2, True)


def test_a_rule_that_bazel_9_lacks_is_the_changes_fault(bazel_workspace):
    repo = git_repo(bazel_workspace({"BUILD": ""}, major=9).root)
    repo.write({"BUILD": 'cc_test(name = "t", srcs = ["t.cc"])\n', "t.cc": ""})
    (failure,) = _ci(repo, "--base=HEAD", code=1)["tests"]
    assert failure["status"] == "build_failed"
    assert "load" in failure["log"] or "not defined" in failure["log"]
