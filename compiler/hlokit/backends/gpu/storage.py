"""Where the GPU back end keeps files between runs."""

import contextlib
import os
from pathlib import Path

from hlokit.backends.files import write_atomically
from hlokit.ir import HloError


def cache_directory() -> Path:
    if chosen := os.environ.get("HLOKIT_CACHE_DIR"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "hlokit"


def store(path: Path, data: bytes) -> None:
    """Writes a file of the cache. One that cannot be written only costs time later."""
    with contextlib.suppress(HloError, OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(os.fspath(path), lambda file: file.write(data))
