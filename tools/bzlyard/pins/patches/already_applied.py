"""Whether a file already holds a hunk. In doubt the answer is no, so that no patch is lost."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby

from bzlyard.pins.patches.apply import nearest, places
from bzlyard.pins.patches.parse import Hunk, Lines

# A look-alike has this share of the hunk's old lines, give or take a few lines between them.
_LIKENESS = 0.5
_SLACK = 3
_NEARER = 4


def holds_hunk(lines: Lines, hunk: Hunk, original: Lines | None = None) -> bool:
    """`original` is the file that the hunk was written for, where that is known."""
    before, after = hunk.before, hunk.after
    if before == after or not any(line.strip() for line in after):
        return False
    found = nearest(lines, after, hunk.new_position)
    if found is None or (original is not None and _count(lines, after) <= _count(original, after)):
        return False
    if not before:  # With no context, only a whole new file can be told.
        return lines == after
    applies_at = nearest(lines, before, hunk.old_position)
    if applies_at is not None:
        return _would_repeat(lines, hunk, found, applies_at)
    distance = abs(found - hunk.new_position)
    return not any(
        abs(place - hunk.old_position) <= distance * _NEARER
        for place in _look_alikes(lines, before, range(found, found + len(after)))
    )


def has_moved(hunk: Hunk, original: Lines, patched: Lines, lines: Lines) -> bool:
    """Whether text that the hunk does away with lives on at another place."""
    for is_removed, run in groupby(hunk.body, lambda line: line.startswith(b"-")):
        block = tuple(line[1:] for line in run)
        is_gone = is_removed and b"".join(block).strip() and not _count(patched, block)
        if is_gone and _count(lines, block) >= _count(original, block) > 0:
            return True
    return False


def _would_repeat(lines: Lines, hunk: Hunk, found: int, applies_at: int) -> bool:
    """Lines added at one end of a file have context on one side only, so they apply twice."""
    before, after = hunk.before, hunk.after
    added = hunk.side(b"+")
    is_distinct = any(line.strip() and lines.count(line) == added.count(line) for line in added)
    if hunk.side(b"-") or not is_distinct:
        return False
    if after[: len(before)] == before and applies_at == found:
        return found + len(after) == len(lines)
    return after[-len(before) :] == before and found == 0 and applies_at == len(after) - len(before)


def _look_alikes(lines: Lines, block: Lines, taken: range) -> Iterator[int]:
    """Where much of a block stands: the hunk may be meant for that place, and it has drifted."""
    offsets = defaultdict(list)
    for offset, line in enumerate(block):
        if line.strip():
            offsets[line].append(offset)
    needed = max(1, sum(map(len, offsets.values())) * _LIKENESS)
    votes: dict[int, set[int]] = defaultdict(set)
    for number, line in enumerate(lines):
        for offset in offsets.get(line, ())[:20] if number not in taken else ():
            votes[number - offset].add(offset)
    for place in votes:
        near = (votes.get(other, ()) for other in range(place, place + _SLACK + 1))
        if len(set().union(*near)) >= needed:
            yield place


def _count(lines: Lines, block: Lines) -> int:
    return sum(1 for _ in places(lines, block))
