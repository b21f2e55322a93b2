"""Puts the edits in the scratch worktree before the test gate, whose verdict is final."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from bzlyard.base import process
from bzlyard.base.errors import EXIT_CLEAN
from bzlyard.base.files import decode
from bzlyard.base.secrets import Masker
from bzlyard.bazel.program import find_bazel, stop_server
from bzlyard.bazel.rc import effective_flags
from bzlyard.bazel.results import BROKEN, FAILURES, WHOLE_BUILD, Result, Status
from bzlyard.bump.module_lock import LOCK_FILE, Refreshed, describe_leak, refresh_lock, uses_lock
from bzlyard.ci.gate import Progress, run_gate
from bzlyard.ci.jobs import Job
from bzlyard.graph.label import Label
from bzlyard.report.model import Report
from bzlyard.vcs.scratch import Scratch

PASSES = (Status.PASSED, Status.FLAKY)
_SETUP_SECONDS = 3600
_LOG_CHARACTERS = 6000


class Proof(NamedTuple):
    """What the gate said. `tests` also has a row for each other target that did not build."""

    tests: tuple[Result, ...] = ()
    problem: str = ""
    """What kept the gate from passing, other than its rows."""
    excused: frozenset[Label] = frozenset()
    """What `--ignore-broken` overlooks, since it fails without the edits too."""

    @property
    def broken(self) -> list[Result]:
        return [t for t in self.tests if t.status in BROKEN and t.label not in self.excused]

    @property
    def failed(self) -> list[Label]:
        """Those of `broken` that are no fault of the machine."""
        return [test.label for test in self.broken if test.status in FAILURES]

    @property
    def passed(self) -> bool:
        return not (self.problem or self.broken)

    @property
    def log(self) -> str:
        parts = [f"{t.label} {t.status.words}\n{t.log or t.reason}" for t in self.broken[:3]]
        return "\n".join(filter(None, [*map(str.rstrip, parts), self.problem]))


class Prover:
    """Runs Bazel for one job. `setup` is a shell command that readies the worktree each time."""

    def __init__(
        self, job: Job, setup: str, progress: Progress, tell: Callable[[str], None]
    ) -> None:
        self.job, self.setup = replace(job, checks=()), setup
        self._progress, self._tell = progress, tell
        self._has_started = False
        self._fails_before: dict[Label, bool] = {}

    def refresh_lock(self, scratch: Scratch, *, will_build: bool) -> Refreshed:
        """Makes the new MODULE.bazel.lock one of the worktree's edits, if there is such a file."""
        if not uses_lock(scratch.root, self.job):
            return Refreshed()
        self._tell(f"refreshing {LOCK_FILE}")
        scratch.write({LOCK_FILE: (old := scratch.read(LOCK_FILE) or b"")})
        if problem := self._prepare(scratch):
            return Refreshed(job_failure=problem)
        refreshed = refresh_lock(scratch.workspace, self.job, will_build=will_build)
        # An extension may have put the worktree's path there, which is soon gone.
        scratch.write({LOCK_FILE: (new := scratch.in_checkout(scratch.read(LOCK_FILE) or b""))})
        flags = effective_flags(scratch.root, self.job.bazel_flags)
        return refreshed._replace(leak=describe_leak(old, new, flags))

    def test(self, scratch: Scratch) -> Proof:
        """Builds and tests what the worktree's edits affect."""
        find_bazel()
        if problem := self._prepare(scratch):
            return Proof(problem=problem)
        report = self._run_gate(scratch, self.job, scratch.base)
        problems = [*map(str, report.errors), *(f"{f.label}: {f.message}" for f in report.findings)]
        proof = Proof(report.tests, "\n".join(problems))
        if proof.passed and report.exit_code != EXIT_CLEAN:
            return proof._replace(problem=f"the tests ended as {report.status}")
        return proof

    def failing_before(self, scratch: Scratch, labels: Sequence[Label]) -> set[Label]:
        """Those of the targets that fail with no edit at all. It may undo the worktree's edits."""
        # The gate has compared a failure of the whole build with the base already.
        if fresh := [k for k in labels if k not in self._fails_before and k != WHOLE_BUILD]:
            scratch.restore()
            self._tell("running them again without the change")
            job = replace(self.job, patterns=tuple(fresh), build_all=True)
            rows = () if self._prepare(scratch) else self._run_gate(scratch, job, None).tests
            failing = {row.label for row in rows if row.status in FAILURES}
            self._fails_before |= {label: label in failing for label in fresh}
        return {label for label in labels if self._fails_before.get(label)}

    def stop(self, scratch: Scratch) -> None:
        if self._has_started or scratch.workspace.loader == "bazel":
            stop_server(scratch.root)

    def _run_gate(self, scratch: Scratch, job: Job, base: str | None) -> Report:
        report = run_gate(scratch.workspace, job, base, progress=self._progress)
        if report.signal:
            raise KeyboardInterrupt
        return report

    def _prepare(self, scratch: Scratch) -> str:
        """Readies the worktree for Bazel. Returns why the set-up command failed, if it did."""
        # A copy of the working tree gets its base commit on first use, which must precede Bazel.
        self._has_started = bool(scratch.base)
        if not self.setup:
            return ""
        self._tell("running the --setup command")
        done = process.run(["sh", "-c", self.setup], cwd=scratch.root, timeout=_SETUP_SECONDS)
        mask = Masker(effective_flags(scratch.root, self.job.bazel_flags))
        said = mask(decode(done.stderr or done.stdout))[-_LOG_CHARACTERS:]
        return f"the --setup command exited with {done.code}\n{said}".rstrip() if done.code else ""
