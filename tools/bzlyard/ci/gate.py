"""The one test gate: `ci`, `bump`, `sync`, `patches check` and `deps fix` all ask it."""

import contextlib
import time
from collections.abc import Callable, Sequence

from bzlyard.base.workspace import Workspace
from bzlyard.bazel.execute import Listener
from bzlyard.bazel.results import Result
from bzlyard.ci.jobs import Job
from bzlyard.ci.pipeline import carry_out
from bzlyard.ci.plan import make_plan
from bzlyard.report.model import Report

Progress = Callable[[Sequence[Result]], contextlib.AbstractContextManager[Listener]]
"""Is given the planned tests, and listens while Bazel works."""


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
    planned = make_plan(workspace, job, base, name)
    with progress(planned.tests) as listener:
        return carry_out(workspace.root, job, planned, start=start, listener=listener)
