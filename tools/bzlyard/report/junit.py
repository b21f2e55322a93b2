"""JUnit XML: a suite for each pool and a case for each test target."""

import re
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from bzlyard.base.findings import split_location
from bzlyard.bazel.results import FAILURES, Result, Status
from bzlyard.report import wording
from bzlyard.report.model import Report

_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_VERDICTS = {
    **dict.fromkeys(FAILURES, "failure"),
    **dict.fromkeys((Status.NOT_RUN, Status.SKIPPED, Status.PLANNED), "skipped"),
    Status.ERROR: "error",
    # Surefire's element for a failure that a retry mended.
    Status.FLAKY: "flakyFailure",
}


def render_junit(report: Report) -> str:
    """Findings and errors are cases too, so that no viewer shows a broken run as green."""
    root = Element("testsuites", name="bzlyard", time=f"{report.seconds:.3f}")
    for row in wording.pool_rows(report):
        seconds = sum(test.seconds for test in row.tests)
        suite = SubElement(root, "testsuite", name=row.name, time=f"{seconds:.3f}")
        for test in row.tests:
            _add_test(suite, test)
    if report.findings:
        suite = SubElement(root, "testsuite", name="bzlyard checks")
        for finding in report.findings:
            case = _add_case(suite, finding.code, finding.label, finding.location)
            failure = SubElement(case, "failure", type=finding.code, message=finding.message)
            failure.text = f"{finding.location}: {finding.message}"
    errors = [*map(str, report.errors), *(["the run was interrupted"] if report.signal else [])]
    if errors:
        suite = SubElement(root, "testsuite", name="bzlyard errors")
        for number, error in enumerate(errors, 1):
            case = _add_case(suite, "bzlyard", f"error {number}", "")
            SubElement(case, "error", message=error.partition("\n")[0]).text = error
    for parent in (root, *root):
        totals = {"tests": "testcase", "failures": "failure", "errors": "error"}
        for name, tag in {**totals, "skipped": "skipped"}.items():
            parent.set(name, str(sum(1 for _ in parent.iter(tag))))
    indent(root)
    body = _NOT_XML.sub("\ufffd", tostring(root, encoding="unicode"))
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{body}\n'


def _add_case(suite: Element, group: str, name: str, location: str) -> Element:
    case = SubElement(suite, "testcase", classname=group, name=name)
    if location:
        path, line = split_location(location)
        case.attrib.update(file=path, line=str(line))
    return case


def _add_test(suite: Element, test: Result) -> None:
    case = _add_case(suite, test.label.partition(":")[0], test.label, test.location)
    case.set("time", f"{test.seconds:.3f}")
    if (wait := wording.queued(test)) is not None:
        properties = SubElement(case, "properties")
        SubElement(properties, "property", name="pool", value=test.pool)
        SubElement(properties, "property", name="queue_seconds", value=f"{wait:.3f}")
    # A viewer would fail the job for a `failure`, and show a pass that tested nothing as green.
    if tag := "skipped" if test.is_excused or test.all_skipped else _VERDICTS.get(test.status):
        message = ": ".join(filter(None, (test.status.words, *wording.remarks(test), test.reason)))
        verdict = SubElement(case, tag, message=message)
        if tag != "skipped":
            verdict.set("type", test.status.value)
            body = SubElement(verdict, "stackTrace") if tag == "flakyFailure" else verdict
            body.text = "\n".join((*test.failed_cases, test.log))
