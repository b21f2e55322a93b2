import json
import sqlite3
import threading

from bzlyard.bazel.results import Attempt, Result, Status
from bzlyard.history import best_effort
from bzlyard.history.address import StoreAddress
from bzlyard.history.best_effort import BestEffortHistory
from bzlyard.history.runs import runs_of
from bzlyard.report.model import Plan, Report
from bzlyard.report.provenance import Provenance, Shard
from tests.bzlyard_tests.history.runs import result, run
from tests.support.cli import run_cli
from tests.support.repos import git_repo


def test_a_run_that_meets_a_lock_goes_in_with_the_next(tmp_path, monkeypatch):
    monkeypatch.setattr(best_effort, "_FILE_WAIT_SECONDS", 0.01)
    monkeypatch.setattr(best_effort, "_READ_WAIT_SECONDS", 0.01)
    address, warnings = StoreAddress(path=tmp_path / "h"), []
    holder = sqlite3.connect(address.path, isolation_level=None)
    holder.execute("BEGIN EXCLUSIVE")
    history = BestEffortHistory(address, warnings.append)
    assert history.times() == history.times() == {}
    history.record([run("c", result("//:first"))])
    assert ["locked" in warning for warning in warnings] == [True, True]
    holder.close()
    history = BestEffortHistory(address, warnings.append)
    history.record_later([run("c", result("//:second"))])
    assert history.times() == {}
    history.record([run("c", result("//:third"))])
    assert history.times() == {"//:first": 1, "//:second": 1, "//:third": 1}


def test_a_store_that_never_answers_is_left_behind(tmp_path, monkeypatch):
    monkeypatch.setattr(best_effort, "_READ_WAIT_SECONDS", 0)
    monkeypatch.setattr(best_effort, "_WORK_SECONDS", 0.05)
    (tmp_path / "h").touch()
    thawed, warnings = threading.Event(), []
    history = BestEffortHistory(StoreAddress(path=tmp_path / "h"), warnings.append)
    assert history.ask(lambda _: thawed.wait(), "nothing") == "nothing"
    thawed.set()
    assert ("did not answer" in warnings[0], history.is_usable) == (True, False)


def test_only_a_whole_pass_can_show_a_commit_to_be_green():
    def scope(status=Status.PASSED, shard=None, partial=False):
        source = Provenance("id", "c", "c", scope="job", partial=partial)
        (only,) = runs_of(Report(Plan(shard=shard), tests=(Result("//:t", status),), run=source))
        return only.scope * only.passed_scope

    assert scope() == "job"
    assert scope(Status.NOT_RUN) == scope(Status.FAILED) == ""
    assert scope(shard=Shard(1, 2)) == scope(partial=True) == ""


def test_only_attempts_of_one_bazel_shard_can_disagree():
    def is_mixed(**second):
        attempts = (Attempt(Status.PASSED), Attempt(Status.FAILED, **second))
        (only,) = runs_of(Report(tests=(Result("//:t", Status.FAILED, attempts=attempts),)))
        return only.results[0].mixed

    assert (is_mixed(run=2), is_mixed(shard=2)) == (True, False)


def test_reports_of_the_first_release_import_once_and_take_a_commit(tmp_path):
    repo = git_repo(tmp_path, {"WORKSPACE": ""})
    for start, status in enumerate(("failed", "passed"), 1_700_000_000):
        test = {"label": "//:t", "status": status, "attempts": [{"status": status}]}
        report = {"version": 1, "status": status, "start": start, "tests": [test]}
        repo.write({f"old/{start}/report.json": "\ufeff" + json.dumps(report)})
    history = ("-C", tmp_path, "history")
    assert "Recorded 2 runs" in run_cli(*history, "import", "old", "--commit=main").stdout
    assert run_cli(*history, "import", "old", "--format=json").json()["known"] == 2
    assert run_cli(*history, "--format=json").json()["flaky"][0]["evidence"] == "rerun"
    assert "not a report.json" in run_cli(*history, "import", "WORKSPACE").stderr
