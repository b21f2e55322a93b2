"""Shards and their merge. Dry runs stand for real ones, which test_ci.py has."""

import json
import shutil

import pytest

from bzlyard.ci.choice import Choice
from bzlyard.ci.shards import take_shard
from bzlyard.report.provenance import Shard
from tests.support.cli import run_cli
from tests.support.repos import git_repo

_BUILD = """\
[sh_test(name = "t%d" % n, srcs = ["t.sh"]) for n in range(7)]
[sh_test(name = "g%d" % n, srcs = ["t.sh"], tags = ["requires-gpu"]) for n in range(3)]
[filegroup(name = "f%d" % n, srcs = ["data.json"]) for n in range(4)]
sh_test(name = "typo", srcs = ["t.sh"], tags = ["manaul"])
"""


@pytest.fixture
def repo(tmp_path):
    rc = {".bazelrc": f"try-import {tmp_path}/own.rc\n"}
    return git_repo(tmp_path / "w", rc | {"WORKSPACE": "", "a/BUILD": _BUILD, "a/t.sh": ""})


def shard(repo, which, *args, to=None):
    folder = repo.root.parent / "shards" / (to or which.partition("/")[0])
    words = ("--dry-run", f"--shard={which}", f"--report={folder}", "--format=json", *args)
    return run_cli("-C", repo.root, "ci", *words)


def merge(repo, *args):
    return run_cli(
        "-C", repo.root.parent, "shards", "merge", *(args or ["shards"]), "--format=json"
    )


def labels(report):
    return [test["label"] for test in report["tests"]]


def test_the_shards_add_up_to_the_whole_run_on_unlike_machines(repo):
    whole = run_cli("-C", repo.root, "ci", "--dry-run", "--gpus=0", "--format=json").json()
    parts = []
    for index in (1, 2, 3):
        repo.write({f"{index}.log": "a log beside the sources"})
        parts.append(shard(repo, f"{index}/3", f"--gpus={index % 2}", f"--jobs={index}").json())
    assert sorted(label for part in parts for label in labels(part)) == labels(whole)
    assert [[len(pool["tests"]) for pool in part["plan"]["pools"]][1] for part in parts] == [1] * 3
    assert [part["savings"]["unaffected"]["tests"] for part in parts] == [0] * 3
    for _ in range(2):  # The second merge finds the report of the first.
        done = merge(repo, "shards", "--report=shards/all")
    merged = done.json()
    assert (done.code, labels(merged), merged["errors"]) == (3, labels(whole), [])
    assert [f["code"] for f in merged["findings"]] == [f["code"] for f in whole["findings"]]
    assert merged["plan"]["builds"] == whole["plan"]["builds"] == 4
    assert [each["index"] for each in merged["shards"]] == [1, 2, 3]
    assert 'id="shards"' in (repo.root.parent / "shards/all/report.html").read_text()


def test_times_balance_the_shards_and_size_them(repo):
    times = {f"//a:t{n}": 1 for n in range(7)} | {"//a:t3": 3000}
    repo.write({"times.json": json.dumps({"version": 1, "times": times})})
    parts = [
        labels(shard(repo, f"{i}/2", "--times=times.json", "--pool=default").json()) for i in "12"
    ]
    assert ["//a:t3"] in parts
    run_cli("-C", repo.root, "ci", "--dry-run", "--report=../plan")
    plan = ("-C", repo.root, "shards", "plan", "../plan")
    assert run_cli(*plan, "--times=times.json").stdout == 'count=2\nshards=["1/2","2/2"]\nbase=\n'
    assert run_cli(*plan, "--work=1s", "--max=99", "--format=json").json()["count"] == 11


