"""The phrases and groupings that every kind of report shares."""

from collections.abc import Iterable
from typing import NamedTuple

from msgspec.structs import astuple

from bzlyard.base.wording import counted, listed
from bzlyard.bazel.results import (
    BROKEN,
    SEVERITY,
    SHARED_LOG,
    Mark,
    Result,
    Status,
    count_statuses,
)
from bzlyard.pools.devices import NO_EXECUTOR
from bzlyard.report.model import Report

_MAX_CORRECTIONS = 20
_MARKS = {
    Mark.NEW: "new",
    Mark.KNOWN_FLAKY: "known flaky",
    Mark.FAILING_AT_BASE: "failing at the base too",
}


class PoolRow(NamedTuple):
    """A pool's tests, worst first. `seconds` leaves out cached results."""

    name: str
    gpus: int
    tests: list[Result]
    counts: dict[Status, int]
    seconds: float

    @property
    def queue(self) -> str:
        """How long its tests waited for a remote worker; empty if none did."""
        waits = [wait for wait in map(queued, self.tests) if wait is not None]
        if not waits:
            return ""
        longest = f", at most {duration(max(waits))}" if waits[1:] else ""
        return f"{duration(sum(waits))}{' in all' if longest else ''}{longest}"


def queued(test: Result) -> float | None:
    """Bazel also gives a queue time of 0 for what ran here, where it means nothing."""
    remote = any(attempt.strategy == "remote" for attempt in test.attempts)
    return test.queue_seconds if remote or test.queue_seconds else None


def remarks(test: Result) -> list[str]:
    """What a test's status does not say."""
    quarantine = test.quarantine and f"quarantined {test.quarantine}"
    found = (test.mark and _MARKS[test.mark], test.all_skipped and "every case skipped", quarantine)
    return [remark for remark in found if remark]


def duration(seconds: float) -> str:
    if seconds < 59.95:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"


def tally(counts: dict[Status, int]) -> str:
    return ", ".join(f"{number:,} {status.words}" for status, number in counts.items())


def worst_first(tests: Iterable[Result]) -> list[Result]:
    return sorted(tests, key=lambda test: (SEVERITY[test.status], test.is_excused, test.label))


def troubled(report: Report) -> list[Result]:
    """The tests that somebody should look at."""
    return worst_first(t for t in report.tests if t.status in BROKEN or t.status is Status.FLAKY)


def by_cause(report: Report) -> list[list[Result]]:
    """The troubled tests, with those that one build or machine failure stopped in one group.

    A group's first test has the log.
    """
    groups: dict[object, list[Result]] = {}
    for test in troubled(report):
        key: object = test.label
        if test.status in (Status.BUILD_FAILED, Status.ERROR) and not test.attempts:
            if not test.log:
                key = test.status, test.reason
            else:
                key = test.log if test.log in groups else SHARED_LOG.format(test.label)
        groups.setdefault(key, []).append(test)
    return list(groups.values())


def same_cause(group: list[Result]) -> str:
    return f"The same failure stopped {counted(len(group) - 1, 'other target')}"


def pool_rows(report: Report) -> list[PoolRow]:
    gpus = {pool.name: pool.gpus for pool in report.plan.pools}
    groups: dict[str, list[Result]] = {name: [] for name in gpus}
    for test in worst_first(report.tests):
        groups.setdefault(test.pool, []).append(test)
    return [
        PoolRow(
            name or "unassigned",
            gpus.get(name, 0),
            tests,
            count_statuses(tests),
            sum(test.seconds for test in tests if not test.cached),
        )
        for name, tests in groups.items()
        if tests
    ]


def headline(report: Report) -> str:
    """The verdict in a few words. It claims a pass only for tests that ran."""
    counts = count_statuses(report.tests)
    if report.status == "interrupted":
        return "Interrupted"
    if report.status == "error":
        return "Could not run everything" if report.tests else "Could not run"
    if report.status == "failed":
        noun = "target" if report.plan.analyzed and Status.BUILD_FAILED in counts else "test"
        return f"{counted(sum(test.fails_the_job for test in report.tests), noun)} failed"
    excused = sum(test.is_excused for test in report.tests)
    passed = counts.get(Status.PASSED, 0) + counts.get(Status.FLAKY, 0)
    parts = [counted(len(report.findings), "finding")] if report.findings else []
    if report.dry_run:
        parts.append(f"{counted(counts.get(Status.PLANNED, 0), 'test')} planned")
    elif passed or excused:
        parts.append(f"{counted(passed, 'test')} passed")
    elif report.tests:
        parts.append("no test ran")
    elif report.plan.shard:
        parts.append("no test falls to this shard")
    else:
        parts.append("no test is affected" if report.plan.base else "no test matches")
    if skipping := sum(test.all_skipped for test in report.tests):
        parts[-1] += f" ({skipping:,} by skipping every case)"
    if excused:
        parts.append(f"{excused:,} failed in quarantine")
    if Status.NOT_RUN in counts:
        parts.append(f"{counts[Status.NOT_RUN]:,} {'would not' if report.dry_run else 'not'} run")
    text = ", ".join(parts)
    return text[0].upper() + text[1:]


