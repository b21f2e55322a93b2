"""The one scratch worktree: a second checkout, to edit and test without touching the user's.

It shares the repository's objects and refs, as one from `git worktree` does, but the repository
keeps no record of it, so a run that is killed leaves nothing to prune. Its path is the same in
every run, which keeps Bazel's caches warm.
"""

import contextlib
import os
import shutil
import stat
import time
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from bzlyard.base.cache import cache_directory, digest
from bzlyard.base.errors import UserError
from bzlyard.base.files import read_bytes, write_atomic
from bzlyard.base.locks import file_lock
from bzlyard.base.signals import signals_deferred, termination_as_interrupt
from bzlyard.base.workspace import Workspace
from bzlyard.vcs import linked
from bzlyard.vcs.git import Git
from bzlyard.vcs.submodules import check_out_submodules

_SNAPSHOT_AUTHOR = "bzlyard <bzlyard@noreply.invalid>"
_STAGE = ("update-index", "--add", "--remove", "-z", "--stdin")


@contextlib.contextmanager
def scratch_worktree(
    workspace: Workspace, purpose: str, *, wait: bool = False
) -> Iterator["Scratch"]:
    """An empty scratch worktree for a workspace, which is removed afterwards.

    Fill it with `check_out` or `copy_working_tree`. There is one for each `purpose`, the name of
    a command; a second run fails at once, unless it is to `wait`.
    """
    folder = cache_directory().resolve() / "worktrees" / digest(str(workspace.root), purpose)
    busy = f"another `bzlyard {purpose}` is at work here; wait for it to end"
    with termination_as_interrupt(), file_lock(folder / "in-use", if_busy="" if wait else busy):
        try:
            shutil.rmtree(folder / "tree", ignore_errors=True)
            yield Scratch(workspace, folder / "tree")
        finally:
            with signals_deferred():
                shutil.rmtree(folder / "tree", ignore_errors=True)


