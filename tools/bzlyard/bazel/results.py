"""What a run of tests yields."""

from collections import Counter
from collections.abc import Iterable
from enum import StrEnum

import msgspec


class Status(StrEnum):
    """What became of a test, worst first."""

    ERROR = "error"
    """The infrastructure failed, so nothing is known about the test."""
    BUILD_FAILED = "build_failed"
    FAILED = "failed"
    TIMEOUT = "timeout"
    FLAKY = "flaky"
    NOT_RUN = "not_run"
    """It should have run: there was no GPU for it, or the run ended early."""
    SKIPPED = "skipped"
    """Bazel left it out: it is incompatible with the platform, or a filter excludes it."""
    PASSED = "passed"
    PLANNED = "planned"

    @property
    def words(self) -> str:
        return self.replace("_", " ")


FAILURES = frozenset({Status.BUILD_FAILED, Status.FAILED, Status.TIMEOUT})
"""The statuses that are the change's fault."""
BROKEN = FAILURES | {Status.ERROR}
EXCUSABLE = frozenset({Status.FAILED, Status.TIMEOUT})
"""The statuses that do not fail a job if the test is quarantined."""
SHARED_LOG = "See the log of {}."
"""The log of a test that the same action broke as another test."""
STOPPED_EARLY = "Bazel stopped before it ran"
"""The reason of a test that is `not_run`, as after a failure under `--notest_keep_going`."""
WHOLE_BUILD = "//..."
"""The label of a failure that belongs to no target or package."""
SEVERITY = {status: rank for rank, status in enumerate(Status)}


class Mark(StrEnum):
    """What earlier runs say of a failure."""

    NEW = "new"
    KNOWN_FLAKY = "known_flaky"
    FAILING_AT_BASE = "failing_at_base"


class Attempt(msgspec.Struct, frozen=True):
    """One execution of one shard. `start` is Unix time; a cached one keeps its original times."""

    status: Status
    start: float = 0.0
    seconds: float = 0.0
    shard: int = 1
    run: int = 1
    attempt: int = 1
    cached: bool = False
    strategy: str = ""
    queue_seconds: float | None = None


class Result(msgspec.Struct, frozen=True):
    """One test target. `seconds` and `queue_seconds` are sums over its attempts."""

    label: str
    status: Status
    pool: str = ""
    rule: str = ""
    location: str = ""
    reason: str = ""
    cached: bool = False
    seconds: float = 0.0
    queue_seconds: float | None = None
    attempts: tuple[Attempt, ...] = ()
    failed_cases: tuple[str, ...] = ()
    log: str = ""
    """The end of the output of a failed attempt, or of the action that failed to build."""
    all_skipped: bool = False
    """It passed, but skipped every one of its cases."""
    quarantine: str = ""
    """Until when it is quarantined, and why."""
    mark: Mark | None = None

    @property
    def is_excused(self) -> bool:
        return bool(self.quarantine) and self.status in EXCUSABLE

    @property
    def fails_the_job(self) -> bool:
        return self.status in FAILURES and not self.is_excused


class Problem(msgspec.Struct, frozen=True):
    """Why a run's answer is incomplete."""

    location: str
    message: str

    def __str__(self) -> str:
        return f"{self.location}: {self.message}" if self.location else self.message


def count_statuses(tests: Iterable[Result]) -> dict[Status, int]:
    """The statuses that occur, worst first."""
    counts = Counter(test.status for test in tests)
    return {status: counts[status] for status in Status if counts[status]}
