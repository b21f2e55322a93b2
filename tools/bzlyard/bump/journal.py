"""Writes several files into the user's working tree, all or none."""

import contextlib
import signal
from collections.abc import Iterator, Mapping
from pathlib import Path

import msgspec

from bzlyard.base.errors import UserError
from bzlyard.base.files import read_bytes, write_atomic
from bzlyard.bump.worktree import state_folder

_VERSION = 1


class _Journal(msgspec.Struct):
    version: int
    files: dict[str, tuple[bytes | None, bytes | None]]
    """What each path held, and what it is to hold."""


def write_all(
    root: Path, before: Mapping[str, bytes | None], after: Mapping[str, bytes | None]
) -> None:
    """Only SIGKILL or a power cut can split the writes, and then `recover` undoes them."""
    for path in after:
        if _read(root / path) != before[path]:
            raise UserError("it changed while the bump ran, so nothing is written; run again", path)
    journal = _Journal(_VERSION, {path: (before[path], data) for path, data in after.items()})
    with _signals_held():
        write_atomic(_place(root), msgspec.msgpack.encode(journal))
        try:
            # Deletions are last: until then, no file names a patch that is gone.
            for path in sorted(after, key=lambda path: after[path] is None):
                _write(root / path, after[path])
        except BaseException:
            recover(root)
            raise
        _place(root).unlink()


def recover(root: Path) -> list[str]:
    """Undoes a write that was cut short, and returns the paths that it restored."""
    place = _place(root)
    if not place.exists():
        return []
    try:
        journal = msgspec.msgpack.decode(place.read_bytes(), type=_Journal)
    except msgspec.DecodeError:
        journal = _Journal(0, {})
    if journal.version != _VERSION:
        raise UserError("a bump was cut short; check `git status`, then delete this", str(place))
    restored = [path for path, (_, new) in journal.files.items() if _read(root / path) == new]
    for path in restored:
        _write(root / path, journal.files[path][0])
    place.unlink()
    return restored


def _place(root: Path) -> Path:
    return state_folder(root) / "journal"


def _read(path: Path) -> bytes | None:
    return read_bytes(path) if path.exists() else None


def _write(path: Path, data: bytes | None) -> None:
    if data is None:
        path.unlink(missing_ok=True)
    else:
        write_atomic(path, data)


@contextlib.contextmanager
def _signals_held() -> Iterator[None]:
    before = signal.pthread_sigmask(
        signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM, signal.SIGHUP}
    )
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