class Scratch:
    """`workspace` is the counterpart of the user's; the paths of all methods start at its root."""

    def __init__(self, workspace: Workspace, home: Path) -> None:
        root = workspace.root
        self._user_root, self._user_git = root, Git.find(root)
        self._user_top = self._user_git.top if self._user_git else root
        # The whole path is mirrored, so that `../other` can lead where it does from the checkout.
        self.git = Git(home.joinpath(*self._user_top.parts[1:]))
        self.root = home.joinpath(*root.parts[1:])
        self.workspace = workspace._replace(root=self.root)
        self.originals: dict[str, bytes | None] = {}
        """What each path that `write` has touched holds at `base`."""
        self._modes: dict[str, int] = {}
        self._local_files: list[tuple[Path, bool]] = []
        self._base = ""
        linked.attach(self.git, self._user_git)
        _link_siblings(Path("/"), home, self._user_top.relative_to("/"))

    def check_out(self, commit: str, *, submodules: bool = True, fetch: bool = False) -> None:
        """Makes `commit` the base and shows its files, whatever the worktree held.

        The submodules that the user has initialised come along, each at the commit that `commit`
        records. With `fetch`, so do the others that `commit` adds or moves.
        """
        self._base, self.originals, self._modes = commit, {}, {}
        linked.reset(self.git, commit)
        if submodules and self._user_git:
            check_out_submodules(self.git, self._user_git, fetch=fetch)
        self._place_local_files()

    def copy_working_tree(self) -> None:
        """Shows the user's files as they are, committed or not, but for those that git ignores."""
        if self._user_git:
            names = self._user_git.paths("ls-files", "-zco", "--exclude-standard")
        else:
            names = os.listdir(self._user_top)
        cache = cache_directory().resolve()
        for name in dict.fromkeys(names):
            if not (name.startswith("bazel-") and (self._user_top / name).is_symlink()):
                _copy(self._user_top / name, self.git.top / name, cache)

    def add_local_files(
        self, paths: Iterable[str], *, untracked: bool = False, link_folders: bool = True
    ) -> None:
        """Copies those of the user's files that git ignores, such as a `user.bazelrc`.

        With `untracked`, it also copies those that are merely not committed. With `link_folders`,
        a file in an ignored folder, as in `.venv/`, brings links to all else in that folder.
        """
        if self._user_git is None:
            return
        options = ("-zo",) if untracked else ("-zoi", "--exclude-standard")
        for path in paths:
            whole = Path(os.path.normpath(self._user_root / path))
            if whole.is_relative_to(self._user_top) and os.path.isfile(whole):
                inside = whole.relative_to(self._user_top)
                # Git lists nothing beyond a link, and a folder such as `.venv` may be one.
                steps = [*reversed(inside.parents), inside][1:]
                asked = next((s for s in steps if (self._user_top / s).is_symlink()), inside)
                if self._user_git.paths("ls-files", *options, "--", str(asked)):
                    self._local_files.append((inside, link_folders))
        self._place_local_files()

    @property
    def base(self) -> str:
        """The commit that HEAD is at, and that `restore` goes back to.

        A copy of the working tree is committed on first use, so ask before a program runs here.
        """
        if not self._base:
            written = {path: self.read(path) for path in self.originals}
            self._put(self.originals)
            linked.run(self.git, "add", "--all")
            if self._user_git:  # A file may be tracked though a pattern ignores it.
                listing = ("ls-files", "-zci", "--exclude-standard", "--recurse-submodules")
                linked.run(self.git, *_STAGE, stdin=self._user_git.output(*listing))
            self._base = self._commit_index("", _SNAPSHOT_AUTHOR, "The working tree\n")
            linked.set_head(self.git, self._base)
            self._put(written)
        return self._base

    def in_checkout(self, data: bytes) -> bytes:
        """What a program here has written, with the paths that it would have in the checkout."""
        return data.replace(bytes(self.git.top), bytes(self._user_top))

    def set_head(self, commit: str) -> None:
        """Moves HEAD alone, so that all that the files differ from `commit` reads as a change."""
        linked.set_head(self.git, commit)

    def read(self, path: str) -> bytes | None:
        try:
            return read_bytes(self.root / path)
        except FileNotFoundError:
            return None

    def write(self, files: Mapping[str, bytes | None]) -> None:
        """Writes through links, and deletes the paths that map to None."""
        real = {self._real_path(path, data is None): data for path, data in files.items()}
        for path in real.keys() - self.originals.keys():
            self.originals[path] = self.read(path)
            with contextlib.suppress(FileNotFoundError):
                self._modes[path] = stat.S_IMODE((self.root / path).stat().st_mode)
        self._put(real)

    def edits(self) -> dict[str, bytes | None]:
        """The present contents of the written paths that differ from `originals`."""
        now = {path: self.read(path) for path in sorted(self.originals)}
        return {path: data for path, data in now.items() if data != self.originals[path]}

    def restore(self) -> None:
        """Undoes `write`, and what programs have done to files that git does not ignore."""
        if self._base:
            linked.reset(self.git, self._base)
            self._place_local_files()
        self._put(self.originals)

    def commit(self, files: Mapping[str, bytes | None], author: str, message: str) -> str:
        """Commits `files` on `base`, as `Name <address>`. No hook runs and no ref moves."""
        parent = self.base
        self.restore()
        self.write(files)
        folder = self.root.relative_to(self.git.top)
        paths = b"".join(os.fsencode(os.path.normpath(folder / path)) + b"\0" for path in files)
        linked.run(self.git, *_STAGE, stdin=paths)
        return self._commit_index(parent, author, message)

    def _commit_index(self, parent: str, author: str, message: str) -> str:
        stamp = f"{author} {int(time.time())} +0000"
        lines = [f"tree {linked.run(self.git, 'write-tree')}", parent and f"parent {parent}"]
        head = "\n".join([*filter(None, lines), f"author {stamp}", f"committer {stamp}"])
        text = f"{head}\n\n{message}".encode(errors="replace")
        return linked.run(self.git, "hash-object", "-t", "commit", "-w", "--stdin", stdin=text)

    def _real_path(self, path: str, is_deleted: bool) -> str:
        whole = self.root / path
        real = whole.parent.resolve() / whole.name if is_deleted else whole.resolve()
        if not real.is_relative_to(self.git.top) or ".git" in real.relative_to(self.git.top).parts:
            raise UserError("it leads out of the checkout, so it is left alone", path)
        return os.path.relpath(real, self.root)

    def _put(self, files: Mapping[str, bytes | None]) -> None:
        for path, data in files.items():
            if data is None:
                (self.root / path).unlink(missing_ok=True)
            elif data != self.read(path):
                write_atomic(self.root / path, data, mode=self._modes.get(path))

    def _place_local_files(self) -> None:
        for path, link_folders in self._local_files:
            if (absent := self._first_absent(path)) is None:
                continue
            write_atomic(self.git.top / path, read_bytes(self._user_top / path))
            if link_folders:
                inner = path.relative_to(absent)
                _link_siblings(self._user_top / absent, self.git.top / absent, inner)

    def _first_absent(self, path: Path) -> Path | None:
        """The outermost part of a path that the worktree lacks; None if it may not be written."""
        whole = self.git.top / path
        if whole.parent.resolve() != whole.parent:
            return None
        steps = [*reversed(path.parents), path]
        return next((s for s in steps if not os.path.lexists(self.git.top / s)), None)


def _link_siblings(source: Path, mirror: Path, path: Path) -> None:
    """Links into `mirror` all that lies beside each step of `path` in `source`."""
    for step in path.parts:
        with contextlib.suppress(OSError):
            for name in set(os.listdir(source)) - {step, ".git"}:
                with contextlib.suppress(FileExistsError):
                    os.symlink(f"{source}/{name}", f"{mirror}/{name}")
        source, mirror = source / step, mirror / step


def _copy(source: Path, target: Path, skipped: Path) -> None:
    """Copies a file, a link or a folder; a submodule becomes a plain folder."""
    if source.is_relative_to(skipped) or not os.path.lexists(source):
        return
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_symlink() or source.is_file():
        shutil.copy(source, target, follow_symlinks=False)
    elif source.is_dir():
        for name in set(os.listdir(source)) - {".git"}:
            _copy(source / name, target / name, skipped)
