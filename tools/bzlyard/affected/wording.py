"""Sentences about a selection."""

from collections.abc import Iterable

from bzlyard.affected.selection import Selection


def listed(names: Iterable[str], most: int = 3) -> str:
    """`a, b, c and 4 more`."""
    every = list(names)
    shown = ", ".join(every[:most])
    return shown if len(every) <= most else f"{shown} and {len(every) - most:,} more"


def caveats(selection: Selection) -> list[str]:
    """What the reader of an answer that Bazel has not completed must know."""
    lines = []
    if selection.unaccounted:
        lines.append(f"nothing in the graph reads {listed(selection.unaccounted, 10)}")
    if selection.blind_spots:
        lines.append(f"Bazel may add tests: {'; '.join(selection.blind_spots)}")
    return lines