@pytest.mark.parametrize(
    ("entry", "error"),
    [
        ('"//a:t0": "1"', "t.json: the time of //a:t0 is '1'"),
        ('"//a:t0": -1', "t.json: the time of //a:t0 is -1"),
        ('"//a:t0": NaN', "t.json:3: not a report.json"),
    ],
)
def test_a_bad_time_is_refused_by_its_test_or_its_line(tmp_path, entry, error):
    (tmp_path / "t.json").write_text(f'{{"version": 1,\r\n"times": {{\r\n{entry}\r\n}}}}')
    done = run_cli("-C", tmp_path, "ci", "--shard=1/2", "--times=t.json")
    assert (done.code, error in done.stderr) == (2, True)


def _edit(repo, change):
    path = repo.root.parent / "shards/2/report.json"
    change(report := json.loads(path.read_text()))
    path.write_text(json.dumps(report))


def _edited_checkout(repo, files):
    repo.write(files)
    shard(repo, "2/2", "--no-checks")


def _own_rc_file(repo):
    repo.write({"../own.rc": "test --test_filter=Quick.*\n"})
    shard(repo, "2/2", "--no-checks")


def _other_times(repo):
    repo.write({"../t.json": '{"version": 1, "times": {"//a:t0": 1, "//a:t1": 1, "//a:t6": 99}}'})
    shard(repo, "2/2", "--no-checks", "--times=../t.json")


@pytest.mark.parametrize(
    ("spoil", "error"),
    [
        (lambda r: shutil.rmtree(r.root.parent / "shards/2"), "shard 2/2 is missing"),
        (lambda r: shard(r, "1/2", to="again"), "shard 1/2 is repeated"),
        (lambda r: shard(r, "2/3"), "runs with 2 and 3 shards"),
        (lambda r: (r.commit(), shard(r, "2/2")), "different commits"),
        (lambda r: _edited_checkout(r, {"a/t.sh": "exit 1"}), "different uncommitted edits"),
        (lambda r: _edited_checkout(r, {"a/data.json": "{}"}), "different uncommitted edits"),
        (lambda r: shard(r, "2/2", "--base=HEAD"), "different bases"),
        (
            lambda r: shard(r, "2/2", "--no-checks", "--test_filter=x"),
            "differ in patterns, pools, checks",
        ),
        (lambda r: shard(r, "2/2"), "differ in patterns, pools, checks"),
        (_own_rc_file, "flags, platform or environment"),
        (_other_times, "had different --times"),
        (lambda r: shard(r, "2/2", "--base=absent"), "shard 2/2 ended before"),
        (lambda r: r.write({"../shards/2/report.json": '{"version": 1, "st'}), "not a report.json"),
        (lambda r: _edit(r, lambda d: d.update(start=1e15)), "at `$.start`"),
        (lambda r: _edit(r, lambda d: d["tests"][0].update(seconds=1e308)), "[0].seconds"),
        (lambda r: _edit(r, lambda d: d["tests"].pop()), "shard 2/2 has no result for"),
        (lambda r: _edit(r, lambda d: d["plan"]["pools"].pop()), "not those of their split"),
        (lambda r: _edit(r, lambda d: d["plan"].pop("shard")), "no report of a `ci --shard"),
        (lambda r: _edit(r, lambda d: d.update(status="failed")), "it was edited"),
        (lambda r: _edit(r, lambda d: d.update(signal=15, status="interrupted")), "interrupted"),
    ],
)
def test_anything_but_one_whole_run_is_an_error(repo, spoil, error):
    shard(repo, "1/2", "--no-checks"), shard(repo, "2/2", "--no-checks")
    assert merge(repo).code == 0
    spoil(repo)
    done = merge(repo)
    assert (done.code, done.json()["status"], error in done.stderr) == (2, "error", True)


def test_a_whole_set_of_an_earlier_commit_is_stale(repo):
    shard(repo, "1/1", "--no-checks")
    theirs, here = repo.head, ("-C", repo.root, "shards", "merge", "../shards")
    assert run_cli(*here).code == 0
    repo.commit({"a/t.sh": "exit 1"})
    assert f"are of {theirs[:10]}, not {repo.head[:10]}" in run_cli(*here).stdout
    assert (run_cli(*here).code, run_cli(*here, "--commit=HEAD~").code) == (2, 0)
    assert merge(repo, "shards", f"--commit={repo.head}").code == 2


