"""The parts of a report that say which run it is, so that it can be merged and remembered."""

from collections.abc import Mapping

import msgspec

from bzlyard.base.cache import digest
from bzlyard.graph.label import Label

MAX_SHARDS = 1000


class Provenance(msgspec.Struct, frozen=True):
    """What a run tested. The fields that come from git are empty outside a git checkout."""

    id: str = ""
    commit: str = ""
    tree: str = ""
    """The commit; with uncommitted edits, a digest of it and of them. Empty if unknown."""
    sources: str = ""
    """For a shard with no `tree`, a digest of the files that the job's targets name."""
    branch: str = ""
    configuration: str = ""
    """A digest of the flags that can change a test's result, and of where it ran."""
    scope: str = ""
    """A digest of the job's patterns, pools, checks and flags, and of the machine's platform."""
    filtered: bool = False
    """Only some cases of each test were asked for."""
    partial: bool = False
    """Tests that the job selects were left out, so a pass does not show the commit to be green."""


class Shard(msgspec.Struct, frozen=True):
    """Which part of a selection a run took. The digests are empty until the split is made."""

    index: int
    count: int
    tests_digest: str = ""
    builds_digest: str = ""

    def __str__(self) -> str:
        return f"{self.index}/{self.count}"


class ShardRun(msgspec.Struct, frozen=True):
    """One shard of a merged report."""

    index: int
    id: str
    status: str
    start: float
    seconds: float
    tests: tuple[Label, ...]


def split_digest(shards: Mapping[Label, int]) -> str:
    """Equal on two machines only if they give the same labels to the same shards."""
    return digest(*(f"{shard} {label}" for label, shard in sorted(shards.items())))
