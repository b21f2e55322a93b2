"""The one way to change the user's working tree: wholly, or not at all.

A change holds the checkout's lock, defers signals, and writes a journal before its first step. If
a step fails, the journal undoes the rest at once. After SIGKILL, `repair` does that when the next
command starts.
"""

import contextlib
import glob
import os
import stat
import time
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import msgspec

from bzlyard.base.errors import UserError
from bzlyard.base.files import read_bytes, write_atomic
from bzlyard.base.locks import file_lock
from bzlyard.base.signals import signals_deferred
from bzlyard.base.wording import listed
from bzlyard.vcs import switch
from bzlyard.vcs.git import Git, failure_text
from bzlyard.vcs.journal_folder import JournalFolder, journal_folder

_JOURNAL_VERSION = 1


class Backup(NamedTuple):
    """The uncommitted contents of `paths` were copied to the same paths under `folder`."""

    folder: Path
    paths: tuple[str, ...]

    def __str__(self) -> str:
        return f"your uncommitted {listed(self.paths)}: a copy is in {self.folder}"


class _Write(msgspec.Struct):
    """`path` is from the top of the checkout. `link` is set where a symbolic link is deleted."""

    path: bytes
    old: bytes | None
    new: bytes | None
    mode: int | None = None
    link: bytes = b""


class _Journal(msgspec.Struct):
    version: int
    writes: list[_Write] = []
    new_folders: list[bytes] = []
    move: switch.Move | None = None


def write_files(
    root: Path, old: Mapping[str, bytes | None], new: Mapping[str, bytes | None]
) -> Backup | None:
    """Gives each path from `root` its `new` contents; None deletes it. A link is written through.

    Nothing is written if a file no longer holds its `old` contents. Contents that git could not
    bring back are first copied to the backup that is returned; tell the user of it.
    """
    if not new:
        return None
    state = journal_folder(root)
    with file_lock(state.path / "writer"):
        _undo(state)
        writes = [_planned(state.top, root, path, old[path], new[path]) for path in new]
        # Deletions come last, so that no file ever names one that is gone.
        writes.sort(key=lambda write: write.new is None)
        paths = [os.fsdecode(write.path) for write in writes]
        above = {folder for path in paths for folder in Path(path).parents}
        folders = [bytes(folder) for folder in above if not (state.top / folder).exists()]
        at_risk = uncommitted(state.top, paths)
        with _journaled(state, _Journal(_JOURNAL_VERSION, writes, folders)):
            backup = _back_up(state, at_risk)
            for path, write in zip(paths, writes, strict=True):
                _put(state.top / path, write.new)
    return backup


def switch_branch(git: Git, branch: str, old: str, new: str) -> None:
    """Moves the branch that `git` has checked out from `old` to `new`, with its index and files.

    Raises UserError, with nothing changed, rather than overwrite an edit or an untracked file.
    """
    state = journal_folder(git.top)
    with file_lock(state.path / "writer") as lock:
        _undo(state)
        move = switch.plan(git, branch, old, new)
        with _journaled(state, _Journal(_JOURNAL_VERSION, move=move)):
            if (done := switch.run(git, move, lock)).code:
                raise UserError(f"cannot move {branch}: {failure_text(done)}")


def repair(start: Path) -> str:
    """Settles a change that was killed in the checkout around `start`. Returns what to report."""
    state = journal_folder(start)
    if not os.path.exists(state.journal):
        return ""
    with file_lock(state.path / "writer"), signals_deferred():
        return _undo(state)


def uncommitted(root: Path, paths: Collection[str]) -> list[str]:
    """Those of the existing files whose contents the index lacks; with no git, all of them."""
    files = [path for path in paths if (root / path).is_file() and not (root / path).is_symlink()]
    if not files or Git.find(root) is None:
        return files
    git = Git(root)
    entries = (row.partition("\t") for row in git.paths("ls-files", "-sz"))
    staged = {path: facts.split()[1] for facts, _, path in entries}
    blobs = git.hash_files(files)
    return [path for path, blob in zip(files, blobs, strict=True) if staged.get(path) != blob]


def _planned(top: Path, root: Path, path: str, old: bytes | None, new: bytes | None) -> _Write:
    whole = root / path
    real = whole.parent.resolve() / whole.name if new is None else whole.resolve()
    if not real.is_relative_to(top) or ".git" in real.relative_to(top).parts:
        raise UserError("it leads out of the checkout, so nothing was written", path)
    if _contents(real) != old:
        raise UserError("the file changed meanwhile; nothing was written, so run again", path)
    mode = None if old is None else stat.S_IMODE(real.stat().st_mode)
    link = os.readlink(bytes(real)) if real.is_symlink() else b""
    return _Write(bytes(real.relative_to(top)), old, new, mode, link)


@contextlib.contextmanager
def _journaled(state: JournalFolder, journal: _Journal) -> Iterator[None]:
    with signals_deferred():
        write_atomic(state.journal, msgspec.msgpack.encode(journal))
        try:
            yield
        except BaseException:
            _undo(state)
            raise
        state.journal.unlink()


def _undo(state: JournalFolder) -> str:
    """Works off the journal, if there is one. It may itself be killed and run again."""
    if not state.journal.exists():
        return ""
    try:
        journal = msgspec.msgpack.decode(state.journal.read_bytes(), type=_Journal)
    except msgspec.DecodeError:
        journal = _Journal(0)
    if journal.version != _JOURNAL_VERSION:
        message = "a command was killed while it wrote; check `git status`, then delete this file"
        raise UserError(message, str(state.journal))
    report = "a command was killed while it wrote; the working tree is whole again"
    if journal.move:
        git = Git(state.top)
        if backup := _back_up(state, switch.edited_since(git, journal.move)):
            report += f"; {backup}"
        switch.settle(git, journal.move)
    for write in journal.writes:
        _undo_write(state.top, write)
    for folder in sorted(journal.new_folders, reverse=True):
        with contextlib.suppress(OSError):
            (state.top / os.fsdecode(folder)).rmdir()
    state.journal.unlink()
    return report


def _undo_write(top: Path, write: _Write) -> None:
    """A file that the user has edited since is theirs, and stays."""
    path = top / os.fsdecode(write.path)
    for leftover in path.parent.glob(f".{glob.escape(path.name)}.{'?' * 12}.tmp"):
        leftover.unlink()
    if _contents(path) == write.new and write.new != write.old:
        if write.link:
            path.symlink_to(os.fsdecode(write.link))
        else:
            _put(path, write.old, write.mode)


def _back_up(state: JournalFolder, paths: Collection[str]) -> Backup | None:
    folder = state.path / "backups" / f"{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(2).hex()}"
    for path in paths:
        source = state.top / path
        write_atomic(folder / path, source.read_bytes(), mode=stat.S_IMODE(source.stat().st_mode))
    return Backup(folder, tuple(paths)) if paths else None


def _contents(path: Path) -> bytes | None:
    return read_bytes(path) if path.exists() else None


def _put(path: Path, data: bytes | None, mode: int | None = None) -> None:
    if data is None:
        path.unlink(missing_ok=True)
    else:
        write_atomic(path, data, mode=mode)
