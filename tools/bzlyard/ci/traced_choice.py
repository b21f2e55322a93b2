"""Cuts a choice of tests down by the job's trace. What it drops is still built."""

from msgspec.structs import replace

from bzlyard.ci.choice import Choice
from bzlyard.ci.narrowing import Unforeseen, narrow
from bzlyard.ci.proposal import Proposal, Request


def with_trace(
    request: Request, proposal: Proposal, choice: Choice, unforeseen: Unforeseen | None = None
) -> Choice:
    """A run with no base, like one that asks for an audit, only notes what would be dropped."""
    workspace, job = request.workspace, request.job
    if not (path := workspace.root / job.trace).exists():
        return choice._replace(notes=[*choice.notes, f"the trace {job.trace} does not exist"])
    settled = {result.label for result in choice.settled}
    tests = [label for label in choice.tests if label not in settled]
    use, _, seconds = narrow(workspace, job, path, tests, proposal.selected, unforeseen)
    if job.audit_trace or proposal.selected is None:
        return choice._replace(trace=replace(use, audited=True))
    locations = {label: choice.candidates[label].target.location for label in use.dropped}
    return choice._replace(
        tests=[label for label in choice.tests if label not in locations],
        builds={**choice.builds, **locations},
        trace=use,
        traced_seconds=seconds,
    )
