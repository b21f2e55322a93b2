"""Runs Bazel in the worktree: to refresh its lock file, and to test the edits."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple

from msgspec.structs import replace

from bzlyard.affected.reach import UNKNOWN_USE
from bzlyard.base import process
from bzlyard.base.errors import UserError
from bzlyard.base.secrets import Masker
from bzlyard.bazel.execute import run_tests
from bzlyard.bazel.flags import last_value
from bzlyard.bazel.invocation import Listener
from bzlyard.bazel.program import find_bazel, stop_server
from bzlyard.bazel.rc import effective_flags
from bzlyard.bazel.results import BROKEN, FAILURES, Result, Status
from bzlyard.ci.gate import run_gate
from bzlyard.ci.jobs import Job
from bzlyard.ci.selection import compare
from bzlyard.graph.label import Label
from bzlyard.vcs.scratch import Scratch

LOCK_FILE = "MODULE.bazel.lock"
PASSES = (Status.PASSED, Status.FLAKY)
_TIMEOUT_SECONDS = 3600
_LOG_CHARACTERS = 6000

Progress = Callable[[Sequence[Result]], AbstractContextManager[Listener]]


class Proof(NamedTuple):
    """`problem` is what went wrong that no test accounts for."""

    tests: tuple[Result, ...] = ()
    problem: str = ""
    excused: frozenset[Label] = frozenset()
    """Tests that fail without the change too, and do not count against it."""

    @property
    def broken(self) -> list[Result]:
        return [
            test for test in self.tests if test.status in BROKEN and test.label not in self.excused
        ]

    @property
    def suspects(self) -> list[Label]:
        """The tests that the change may have broken. After a problem, that is any of them."""
        failed = [test.label for test in self.broken if test.status in FAILURES]
        return failed or [test.label for test in self.tests if self.problem]

    @property
    def passed(self) -> bool:
        return not (self.problem or self.broken)

    @property
    def log(self) -> str:
        parts = [
            f"{t.label} {t.status.words}\n{t.log or t.reason}".rstrip() for t in self.broken[:3]
        ]
        return "\n".join(filter(None, [*parts, self.problem]))


class Prover:
    """`setup` is a shell command that readies the worktree before Bazel runs in it.

    Bazel runs the new dependency's code, so it never sees GitHub's token.
    """

    def __init__(
        self, job: Job, setup: str, progress: Progress, tell: Callable[[str], None]
    ) -> None:
        self.has_setup = bool(setup)
        self._job, self._setup = replace(job, checks=()), setup
        self._progress, self._tell = progress, tell
        self._has_started = False
        self._before: dict[Label, bool] = {}

    def refresh_lock(self, scratch: Scratch) -> str:
        """Returns why that failed, or "". Raises UserError if there is no Bazel."""
        root, old = scratch.workspace.root, scratch.read(LOCK_FILE)
        flags = effective_flags(root, self._job.bazel_flags)
        if old is None or last_value(flags, "lockfile_mode") == "off":
            return ""
        try:
            bazel = find_bazel()
        except UserError as error:
            raise UserError(f"{error.message}; or pass --no-lock", LOCK_FILE) from None
        self._tell(f"refreshing {LOCK_FILE}")
        scratch.write({LOCK_FILE: old})
        if problem := self._ready(scratch):
            return problem
        own = [f for f in self._job.flags if f.startswith(("--registry=", "--distdir="))]
        # `mod deps` evaluates every extension, so the lock lacks none.
        command = [bazel, "mod", "deps", "--enable_bzlmod", "--lockfile_mode=update", *own]
        self._has_started = True
        return _complaint(
            "`bazel mod deps`, which --no-lock skips,",
            process.run(command, cwd=root, timeout=_TIMEOUT_SECONDS),
        )

    def test(self, scratch: Scratch) -> Proof:
        """Runs the tests that the worktree's edits affect."""
        find_bazel()
        if problem := self._ready(scratch):
            return Proof(problem=problem)
        self._has_started = True
        report = run_gate(scratch.workspace, self._job, scratch.base, progress=self._progress)
        if report.signal:
            raise KeyboardInterrupt
        return Proof(report.tests, "\n".join(map(str, report.errors)))

    def known_users(self, scratch: Scratch) -> set[Label]:
        """The affected tests, less those selected only because an absent repository may use it."""
        workspace = scratch.workspace
        workspace = workspace._replace(profile=workspace.profile or self._job.profile)
        self._has_started |= workspace.loader == "bazel"
        job = self._job
        selection = compare(workspace, scratch.base, job.patterns, job.bazel_flags).selection
        return {label for label in selection.tests if UNKNOWN_USE not in selection.chain(label)}

    def passing_before(self, scratch: Scratch, labels: Sequence[Label]) -> set[Label]:
        """Those of the tests that pass with no edit at all. It may undo the worktree's edits."""
        if fresh := [label for label in labels if label not in self._before]:
            scratch.restore()
            self._before |= dict.fromkeys(fresh, False)
            if not self._ready(scratch):
                self._tell("running them again without the change")
                self._before |= self._verdicts(scratch, fresh)
        return {label for label in labels if self._before[label]}

    def _verdicts(self, scratch: Scratch, labels: Sequence[Label]) -> dict[Label, bool]:
        with self._progress([Result(label, Status.PLANNED) for label in labels]) as listener:
            flags = self._job.bazel_flags
            outcome = run_tests(scratch.workspace.root, labels, flags, listener=listener)
        if outcome.signal:
            raise KeyboardInterrupt
        return {result.label: result.status in PASSES for result in outcome.results}

    def stop(self, scratch: Scratch) -> None:
        if self._has_started:
            stop_server(scratch.workspace.root)

    def _ready(self, scratch: Scratch) -> str:
        assert scratch.base
        if not self._setup:
            return ""
        self._tell("running the --setup command")
        command = ["sh", "-c", self._setup]
        done = process.run(command, cwd=scratch.workspace.root, timeout=_TIMEOUT_SECONDS)
        return _complaint("the --setup command", done)


def _complaint(what: str, done: process.Completed) -> str:
    said = Masker()((done.stderr or done.stdout).decode(errors="replace"))[-_LOG_CHARACTERS:]
    return f"{what} exited with {done.code}\n{said}".rstrip() if done.code else ""
