"""Runs the tests that a sync affects, on its result, before any branch moves."""

import contextlib
import os
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from bzlyard.base.workspace import Workspace
from bzlyard.bazel.execute import Listener
from bzlyard.bazel.program import stop_server
from bzlyard.bazel.rc import rc_files
from bzlyard.bazel.results import Result
from bzlyard.ci.jobs import choose_job
from bzlyard.ci.pipeline import carry_out
from bzlyard.ci.plan import make_plan
from bzlyard.github.remote import without_tokens
from bzlyard.report.model import Report
from bzlyard.sync.scratch import show
from bzlyard.vcs.git import NO_HOOKS, Git


class Gate(NamedTuple):
    """Which tests to run, and who hears of them."""

    job: str | None
    flags: Sequence[str]
    progress: Callable[[Sequence[Result]], contextlib.AbstractContextManager[Listener]]


def run_gate(
    gate: Gate, scratch: Git, workspace: Workspace, home: Path, old: str, new: str
) -> Report:
    """`workspace` lies in the scratch worktree, and `home` is the user's own copy of it."""
    show(scratch, new)
    # With HEAD at the old commit, the whole difference counts, also after a rebase or a reset.
    scratch.output(*NO_HOOKS, "reset", "--quiet", "--soft", old)
    _link_local_settings(home, workspace.root)
    return _test(gate, workspace, old)


@without_tokens()
def _test(gate: Gate, workspace: Workspace, old: str) -> Report:
    """With the `bazel` loader, planning runs Bazel too."""
    start = time.time()
    job = choose_job(workspace, gate.job)
    job = replace(job, checks=(), flags=(*job.flags, *gate.flags))
    has_started = workspace.loader == "bazel"
    try:
        planned = make_plan(workspace, job, old, gate.job or "")
        if not planned.patterns:
            return carry_out(workspace.root, job, planned, start=start)
        has_started = True
        with gate.progress(planned.tests) as listener:
            return carry_out(workspace.root, job, planned, start=start, listener=listener)
    finally:
        if has_started:
            stop_server(workspace.root)


def _link_local_settings(home: Path, root: Path) -> None:
    """Brings along what the user's .bazelrc imports and git does not track."""
    for path in map(Path, rc_files(home)):
        if path.is_absolute() or ".." in path.parts or not (home / path).exists():
            continue
        if Git(home).attempt("ls-files", "--error-unmatch", "--", str(path)).code == 0:
            continue
        absent = [part for part in (path, *path.parents) if not os.path.lexists(root / part)]
        if absent and (root / absent[-1]).parent.resolve().is_relative_to(root.resolve()):
            (root / absent[-1]).symlink_to(home / absent[-1])
