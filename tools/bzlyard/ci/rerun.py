"""`ci --rerun-failed`."""

from msgspec.structs import replace

from bzlyard.base.errors import UserError
from bzlyard.bazel.results import BROKEN, WHOLE_BUILD
from bzlyard.ci.jobs import Job
from bzlyard.report.model import Report


def failures_only(job: Job, earlier: Report, path: str) -> Job | None:
    """The job, narrowed to what failed in an earlier report; None if nothing did."""
    labels = [test.label for test in earlier.tests if test.status in BROKEN]
    if not labels:
        if earlier.dry_run or earlier.status in ("error", "interrupted"):
            raise UserError("no test failed there, but not all ran; run the whole job", path)
        return None
    if stray := [label for label in labels if not label.startswith(("//", "@"))]:
        raise UserError(f"{stray[0]!r} is no label", path)
    if WHOLE_BUILD in labels:
        return replace(job, checks=())
    return replace(job, patterns=tuple(labels), pools=(), checks=(), build_all=True)
