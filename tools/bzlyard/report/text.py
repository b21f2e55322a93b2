"""The plan and the summary, for a terminal."""

import shlex
from collections.abc import Iterator

from bzlyard.base.wording import counted
from bzlyard.bazel.results import Result, Status
from bzlyard.report import wording
from bzlyard.report.model import Report

_MAX_LISTED = 100
_MAX_DETAILED = 20
_MAX_LOG_LINES = 20
_MAX_NAMED = 5
_MAX_PLANNED = 40


def result_line(test: Result) -> str:
    """One test on one line."""
    remarks = [test.pool] if test.pool else []
    if test.attempts:
        remarks.append("cached" if test.cached else wording.duration(test.seconds))
    if (wait := wording.queued(test)) is not None:
        remarks.append(f"queued {wording.duration(wait)}")
    remarks += wording.remarks(test)
    if test.reason:
        remarks.append(test.reason.partition("\n")[0][:300])
    remark = f"  ({', '.join(remarks)})" if remarks else ""
    return f"{test.status.words.upper():<12} {test.label}{remark}"


def render_text(report: Report, *, brief: bool = False) -> Iterator[str]:
    """The lines of the summary. The verdict is last, where a terminal leaves the eye.

    With `brief`, a long plan shows only the first tests of each pool.
    """
    rows = wording.pool_rows(report)
    if report.dry_run:
        is_cut = brief and sum(len(row.tests) for row in rows) > _MAX_PLANNED
        for row in rows:
            yield f"{row.name}: {counted(len(row.tests), 'test')}"
            for test in row.tests[: _MAX_NAMED if is_cut else None]:
                why = "" if test.status is Status.PLANNED else f"  ({test.status.words})"
                yield f"  {test.label}{why}"
            if is_cut and (hidden := len(row.tests[_MAX_NAMED:])):
                yield f"  and {hidden:,} more"
        if is_cut:
            yield "To list every test, pipe this output or add --format json."
        if rows:
            yield ""
    groups = wording.by_cause(report)
    for index, group in enumerate(groups[:_MAX_LISTED]):
        yield result_line(test := group[0])
        if index < _MAX_DETAILED and test.status is not Status.FLAKY:
            yield from (f"    failed: {case}" for case in test.failed_cases[:10])
            yield from (f"    | {line}" for line in test.log.splitlines()[-_MAX_LOG_LINES:])
        if others := [other.label for other in group[1:]]:
            more = ", ..." if others[_MAX_NAMED:] else ""
            yield f"    {wording.same_cause(group)}: {', '.join(others[:_MAX_NAMED])}{more}"
    if unlisted := sum(map(len, groups[_MAX_LISTED:])):
        yield f"... and {unlisted:,} more, which --report lists"
    yield from map(result_line, [test for test in report.tests if test.all_skipped][:_MAX_DETAILED])
    for finding in report.findings:
        yield f"{finding.location}: {finding.code}: {finding.label}: {finding.message}"
    for each in report.warnings:
        yield f"{each.location}: warning: {each.code}: {each.label}: {each.message}"
    yield from (f"error: {error}" for error in report.errors)
    yield from (f"note: {note}" for note in wording.notes(report))
    if report.dry_run and report.plan.flags:
        yield f"Bazel flags: {shlex.join(report.plan.flags)}"
    yield wording.scope(report)
    width = max((len(row.name) for row in rows), default=0)
    for row in rows:
        queue = f"; queued {row.queue}" if row.queue else ""
        yield f"  {row.name:<{width}}  {wording.tally(row.counts)}{queue}"
    for shard in report.shards:
        done = f"{counted(len(shard.tests), 'test')} in {wording.duration(shard.seconds)}"
        yield f"  shard {shard.index}: {shard.status}, {done}"
    for reason, number in wording.not_run_reasons(report).items():
        verb = "would not" if report.dry_run else "not"
        yield f"{counted(number, 'test')} {verb} run: {reason}."
    yield from wording.gpu_advice(report)
    yield from wording.savings(report)
    took = "" if report.dry_run else f" ({wording.duration(report.seconds)})"
    yield f"{wording.headline(report)}{took}."
