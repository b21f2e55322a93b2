"""Finding Bazel, and stopping its server."""

import contextlib
import os
from collections.abc import Sequence
from pathlib import Path

from bzlyard.base.errors import UserError
from bzlyard.base.process import find_program, run

VARIABLE = "BZLYARD_BAZEL"
_STOP_SECONDS = 120


def find_bazel() -> str:
    """The absolute path of `$BZLYARD_BAZEL`, or else of `bazel` or `bazelisk` on PATH."""
    if chosen := os.environ.get(VARIABLE):
        try:
            return find_program(os.path.expanduser(chosen))
        except UserError:
            raise UserError(
                f"{VARIABLE} is {chosen!r}, which is no executable file; correct it or unset it"
            ) from None
    for name in ("bazel", "bazelisk"):
        with contextlib.suppress(UserError):
            return find_program(name)
    raise UserError(
        f"cannot find Bazel; put bazel or bazelisk on PATH, or set {VARIABLE} to its path"
    )


def stop_server(root: Path, startup: Sequence[str] = ()) -> None:
    """For a workspace that is about to go, whose server would sit idle for hours."""
    with contextlib.suppress(UserError):
        run([find_bazel(), *startup, "shutdown"], cwd=root, timeout=_STOP_SECONDS)
