"""Builds and tests what a plan holds, and makes the report."""

import re
import time
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from bzlyard.base.errors import UserError
from bzlyard.base.wording import listed
from bzlyard.bazel.execute import BUILD_ONLY, Outcome, run_tests
from bzlyard.bazel.invocation import Listener
from bzlyard.bazel.results import SEVERITY, Problem, Result, Status
from bzlyard.ci.jobs import Job
from bzlyard.ci.plan import Planned
from bzlyard.ci.savings import saving
from bzlyard.graph.label import Label
from bzlyard.history.times import times_of
from bzlyard.report.model import Report, Savings

# What the local cluster, BuildGrid, BuildBuddy and Buildbarn say when no worker can take an action.
_NO_WORKER = re.compile(
    "pool (\\S+) has no worker|Could not find property set|No registered executors|No workers exist"
)


def run_plan(
    root: Path,
    job: Job,
    planned: Planned,
    *,
    start: float,
    dry_run: bool = False,
    times: Mapping[Label, float] | None = None,
    first: Collection[Label] = (),
    listener: Listener | None = None,
) -> Report:
    """Runs the planned tests, those in `first` before the others; or none in a `dry_run`.

    `times` are those of earlier runs, from which the GPU time saved is worked out.
    """
    outcome = Outcome([], []) if dry_run else _run(root, job.bazel_flags, planned, first, listener)
    tests = {test.label: test for test in planned.tests}
    for result in outcome.results:
        built = replace(result, location=planned.builds.get(result.label, ""))
        known = tests.get(result.label, built)
        tests[result.label] = replace(
            result,
            pool=known.pool,
            rule=known.rule,
            location=known.location,
            quarantine=known.quarantine,
        )
    errors = [*planned.errors, *outcome.errors, *_empty_pools(tests.values())]
    # A test that does not even build is the change's fault, wherever it could have run.
    held = [t for t in planned.tests if t.status is tests[t.label].status is Status.NOT_RUN]
    if held and (job.require_all if dry_run else job.must_run_all):
        message = f"every test must run, but {len(held)} cannot: {held[0].label} {held[0].reason}"
        if job.require_all is None:
            message += "; CI is set, so to allow that, give the job `require_all: false`"
        errors.append(Problem("", message))
    known_times = {**(times or {}), **times_of(outcome.results)}
    # A cached result would have cost no GPU time either.
    rerouted = {label: n for label, n in planned.rerouted.items() if not tests[label].cached}
    return Report(
        plan=planned.plan,
        findings=tuple(planned.findings),
        warnings=tuple(planned.warnings),
        tests=tuple(tests[label] for label in sorted(tests)),
        errors=tuple(dict.fromkeys(errors)),
        savings=Savings(
            saving(planned.unaffected, known_times),
            saving(rerouted, known_times),
            saving({label: gpus for label, gpus in planned.traced.items() if gpus}, known_times),
        ),
        dry_run=dry_run,
        signal=outcome.signal,
        start=start,
        seconds=round(time.time() - start, 3),
    )


def _empty_pools(tests: Iterable[Result]) -> Iterator[Problem]:
    """Names the pools whose work the service refused; it may know them only by their properties."""
    refused: dict[str, list[Label]] = {}
    for test in tests:
        if test.status is Status.ERROR and (found := _NO_WORKER.search(test.reason + test.log)):
            what = f"no worker takes what the policy puts on pool {test.pool or 'unassigned'}"
            refused.setdefault(found[0] if found[1] else what, []).append(test.label)
    for what, labels in refused.items():
        yield Problem("", f"{what}: {listed(labels, 1)}")


def _run(
    root: Path,
    flags: Sequence[str],
    planned: Planned,
    first: Collection[Label],
    listener: Listener | None,
) -> Outcome:
    labels = [test.label for test in planned.tests if test.status is Status.PLANNED]
    held = [test.label for test in planned.tests if test.status is Status.NOT_RUN]
    # Among the other builds, Bazel would run them.
    held += (label for label in planned.builds if label in planned.traced)
    builds = [label for label in planned.builds if label not in planned.traced]
    excused = {test.label for test in planned.tests if test.quarantine}
    run = partial(run_tests, root, spellings=planned.spellings, excused=excused, listener=listener)
    commands = (
        partial(run, [label for label in labels if label in first], flags),
        partial(run, [k for k in labels if k not in first], flags, builds=builds),
        partial(run, [], [*flags, *BUILD_ONLY], builds=held),
    )
    results: dict[Label, Result] = {}
    errors: list[Problem] = []
    signal, reason = 0, "the run was interrupted"
    try:
        for command in commands:
            outcome = command()
            # A test that an alias runs again in a later command must not lose its failure.
            for result in outcome.results:
                known = results.get(result.label, result)
                results[result.label] = min(known, result, key=lambda r: SEVERITY[r.status])
            errors += outcome.errors
            if signal := outcome.signal:
                break
    except UserError as error:
        errors.append(Problem(error.location, error.message))
        reason = "Bazel did not start"
    unrun = [Result(k, Status.NOT_RUN, reason=reason) for k in labels if k not in results]
    return Outcome([*results.values(), *unrun], errors, signal)
