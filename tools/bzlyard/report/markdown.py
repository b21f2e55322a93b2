"""A summary for pull requests. Text from the checkout stands only in code spans and fences."""

from collections.abc import Iterable, Iterator

from bzlyard.base.findings import Finding
from bzlyard.base.wording import counted
from bzlyard.bazel.results import Result
from bzlyard.github.markdown import cell, code, fence
from bzlyard.report import wording
from bzlyard.report.model import Report

# GitHub refuses a comment of more than 65,536 characters; a section stops at its share of that.
_SECTION_CHARACTERS = 9_000
_MAX_LOG_CHARACTERS = 1_500
_MARKS = {"passed": "✅", "planned": "📋", "failed": "❌"}


def render_markdown(report: Report) -> str:
    mark = _MARKS.get(report.status, "⚠️")
    job = f" {code(report.plan.job)}" if report.plan.job else ""
    blocks = [f"## {mark} bzlyard ci{job}: {wording.headline(report)}"]
    if report.tests or not report.errors:
        blocks.append(wording.scope(report))
    if rows := wording.pool_rows(report):
        queues = any(row.queue for row in rows)
        blocks.append(
            f"| Pool | Tests | Results | Test time |{' Queued |' * queues}\n"
            f"|---|--:|---|--:|{'--:|' * queues}\n"
            + "\n".join(
                cell(row.name).join(("| ", " | "))
                + f"{len(row.tests):,} | {wording.tally(row.counts)} | "
                + f"{wording.duration(row.seconds) if row.seconds else '-'} |"
                + f" {row.queue or '-'} |" * queues
                for row in rows[:30]
            )
        )
    blocks += wording.savings(report)
    reasons = wording.not_run_reasons(report).items()
    sections = {
        "Errors": [fence(str(error)[:_MAX_LOG_CHARACTERS]) + "\n" for error in report.errors],
        "Failed and flaky tests": [_failure(group) for group in wording.by_cause(report)],
        "Findings": [_finding(finding) for finding in report.findings],
        "Warnings": [_finding(finding) for finding in report.warnings],
        "Every case skipped": [f"- {code(t.label)}" for t in report.tests if t.all_skipped],
        "Not run": [
            *(f"- {counted(n, 'test')}: {code(why)}" for why, n in reasons),
            *(f"\n{advice}" for advice in wording.gpu_advice(report)),
        ],
        "Notes": [f"- {code(note)}" for note in wording.notes(report)],
    }
    for title, items in sections.items():
        if items:
            blocks += [f"### {title}", "\n".join(_within_limit(items, len(items))).rstrip()]
    return "\n\n".join(blocks) + "\n"


def _within_limit(items: Iterable[str], total: int) -> Iterator[str]:
    used = 0
    for index, item in enumerate(items):
        used += len(item) + 1
        if used > _SECTION_CHARACTERS:
            yield f"\n… and {total - index:,} more in the full report."
            return
        yield item


def _finding(finding: Finding) -> str:
    where = f"{code(finding.label)} at {code(finding.location)}"
    return f"- {code(finding.code)} {where}: {code(finding.message)}"


def _failure(group: list[Result]) -> str:
    test = group[0]
    line = f"**{test.status.words}** {code(test.label)}"
    line += f" on {code(test.pool)}" if test.pool else ""
    line += "".join(f", {code(remark)}" for remark in wording.remarks(test))
    line += f": {code(test.reason)}" if test.reason else ""
    if test.failed_cases:
        line += f" ({', '.join(map(code, test.failed_cases[:5]))})"
    if group[1:]:
        line += f". {wording.same_cause(group)}, such as {code(group[1].label)}."
    if not test.log.strip():
        return f"{line}\n"
    log = fence(test.log.rstrip()[-_MAX_LOG_CHARACTERS:])
    return f"{line}\n\n<details><summary>Log</summary>\n\n{log}\n\n</details>\n"
