"""What a bump is asked for, what it plans and what comes of it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

import msgspec

from bzlyard.base.errors import (
    EXIT_CANNOT_RUN,
    EXIT_CLEAN,
    EXIT_FINDINGS,
    EXIT_TESTS_FAILED,
    UserError,
)
from bzlyard.bump.dependabot import UpdateRules
from bzlyard.pins.model import Pin


@dataclass(frozen=True)
class BumpRequest:
    """The fields are the flags of `bzlyard bump`."""

    names: tuple[str, ...] = ()
    to: str = ""
    system: str = ""
    directories: tuple[str, ...] = ()
    sha256: str = ""
    group: str = ""
    drop_patches: tuple[str, ...] = ()
    skip_patches: bool = False
    run_patch_cmds: bool = False
    test: bool = True
    ignore_broken: bool = False
    lock: bool = True
    commit: bool = True
    push: bool = False
    pull_request: bool = False
    remote: str = "origin"
    dry_run: bool = False


class PinMove(NamedTuple):
    pin: Pin
    new: str


@dataclass(frozen=True, eq=False)
class Update:
    """One dependency's step. `old` and `new` are as people read them; `moves` as files do."""

    name: str
    ecosystem: str
    old: str
    new: str
    location: str
    directory: str = ""
    """From the top of the git repository."""
    moves: tuple[PinMove, ...] = ()
    key: str = ""
    """The same for each of a dependency's names."""
    rules: UpdateRules = field(default_factory=UpdateRules)
    is_direct: bool = True
    is_development: bool = False
    homepage: str = ""
    releases: Mapping[str, str] = field(default_factory=dict)
    """The old and new release, where a pin holds only their commits."""
    reason: str = ""
    """Why it must move, where that is more than being outdated."""
    hold: str = ""
    """Why it moves only when it is named."""


class PatchAction(msgspec.Struct, frozen=True):
    """`action` is `dropped`, `rebased` or `conflicts`."""

    patch: str
    action: str
    message: str = ""
    hunk: str = ""


class UpdateEdits(NamedTuple):
    """The edits of one update, by path from the root. None deletes a file."""

    update: Update
    files: Mapping[str, bytes | None]
    patches: tuple[PatchAction, ...] = ()
    notes: tuple[str, ...] = ()


class PatchConflict(UserError):
    """Patches that a person must mend."""

    def __init__(self, message: str, location: str, patches: tuple[PatchAction, ...]) -> None:
        super().__init__(message, location)
        self.patches = patches


class BumpStatus(StrEnum):
    OUTDATED = "outdated"
    HELD = "held"
    BUMPED = "bumped"
    EXISTS = "exists"
    POSTPONED = "postponed"
    CONFLICT = "conflict"
    FAILED = "failed"
    UNPROVEN = "unproven"
    ERROR = "error"


class UpdateOutcome(msgspec.Struct, kw_only=True):
    """One row of the result."""

    name: str
    old: str = ""
    new: str = ""
    status: BumpStatus
    message: str = ""
    ecosystem: str = ""
    directory: str = ""
    location: str = ""
    branch: str = ""
    commit: str = ""
    pull_request: str = ""
    files: tuple[str, ...] = ()
    patches: tuple[PatchAction, ...] = ()
    tests: dict[str, str] = {}
    """The status of each test that was selected."""
    log: str = ""
    notes: tuple[str, ...] = ()


def outcome_of(update: Update, status: BumpStatus, message: str = "") -> UpdateOutcome:
    return UpdateOutcome(
        name=update.name,
        old=update.old,
        new=update.new,
        status=status,
        message=message or update.reason,
        ecosystem=update.ecosystem,
        directory=update.directory,
        location=update.location,
    )


def exit_code(outcomes: list[UpdateOutcome]) -> int:
    statuses = {outcome.status for outcome in outcomes}
    if statuses & {BumpStatus.FAILED, BumpStatus.UNPROVEN}:
        return EXIT_TESTS_FAILED
    if BumpStatus.ERROR in statuses:
        return EXIT_CANNOT_RUN
    return EXIT_FINDINGS if BumpStatus.CONFLICT in statuses else EXIT_CLEAN
