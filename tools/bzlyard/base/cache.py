"""A store of derived data that survives corruption and parallel runs.

It lies outside the checkout, so that a pull request cannot bring entries of its own. Entries are
checksummed MessagePack decoded into declared types: nothing read from it is ever executed.
"""

import contextlib
import functools
import hashlib
import os
import time
import zlib
from pathlib import Path
from typing import Generic, TypeVar

import msgspec

import bzlyard
from bzlyard.base.files import read_bytes, write_atomic

T = TypeVar("T")

_MAX_ENTRY_BYTES = 2**30
_KEEP_SECONDS = 30 * 24 * 3600
_PRUNE_EVERY_SECONDS = 24 * 3600


def cache_directory() -> Path:
    """`$BZLYARD_CACHE_DIR`, or `bzlyard` in the user's cache folder."""
    if chosen := os.environ.get("BZLYARD_CACHE_DIR"):
        return Path(chosen).absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "bzlyard")


def digest(*parts: str | bytes) -> str:
    """A key for the given contents."""
    hashed = hashlib.sha256()
    for part in parts:
        data = part.encode(errors="surrogateescape") if isinstance(part, str) else part
        hashed.update(b"%d:" % len(data))
        hashed.update(data)
    return hashed.hexdigest()[:32]


@functools.cache
def code_digest() -> str:
    """A key that changes with any of bzlyard's own files, so that an upgrade starts afresh."""
    package = os.path.dirname(bzlyard.__file__)
    stamps = []
    for directory, subfolders, names in os.walk(package):
        subfolders[:] = sorted(name for name in subfolders if name != "__pycache__")
        for name in sorted(names):
            info = os.stat(path := f"{directory}/{name}")
            stamps.append(f"{path.removeprefix(package)} {info.st_size} {info.st_mtime_ns}")
    return digest(*stamps)


class Cache(Generic[T]):
    """Values of one type by `digest` key. Any failure to read or write is a miss."""

    def __init__(self, name: str, kind: type[T]) -> None:
        self._folder = cache_directory() / name
        self._decoder = msgspec.msgpack.Decoder(kind)

    def get(self, key: str) -> T | None:
        try:
            data = memoryview(read_bytes(f"{self._folder}/{key}", _MAX_ENTRY_BYTES))
            if data[:4] != _checksum(key, data[4:]):
                return None
            return self._decoder.decode(data[4:])
        except (OSError, msgspec.DecodeError, UnicodeError, RecursionError):
            return None

    def put(self, key: str, value: T) -> None:
        with contextlib.suppress(OSError, UnicodeError):
            data = msgspec.msgpack.encode(value)
            write_atomic(f"{self._folder}/{key}", _checksum(key, data) + data)

    def prune(self) -> None:
        """Once a day, removes the entries that were written over 30 days ago."""
        stamp, now = self._folder / "pruned", time.time()
        with contextlib.suppress(OSError):
            if not stamp.exists():
                stamp.touch()
            elif now - stamp.stat().st_mtime > _PRUNE_EVERY_SECONDS:
                stamp.touch()
                for entry in self._folder.iterdir():
                    if now - entry.stat().st_mtime > _KEEP_SECONDS:
                        entry.unlink()


def _checksum(key: str, data: bytes | memoryview) -> bytes:
    return zlib.crc32(data, zlib.crc32(key.encode())).to_bytes(4)
