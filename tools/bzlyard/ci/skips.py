"""The check that needs results: tests of GPU code that passed by skipping every case."""

import posixpath

from msgspec.structs import replace

from bzlyard.base.findings import split_location
from bzlyard.ci.choice import Choice
from bzlyard.ci.proposal import Request
from bzlyard.graph.model import Graph
from bzlyard.pools.check import not_baselined
from bzlyard.pools.gpu_tags import skipped_gpu_tests
from bzlyard.report.model import Report


def with_skip_findings(request: Request, graph: Graph, choice: Choice, report: Report) -> Report:
    """Adds them to the `pools` check's. With a base, one counts only if its package changed."""
    job, change = request.job, request.change
    labels = [t.label for t in report.tests if t.all_skipped and t.label in choice.candidates]
    if not labels or report.run.filtered or not (job.checks is None or "pools" in job.checks):
        return report
    skipped = (choice.candidates[label].target for label in labels)
    found = not_baselined(request.workspace, skipped_gpu_tests(graph, request.policy, skipped))
    touched = {posixpath.dirname(path) for path in change.statuses} if change else None
    counted = [
        finding
        for finding in ([] if "pools" in job.warn else found)
        if touched is None or posixpath.dirname(split_location(finding.location)[0]) in touched
    ]
    # A test that skips itself without its GPU does not waste it.
    disproved = {("wasted-gpu", finding.label) for finding in found}
    findings = [f for f in report.findings if (f.code, f.label) not in disproved]
    warnings = [f for f in report.warnings if (f.code, f.label) not in disproved]
    warnings += [finding for finding in found if finding not in counted]
    return replace(report, findings=(*findings, *counted), warnings=tuple(warnings))
