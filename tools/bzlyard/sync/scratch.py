"""The worktree in which a sync is tried, so that the user's own files stay as they are."""

import contextlib
import fcntl
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from bzlyard.base.cache import cache_directory, digest
from bzlyard.base.errors import UserError
from bzlyard.vcs.git import NO_HOOKS, Git


@contextlib.contextmanager
def scratch_worktree(git: Git, commit: str) -> Iterator[Git]:
    """Its path is the same in every run: Bazel's caches stay warm, and a killed run is mended."""
    folder = cache_directory().resolve() / "sync" / digest(str(git.top))
    folder.parent.mkdir(parents=True, exist_ok=True)
    with open(f"{folder}.lock", "w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UserError("another `bzlyard sync` is at work here; wait for it to end") from None
        _remove(git, folder)
        try:
            add = ("worktree", "add", "--quiet", "--force", "--force", "--detach")
            git.output(*NO_HOOKS, *add, str(folder), commit)
            yield Git(folder)
        finally:
            _remove(git, folder)


def show(scratch: Git, commit: str) -> None:
    """Puts a commit's files in the worktree, whatever it held."""
    scratch.output(*NO_HOOKS, "reset", "--quiet", "--hard", commit, "--")


def _remove(git: Git, folder: Path) -> None:
    if os.path.lexists(folder):
        shutil.rmtree(folder, ignore_errors=True)
        git.attempt("worktree", "remove", "--force", "--force", str(folder))
