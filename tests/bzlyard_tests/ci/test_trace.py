"""From recording a trace to the tests that it drops, with real Bazel and git."""

import os
import shutil
import sys

import pytest

from benchmarks import trace_faults
from tests.bzlyard_tests.ci.traced_compiler import FILES, LINKING
from tests.support.cli import run_cli
from tests.support.repos import git_repo
from tests.support.trees import write_tree

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the tracer needs Linux")

FOLDING = {"fold_test", "sharded_test"}


def bzlyard(repo, *args, code=0):
    done = run_cli("-C", repo.root, args[0], "--format=json", *args[1:])
    assert done.code == code, done.stderr + done.stdout
    return done.json()


def names(labels):
    return {label.removeprefix("//:") for label in labels}


def edit(repo, path, old, new):
    text = (repo.root / path).read_text()
    assert old in text
    repo.write({path: text.replace(old, new, 1)})


def affected(repo, *args, base="HEAD"):
    return bzlyard(repo, "affected", f"--base={base}", "--trace=trace", "--why", *args)


@pytest.fixture(scope="module")
def traced(module_bazel_workspace, tmp_path_factory):
    repo = git_repo(module_bazel_workspace(FILES).root)
    saved = tmp_path_factory.mktemp("saved") / "trace"
    recorded = bzlyard(repo, "trace", "--output", saved)
    assert (len(recorded["tests"]), recorded["untraced"]) == (8, {})
    return repo, repo.head, saved


@pytest.fixture
def repo(traced):
    repo, commit, saved = traced
    repo.git("reset", "--hard", commit)
    repo.git("clean", "-fd")
    shutil.copy(saved, repo.root / "trace")
    return repo


@pytest.mark.parametrize(
    ("path", "old", "new", "expected"),
    [
        ("passes/fold.cc", "+ bias", "- 1", FOLDING),
        ("passes/fold.cc", "return 7", "return 8", set()),
        ("passes/fold.h", "2 * x", "3 * x", FOLDING),
        ("passes/inline.cc", "return cost", "return 0", {"lit_test"}),
        ("passes/inline.cc", "return 5", "return 6", {"sharded_test"}),
        ("front/lexer.py", "split()", "split(',')", {"lexer_test"}),
        ("front/lexer.py", "def lex", "# TODO\ndef lex", {"lexer_test"}),
        ("front/printer.py", '" ".join', '"".join', {"printer_test"}),
        ("front/lexer.py", "LIMIT = 2", "LIMIT = 1", {"lexer_test", "printer_test"}),
        ("passes/fold.cc", "bias = 0", "bias = 1", FOLDING),
        ("passes/fold.cc", "{ return x; }", "{ return 0; }", FOLDING),
        # made_test has a generated source, which may include any header.
        ("passes/pass.h", "int depth", "int Cost() override { return 2; }\n  int depth",
         {"lit_test", "sharded_test", "made_test"}),
        ("passes/table.cc", "8", "9", LINKING),
        ("passes/fold.cc", "int Unused", "static int once = Fold(1);\nint Unused", LINKING),
        ("passes/style.cc", "return 0", "return 1", {"style_test"}),
        ("words.cc", "MADE 0", "MADE 1", {"made_test"}),
        ("input.txt", "func", "junk", {"lit_test"}),
        ("BUILD", '"compiler",', '"compiler", copts = ["-O1"],', LINKING),
    ],
)  # fmt: skip
def test_what_stays(repo, path, old, new, expected):
    edit(repo, path, old, new)
    assert names(affected(repo)["tests"]) == expected


def test_why_names_the_function(repo):
    edit(repo, "passes/inline.cc", "return cost", "return 0")
    done = run_cli("-C", repo.root, "affected", "--base=HEAD", "--trace=trace", "--why")
    assert done.stdout.endswith("  kept: it executed Inline (passes/inline.cc:2)\n")
    assert "(commits behind: 0, days: 0) drops 4 of 5 tests" in done.stderr
    assert names(affected(repo, "--targets")["targets"]) >= LINKING


