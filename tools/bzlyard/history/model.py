"""What the history stores, and the answers that it gives. Times are Unix time."""

import msgspec

from bzlyard.bazel.results import Status
from bzlyard.graph.label import Label

DAY_SECONDS = 86_400
DEFAULT_WINDOW_DAYS = 14
UNNAMED_JOB = "default"
"""The job of a run with no `--job`."""


class RecordedResult(msgspec.Struct, frozen=True, gc=False):
    """One test in one run. `seconds` and `queue_seconds` are sums over its attempts."""

    label: Label
    status: Status
    pool: str = ""
    cached: bool = False
    seconds: float = 0.0
    queue_seconds: float | None = None
    attempts: int = 1
    repeats: int = 1
    """Bazel's `--runs_per_test`."""
    all_skipped: bool = False
    mixed: bool = False
    """It both passed and failed in this run."""


class Run(msgspec.Struct, frozen=True):
    """One `bzlyard ci`, or one shard of it. Runs with one `key` are the same run."""

    key: str
    start: float
    results: tuple[RecordedResult, ...] = ()
    status: str = "passed"
    seconds: float = 0.0
    job: str = ""
    commit: str = ""
    tree: str = ""
    """Equal for equal files: the commit, if nothing was edited. Empty if unknown."""
    branch: str = ""
    configuration: str = ""
    """A digest of the flags that can change a test's result."""
    filtered: bool = False
    """Only some cases of each test ran, so their times say nothing."""
    scope: str = ""
    """A digest of all that the job covers."""
    passed_scope: bool = False
    """Whether this run passed all of that, or all of it that changed since `since`."""
    since: str = ""
    """The commit whose tests this run took as passing; empty if it ran everything."""


class FlakyTest(msgspec.Struct, frozen=True):
    """`flakes` of its `runs` failed for no reason in the code. Cache hits are no runs."""

    label: Label
    evidence: str
    """`retry` and `rerun` are proof; `pattern` is a suspicion."""
    flakes: int
    runs: int
    last: float

    @property
    def is_proven(self) -> bool:
        return self.evidence != "pattern"


class SlowTest(msgspec.Struct, frozen=True):
    """`seconds` is the usual time of a pass; `total_seconds` is that of all its runs."""

    label: Label
    seconds: float
    runs: int
    total_seconds: float


class Slowdown(msgspec.Struct, frozen=True):
    """A test whose passes took `seconds_before`, until `commit`."""

    label: Label
    job: str
    seconds_before: float
    seconds: float
    commit: str


class PoolDay(msgspec.Struct, frozen=True):
    """One pool on the UTC day that begins at `start`."""

    start: float
    runs: int
    failures: int
    seconds: float


class PoolUse(msgspec.Struct, frozen=True):
    """`runs` and `seconds` leave out the `cache_hits`. `queue_seconds` is the mean wait."""

    name: str
    runs: int
    cache_hits: int
    failures: int
    seconds: float
    queue_seconds: float | None
    days: list[PoolDay]


class PastResult(msgspec.Struct, frozen=True):
    """One line of a test's record."""

    start: float
    commit: str
    edited: bool
    """The working tree differed from the commit."""
    branch: str
    job: str
    status: Status
    attempts: int
    seconds: float
    queue_seconds: float | None
    pool: str
    cached: bool
    all_skipped: bool


class QuarantineProposal(msgspec.Struct, frozen=True):
    """An edit of the quarantine file for somebody to review: `add` or `remove`."""

    action: str
    label: Label
    reason: str
    expires: str | None = None


class Overview(msgspec.Struct, frozen=True):
    """The `days` up to the newest run, which began at `until`."""

    days: int
    until: float
    runs: int
    flaky: list[FlakyTest]
    slow: list[SlowTest]
    newly_slow: list[Slowdown]
    pools: list[PoolUse]
    quarantine: list[QuarantineProposal]


class LabelRecord(msgspec.Struct, frozen=True):
    """One test's latest results, the newest first."""

    label: Label
    flaky: FlakyTest | None
    results: list[PastResult]
