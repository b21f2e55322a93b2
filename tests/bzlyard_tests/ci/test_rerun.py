"""`ci || ci --rerun-failed` must not pass what one run would not. test_ci.py has a real rerun."""

import pytest

from bzlyard.base.findings import Finding
from bzlyard.bazel.results import STOPPED_EARLY, Problem, Result, Status
from bzlyard.ci.rerun import with_what_is_left
from bzlyard.report.folder import write_reports
from bzlyard.report.model import Plan, Report
from bzlyard.report.provenance import Provenance
from tests.support.cli import run_cli
from tests.support.trees import write_tree

_FAILED, _PASSED = Result("//:t", Status.FAILED), Result("//:t", Status.PASSED)
_FINDINGS = (Finding("unknown-tag", "//:u", "BUILD:2", "a typo"),)


@pytest.mark.parametrize(
    ("earlier", "now", "status"),
    [
        ({}, _PASSED, "passed"),
        ({"tests": (_FAILED, Result("//:u", Status.NOT_RUN, reason="no GPU"))}, _PASSED, "passed"),
        ({"findings": _FINDINGS}, _PASSED, "findings"),
        ({"findings": _FINDINGS, "run": Provenance(tree="since mended")}, _PASSED, "passed"),
        ({"signal": 15}, _PASSED, "error"),
        ({"errors": (Problem("", "shard 2/2 is missing"),)}, _PASSED, "error"),
        ({"tests": (Result("//:u", Status.NOT_RUN, reason=STOPPED_EARLY),)}, _PASSED, "error"),
        ({}, Result("//:t", Status.NOT_RUN), "error"),
        ({}, Result("//:t", Status.SKIPPED), "error"),
    ],
)
def test_a_rerun_keeps_what_it_cannot_mend(earlier, now, status):
    first = Report(**{"tests": (_FAILED,), **earlier})
    assert with_what_is_left(Report(tests=(now,)), first, "out").status == status


@pytest.mark.parametrize(
    ("earlier", "error"),
    [
        (Report(tests=(_PASSED,), findings=_FINDINGS), "but it has findings"),
        (Report(tests=(_PASSED,), signal=2), "but not all ran"),
        (Report(Plan(flags=("--jobs=2", "--copt=-O3")), tests=(_FAILED,)), "add -- --copt=-O3\n"),
    ],
)
def test_a_refusal_leaves_the_report_that_it_read(tmp_path, earlier, error):
    write_tree(tmp_path, {"WORKSPACE": ""})
    write_reports(earlier, tmp_path / "out")
    before = (tmp_path / "out/report.json").read_bytes()
    done = run_cli("-C", tmp_path, "ci", "--rerun-failed=out", "--report=out")
    assert (done.code, error in done.stderr) == (2, True)
    assert (tmp_path / "out/report.json").read_bytes() == before


def test_a_masked_flag_is_recognised_when_it_is_given_again(tmp_path):
    write_tree(tmp_path, {"WORKSPACE": "", "BUILD": 'sh_test(name = "t", srcs = ["t.sh"])'})
    write_reports(Report(Plan(flags=("--test_env=A=***",)), tests=(_FAILED,)), tmp_path / "out")
    done = run_cli("-C", tmp_path, "ci", "--rerun-failed=out", "--dry-run", "--test_env=A=1")
    assert (done.code, "1 test planned" in done.stdout) == (0, True)