def test_what_changed_since_the_trace_counts(repo):
    edit(
        repo,
        "passes/inline.cc",
        "int Hoist() { return 5",
        "int Hoist() { int Unused(); return Unused() - 2",
    )
    repo.commit()
    edit(repo, "passes/fold.cc", "return 7", "return 8")
    found = affected(repo)
    assert (names(found["tests"]), found["trace"]["commits_behind"]) == ({"sharded_test"}, 1)


def test_a_trace_that_is_newer_than_the_branch(repo):
    edit(repo, "passes/inline.cc", "return 5", "return 2 + 3")
    repo.git("commit", "--all", "--amend", "--message=Another start")
    edit(repo, "passes/fold.cc", "+ bias", "- 1")
    assert names(affected(repo)["tests"]) == FOLDING


def test_a_trace_that_does_not_fit_drops_nothing(repo, tmp_path):
    edit(repo, "passes/fold.cc", "return 7", "return 8")
    assert affected(repo, "--", "--jobs=3", "--test_output=all")["tests"] == []
    found = bzlyard(repo, "affected", "--base=HEAD", "--trace=trace", "--", "--copt=-O2")
    assert names(found["tests"]) == LINKING
    assert found["trace"]["unusable"] == "it was recorded without --copt=-O2"

    other = git_repo(tmp_path, FILES | {"MODULE.bazel": ""})
    shutil.copy(repo.root / "trace", tmp_path)
    edit(other, "passes/fold.cc", "return 7", "return 8")
    assert "this clone lacks its commit" in affected(other)["trace"]["unusable"]
    (tmp_path / "trace").write_text("junk")
    assert (
        "record it again"
        in bzlyard(other, "affected", "--base=HEAD", "--trace=trace", code=2)["error"]
    )


def test_a_refresh_runs_only_what_changed(repo):
    edit(repo, "passes/inline.cc", "return 5", "return 6")
    edit(repo, "passes/fold.cc", "static int", "// Moves each function down.\nstatic int")
    repo.commit()
    repo.write({"input.txt": "func func\n"})
    recorded = bzlyard(repo, "trace", "--output=trace", code=1)
    assert (recorded["commit"], recorded["reused"]) == (repo.head, 6)
    assert recorded["untraced"] == {
        "//:lit_test": "it depends on a change that is not committed",
        "//:sharded_test": "its result was `failed`",
    }
    repo.git("checkout", "input.txt")
    edit(repo, "passes/fold.cc", "+ bias", "- 1")
    assert affected(repo)["kept"] == {
        "//:fold_test": "it executed Fold (passes/fold.cc:5)",
        "//:lit_test": "it has no trace: it depends on a change that is not committed",
        "//:sharded_test": "it has no trace: its result was `failed`",
    }


def test_reports_of_bazel_coverage(repo, tmp_path):
    for test, count in (("fold_test", 1), ("table_test", 0), ("made_test", 0)):
        report = f"SF:passes/fold.cc\nDA:4,{count}\nend_of_record\n"
        write_tree(tmp_path / test, {"coverage.dat": report, "test.xml": "<testsuites/>"})
    os.utime(tmp_path / "made_test/coverage.dat", (0, 0))
    recorded = bzlyard(repo, "trace", "--output=trace", "--fresh", "--lcov", tmp_path)
    assert "older than" in recorded["untraced"]["//:made_test"]
    edit(repo, "passes/fold.cc", "+ bias", "- 1")
    assert names(affected(repo)["tests"]) == LINKING - {"table_test"}


def test_no_planted_fault_is_missed(repo, monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["", str(repo.root), str(repo.root / "trace"), "--count=30"])
    code = trace_faults.main()
    printed = capsys.readouterr().out
    assert code == 0, printed
    rows = {
        line[:20].strip(): line[20:].split()
        for line in printed.partition("missed\n")[2].splitlines()
    }
    for kind in ("body", "macro", "new override", "static initializer", "template"):
        assert int(rows[kind][1]) > 0, printed


