"""GitHub Actions workflow commands that pin findings and failures to lines of a pull request."""

from collections.abc import Iterator

from bzlyard.base.findings import split_location
from bzlyard.bazel.results import Status
from bzlyard.report import wording
from bzlyard.report.model import Report

# GitHub shows only the first few annotations of a step.
_MAX_ANNOTATIONS = 50
_IN_MESSAGE = {ord(c): f"%{ord(c):02X}" for c in "%\r\n"}
_IN_PROPERTY = {ord(c): f"%{ord(c):02X}" for c in "%\r\n:,"}


def render_annotations(report: Report, prefix: str = "") -> Iterator[str]:
    """`prefix` is the workspace's folder in the repository, with a final slash, or empty."""
    rows = [("error", e.location, "bzlyard could not run", e.message) for e in report.errors]
    for test in wording.troubled(report):
        level = "warning" if test.status is Status.FLAKY or test.is_excused else "error"
        lines = (test.label, *wording.remarks(test), test.reason, *test.failed_cases[:10])
        message = "\n".join(filter(None, lines))
        rows.append((level, test.location, test.status.words, message))
    for level, findings in (("error", report.findings), ("warning", report.warnings)):
        rows += [(level, f.location, f.code, f"{f.label}: {f.message}") for f in findings]
    return (annotation(*row, prefix) for row in rows[:_MAX_ANNOTATIONS])


def annotation(level: str, location: str, title: str, message: str, prefix: str) -> str:
    properties = {"title": title}
    if location:
        path, line = split_location(location)
        properties.update(file=prefix + path, line=str(line))
    fields = ",".join(f"{k}={v.translate(_IN_PROPERTY)}" for k, v in properties.items())
    command = f"::{level} {fields}::{message[:2000].translate(_IN_MESSAGE)}"
    return "".join(c if c.isprintable() else " " for c in command).replace("##[", "## [")
