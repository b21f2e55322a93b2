"""Which runs the history may take for runs of the same thing."""

import os

import pytest

from bzlyard.base.workspace import open_workspace
from bzlyard.ci.jobs import Job
from bzlyard.ci.provenance import after_the_run, provenance_of
from bzlyard.graph.model import Graph
from tests.support.repos import git_repo


@pytest.fixture
def repo(tmp_path):
    return git_repo(tmp_path, {"WORKSPACE": "", "other/WORKSPACE": "", "bazel-flags.rc": ""})


def _of(root, **job):
    graph = Graph(root, ())
    return provenance_of(open_workspace(root), Job(**job), graph, partial=False, is_shard=False)


@pytest.mark.parametrize(
    ("name", "matters"),
    [
        *((name, True) for name in ("CC", "USE_BAZEL_VERSION", "BZLYARD_BAZEL", "XLA_FLAGS")),
        *((name, False) for name in ("GITHUB_JOB", "API_TOKEN", "LD_LIBRARY_PATH", "NOT_PASSED")),
    ],
)
def test_the_legs_of_a_matrix_differ_and_its_runners_do_not(repo, monkeypatch, name, matters):
    passed_on = ("XLA_FLAGS", "GITHUB_JOB", "API_TOKEN", "LD_LIBRARY_PATH")
    runs = []
    for value in ("one", "another"):
        monkeypatch.setenv(name, value)
        runs.append(_of(repo.root, flags=tuple(f"--test_env={each}" for each in passed_on)))
    assert (runs[0].scope != runs[1].scope) is matters
    assert (runs[0].configuration != runs[1].configuration) is matters


def test_a_failure_on_another_platform_or_executor_is_no_flake(repo, monkeypatch):
    runs = [_of(repo.root), _of(repo.root, flags=("--remote_executor=unix:socket",))]
    monkeypatch.setattr(os, "uname", lambda: os.uname_result(("", "", "", "", "riscv64")))
    assert len({run.configuration for run in (*runs, _of(repo.root))}) == 3


def test_a_pass_of_less_or_of_another_workspace_has_another_scope(repo):
    jobs = ({}, {"checks": ()}, {"warn": ("deps",)}, {"pools": ("gpu",)}, {"tags": ("x",)})
    runs = [*(_of(repo.root, **job) for job in jobs), _of(repo.root / "other")]
    assert len({run.scope for run in runs}) == len(runs)


def test_only_what_tools_write_is_no_edit(repo):
    (repo.root / "bazel-out").symlink_to("other")
    repo.write({"MODULE.bazel.lock": "{}", "history.sqlite": "", "ci.log": ""})
    assert _of(repo.root).tree == repo.head
    repo.write({"bazel-flags.rc": "test --test_filter=Quick"})
    assert _of(repo.root).tree != repo.head


def test_files_that_change_while_the_tests_run_are_no_longer_the_commits(repo):
    run = _of(repo.root)
    repo.write({"profile.gz": ""})
    assert after_the_run(run, repo.root) == run
    repo.write({"WORKSPACE": "# mended"})
    assert after_the_run(run, repo.root).tree == ""
    repo.commit({"WORKSPACE": ""})
    assert after_the_run(run, repo.root).tree == ""
