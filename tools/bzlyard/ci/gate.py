"""The one test gate: `ci`, `bump`, `sync`, `patches check` and `deps fix` all ask it."""

import contextlib
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING

from msgspec.structs import replace

from bzlyard.base.errors import UserError
from bzlyard.base.workspace import Workspace
from bzlyard.bazel.invocation import Listener
from bzlyard.bazel.rc import refuse_rc_patterns
from bzlyard.bazel.results import Problem, Result
from bzlyard.ci.choice import Choice, static_choice
from bzlyard.ci.excuses import with_released_tests
from bzlyard.ci.jobs import Job
from bzlyard.ci.plan import make_plan
from bzlyard.ci.proposal import Proposal, Request, make_request, propose
from bzlyard.ci.run import run_plan
from bzlyard.ci.selection import Selected
from bzlyard.graph.label import Label
from bzlyard.graph.loading import absolute_patterns
from bzlyard.graph.patterns import parse_pattern
from bzlyard.report.model import Plan, Report

if TYPE_CHECKING:
    from bzlyard.bazel.analysis import Analysis
    from bzlyard.ci.narrowing import Unforeseen

Progress = Callable[[Sequence[Result]], contextlib.AbstractContextManager[Listener]]
"""Listens while Bazel works. It is given the planned tests, or none while Bazel analyses."""


class Interrupted(Exception):
    """A signal stopped Bazel before there was a plan."""

    def __init__(self, signal: int) -> None:
        self.signal = signal


def _silent(_: Sequence[Result]) -> contextlib.AbstractContextManager[Listener]:
    return contextlib.nullcontext(Listener())


def run_gate(
    workspace: Workspace,
    job: Job,
    base: str | None,
    *,
    name: str = "",
    progress: Progress = _silent,
) -> Report:
    """Builds and tests what the change since `base` affects, or with no base the whole job.

    The report's `exit_code` is the verdict. Bazel's server is left running.
    """
    start = time.time()
    request = make_request(workspace, job, base, name)
    try:
        proposal, choice = choose_with_bazel(request, progress)
    except Interrupted as stop:
        return Report(Plan(job=name), signal=stop.signal, start=start)
    planned = make_plan(request, proposal, choice)
    with progress(planned.tests) as listener:
        return run_plan(workspace.root, job, planned, start=start, listener=listener)


def choose_statically(request: Request) -> tuple[Proposal, Choice]:
    proposal = propose(request)
    return proposal, _adjusted(request, proposal, static_choice(request, proposal))


def choose_with_bazel(request: Request, progress: Progress = _silent) -> tuple[Proposal, Choice]:
    """Has Bazel analyse the job, unless nothing that counts has changed. May raise Interrupted."""
    # A dry run needs none of these.
    from bzlyard.bazel.analysis import analyze_job
    from bzlyard.bazel.configured import ConfiguredTargets, listing_targets
    from bzlyard.ci.breakage import blame
    from bzlyard.ci.confirmation import Confirmation
    from bzlyard.ci.impact.spread import Impact
    from bzlyard.ci.impact.unforeseen import unforeseen_targets

    if request.change and not request.change.statuses:
        return choose_statically(request)
    workspace, flags = request.workspace, request.job.bazel_flags
    refuse_rc_patterns(workspace.root, flags)
    patterns = absolute_patterns(workspace, request.job.patterns)
    try:
        with progress(()) as listener:
            analysis = analyze_job(workspace.root, patterns, flags, listener)
    except UserError as error:  # The report still says which tests did not run.
        proposal, choice = choose_statically(request)
        errors = [*choice.errors, Problem(error.location, error.message)]
        return proposal, choice._replace(errors=errors)
    if analysis.signal:
        raise Interrupted(analysis.signal)
    with contextlib.ExitStack() as stack:
        list_targets: Callable[[], ConfiguredTargets] = ConfiguredTargets
        if request.change:
            list_targets = stack.enter_context(listing_targets(workspace.root, flags, analysis))
        # This runs while Bazel answers, and after its fetches, so that a fresh machine reads the
        # same repositories as a used one.
        proposal = _propose_beside(request, patterns, analysis)
        impact_of = partial(Impact, analysis, flags, list_targets)
        impact = impact_of(proposal.selected) if proposal.selected else None
        confirmation = Confirmation(request, proposal, analysis, impact)
        with progress(()) as listener:
            faults = blame(
                workspace, patterns, flags, analysis, confirmation.change_scope(), listener
            )
        if faults.signal:
            raise Interrupted(faults.signal)

        def unforeseen(selected: Selected) -> Mapping[Label, str]:
            if impact and selected is impact.selected:
                return unforeseen_targets(impact)
            return unforeseen_targets(impact_of(selected))  # All since an older trace's commit.

        choice = confirmation.choose(faults)
        return proposal, _adjusted(request, proposal, choice, unforeseen if impact else None)


def _adjusted(
    request: Request, proposal: Proposal, choice: Choice, unforeseen: "Unforeseen | None" = None
) -> Choice:
    """In this order, since a trace must not drop a test that leaves quarantine."""
    if request.job.trace:
        from bzlyard.ci.traced_choice import with_trace

        choice = with_trace(request, proposal, choice, unforeseen)
    return with_released_tests(request, choice)


def _propose_beside(request: Request, patterns: Sequence[str], analysis: "Analysis") -> Proposal:
    """Bazel has the last word on patterns: the static loader may lack what they name."""
    try:
        return propose(request)
    except UserError:
        named = [p for p in map(parse_pattern, patterns) if p.name and not p.negative]
        if analysis.errors:
            wider = ["//..."]
        elif named:
            wider = [*patterns, *(f"{pattern.package}:all" for pattern in named)]
            wider = [text for text in wider if text not in {pattern.text for pattern in named}]
        else:
            raise
        return propose(request._replace(job=replace(request.job, patterns=tuple(wider))))