def ci(repo, *args, code):
    return bzlyard(repo, "ci", "--no-checks", "--trace", repo.root / "trace", *args, code=code)


def test_ci_builds_what_it_drops(repo):
    edit(repo, "passes/fold.cc", "return 7", "int Absent(); return Absent()")
    report = ci(repo, "--base=HEAD", code=1)
    assert names(report["plan"]["trace"]["dropped"]) == LINKING
    assert {test["status"] for test in report["tests"]} == {"build_failed"}

    edit(repo, "passes/fold.cc", "int Absent(); return Absent()", "return 7")
    edit(repo, "passes/inline.cc", "return 5", "return 6")
    report = ci(repo, "--base=HEAD", code=1)
    assert [(t["label"], t["status"]) for t in report["tests"]] == [("//:sharded_test", "failed")]


def test_a_call_that_never_runs_links_an_initializer(repo):
    """Only `opt` is linked statically. The tests' own programs load the whole library."""
    edit(repo, "passes/inline.cc", "return 5", "int Option(); return Option() + 5")
    report = ci(repo, "--base=HEAD", code=1)
    statuses = {test["label"]: test["status"] for test in report["tests"]}
    assert statuses == {"//:lit_test": "failed", "//:sharded_test": "passed"}
    assert "passes/options.cc, which acts at start-up" in affected(repo)["kept"]["//:lit_test"]


def test_ci_only_builds_after_an_edit_of_visibility(repo):
    edit(repo, "BUILD", '"compiler",', '"compiler", visibility = ["//visibility:public"],')
    assert names(ci(repo, "--base=HEAD", code=0)["plan"]["trace"]["dropped"]) == LINKING


def test_an_audit_finds_what_a_wrong_trace_would_miss(repo, tmp_path):
    wrong = {"coverage.dat": "SF:passes/inline.cc\nDA:3,0\nend_of_record", "test.xml": "<a/>"}
    write_tree(tmp_path / "sharded_test", wrong)
    bzlyard(repo, "trace", "--output=trace", "--fresh", "--lcov", tmp_path)
    edit(repo, "passes/inline.cc", "return 5", "return 6")
    assert ci(repo, "--base=HEAD", "--audit-trace", code=1)["missed_by_trace"] == [
        "//:sharded_test"
    ]
    done = run_cli("-C", repo.root, "ci", "--no-checks", "--trace=trace")
    assert "would have missed 1 failed test: //:sharded_test" in done.stdout


def test_a_job_names_its_trace_and_saves_gpu_time(tmp_path):
    build = FILES["BUILD"].replace("shard_count = 2", 'tags = ["requires-gpu"]')
    jobs = "version: 1\njobs:\n  default: {trace: trace, gpus: 1, checks: []}\n"
    repo = git_repo(
        tmp_path / "a", FILES | {"BUILD": build, "MODULE.bazel": "", "ci/jobs.yaml": jobs}
    )
    plan = bzlyard(repo, "ci", "--dry-run")["plan"]
    assert "the trace trace does not exist" in plan["notes"]
    report = "SF:passes/fold.cc\nDA:5,0\nend_of_record"
    write_tree(
        tmp_path / "sharded_test", {"coverage.dat": report, "test.xml": '<testcase time="90"/>'}
    )
    for shard in "12":
        run_cli(
            "-C",
            repo.root,
            "trace",
            f"--output=trace{shard}",
            f"--shard={shard}/2",
            "--lcov",
            tmp_path,
        )
    bzlyard(repo, "trace", "--output=trace", "--merge", *repo.root.glob("trace?"))
    edit(repo, "passes/fold.cc", "return 7", "return 8")
    savings = bzlyard(repo, "ci", "--dry-run", "--base=HEAD")["savings"]
    assert savings["traced"] == {"tests": 1, "timed": 1, "gpu_seconds": 90}
