"""Adopts and kills orphaned processes, so that no action leaves a daemon running. Linux only."""

import contextlib
import ctypes
import os
import signal
from collections.abc import Collection

_PR_SET_CHILD_SUBREAPER = 36
_LIBC = ctypes.CDLL(None)


def adopt_orphans() -> None:
    """Makes this process the parent of every descendant whose own parent ends, daemons too."""
    _LIBC.prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def kill_children(spared: Collection[int] = ()) -> None:
    """Kills this process's children, and then those that it adopts from them."""
    while remaining := _children().difference(spared):
        for pid in remaining:
            with contextlib.suppress(ProcessLookupError, ChildProcessError):
                os.kill(pid, signal.SIGKILL)
                os.waitpid(pid, 0)


def _children() -> set[int]:
    found, me = set(), os.getpid()
    for name in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb") as file:
            # The program's name, in brackets, may hold spaces and brackets.
            if int(file.read().rpartition(b")")[2].split()[1]) == me:
                found.add(int(name))
    return found
