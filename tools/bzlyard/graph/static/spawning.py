"""Starts the processes that evaluate Starlark. This module is quick to import, so that they can
start while the rest of a command is imported."""

import contextlib
import fcntl
import os
import sys
from collections.abc import Iterator

from bzlyard.base.cache import cache_directory
from bzlyard.base.process import DEVNULL, PIPE, Process, cores

PIPE_BYTES = 2**20
_MAX_EVALUATORS = 8

# msgspec would import typing_extensions, which slows the start, and needs none of it.
_BOOT = (
    "import sys; sys.path[:] = sys.argv[1:]; sys.modules['typing_extensions'] = None; "
    "from bzlyard.graph.static.eval.child import main; main()"
)
_started_ahead: list[Process] = []


def most_evaluators() -> int:
    return min(cores(), _MAX_EVALUATORS)


def start_evaluator() -> Process:
    """A child that waits for its `protocol.Setup`."""
    while _started_ahead:
        # In a forked copy of this process, they count as ended too.
        if (child := _started_ahead.pop(0)).wait(0) is None:
            return child
        child.close()
    return _spawn()


def _spawn() -> Process:
    path = [folder for folder in sys.path if os.path.isabs(folder)]
    prefix = ["-X", f"pycache_prefix={sys.pycache_prefix}"] if sys.pycache_prefix else []
    child = Process(
        [sys.executable, "-I", "-S", *prefix, "-c", _BOOT, *path],
        env=os.environ | {"RUST_BACKTRACE": "0"},
        stdin=PIPE,
        stderr=None if os.environ.get("BZLYARD_DEBUG") else DEVNULL,
    )
    # It then goes on to its next job without waiting for its result to be read.
    with contextlib.suppress(AttributeError, OSError):
        fcntl.fcntl(child.stdout, fcntl.F_SETPIPE_SZ, PIPE_BYTES)
    return child


@contextlib.contextmanager
def evaluators_ahead() -> Iterator[None]:
    """Starts, on spare cores, the evaluators that the block may need: with an empty cache, all."""
    wanted = 1 if os.path.exists(cache_directory() / "graph") else most_evaluators()
    try:
        for _ in range(wanted if cores() > 1 else 0):
            _started_ahead.append(_spawn())
        yield
    finally:
        while _started_ahead:
            _started_ahead.pop().close()
