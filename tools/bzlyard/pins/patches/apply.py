"""Applies patches to files in memory as Bazel does: at any offset, with no fuzz."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from bzlyard.pins.patches.parse import Hunk, Lines, Patch, PatchError, Section


class TextFile(NamedTuple):
    """Bazel reads any line end, and writes `\\n`, so none is kept."""

    lines: Lines
    executable: bool = False

    @property
    def data(self) -> bytes:
        return b"".join(line + b"\n" for line in self.lines)


Files = dict[str, TextFile]


def apply_patch(patch: Patch, files: Files) -> Files:
    """The files after the patch. Raises PatchError."""
    for section in patch.sections:
        files = apply_section(section, files)
    if patch.error:
        raise patch.error
    return files


def apply_section(section: Section, files: Files) -> Files:
    source = source_of(section, files)
    first = section.hunks[0] if section.hunks else None
    line = first.line if first else section.start + 1
    if section.is_rename and (section.old not in files or section.new in files or not section.new):
        raise PatchError(f"cannot rename {section.old} to {section.new}", line, first)
    if not section.paths or (source is None and not creates_file(section)):
        raise PatchError(f"{section.old or section.new} does not exist", line, first)
    file = files[source] if source else TextFile(())
    return with_result(section, files, apply_hunks(section.hunks, file.lines, source or ""))


def with_result(section: Section, files: Files, lines: Lines) -> Files:
    """The files once a section has given its file these lines."""
    source = source_of(section, files)
    executable = files[source].executable if source else False
    target = section.old if section.old in files and not section.is_rename else section.new
    result = {path: file for path, file in files.items() if path != section.old}
    if target and (lines or section.new):
        result[target] = TextFile(
            lines, executable if section.executable is None else section.executable
        )
    return result


def source_of(section: Section, files: Files) -> str | None:
    return next((path for path in (section.old, section.new) if path in files), None)


def creates_file(section: Section) -> bool:
    return len(section.hunks) == 1 and not section.hunks[0].before


def apply_hunks(hunks: Sequence[Hunk], lines: Lines, path: str) -> Lines:
    """The last hunk goes first, so that the others' line numbers still hold."""
    for hunk in sorted(hunks, key=lambda hunk: (hunk.old_position, hunk.line), reverse=True):
        before = hunk.before
        position = nearest(lines, before, hunk.old_position)
        if position is None:
            message = f"the hunk for line {hunk.old_position + 1} of {path} matches nowhere"
            raise PatchError(message, hunk.line, hunk)
        lines = lines[:position] + hunk.after + lines[position + len(before) :]
    return lines


def nearest(lines: Lines, block: Lines, position: int) -> int | None:
    """Where the block stands nearest to a position; of two as near, the earlier."""
    if not block:
        return min(position, len(lines))
    if lines[position : position + len(block)] == block:
        return position
    return min(places(lines, block), key=lambda found: abs(found - position), default=None)


def places(lines: Lines, block: Lines) -> Iterator[int]:
    # Searching bytes stays fast on a file of many equal lines.
    text, wanted = (b"\n" + TextFile(some).data for some in (lines, block))
    counted = number = 0
    found = text.find(wanted) if block else -1
    while found >= 0:
        number += text.count(b"\n", counted, found)
        yield number
        counted, found = found, text.find(wanted, found + 1)
