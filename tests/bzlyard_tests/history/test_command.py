import datetime
import json

import pytest

from bzlyard.history.address import default_history
from bzlyard.history.quarantine import today
from bzlyard.history.store import Store
from tests.bzlyard_tests.history.runs import record, result, run
from tests.support.cli import run_cli
from tests.support.repos import git_repo
from tests.support.trees import write_tree


@pytest.fixture
def root(tmp_path):
    root = write_tree(tmp_path / "w", {"WORKSPACE": "", "a/BUILD": ""})
    runs = [
        run(
            f"c{n}",
            result("//a:flaky", "flaky" if n % 20 == 15 else "passed", pool="gpu"),
            result("//a:mended", "flaky" if n < 5 else "passed"),
            result("//a:slower", seconds=5 if n < 55 else 50),
        )
        for n in range(60)
    ]
    record(Store(default_history(root)), *runs)
    return root


def history(root, *args):
    return run_cli("-C", root, "history", *args)


def test_the_overview_and_each_of_its_parts(root):
    found = history(root, "--format=json").json()
    assert found["runs"] == 60
    assert [(t["label"], t["flakes"]) for t in found["flaky"]] == [
        ("//a:mended", 5),
        ("//a:flaky", 3),
    ]
    assert [(t["label"], t["commit"]) for t in found["newly_slow"]] == [("//a:slower", "c55")]
    assert [(pool["name"], pool["runs"]) for pool in found["pools"]] == [
        ("default", 120),
        ("gpu", 60),
    ]
    slow = history(root, "--format=json", "slow", "--limit=1").json()
    assert (slow["slow"], "flaky" in slow) == (found["slow"][:1], False)
    text = history(root, "--limit=1").stdout
    assert "//a:mended  5 of 60 (8%)  passed on a retry\n  ... and 1 more" in text
    assert "No run is recorded" in history(root, "--job=other").stdout


def test_one_tests_record(root):
    found = history(root / "a", "test", ":flaky", "--limit=5", "--format=json").json()
    assert [each["commit"] for each in found["results"]] == ["c59", "c58", "c57", "c56", "c55"]
    assert (found["results"][-1]["status"], found["flaky"]["flakes"]) == ("flaky", 3)
    assert "did you mean //a:flaky?" in history(root, "test", "//a:flakey").stderr
    assert "is not one test" in history(root, "test", "//a:all").stderr


def test_proposed_entries_can_be_pasted_and_are_then_no_longer_proposed(root):
    def proposals():
        found = history(root, "quarantine", "--format=json").json()["quarantine"]
        return [(each["action"], each["label"]) for each in found]

    assert proposals() == [("add", "//a:flaky")]
    assert not (root / "ci").exists()
    pasted = "\n".join(history(root, "quarantine").stdout.splitlines()[1:4])
    yesterday = today() - datetime.timedelta(1)
    others = f"""
  - {{label: //a:mended, reason: x, expires: {today()}}}
  - {{label: //a:gone, reason: x, expires: {yesterday}}}
  - {{label: //a:unseen, reason: x, expires: {today()}}}
"""
    write_tree(root, {"ci/quarantine.yaml": f"version: 1\ntests:\n{pasted}{others}"})
    assert proposals() == [("remove", "//a:mended"), ("remove", "//a:gone")]


@pytest.mark.parametrize(
    ("entry", "error"),
    [
        ("{label: //a:t, reason: x}", "missing required field `expires`"),
        ("{label: //a:t, reason: ' ', expires: 2030-01-01}", "say why"),
        ("{label: //a:t, reason: x, expires: 01/02/2030}", "write it as YYYY-MM-DD"),
        ("{label: //a:t, reason: x, expires: never}", "write it as YYYY-MM-DD"),
        ("{label: //a/..., reason: x, expires: 2030-01-01}", "is not one test"),
        ("{label: ':t', reason: x, expires: 2030-01-01}", "is not one test"),
        ("{label: //a, reason: x, expires: 2030-01-01}", "also listed at ci/quarantine.yaml:3"),
        ("{label: //a:t, reason: x, expiry: 2030-01-01}", "did you mean `expires`"),
    ],
)
def test_a_bad_quarantine_entry_is_refused_with_its_line(tmp_path, entry, error):
    first = "{label: //a:a, reason: x, expires: '2030-01-01'}"
    text = f"version: 1\ntests:\n- {first}\n- {entry}\n"
    write_tree(tmp_path, {"WORKSPACE": "", "ci/quarantine.yaml": text})
    done = history(tmp_path, "quarantine")
    assert (done.code, "ci/quarantine.yaml:4: " in done.stderr) == (2, True)
    assert error in done.stderr


def test_times_are_exported_for_ci(root):
    assert history(root, "times", "--output=t.json").code == 0
    times = {"//a:flaky": 1, "//a:mended": 1, "//a:slower": 8.75}
    assert json.loads((root / "t.json").read_text()) == {"version": 1, "times": times}


def test_clones_of_one_origin_share_a_store_and_other_repositories_do_not(tmp_path):
    def store(name, origin, folder=""):
        repo = git_repo(tmp_path / name, {"sub/x": ""})
        repo.git("remote", "add", "origin", origin)
        return default_history(repo.root / folder)

    first = store("a", "https://user:token@example.com/o/r.git")
    assert first == store("b", "git@example.com:o/r") != store("c", "git@example.com:p/r")
    assert first != store("d", "git@example.com:o/r", "sub")
    assert first.path.name.startswith("r-")


@pytest.mark.parametrize(
    ("address", "error"),
    [
        ("postgresql://u:hunter2@/db?host={}", "postgresql:///db: connection"),
        ("postgresql:///db?host={}&password=hunter2", "postgresql:///db: connection"),
        ("postgresql://u:x@hunter2@/db?host={}", "write @ as %40"),
        ("postgresql://u:hunter2@:port/db?host={}", "malformed"),
        ("mysql://u:hunter2@/db", "must be a postgresql:// URL"),
        ("host={} password=hunter2", "must be a postgresql:// URL"),
        ("absent.sqlite", "no such file"),
        ("off", "the history is off"),
    ],
)
def test_a_bad_address_is_explained_without_its_password(tmp_path, address, error):
    done = history(tmp_path, f"--history={address.format(tmp_path)}")
    assert (done.code, error in done.stderr, "hunter2" in done.stderr) == (2, True, False)
