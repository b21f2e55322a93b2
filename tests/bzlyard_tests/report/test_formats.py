"""JSON, JUnit XML, Markdown, annotations and the verdict."""

import itertools
import json
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from msgspec.structs import replace

from bzlyard.base.findings import Finding
from bzlyard.bazel.results import SHARED_LOG, Problem, Result, Status
from bzlyard.report.annotations import render_annotations
from bzlyard.report.html import render_html
from bzlyard.report.junit import render_junit
from bzlyard.report.markdown import render_markdown
from bzlyard.report.model import Plan, Report
from bzlyard.report.record import render_json
from bzlyard.report.text import render_text
from bzlyard.report.timeline import build_timeline
from bzlyard.report.wording import duration, headline
from tests.bzlyard_tests.report.samples import large_report, report_with

_PIECES = (
    "`",
    "```",
    "\n",
    "\r",
    "\x00",
    "\x1b",
    "|",
    "<b>",
    "[a](b)",
    "@x",
    "::",
    "%0A",
    "é",
    " ",
)
_AWKWARD = st.lists(st.sampled_from((*_PIECES, "]]>", "##[", "\\", "EVIL"))).map("EVIL".join)
_FINDINGS = (Finding("code", "//:t", "BUILD:1", "message"),)


def _tests(*statuses):
    return tuple(Result(f"//:{status}", status, "default") for status in statuses)


@pytest.mark.parametrize(
    ("report", "code", "words"),
    [
        (Report(tests=_tests(Status.PASSED, Status.FLAKY, Status.SKIPPED)), 0, "2 tests passed"),
        (Report(tests=_tests(Status.NOT_RUN)), 0, "No test ran, 1 not run"),
        (Report(Plan(base="main")), 0, "No test is affected"),
        (Report(findings=_FINDINGS, tests=_tests(Status.PASSED)), 3, "1 finding, 1 test passed"),
        (Report(findings=_FINDINGS, tests=_tests(Status.BUILD_FAILED)), 1, "1 test failed"),
        (Report(tests=_tests(Status.TIMEOUT, Status.ERROR)), 2, "Could not run everything"),
        (Report(errors=(Problem("", "broken"),)), 2, "Could not run"),
        (Report(tests=_tests(Status.FAILED), signal=15), 143, "Interrupted"),
    ],
)
def test_verdicts_and_their_precedence(report, code, words):
    assert (report.exit_code, headline(report)) == (code, words)
    suites = ElementTree.fromstring(render_junit(report))
    assert bool(int(suites.get("failures")) + int(suites.get("errors"))) == bool(code)
    record = json.loads(render_json(report))
    assert (record["version"], record["exit_code"]) == (1, code)


def test_junit_counts_every_status():
    suite = ElementTree.fromstring(render_junit(Report(tests=_tests(*Status))))[0]
    counts = [suite.get(name) for name in ("name", "tests", "failures", "errors", "skipped")]
    assert counts == ["default", "9", "3", "1", "3"]
    assert suite.find("testcase[@name='//:flaky']/flakyFailure") is not None


@given(_AWKWARD)
def test_a_checkouts_text_stays_text(text):
    report = report_with(text)
    assert ElementTree.fromstring(render_junit(report).encode()).get("tests") == "3"

    blocks = MarkdownIt("commonmark").enable("table").parse(render_markdown(report))
    tokens = [token for block in blocks for token in block.children or [block]]
    assert {t.type for t in tokens if "EVIL" in t.content} <= {"code_inline", "fence"}

    lines = "\n".join(render_annotations(report)).splitlines()
    assert len(lines) == 3
    for line in lines:
        assert line.isprintable()
        assert "##[" not in line
        assert line.split("::")[1].count(",") in (0, 2)


def test_markdown_fits_a_github_comment():
    report = large_report(5000)
    failed = tuple(replace(t, status=Status.FAILED, log="x" * 2000) for t in report.tests)
    errors = (Problem("BUILD:1", "y" * 5000),) * 500
    text = render_markdown(replace(report, tests=failed, findings=_FINDINGS * 5000, errors=errors))
    assert len(text) < 65_536
    assert "more in the full report" in text


def test_timeline_bars_never_overlap_on_a_lane():
    tracks = build_timeline(large_report(2000)).tracks
    assert sum(len(track.bars) for track in tracks) == 2000
    assert [track.lanes for track in tracks] == [48, 8, 2]
    for track in tracks:
        bars = sorted(track.bars, key=lambda bar: (bar.lane, bar.left))
        for one, other in itertools.pairwise(bars):
            assert one.lane != other.lane or one.left + one.width <= other.left + 1e-9


def test_durations():
    assert [*map(duration, (0.04, 59.99, 61, 3725))] == [
        "0.0 s",
        "1 min 0 s",
        "1 min 1 s",
        "1 h 2 min",
    ]


def test_one_compile_error_is_one_entry():
    shared = SHARED_LOG.format("//a:000")
    tests = [
        Result(f"//a:{n:03}", Status.BUILD_FAILED, reason="gcc", log=shared if n else "no lexx")
        for n in range(300)
    ]
    tests.append(Result("//z:other", Status.BUILD_FAILED, reason="gcc", log="no parsee"))
    report = Report(tests=tuple(tests))
    for text in ("\n".join(render_text(report)), render_markdown(report), render_html(report)):
        assert "301 tests failed" in text
        assert "The same failure stopped 299 other targets" in text
        assert (text.count("no lexx"), text.count("no parsee"), text.count(shared)) == (1, 1, 0)


def test_a_terminal_gets_the_start_of_a_long_plan():
    tests = tuple(Result(f"//:t{index:02}", Status.PLANNED, "cpu") for index in range(50))
    report = Report(tests=tests, dry_run=True)
    brief = list(render_text(report, brief=True))
    assert brief[:2] == ["cpu: 50 tests", "  //:t00"]
    assert brief[5:7] == ["  //:t04", "  and 45 more"]
    assert "  //:t49" in render_text(report)
