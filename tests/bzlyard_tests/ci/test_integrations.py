"""The GitHub action, the pre-commit hooks and this repository's jobs."""

import os
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import yaml

from tests.support.cli import run_cli
from tests.support.repos import git_repo
from tests.support.trees import write_tree

_ROOT = Path(__file__).parents[3]
_CLEAN = 'sh_test(name = "t", srcs = ["t.sh"])\n'
_MISSPELT = 'sh_test(name = "t", srcs = ["t.sh"], tags = ["requires-gup"])\n'
_UNUSED = """\
cc_library(name = "a", hdrs = ["a.h"])
cc_library(name = "b", hdrs = ["b.h"], deps = [":a"])
"""


@pytest.fixture
def repo(tmp_path):
    return git_repo(tmp_path / "repo", {"sub/MODULE.bazel": "", "sub/BUILD": _CLEAN})


def _start_action(repo, temporary, **variables):
    program = shlex.join([sys.executable, "-m", "bzlyard"])
    launcher = f'#!/bin/sh\nexec {program} "$@"\n'
    write_tree(temporary, {"bzlyard": launcher})
    env = os.environ | {
        "BZLYARD": str(temporary / "bzlyard"),
        "RUNNER_TEMP": str(temporary),
        "GITHUB_OUTPUT": str(temporary / "output"),
        "GITHUB_STEP_SUMMARY": str(temporary / "summary"),
        "GITHUB_WORKSPACE": str(repo.root),
        "INPUT_DIRECTORY": "sub",
    }
    command = ["bash", _ROOT / "ci/action/run.sh"]
    return subprocess.Popen(
        command, cwd=repo.root, env=env | variables, stderr=subprocess.PIPE, text=True
    )


def _outputs(temporary):
    return dict(line.split("=", 1) for line in (temporary / "output").read_text().splitlines())


def test_the_action_annotates_summarises_and_fails(repo, tmp_path):
    repo.write({"sub/BUILD": _MISSPELT})
    arguments = "  --dry-run\r\n\n--test_filter=a b $(c)\n"
    action = _start_action(repo, tmp_path, INPUT_BASE=repo.head, INPUT_ARGUMENTS=arguments)
    assert "::error title=unknown-tag,file=sub/BUILD,line=1::" in action.communicate()[1]
    assert action.returncode == 3
    assert _outputs(tmp_path)["exit-code"] == "3"
    assert (
        '"--test_filter=a b $(c)"' in Path(_outputs(tmp_path)["report"], "report.json").read_text()
    )
    assert "1 finding" in (tmp_path / "summary").read_text()


def test_cancelling_the_action_twice_ends_a_bazel_that_ignores_signals(repo, tmp_path):
    script = f"#!/bin/sh\ntrap \": >'{tmp_path}/asked'\" INT\n: >'{tmp_path}/started'\n"
    write_tree(tmp_path, {"bazel": script + "while :; do sleep 1; done\n"})
    action = _start_action(repo, tmp_path, BZLYARD_BAZEL=str(tmp_path / "bazel"))
    for sign in ("started", "asked"):
        while not (tmp_path / sign).exists():
            assert action.poll() is None
            time.sleep(0.02)
        action.send_signal(signal.SIGTERM)
    action.communicate(timeout=60)
    assert _outputs(tmp_path)["exit-code"] == "143"
    assert "Interrupted" in (tmp_path / "summary").read_text()


def test_the_action_goes_on_when_a_fetch_fails(repo, tmp_path):
    pin = 'archive_override(module_name = "gone", urls = ["file:///gone.zip"])'
    repo.write({"sub/MODULE.bazel": pin, "sub/BUILD": 'alias(name = "a", actual = "@gone")'})
    program = shlex.join([sys.executable, "-m", "bzlyard"])
    write_tree(tmp_path, {"bzlyard": f'#!/bin/sh\nexec {program} "$@"\n'})
    steps = yaml.safe_load((_ROOT / "ci/action/action.yml").read_text())["runs"]["steps"]
    [script] = [step["run"] for step in steps if step.get("id") == "fetch"]
    env = os.environ | {"BZLYARD": str(tmp_path / "bzlyard"), "INPUT_DIRECTORY": "sub"}
    done = subprocess.run(["bash", "-ec", script], cwd=repo.root, env=env, capture_output=True)
    assert done.returncode == 0
    assert b"failed  @gone" in done.stdout
    assert b"::warning title=bzlyard fetch::" in done.stdout


def test_no_workflow_expands_an_expression_inside_a_script():
    paths = [_ROOT / "ci/action/action.yml", *_ROOT.glob("ci/workflows/github*.yml")]
    documents = [yaml.safe_load(path.read_text()) for path in paths]
    jobs = [job for d in documents for job in d.get("jobs", {"": d.get("runs")}).values()]
    scripts = [step["run"] for job in jobs for step in job["steps"] if "run" in step]
    assert len(scripts) >= 3
    assert not any("${{" in script for script in scripts)


@pytest.mark.parametrize(("build", "code"), [(_CLEAN + "\n", 0), (_MISSPELT + _UNUSED, 3)])
def test_the_commit_hooks_pass_and_fail(repo, build, code):
    repo.write({"sub/BUILD": build, "sub/a.h": "", "sub/b.h": ""})
    hooks = yaml.safe_load((_ROOT / ".pre-commit-hooks.yaml").read_text())
    commands = [h["entry"].split()[1:] + h.get("args", []) for h in hooks if "stages" not in h]
    assert [run_cli("-C", repo.root / "sub", *words).code for words in commands] == [code] * 3


def test_this_repositorys_jobs_are_valid(tmp_path):
    write_tree(tmp_path, {"WORKSPACE": "", "ci/jobs.yaml": (_ROOT / "ci/jobs.yaml").read_text()})
    jobs = run_cli("-C", tmp_path, "ci", "--list-jobs", "--format=json").json()["jobs"]
    assert {"default", "cpu", "gpu"} <= {job["name"] for job in jobs}
