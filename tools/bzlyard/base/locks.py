"""The one lock between processes."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from bzlyard.base.errors import UserError


@contextlib.contextmanager
def file_lock(path: Path, *, if_busy: str = "") -> Iterator[int]:
    """Holds an exclusive lock on `path`. The system frees it when its holder dies.

    It waits for another holder, unless `if_busy` gives a message to fail with. It yields the
    lock's descriptor: a child that inherits it keeps the lock if this process is killed.
    """
    import filelock  # Slow to import, and most runs take no lock.

    path.parent.mkdir(parents=True, exist_ok=True)
    descriptors: list[int] = []
    lock = filelock.FileLock(path, blocking=not if_busy, on_acquired=descriptors.append)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise UserError(if_busy) from None
    try:
        yield descriptors[0]
    finally:
        lock.release()
