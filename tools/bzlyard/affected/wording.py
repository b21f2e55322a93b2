"""Sentences about a selection."""

from bzlyard.affected.selection import Selection
from bzlyard.base.wording import listed


def caveats(selection: Selection) -> list[str]:
    """What the reader of an answer that Bazel has not completed must know."""
    lines = []
    if selection.unaccounted:
        lines.append(f"nothing in the graph reads {listed(selection.unaccounted, 10)}")
    if selection.blind_spots:
        lines.append(f"Bazel may add tests: {'; '.join(selection.blind_spots)}")
    return lines
