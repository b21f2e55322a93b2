"""Puts the result of a sync through the test gate, before any branch moves."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from bzlyard.base.workspace import Workspace
from bzlyard.bazel.program import stop_server
from bzlyard.bazel.rc import rc_files
from bzlyard.ci.gate import Progress, run_gate
from bzlyard.ci.jobs import choose_job
from bzlyard.report.model import Report
from bzlyard.vcs.scratch import Scratch


class GateOptions(NamedTuple):
    """The job of `--job`, the flags of `--bazel-flag`, and who hears of the tests."""

    job: str | None
    flags: Sequence[str]
    progress: Progress


def judge_move(
    options: GateOptions, scratch: Scratch, checkout: Workspace, old: str, new: str
) -> Report:
    """Judges the step from the commit `old` to `new`. `checkout` is the user's own workspace."""
    for commit in (old, new):  # The gate compares a submodule's two commits, so it needs both.
        scratch.check_out(commit, fetch=True)
    scratch.add_local_files(rc_files(checkout.root), untracked=True)
    # With HEAD at the old commit, the whole difference counts, also after a rebase or a reset.
    scratch.set_head(old)
    workspace = scratch.workspace._replace(directory="")
    job = choose_job(workspace, options.job)
    job = replace(job, checks=(), flags=(*job.flags, *options.flags))
    try:
        return run_gate(workspace, job, old, name=options.job or "", progress=options.progress)
    finally:
        stop_server(workspace.root)
