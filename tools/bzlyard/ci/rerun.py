"""`ci --rerun-failed`. A rerun passes only if it mends all that kept the first run from passing."""

import shlex

from msgspec.structs import replace

from bzlyard.base.errors import UserError
from bzlyard.base.secrets import mask_flags
from bzlyard.base.wording import counted, listed
from bzlyard.bazel.configuration import configuring_flags
from bzlyard.bazel.results import BROKEN, STOPPED_EARLY, WHOLE_BUILD, Problem, Status
from bzlyard.ci.jobs import Job
from bzlyard.report.model import Report


def failures_only(job: Job, earlier: Report, path: str) -> Job | None:
    """The job, narrowed to what failed in an earlier report; None if that run passed."""
    labels = [test.label for test in earlier.tests if test.status in BROKEN]
    if not labels:
        if earlier.status == "passed":
            return None
        why = "it has findings" if earlier.status == "findings" else "not all ran"
        raise UserError(f"no test failed there, but {why}; run the whole job", path)
    if stray := [label for label in labels if not label.startswith(("//", "@"))]:
        raise UserError(f"{stray[0]!r} is no label", path)
    given = configuring_flags(mask_flags(job.bazel_flags))
    if lacking := [flag for flag in configuring_flags(earlier.plan.flags) if flag not in given]:
        raise UserError(f"that run had other flags; add -- {shlex.join(lacking)}", path)
    if WHOLE_BUILD in labels:
        return replace(job, checks=())
    return replace(job, patterns=tuple(labels), pools=(), checks=(), build_all=True)


def with_what_is_left(report: Report, earlier: Report, path: str) -> Report:
    """Adds what was wrong with the earlier run, and what running its failures cannot mend."""
    if report.signal:
        return report
    ran = {t.label for t in report.tests if t.status not in (Status.NOT_RUN, Status.SKIPPED)}
    failed = (t.label for t in earlier.tests if t.status in BROKEN - {Status.BUILD_FAILED})
    problems = []
    if unrun := [label for label in failed if label not in ran]:
        problems.append(Problem(path, f"{listed(unrun)} failed there, and did not run here"))
    if earlier.errors or earlier.signal or any(t.reason == STOPPED_EARLY for t in earlier.tests):
        problems.append(Problem(path, "that run was incomplete; for a verdict, run the whole job"))
    report = replace(report, errors=(*report.errors, *problems))
    if (earlier.run.commit, earlier.run.tree) == (report.run.commit, report.run.tree):
        return replace(report, findings=tuple(dict.fromkeys((*earlier.findings, *report.findings))))
    if earlier.findings:
        note = (
            f"{path} also has {counted(len(earlier.findings), 'finding')}; a rerun checks nothing"
        )
        return replace(report, plan=replace(report.plan, notes=(*report.plan.notes, note)))
    return report