def test_outside_git_the_shards_sources_are_compared(repo):
    shutil.rmtree(repo.root / ".git")
    shard(repo, "1/2", "--no-checks")
    _edited_checkout(repo, {"1.log": ""})
    assert merge(repo).code == 0
    _edited_checkout(repo, {"a/t.sh": "exit 1"})
    assert "had different source files" in merge(repo).stderr


def _two_real_shards(repo, edit):
    """Turns the reports of dry runs into those of real ones. `edit` may spoil the second."""
    for index in (1, 2):
        shard(repo, f"{index}/2", "--no-checks", "--gpus=1")
        path = repo.root.parent / f"shards/{index}/report.json"
        report = json.loads(path.read_text().replace('"planned"', '"passed"'))
        path.write_text(json.dumps(report | {"dry_run": False}))
    _edit(repo, edit)


def test_shards_that_do_not_match_are_each_recorded_as_of_their_own_commit(repo):
    _two_real_shards(repo, lambda report: report["run"].update(commit="other", tree="other"))
    assert merge(repo, "shards", "--report=merged", "--history=h").code == 2
    history = ("-C", repo.root.parent, "history", "--format=json")
    found = [run_cli(*history, "--history=h", "test", f"//a:t{n}").json() for n in (0, 1)]
    assert {each["results"][0]["commit"] for each in found} == {repo.head, "other"}
    assert "left out" in run_cli(*history, "--history=i", "import", "merged").stderr


def test_a_finding_that_one_shard_disproves_is_not_merged(repo):
    wasted = {"code": "wasted-gpu", "label": "//a:t0", "location": "a/BUILD:1", "message": ""}
    skips = wasted | {"code": "skipped-without-gpu"}
    _two_real_shards(repo, lambda d: d.update(status="findings", findings=[wasted, skips]))
    assert merge(repo).json()["findings"] == [skips]


def test_the_shards_of_a_plan_that_failed_get_its_base(repo):
    run_cli("-C", repo.root, "ci", "--dry-run", "--base=absent", "--report=../plan")
    assert run_cli("-C", repo.root, "shards", "plan", "../plan").stdout.endswith("base=absent\n")


def test_bad_arguments(repo):
    for text in ("0/2", "3/2", "1", "1/1001"):
        assert "expected I/N" in shard(repo, text).stderr
    assert "could change between shards" in shard(repo, "1/2", "--since-green").stderr
    assert merge(repo, "nowhere").code == 2
    shard(repo, "1/1")
    assert "is repeated" in merge(repo, "shards/1", "shards/1").stderr
    assert "would overwrite" in merge(repo, "shards", "--report=shards/1").stderr


def test_a_job_can_make_a_check_warn_only(repo):
    repo.write({"ci/jobs.yaml": "version: 1\njobs: {default: {warn: [pools]}}\n"})
    done = run_cli("-C", repo.root, "ci", "--dry-run", "--github")
    assert (done.code, "a/BUILD:4: warning: unknown-tag" in done.stdout) == (0, True)
    assert "::warning title=unknown-tag" in done.stderr


def test_the_tests_that_a_trace_only_builds_are_split_too():
    traced = {f"//:t{n}": 1.0 for n in range(4)}
    choice = Choice({}, [], dict.fromkeys(traced, ""), [], False, traced_seconds=traced)
    parts = [take_shard(choice, Shard(index, 2), {}) for index in (1, 2)]
    assert [list(part.traced_seconds) for part in parts] == [list(part.builds) for part in parts]
    assert parts[0].in_other_shards == set(parts[1].builds) == {"//:t2", "//:t3"}
