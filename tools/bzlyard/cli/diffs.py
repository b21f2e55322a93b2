"""The `--diff` of the commands that edit files."""

import io
import sys
from collections.abc import Mapping

from bzlyard.cli.output import print_lines


def unified_diff(old: Mapping[str, bytes], new: Mapping[str, bytes]) -> bytes:
    """A patch for `git apply` that gives each path its `new` contents."""
    import difflib

    lines = (
        line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n"
        for path in sorted(new)
        for line in difflib.diff_bytes(
            difflib.unified_diff,
            io.BytesIO(old[path]).readlines(),
            io.BytesIO(new[path]).readlines(),
            f"a/{path}".encode(),
            f"b/{path}".encode(),
        )
    )
    return b"".join(lines)


def print_diff(patch: bytes) -> None:
    """A patch must keep its bytes to apply; on a terminal it is only read."""
    if sys.stdout.isatty() or not hasattr(sys.stdout, "buffer"):
        print_lines(patch.decode(errors="replace").splitlines())
    else:
        sys.stdout.buffer.write(patch)
