"""What a sync found and did. The field names are those of the JSON output."""

from enum import StrEnum

import msgspec

from bzlyard.base.errors import EXIT_CANNOT_RUN, EXIT_CLEAN, EXIT_FINDINGS, EXIT_TESTS_FAILED
from bzlyard.bazel.results import Result


class SyncStatus(StrEnum):
    UP_TO_DATE = "up-to-date"
    SYNCED = "synced"
    PLANNED = "planned"
    BEHIND = "behind"
    PROPOSED = "proposed"
    CONFLICT = "conflict"
    BLOCKED = "blocked"
    TESTS_FAILED = "tests-failed"
    ERROR = "error"


class IncomingCommit(msgspec.Struct, frozen=True):
    id: str
    subject: str
    author: str
    piper_rev_id: str = ""
    imported_prs: tuple[str, ...] = ()
    """Addresses, or `#123` where the message gives only a number."""


class MovedPin(msgspec.Struct, frozen=True):
    """`old` is "" for a new pin, and `new` for one that is gone."""

    name: str
    old: str
    new: str
    location: str


class MergeConflict(msgspec.Struct, frozen=True):
    path: str
    kind: str
    fork_commits: tuple[str, ...]
    upstream_commits: tuple[str, ...]


class SyncResult(msgspec.Struct):
    """One rule's outcome. `new` is the commit that the base got, or would get."""

    base: str
    upstream: str
    method: str
    status: SyncStatus = SyncStatus.UP_TO_DATE
    reason: str = ""
    old: str = ""
    new: str = ""
    upstream_commit: str = ""
    incoming: int = 0
    commits: list[IncomingCommit] = []
    fork_commits: int = 0
    pins: list[MovedPin] = []
    conflicts: list[MergeConflict] = []
    tests: list[Result] | None = None
    recovery_ref: str = ""
    pull_request: str = ""
    notes: list[str] = []

    def stop(self, status: SyncStatus, reason: str) -> None:
        self.status, self.reason = status, reason


class Tag(msgspec.Struct, frozen=True):
    name: str
    status: str
    """`new`, `forced`, or `differs` for one that was left as it is."""
    recovery_ref: str = ""


def exit_code(branches: list[SyncResult], tags: list[Tag]) -> int:
    states = {branch.status for branch in branches}
    if SyncStatus.ERROR in states:
        return EXIT_CANNOT_RUN
    if SyncStatus.TESTS_FAILED in states:
        return EXIT_TESTS_FAILED
    stuck = states & {SyncStatus.CONFLICT, SyncStatus.BLOCKED} or any(
        t.status == "differs" for t in tags
    )
    return EXIT_FINDINGS if stuck else EXIT_CLEAN
