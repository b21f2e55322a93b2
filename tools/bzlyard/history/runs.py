"""Turns a report into what the history stores."""

import time
from collections import defaultdict
from collections.abc import Iterable

import msgspec

from bzlyard.base.cache import digest
from bzlyard.bazel.results import Result, Status
from bzlyard.history.model import UNNAMED_JOB, RecordedResult, Run
from bzlyard.report.model import Report


def runs_of(report: Report) -> list[Run]:
    """A merged report gives its shards' runs, and one for the verdict.

    A shard thus has one key whether it records itself or is imported as part of the whole. A dry
    run gives none, and neither does a merge of shards that were not one whole run.
    """
    if report.dry_run or (report.shards and not report.run.id):
        return []
    source = report.run
    is_whole = not (source.partial or report.plan.shard)
    all_ran = not any(test.status is Status.NOT_RUN for test in report.tests)
    run = Run(
        # A report of bzlyard 0.1.0 has no id.
        key=source.id or digest(msgspec.json.encode((report.start, report.tests))),
        start=report.start or time.time(),
        status=report.status,
        seconds=report.seconds,
        job=_text(report.plan.job or UNNAMED_JOB),
        commit=source.commit,
        tree=source.tree,
        branch=_text(source.branch),
        configuration=source.configuration,
        filtered=source.filtered or any(f.startswith("--test_filter=") for f in report.plan.flags),
        scope=source.scope,
        since=report.plan.merge_base,
    )
    passed = report.status == "passed" and is_whole and all_ran
    verdict = msgspec.structs.replace(run, passed_scope=passed)
    if not report.shards:
        return [msgspec.structs.replace(verdict, results=_results(report.tests))]
    tests = {test.label: test for test in report.tests}
    shards = [
        msgspec.structs.replace(
            run,
            key=shard.id,
            start=shard.start,
            status=shard.status,
            seconds=shard.seconds,
            results=_results(tests[label] for label in shard.tests if label in tests),
        )
        for shard in report.shards
    ]
    return [*shards, verdict]


def _results(tests: Iterable[Result]) -> tuple[RecordedResult, ...]:
    return tuple(
        RecordedResult(
            label=_text(test.label),
            status=test.status,
            pool=_text(test.pool),
            cached=test.cached,
            seconds=test.seconds,
            queue_seconds=test.queue_seconds,
            attempts=len(test.attempts),
            repeats=len({attempt.run for attempt in test.attempts}) or 1,
            all_skipped=test.all_skipped,
            mixed=test.status is Status.FLAKY or _has_both_outcomes(test),
        )
        for test in tests
    )


def _has_both_outcomes(test: Result) -> bool:
    """Each of Bazel's shards runs other cases, so only the attempts of one can disagree."""
    outcomes: dict[int, set[Status]] = defaultdict(set)
    for attempt in test.attempts:
        outcomes[attempt.shard].add(attempt.status)
    failed = {Status.FAILED, Status.TIMEOUT}
    return any(Status.PASSED in seen and seen & failed for seen in outcomes.values())


def _text(text: str) -> str:
    """PostgreSQL refuses a NUL, and both stores the surrogates of bytes that are no UTF-8."""
    return text.encode(errors="backslashreplace").decode().replace("\0", "\\0")