def scope(report: Report) -> str:
    """What was selected, without any text from the checkout."""
    plan = report.plan
    selected = sum(len(pool.tests) for pool in plan.pools)
    builds = f" It builds {counted(plan.builds, 'other target')} too." if plan.builds else ""
    if plan.shard:
        builds += f" That is shard {plan.shard}'s part."
    elif report.shards:
        builds += f" Merged from {counted(len(report.shards), 'shard')}."
    if not plan.base:
        return f"{counted(selected, 'test')} selected, with no base to compare against.{builds}"
    files = counted(len(plan.changed), "file")
    return (
        f"{selected:,} of {counted(plan.candidates, 'test')} selected: "
        f"{files} changed since {plan.merge_base[:10]}.{builds}"
    )


def corrections(report: Report) -> list[str]:
    """What Bazel made of the static selection: a line for each reason."""
    lines = []
    for verb, tests in (("added", report.plan.added), ("dropped", report.plan.dropped)):
        by_reason: dict[str, list[str]] = {}
        for test in tests:
            by_reason.setdefault(test.reason, []).append(test.label)
        lines += [f"Bazel {verb} {listed(labels)}: {why}" for why, labels in by_reason.items()]
    if lines[_MAX_CORRECTIONS:]:
        lines[_MAX_CORRECTIONS:] = ["report.json lists all that Bazel added and dropped"]
    if report.plan.analyzed and report.plan.unaccounted:
        lines.append(f"nothing in this job reads {listed(report.plan.unaccounted)}")
    return lines


def notes(report: Report) -> list[str]:
    return [*report.plan.notes, *corrections(report), *_trace_notes(report)]


def _trace_notes(report: Report) -> list[str]:
    if (trace := report.plan.trace) is None:
        return []
    if not trace.audited or trace.unusable or report.dry_run:
        return trace.notes()
    missed = report.missed_by_trace
    found = f"{counted(len(missed), 'failed test')}: {listed(missed)}" if missed else "no failure"
    return [*trace.notes(), f"audit: the trace would have missed {found}"]


def not_run_reasons(report: Report) -> dict[str, int]:
    reasons: dict[str, int] = {}
    for test in report.tests:
        if test.status is Status.NOT_RUN:
            reasons[test.reason] = reasons.get(test.reason, 0) + 1
    return reasons


def gpu_advice(report: Report) -> list[str]:
    """What to do about the tests that lack only a GPU; one sentence or none."""
    if not any(reason.endswith(NO_EXECUTOR) for reason in not_run_reasons(report)):
        return []
    if report.dry_run:
        return ["To plan the GPU tests too, add --gpus=N, or the flags that set a remote executor."]
    return ["GPU tests need a machine with GPUs, or flags that set a remote executor."]


def saved_seconds(report: Report) -> float:
    return sum(saving.gpu_seconds for saving in astuple(report.savings))


def saved_tests(report: Report) -> int:
    return sum(saving.tests for saving in astuple(report.savings))


def savings(report: Report) -> list[str]:
    """One sentence for each way in which tests were kept off the GPUs."""
    sentences = []
    for saving, noun, fate in (
        (report.savings.unaffected, "GPU test", "left out as unaffected"),
        (report.savings.traced, "GPU test", "left out by the trace, beyond the graph"),
        (report.savings.rerouted, "test", "of GPU code kept on a CPU pool, needing no device"),
    ):
        if saving.tests:
            time = f"{duration(saving.gpu_seconds)} of GPU time saved"
            if saving.timed < saving.tests:
                time = f"{time} by the {saving.timed:,} with a recorded time"
            saved = f": {time}" if saving.timed else ""
            sentences.append(f"{counted(saving.tests, noun)} {fate}{saved}.")
    return sentences
