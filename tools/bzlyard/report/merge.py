"""Merges the reports of a job's shards. Unless they are all of one whole run, it is an error."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

from msgspec.structs import replace

from bzlyard.base.cache import digest
from bzlyard.base.wording import listed
from bzlyard.bazel.results import SEVERITY, Problem, Result, Status
from bzlyard.graph.label import Label
from bzlyard.pools.gpu_tags import not_disproved
from bzlyard.report.model import PoolPlan, Report, Saving
from bzlyard.report.provenance import MAX_SHARDS, Provenance, Shard, ShardRun, split_digest

T = TypeVar("T")

# What all shards must have in common. The first that differs is reported: it explains the others.
_COMMON: dict[str, Callable[[Report, Shard], object]] = {
    "are of different commits": lambda report, _: report.run.commit,
    "had different uncommitted edits": lambda report, _: report.run.tree,
    "had different source files": lambda report, _: report.run.sources,
    "have different bases": lambda report, _: report.plan.merge_base,
    "are of different jobs": lambda report, _: report.plan.job,
    "differ in patterns, pools, checks, flags, platform or environment": lambda r, _: r.run.scope,
    "are a dry run and a real one": lambda report, _: report.dry_run,
    "selected different tests, or had different --times": lambda _, shard: shard.tests_digest,
    "selected different targets to build": lambda _, shard: shard.builds_digest,
}


def merge_reports(
    reports: Sequence[tuple[str, Report]], errors: Sequence[Problem] = (), commit: str = ""
) -> Report:
    """One report for all. `reports` come with their paths; `errors` name the unreadable.

    The shards must be of `commit`, if it is given. Unless they are one whole run, the result has
    an empty `run`.
    """
    problems = list(errors)
    shards: list[tuple[str, Report, Shard]] = []
    for path, report in reports:
        if (shard := report.plan.shard) and 1 <= shard.index <= shard.count <= MAX_SHARDS:
            shards.append((path, report, shard))
        else:
            problems.append(Problem(path, "it is no report of a `ci --shard I/N`"))
    if not shards:
        return Report(errors=(*problems, Problem("", "there is no shard to merge")))
    shards.sort(key=lambda each: each[2].index)
    problems += _gaps(shards)
    problems = problems or list(_mismatches([each[1:] for each in shards]))
    merged = _combine([report for _, report, _ in shards])
    if commit and not problems and merged.run.commit != commit:
        stale = f"the shards are of {merged.run.commit[:10] or 'no commit'}, not {commit[:10]}"
        problems.append(Problem("", f"{stale}; run them again, or name theirs with --commit"))
    if problems:
        return replace(merged, errors=(*problems, *merged.errors), run=Provenance())
    return merged


def _gaps(shards: Sequence[tuple[str, Report, Shard]]) -> Iterator[Problem]:
    """The shards that are missing, repeated or unfinished."""
    paths: dict[int, list[str]] = defaultdict(list)
    for path, report, shard in shards:
        paths[shard.index].append(path)
        if report.signal:
            yield Problem(path, f"shard {shard} was interrupted")
        elif not shard.tests_digest:
            yield Problem(path, f"shard {shard} ended before it had its tests")
    counts = sorted({shard.count for _, _, shard in shards})
    if counts[1:]:
        yield Problem("", f"the reports are of runs with {' and '.join(map(str, counts))} shards")
        return
    for index, files in paths.items():
        if files[1:]:
            yield Problem("", f"shard {index}/{counts[0]} is repeated: {listed(files)}")
    if missing := [f"{i}/{counts[0]}" for i in range(1, counts[0] + 1) if i not in paths]:
        which = f"shards {listed(missing)} are" if missing[1:] else f"shard {missing[0]} is"
        yield Problem("", f"{which} missing")


def _mismatches(shards: Sequence[tuple[Report, Shard]]) -> Iterator[Problem]:
    """For a full set of shards: that they are of one run, and have a result for all its tests."""
    first = shards[0]
    for words, value in _COMMON.items():
        if other := next((each for each in shards if value(*each) != value(*first)), None):
            yield Problem("", f"shards {first[1]} and {other[1]} {words}")
            return
    owners = [(label, shard.index) for report, shard in shards for label in _assigned(report)]
    if len(dict(owners)) < len(owners) or split_digest(dict(owners)) != first[1].tests_digest:
        yield Problem("", "the shards' tests are not those of their split")
    for report, shard in shards:
        done = {t.label for t in report.tests if report.dry_run or t.status is not Status.PLANNED}
        if lost := [label for label in _assigned(report) if label not in done]:
            yield Problem("", f"shard {shard} has no result for {listed(lost)}")


def _assigned(report: Report) -> list[Label]:
    return [label for pool in report.plan.pools for label in pool.tests]


def _combine(reports: Sequence[Report]) -> Report:
    """Every shard checks and analyses the whole job, so they repeat what that finds."""
    first = next((report for report in reports if report.run.id), reports[0])
    tests: dict[Label, Result] = {}
    for test in (test for report in reports for test in report.tests):
        known = tests.get(test.label, test)
        # An excuse in one report must not hide a failure in another.
        tests[test.label] = min(known, test, key=lambda t: (t.is_excused, SEVERITY[t.status]))
    plan = replace(
        first.plan,
        shard=None,
        pools=_pools(reports),
        notes=_once(report.plan.notes for report in reports),
        builds=sum(report.plan.builds for report in reports),
    )
    savings = replace(
        first.savings,
        rerouted=_sum([report.savings.rerouted for report in reports]),
        traced=_sum([report.savings.traced for report in reports]),
    )
    start = min(report.start for report in reports)
    findings = _once(report.findings for report in reports)
    warnings = _once(report.warnings for report in reports)
    return replace(
        first,
        plan=plan,
        run=replace(
            first.run,
            id=digest(*(report.run.id for report in reports)),
            partial=any(report.run.partial for report in reports),
        ),
        shards=tuple(map(_shard_run, reports)),
        findings=not_disproved(findings, (*findings, *warnings)),
        warnings=not_disproved(warnings, (*findings, *warnings)),
        tests=tuple(tests[label] for label in sorted(tests)),
        errors=_once(report.errors for report in reports),
        savings=savings,
        signal=0,
        start=start,
        seconds=round(max(report.start + report.seconds for report in reports) - start, 3),
    )


def _sum(savings: Sequence[Saving]) -> Saving:
    seconds = round(sum(each.gpu_seconds for each in savings), 3)
    return Saving(sum(each.tests for each in savings), sum(each.timed for each in savings), seconds)


def _once(groups: Iterable[Iterable[T]]) -> tuple[T, ...]:
    return tuple(dict.fromkeys(item for group in groups for item in group))


def _pools(reports: Sequence[Report]) -> tuple[PoolPlan, ...]:
    labels: dict[tuple[int, str], set[Label]] = defaultdict(set)
    for pool in (pool for report in reports for pool in report.plan.pools):
        labels[pool.gpus, pool.name].update(pool.tests)
    return tuple(
        PoolPlan(name, gpus, tuple(sorted(labels[gpus, name]))) for gpus, name in sorted(labels)
    )


def _shard_run(report: Report) -> ShardRun:
    index = report.plan.shard.index if report.plan.shard else 0
    labels = tuple(test.label for test in report.tests)
    return ShardRun(index, report.run.id, report.status, report.start, report.seconds, labels)
