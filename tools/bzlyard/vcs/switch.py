"""The steps by which `transaction` moves a checked-out branch, and settles a move cut short.

Git writes the files, then the index, then the branch. Here it writes a private copy of the index,
while a marked `index.lock` keeps other gits out. So the branch alone says whether a move is to be
finished or undone, and a lock that is left behind is known to be ours.
"""

import contextlib
import os
import shutil
from pathlib import Path

import msgspec

from bzlyard.base import process
from bzlyard.base.errors import UserError
from bzlyard.vcs.git import NO_HOOKS, Git

_MARK = b"Held by bzlyard. If none is running, any bzlyard command repairs this checkout.\n"
_PRIVATE_INDEX = "index.bzlyard"
_SWITCH = ("switch", "--quiet", "--no-overwrite-ignore", "--no-recurse-submodules", "-C")
_ABSENT = ""
_GITLINK = "160000"


class MovedPath(msgspec.Struct, array_like=True):
    """A path that the move changes, with its blob on each side, or "" where it has none."""

    path: bytes
    old: str
    new: str


class Move(msgspec.Struct):
    """`entries` leaves out the paths with edits: git refuses to touch those."""

    branch: str
    old: str
    new: str
    entries: list[MovedPath]


def plan(git: Git, branch: str, old: str, new: str) -> Move:
    if (lock := git.path("--git-dir") / "index.lock").exists():
        raise UserError(f"cannot move {branch}: another git is at work, or left {lock} behind")
    fields = git.paths("diff-tree", "-r", "-z", "--no-renames", old, new)
    entries = []
    for facts, path in zip(fields[::2], fields[1::2], strict=True):
        words = facts.removeprefix(":").split()
        sides = zip(words[:2], words[2:4], strict=True)
        blobs = [_ABSENT if mode in ("000000", _GITLINK) else blob for mode, blob in sides]
        entries.append(MovedPath(os.fsencode(path), *blobs))
    held = zip(entries, _blobs_on_disk(git, entries), strict=True)
    return Move(branch, old, new, [entry for entry, blob in held if blob == entry.old])


def run(git: Git, move: Move, lock: int) -> process.Completed:
    """Git inherits the descriptor `lock`, so no repair starts while it outlives this process."""
    folder = git.path("--git-dir")
    with open(folder / "index.lock", "xb", buffering=0) as file:
        file.write(_MARK)
    if (folder / "index").exists():
        shutil.copy2(folder / "index", folder / _PRIVATE_INDEX)
    env = {"GIT_INDEX_FILE": str(folder / _PRIVATE_INDEX)}
    done = git.attempt(*NO_HOOKS, *_SWITCH, move.branch, move.new, stdin=lock, env=env)
    if done.code == 0:
        os.replace(folder / _PRIVATE_INDEX, folder / "index")
        (folder / "index.lock").unlink()
    return done


def edited_since(git: Git, move: Move) -> list[str]:
    """The files that `settle` will replace, though they hold neither side's contents.

    Git may have written half of one. But if the user has taken the lock away, they are the user's.
    """
    if not (_holds_lock(git) and _is_at(git, move, move.old)):
        return []
    held = zip(move.entries, _blobs_on_disk(git, move.entries), strict=True)
    odd = [os.fsdecode(e.path) for e, blob in held if blob not in (e.old, e.new, _ABSENT)]
    return [path for path in odd if not (git.top / path).is_symlink()]


def settle(git: Git, move: Move) -> None:
    """Finishes the move if the branch has moved, and undoes it if not."""
    folder, holds_lock = git.path("--git-dir"), _holds_lock(git)
    private = folder / _PRIVATE_INDEX
    if holds_lock:
        branch_lock = git.path("--git-common-dir") / f"refs/heads/{move.branch}.lock"
        for stale in filter(
            Path.exists, (Path(f"{private}.lock"), folder / "HEAD.lock", branch_lock)
        ):
            stale.unlink()
    if _is_at(git, move, move.old):
        _restore_files(git, move.entries, keeps_edits=not holds_lock)
    elif _is_at(git, move, move.new) and private.exists():
        if holds_lock:
            os.replace(private, folder / "index")
        else:
            git.output("read-tree", "-m", "-i", move.old, move.new)
    private.unlink(missing_ok=True)
    if holds_lock:
        (folder / "index.lock").unlink()


def _holds_lock(git: Git) -> bool:
    lock = git.path("--git-dir") / "index.lock"
    if not lock.exists():
        return False
    # A kill between making the lock and marking it leaves it empty, with no private index yet.
    mark = lock.read_bytes()
    return mark == _MARK or not (mark or lock.with_name(_PRIVATE_INDEX).exists())


def _is_at(git: Git, move: Move, commit: str) -> bool:
    return git.current_branch() == move.branch and git.commit("HEAD") == commit


def _restore_files(git: Git, entries: list[MovedPath], *, keeps_edits: bool) -> None:
    """The real index is still the old one, so the files come from there."""
    held = list(zip(entries, _blobs_on_disk(git, entries), strict=True))
    if keeps_edits:
        held = [(entry, blob) for entry, blob in held if blob in (entry.new, _ABSENT)]
    # With equal blobs, it is the mode that may have changed.
    touched = [entry for entry, blob in held if blob != entry.old or entry.old == entry.new]
    for entry in touched:
        if _is_file_or_link(git.top, path := Path(os.fsdecode(entry.path))):
            (git.top / path).unlink()
    for entry in entries:
        with contextlib.suppress(OSError):
            for folder in Path(os.fsdecode(entry.path)).parents[:-1] if not entry.old else ():
                if (git.top / folder).exists():
                    (git.top / folder).rmdir()
    paths = b"".join(entry.path + b"\0" for entry in touched if entry.old)
    git.output("checkout-index", "--force", "-z", "--stdin", stdin=paths)


def _blobs_on_disk(git: Git, entries: list[MovedPath]) -> list[str]:
    paths = [os.fsdecode(entry.path) for entry in entries]
    present = [path for path in paths if _is_file_or_link(git.top, Path(path))]
    files = [path for path in present if not (git.top / path).is_symlink()]
    blobs = dict(zip(files, git.hash_files(files), strict=True))
    for link in set(present) - blobs.keys():
        blobs[link] = git.text("hash-object", "--stdin", stdin=os.readlink(bytes(git.top / link)))
    return [blobs.get(path, _ABSENT) for path in paths]


def _is_file_or_link(top: Path, path: Path) -> bool:
    """What lies behind a link to a folder is no part of the working tree."""
    whole = top / path
    is_there = os.path.islink(whole) or os.path.isfile(whole)
    return is_there and whole.parent.resolve() == whole.parent
