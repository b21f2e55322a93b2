"""The record of a run, which every report is made from."""

import msgspec

from bzlyard.base.errors import EXIT_CANNOT_RUN, EXIT_CLEAN, EXIT_FINDINGS, EXIT_TESTS_FAILED
from bzlyard.base.findings import Finding
from bzlyard.bazel.results import Problem, Result, Status
from bzlyard.graph.label import Label
from bzlyard.report.provenance import Provenance, Shard, ShardRun
from bzlyard.trace.model import TraceUse


class PoolPlan(msgspec.Struct, frozen=True):
    """The selected tests of one pool."""

    name: str
    gpus: int
    tests: tuple[Label, ...]


class Correction(msgspec.Struct, frozen=True):
    """A test on which Bazel overruled the static graph."""

    label: Label
    reason: str


class Plan(msgspec.Struct, frozen=True):
    """What was selected, and how Bazel is asked to run it. `flags` has its secrets masked."""

    job: str = ""
    base: str = ""
    merge_base: str = ""
    everything: bool = True
    changed: tuple[str, ...] = ()
    candidates: int = 0
    """How many tests the job has in all."""
    pools: tuple[PoolPlan, ...] = ()
    open_packages: tuple[str, ...] = ()
    """In a dry run, the packages that may hold tests unknown to the static loader."""
    flags: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    builds: int = 0
    """How many other targets are built."""
    analyzed: bool = False
    """Whether Bazel analysed the job and completed the selection."""
    added: tuple[Correction, ...] = ()
    dropped: tuple[Correction, ...] = ()
    unaccounted: tuple[str, ...] = ()
    """Those of `changed` that nothing is known to read."""
    shard: Shard | None = None
    trace: TraceUse | None = None


class Saving(msgspec.Struct, frozen=True):
    """Tests kept off the GPUs. `gpu_seconds` covers only the `timed` ones among them."""

    tests: int = 0
    timed: int = 0
    gpu_seconds: float = 0.0


class Savings(msgspec.Struct, frozen=True):
    """`unaffected` GPU tests were not selected; `rerouted` ones are tagged `gpu` but need none."""

    unaffected: Saving = Saving()
    rerouted: Saving = Saving()
    traced: Saving = Saving()
    """Those that the graph selected and a trace dropped."""


class Report(msgspec.Struct, frozen=True):
    """All that one `bzlyard ci` found out."""

    plan: Plan = Plan()
    findings: tuple[Finding, ...] = ()
    tests: tuple[Result, ...] = ()
    errors: tuple[Problem, ...] = ()
    savings: Savings = Savings()
    dry_run: bool = False
    signal: int = 0
    """The signal that cut the run short."""
    start: float = 0.0
    seconds: float = 0.0
    warnings: tuple[Finding, ...] = ()
    """The findings that do not fail the job."""
    run: Provenance = Provenance()
    shards: tuple[ShardRun, ...] = ()
    """In a merged report, the runs that it was made of."""

    @property
    def missed_by_trace(self) -> list[Label]:
        """The tests that failed in an audit, and that the trace would have dropped."""
        trace = self.plan.trace
        dropped = set(trace.dropped if trace and trace.audited else ())
        failed = (test for test in self.tests if test.status in (Status.FAILED, Status.TIMEOUT))
        return [test.label for test in failed if test.label in dropped]

    @property
    def status(self) -> str:
        if self.signal:
            return "interrupted"
        if self.errors or any(test.status is Status.ERROR for test in self.tests):
            return "error"
        if any(test.fails_the_job for test in self.tests):
            return "failed"
        return "findings" if self.findings else "planned" if self.dry_run else "passed"

    @property
    def exit_code(self) -> int:
        return {
            "interrupted": 128 + self.signal,
            "error": EXIT_CANNOT_RUN,
            "failed": EXIT_TESTS_FAILED,
            "findings": EXIT_FINDINGS,
        }.get(self.status, EXIT_CLEAN)
