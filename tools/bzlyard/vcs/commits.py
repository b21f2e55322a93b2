"""Commits, refs and the index, as `bump` and `sync` work with them, through GitPython.

It uses GitPython's commands and not its objects, which cannot read a repository with SHA-256 ids
or reftable. Whatever takes one of git's locks or reaches a remote goes through `git.Git`. GitPython
leaves git in this process group, where Ctrl-C would stop it halfway, and on a timeout kills it.
"""

import os
from pathlib import Path
from typing import NamedTuple

from bzlyard.base.errors import UserError
from bzlyard.base.files import decode
from bzlyard.base.process import find_program
from bzlyard.base.secrets import TOKEN_VARIABLES
from bzlyard.vcs.git import SETTINGS, Git

_LOG_FORMAT = "%n".join(("%H", "%T", "%P", "%an", "%ae", "%ce", "%s", "%B"))


class Commit(NamedTuple):
    id: str
    tree: str
    parents: str
    """Their ids, with spaces between."""
    author: str
    author_email: str
    committer_email: str
    subject: str
    message: str


class Commits:
    """The history of one repository. A revision may be `^COMMIT`, which leaves its history out."""

    def __init__(self, repository: Git) -> None:
        # GitPython runs `git version` as it is imported, and would search relative PATH entries.
        os.environ["GIT_PYTHON_GIT_EXECUTABLE"] = find_program("git")
        import git  # Slow to import, and only the bots need it.

        self._git = git.Git(repository.top)
        own = repository.path("--git-dir")
        # It can set variables but not remove them, so those of a git hook are overwritten.
        self._git.update_environment(
            GIT_DIR=str(own),
            GIT_COMMON_DIR=str(repository.path("--git-common-dir")),
            GIT_INDEX_FILE=str(own / "index"),
            GIT_WORK_TREE=str(repository.top),
            **SETTINGS,
            **dict.fromkeys(TOKEN_VARIABLES, ""),
        )

    def log(self, *revisions: str, limit: int, grep: str = "", path: str = "") -> list[Commit]:
        """The newest commits, newest first: all, or those that match `grep` and change `path`."""
        text = self._run(
            "log",
            *(*revisions, "--", *filter(None, [path])),
            z=True,
            format=_LOG_FORMAT,
            encoding="UTF-8",
            max_count=limit,
            grep=grep or None,
            no_show_signature=True,
            no_follow=True,
        )
        return [Commit(*record.split("\n", 7)) for record in decode(text).split("\0") if record]

    def read(self, commit: str) -> Commit:
        return self.log(commit, limit=1)[0]

    def count(self, *revisions: str, merges: bool = False) -> int:
        """How many commits there are; with `merges`, how many merge commits."""
        return int(self._run("rev_list", *revisions, "--", count=True, merges=merges))

    def merge_base(self, first: str, second: str) -> str:
        """The newest commit that both contain; "" if there is none."""
        return self._run("merge_base", first, second, with_exceptions=False).decode()

    def contains(self, commit: str, ancestor: str) -> bool:
        """Whether `ancestor`, a whole id, is `commit` or lies in its history."""
        return self.merge_base(commit, ancestor) == ancestor

    def independent(self, *commits: str) -> list[str]:
        """Those of the commits that none of the others contains."""
        return self._run("merge_base", *commits, independent=True).decode().split()

    def unmerged(self) -> dict[str, str]:
        """The stages that the index holds of each path in conflict, such as `123`."""
        stages: dict[str, str] = {}
        for row in os.fsdecode(self._run("ls_files", unmerged=True, z=True)).split("\0")[:-1]:
            facts, _, path = row.partition("\t")
            stages[path] = stages.get(path, "") + facts[-1]
        return stages

    def is_branch_name(self, name: str) -> bool:
        if not name.isprintable() or name.startswith("-") or name in ("HEAD", "@"):
            return False
        ref = f"refs/heads/{name}"
        found = self._run("check_ref_format", ref, normalize=True, with_exceptions=False)
        return found == ref.encode()

    def refs(self, prefix: str, *, not_in: str = "") -> dict[str, str]:
        """The value of each ref by its name after `prefix`, but for those merged into `not_in`."""
        form = "%(refname) %(objectname)"
        listing = self._run("for_each_ref", prefix, format=form, no_merged=not_in or None)
        rows = (line.rpartition(" ") for line in os.fsdecode(listing).split("\n") if line)
        return {ref.removeprefix(prefix): value for ref, _, value in rows}

    def worktree_of(self, branch: str) -> Path | None:
        """The working tree in which a branch is checked out."""
        for block in os.fsdecode(self._run("worktree", "list", "--porcelain")).split("\n\n"):
            first, *lines = block.split("\n")
            if f"branch refs/heads/{branch}" in lines:
                return Path(first.removeprefix("worktree "))
        return None

    def remotes(self) -> list[str]:
        return os.fsdecode(self._run("remote")).split()

    def _run(self, command: str, *arguments: str, **options: object) -> bytes:
        from git import GitError

        try:
            output: bytes = getattr(self._git, command)(
                *arguments, stdout_as_string=False, **options
            )
        except GitError as error:
            why = " ".join(str(getattr(error, "stderr", error)).split())
            raise UserError(f"git {command.replace('_', '-')} failed: {why}") from None
        return output
