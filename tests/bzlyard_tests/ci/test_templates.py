"""The scripts that plan, shard and merge on GitHub and Buildkite. The shards are dry runs."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.support.repos import git_repo
from tests.support.trees import write_tree

_ROOT = Path(__file__).parents[3]
_BZLYARD = f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -m bzlyard "$@"\n'
_AGENT = """\
#!/bin/sh
set -e
case "$1 $2" in
  "artifact upload") cp --parents $3 "$STORE" ;;
  "artifact download") cd "$STORE" && cp --parents $3 "$4" ;;
  *) cat >"$STORE/$1" ;;
esac
"""


@pytest.fixture
def repo(tmp_path):
    build = '[sh_test(name = "t%d" % n, srcs = ["t.sh"]) for n in range(200)]'
    repo = git_repo(tmp_path / "repo", {"WORKSPACE": "", "BUILD": build, "t.sh": ""})
    repo.git("switch", "--quiet", "--create", "change")
    repo.commit({"t.sh": "edited"})
    write_tree(tmp_path, {"bin/bzlyard": _BZLYARD, "bin/buildkite-agent": _AGENT})
    return repo


def _bash(repo, *words, **variables):
    path = f"{repo.root.parent / 'bin'}:{os.environ['PATH']}"
    env = os.environ | {"PATH": path} | {name: str(value) for name, value in variables.items()}
    subprocess.run(["bash", *words], cwd=repo.root, env=env, check=True)


def test_github(repo, tmp_path):
    def step(name, **inputs):
        (output := tmp_path / "output").write_text("")
        variables = {f"INPUT_{key.upper()}": value for key, value in inputs.items()}
        variables |= {"INPUT_ARTIFACT": "a"}
        variables |= {"BZLYARD": "bzlyard", "RUNNER_TEMP": tmp_path, "GITHUB_OUTPUT": output}
        _bash(repo, _ROOT / "ci/action/run.sh", INPUT_STEP=name, **variables)
        return dict(line.split("=", 1) for line in output.read_text().splitlines())

    plan = step("plan", base="main", shard_work="30m", max_shards=16)
    assert (plan["base"], json.loads(plan["shards"])) == (
        repo.git("rev-parse", "main"),
        ["1/2", "2/2"],
    )
    shutil.copytree(plan["report"], tmp_path / "bzlyard-downloads/a/plan")
    for shard in json.loads(plan["shards"]):
        done = step("shard", shard=shard, base=plan["base"], arguments="--dry-run")
        shutil.copytree(done["report"], tmp_path / f"bzlyard-downloads/a/shards/a{done['suffix']}")
    assert "200 tests planned" in Path(step("merge")["report"], "summary.md").read_text()


def test_the_github_template_uses_only_what_the_action_has():
    action = yaml.safe_load((_ROOT / "ci/action/action.yml").read_text())
    jobs = yaml.safe_load((_ROOT / "ci/workflows/github.yml").read_text())["jobs"]
    steps = [s for job in jobs.values() for s in job["steps"] if "OWNER" in s.get("uses", "")]
    assert [step["with"]["step"] for step in steps] == ["plan", "shard", "merge"]
    assert {name for step in steps for name in step["with"]} <= action["inputs"].keys()
    assert jobs["plan"]["outputs"].keys() <= action["outputs"].keys()
    assert jobs["test"]["if"] == "always()"


def test_buildkite(repo, tmp_path):
    script = (_ROOT / "ci/workflows/buildkite.sh").read_text()
    write_tree(tmp_path, {"s.sh": script.replace("(bzlyard ci)", "(bzlyard ci --dry-run)")})
    (store := tmp_path / "store").mkdir()
    repo.git("remote", "add", "origin", str(repo.root))
    build = {
        "STORE": store,
        "BUILDKITE_BRANCH": "change",
        "BUILDKITE_PIPELINE_DEFAULT_BRANCH": "main",
    }
    _bash(repo, tmp_path / "s.sh", "plan", **build)
    shards, verdict = yaml.safe_load((store / "pipeline").read_text())["steps"]
    assert (shards["parallelism"], verdict["depends_on"]) == (2, shards["key"])
    for job in range(2):
        _bash(repo, tmp_path / "s.sh", "shard", **build, BUILDKITE_PARALLEL_JOB=job)
    _bash(repo, tmp_path / "s.sh", "merge", STORE=store)
    assert "200 of 200 tests selected: 1 file changed" in (store / "annotate").read_text()


@pytest.mark.parametrize(
    ("build", "is_post_submit"),
    [
        ({"BUILDKITE_BRANCH": "main", "BUILDKITE_PULL_REQUEST": "false"}, True),
        ({"BUILDKITE_BRANCH": "v1", "BUILDKITE_TAG": "v1"}, True),
        ({"BUILDKITE_BRANCH": "change", "BUILDKITE_PULL_REQUEST": "false"}, False),
        ({"BUILDKITE_BRANCH": "main", "BUILDKITE_PULL_REQUEST": "7"}, False),  # A fork's.
    ],
)
def test_only_merged_commits_are_post_submit_on_buildkite(repo, tmp_path, build, is_post_submit):
    stub = '#!/bin/sh\necho "$@" >"$STORE/words"\n'
    agent = '#!/bin/sh\n[ $2 = upload ] || cp -r "$STORE/plan" "$4"\n'
    files = {"plan/values": "count=1\nbase=c\n", "bin/bzlyard": stub, "bin/buildkite-agent": agent}
    write_tree(tmp_path, files)
    variables = build | {"STORE": tmp_path, "BUILDKITE_PIPELINE_DEFAULT_BRANCH": "main"}
    _bash(repo, _ROOT / "ci/workflows/buildkite.sh", "shard", **variables)
    assert ("--post-submit" in (tmp_path / "words").read_text()) is is_post_submit


def test_a_plan_since_the_last_green_commit_makes_its_shards_post_submit(repo, tmp_path):
    write_tree(tmp_path, {"bin/bzlyard": '#!/bin/sh\necho "$@" >"$RUNNER_TEMP/words"\n'})
    variables = {"BZLYARD": "bzlyard", "RUNNER_TEMP": tmp_path, "GITHUB_OUTPUT": tmp_path / "out"}
    variables |= {f"INPUT_{name}": "1" for name in ("HISTORY", "SHARD", "SHARD_WORK", "MAX_SHARDS")}
    _bash(repo, _ROOT / "ci/action/run.sh", INPUT_STEP="plan", **variables)
    shutil.copytree(next(tmp_path.glob("bzlyard-report.*")), tmp_path / "bzlyard-downloads/plan")
    _bash(repo, _ROOT / "ci/action/run.sh", INPUT_STEP="shard", INPUT_BASE="c", **variables)
    assert {"--post-submit", "--base=c"} <= set((tmp_path / "words").read_text().split())
