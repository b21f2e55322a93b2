"""The check that needs results: tests of GPU code that passed by skipping every case."""

import posixpath

from msgspec.structs import replace

from bzlyard.base.findings import split_location
from bzlyard.ci.choice import Choice
from bzlyard.ci.proposal import Request
from bzlyard.graph.model import Graph
from bzlyard.pools.check import not_baselined
from bzlyard.pools.gpu_tags import not_disproved, skipped_gpu_tests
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
    return replace(
        report,
        findings=(*not_disproved(report.findings, found), *counted),
        warnings=(*not_disproved(report.warnings, found), *(f for f in found if f not in counted)),
    )
