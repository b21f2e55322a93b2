"""Three-way merges of a file, and patches written anew from them."""

import difflib
import tempfile
from collections.abc import Mapping
from pathlib import Path

from bzlyard.pins.patches.apply import TextFile
from bzlyard.pins.patches.parse import Lines, Patch
from bzlyard.vcs.git import Git


def merge(base: Lines, patched: Lines, upstream: Lines) -> Lines | None:
    """Upstream's lines with the change from `base` to `patched`; None if the two collide."""
    if upstream in (base, patched):
        return patched
    with tempfile.TemporaryDirectory(prefix="bzlyard-") as folder:
        for name, lines in (("upstream", upstream), ("base", base), ("patched", patched)):
            Path(folder, name).write_bytes(TextFile(lines).data)
        done = Git(Path(folder)).attempt("merge-file", "-p", "upstream", "base", "patched")
    return None if done.code else tuple(done.stdout.splitlines())


def hunk_lines(before: Lines, after: Lines) -> list[bytes]:
    return list(difflib.diff_bytes(difflib.unified_diff, before, after, lineterm=b""))[2:]


def rewritten(patch: Patch, hunks: Mapping[int, list[bytes] | None]) -> bytes:
    """The patch with new hunks for some sections, by index; None drops a section.

    Its description and its other sections keep every byte.
    """
    lines = patch.data.splitlines(keepends=True)
    for index in sorted(hunks, reverse=True):
        section, fresh = patch.sections[index], hunks[index]
        kept = []
        if fresh is not None:
            head = lines[section.start : section.hunks[0].line - 1]
            stale = (b"index ",) if fresh else (b"index ", b"--- ", b"+++ ")
            end = b"\r\n" if head[-1].endswith(b"\r\n") else b"\n"
            kept = [line for line in head if not line.startswith(stale)]
            kept += [line + end for line in fresh]
            # The `\ No newline` line that is dropped may have been all that parted two files.
            if b"".join(lines[section.end : section.end + 1]).startswith(b"--- "):
                kept.append(end)
        lines[section.start : section.end] = kept
    return b"".join(lines)
