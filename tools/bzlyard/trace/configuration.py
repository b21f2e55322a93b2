"""The flags under which a trace holds."""

from collections.abc import Sequence
from pathlib import Path

from bzlyard.bazel.configuration import configuring_flags
from bzlyard.bazel.rc import effective_flags


def configuration_of(root: Path, flags: Sequence[str]) -> tuple[str, ...]:
    """What Bazel ends up with here, less secrets and the place of the checkout."""
    kept = configuring_flags(effective_flags(root, flags))
    # `--remote` adds these, and a trace is of a job wherever it runs.
    kept = [flag for flag in kept if not flag.startswith("--remote_default_")]
    words = [flag.replace(str(root), "%workspace%") for flag in kept]
    return tuple(word.encode(errors="backslashreplace").decode() for word in words)


def difference(recorded: Sequence[str], current: Sequence[str]) -> str:
    """Names what tells two configurations apart; empty if nothing does."""
    for word in recorded:
        if word not in current:
            return f"it was recorded with {word}"
    for word in current:
        if word not in recorded:
            return f"it was recorded without {word}"
    return "" if list(recorded) == list(current) else "it was recorded with flags in another order"
