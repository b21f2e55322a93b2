"""A second working tree, in which edits are made and tested.

It shares the repository's objects, as one from `git worktree` does, but the repository keeps no
record of it. So a run that is killed leaves nothing to prune. Its place is the same in every run,
which lets Bazel keep what it has built.
"""

import contextlib
import fcntl
import os
import re
import shutil
import stat
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

from bzlyard.base.cache import cache_directory, digest
from bzlyard.base.errors import UserError
from bzlyard.base.files import read_bytes, write_atomic
from bzlyard.base.workspace import Workspace
from bzlyard.bazel.rc import rc_files
from bzlyard.bump.settings import Author
from bzlyard.graph.model import Externals
from bzlyard.vcs.git import NO_HOOKS, Git

_PLAIN = (
    *("-c", "core.sparseCheckout=false", "-c", "core.fsmonitor=false"),
    *("-c", "submodule.recurse=false", *NO_HOOKS),
)
_STAGE = ("update-index", "--add", "--remove", "-z", "--stdin")


def repository_of(workspace: Workspace) -> Git | None:
    try:
        return Git.containing(workspace.root)
    except UserError:
        return None


def state_folder(root: Path) -> Path:
    return cache_directory() / "worktrees" / digest(str(root))


class Worktree:
    """`base` is the commit that `restore` goes back to."""

    def __init__(self, workspace: Workspace, git: Git | None, home: Path) -> None:
        self._original, self._user_git, self._home = workspace, git, home
        self._user_top = git.top if git else workspace.root
        # The whole path is mirrored, so that `../other` can be made to lead where it did.
        self.git = Git(home.joinpath(*self._user_top.parts[1:]))
        self.workspace = workspace._replace(root=home.joinpath(*workspace.root.parts[1:]))
        self.originals: dict[str, bytes | None] = {}
        """What each path that was written held at first."""
        self._modes: dict[str, int] = {}
        self._base = ""
        self._needs_reset = False

    def check_out(self, commit: str) -> None:
        self._attach()
        self._run("read-tree", "--reset", "-u", commit)
        self._set_base(commit)
        listing = os.fsdecode(self.git.output("ls-files", "-sz"))
        for name in re.findall(r"(?:^|\0)160000 \w+ \d\t([^\0]+)", listing):
            self._copy(name)
        self._copy_rc_files()

    def copy_working_tree(self) -> None:
        """Starts from the files as they are, committed or not."""
        self._attach()
        if self._user_git:
            listing = self._user_git.output("ls-files", "-zco", "--exclude-standard")
            names = dict.fromkeys(os.fsdecode(listing).split("\0")[:-1])
        else:
            names = dict.fromkeys(os.listdir(self._user_top))
        for name in names:
            if not (name.startswith("bazel-") and (self._user_top / name).is_symlink()):
                self._copy(name)
        self._copy_rc_files()

    @property
    def base(self) -> str:
        """A copy of the working tree gets its commit only when one is needed."""
        if not self._base:
            written = {path: self.read(path) for path in self.originals}
            self._put(self.originals)
            self._run("add", "--all")
            if self._user_git:  # A file may be tracked though a pattern ignores it.
                tracked = self._user_git.output("ls-files", "-zci", "--exclude-standard")
                self._run(*_STAGE, stdin=tracked)
            tree = self._run("write-tree")
            self._set_base(self._commit(f"tree {tree}\n", Author(), "The working tree\n"))
            self._put(written)
        return self._base

    def link_neighbours(self, externals: Externals) -> None:
        """Makes each local repository beside the checkout reachable by its relative path."""
        for declared in externals.declared:
            path = declared.attrs.get("path")
            if isinstance(path, str) and path.startswith("../") and "\0" not in path:
                link = Path(os.path.normpath(self.workspace.root / path))
                is_free = not os.path.lexists(link) and link.resolve() == link
                if is_free and link.is_relative_to(self._home):
                    link.parent.mkdir(parents=True, exist_ok=True)
                    link.symlink_to(os.path.normpath(self._original.root / path))

    def read(self, path: str) -> bytes | None:
        try:
            return read_bytes(self.workspace.root / path)
        except FileNotFoundError:
            return None

    def write(self, files: Mapping[str, bytes | None]) -> None:
        """Paths are from the workspace's root; a link is written through, and None deletes."""
        real = {self._real(path, data is None): data for path, data in files.items()}
        for path in real.keys() - self.originals.keys():
            self.originals[path] = self.read(path)
            with contextlib.suppress(FileNotFoundError):
                self._modes[path] = stat.S_IMODE((self.workspace.root / path).stat().st_mode)
        self._put(real)

    def edits(self) -> dict[str, bytes | None]:
        now = {path: self.read(path) for path in sorted(self.originals)}
        return {path: data for path, data in now.items() if data != self.originals[path]}

    def expect_others(self) -> None:
        """Call it before a program runs here: `restore` then undoes what that one does, too."""
        self._needs_reset = bool(self.base)

    def restore(self) -> None:
        if self._needs_reset:
            self._run("read-tree", "--reset", "-u", self.base)
            self._run("clean", "-fdq")
            self._copy_rc_files()
            self._needs_reset = False
        self._put(self.originals)

    def commit(self, files: Mapping[str, bytes | None], author: Author, message: str) -> str:
        """A commit on `base` that no ref points to yet. No hook runs, and nobody else's name."""
        self.restore()
        self.write(files)
        folder = self.workspace.root.relative_to(self.git.top)
        paths = b"".join(os.fsencode(os.path.normpath(folder / path)) + b"\0" for path in files)
        self._run(*_STAGE, stdin=paths)
        tree = self._run("write-tree")
        self._needs_reset = True
        return self._commit(f"tree {tree}\nparent {self.base}\n", author, message)

    def _commit(self, head: str, author: Author, message: str) -> str:
        who = f"{author} {int(time.time())} +0000"
        text = f"{head}author {who}\ncommitter {who}\n\n{message}".encode(errors="replace")
        return self._run("hash-object", "-t", "commit", "-w", "--stdin", stdin=text)

    def _real(self, path: str, is_deleted: bool) -> str:
        whole = self.workspace.root / path
        real = whole.parent.resolve() / whole.name if is_deleted else whole.resolve()
        if not real.is_relative_to(self.git.top) or ".git" in real.relative_to(self.git.top).parts:
            raise UserError("it leads out of the checkout, so it is left alone", path)
        return os.path.relpath(real, self.workspace.root)

    def _put(self, files: Mapping[str, bytes | None]) -> None:
        for path, data in files.items():
            if data is None:
                (self.workspace.root / path).unlink(missing_ok=True)
            elif data != self.read(path):
                write_atomic(self.workspace.root / path, data)
                (self.workspace.root / path).chmod(self._modes.get(path, 0o644))

    def _attach(self) -> None:
        own = self.git.top / ".git"
        own.mkdir(parents=True)
        if self._user_git is None:
            self.git.output("init", "--quiet", "--template=")
            return
        common = self._user_git.output("rev-parse", "--git-common-dir").removesuffix(b"\n")
        (own / "commondir").write_bytes(os.fsencode(self._user_top / os.fsdecode(common)) + b"\n")
        (own / "HEAD").write_text("ref: refs/worktree/unborn\n")

    def _set_base(self, commit: str) -> None:
        self._base = commit
        (self.git.top / ".git" / "HEAD").write_text(f"{commit}\n")

    def _copy(self, name: str) -> None:
        source, target = self._user_top / name, self.git.top / name
        cache = cache_directory().resolve()
        if source.is_relative_to(cache) or not os.path.lexists(source):
            return
        target.parent.mkdir(parents=True, exist_ok=True)
        if source.is_symlink() or source.is_file():
            shutil.copy(source, target, follow_symlinks=False)
        elif source.is_dir():
            for inner in set(os.listdir(source)) - {".git"}:
                self._copy(os.path.join(name, inner))

    def _copy_rc_files(self) -> None:
        """Bazel's flags often come from a file that git ignores."""
        for name in rc_files(self.workspace.root):
            source, target = self._original.root / name, self.workspace.root / name
            with contextlib.suppress(OSError, ValueError):
                if not os.path.lexists(target) and target.resolve().is_relative_to(self.git.top):
                    write_atomic(target, read_bytes(source))

    def _run(self, *arguments: str, stdin: bytes | None = None) -> str:
        return self.git.output(*_PLAIN, *arguments, stdin=stdin).decode(errors="replace").strip()


@contextlib.contextmanager
def open_worktree(workspace: Workspace, git: Git | None) -> Iterator[Worktree]:
    """An empty worktree. Only one run at a time may have a workspace's."""
    folder = state_folder(workspace.root)
    folder.mkdir(parents=True, exist_ok=True)
    home = folder.resolve() / "tree"
    with open(folder / "lock", "wb") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UserError("another bzlyard is bumping this workspace; let it finish") from None
        try:
            shutil.rmtree(home, ignore_errors=True)
            yield Worktree(workspace, git, home)
        finally:
            shutil.rmtree(home, ignore_errors=True)
