"""The paths that differ from the merge base, and what they held there."""

import contextlib
import os
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path

from bzlyard.base.errors import UserError
from bzlyard.vcs.changes import ChangedPath, OldContents, start_changes_since
from bzlyard.vcs.git import Git


class Change:
    """Paths start at the workspace's root; those beside it in the git checkout start with `../`.

    git looks for them while the caller loads the graph. Their first use waits for it, and raises
    UserError if it fails.
    """

    def __init__(
        self, merge_base: str, find: Callable[[], list[ChangedPath]], ignore: Sequence[str]
    ) -> None:
        self.merge_base, self._find, self._ignore = merge_base, find, ignore

    @cached_property
    def statuses(self) -> Mapping[str, str]:
        """`added`, `deleted` or `changed` by path; `unknown` if its old state cannot be read."""
        return {path: status for path, status, _ in self._paths if path not in self.ignored}

    @cached_property
    def ignored(self) -> Mapping[str, str]:
        """The same for the paths that were set aside."""
        return {
            path: status
            for path, status, _ in self._paths
            if any(fnmatchcase(path, glob) for glob in self._ignore)
        }

    @cached_property
    def old(self) -> OldContents:
        """What the paths of both kinds held at the merge base."""
        return OldContents(self._paths)

    def wait(self) -> None:
        """Fixes the paths now. Call it before anything may write to the working tree."""
        _ = self._paths

    @contextlib.contextmanager
    def failing_first(self) -> Iterator[None]:
        """Raises git's error, if it has one, in place of the block's. A sparse checkout, for one,
        also makes packages and files look absent."""
        try:
            yield
        except UserError:
            self.wait()
            raise

    def without(self, paths: Container[str]) -> "Change":
        kept = [change for change in self._paths if change.path not in paths]
        return Change(self.merge_base, kept.copy, self._ignore)

    @cached_property
    def _paths(self) -> list[ChangedPath]:
        return [_as_text(change) for change in self._find()]


def read_change(root: Path, base: str, ignore: Sequence[str] = ()) -> Change:
    """Compares the merge base of `base` and HEAD with the working tree.

    Paths that match a glob of `ignore` are set aside. Raises UserError if there is no merge base.
    """
    git = Git.containing(root)
    return change_since(git, root, git.merge_base(base), ignore)


def change_since(git: Git, root: Path, commit: str, ignore: Sequence[str] = ()) -> Change:
    """The same from any commit, which HEAD need not contain."""
    return Change(commit, start_changes_since(git, commit, root), ignore)


def _as_text(change: ChangedPath) -> ChangedPath:
    """Labels are text, so the graph cannot say who uses a file whose name is not UTF-8."""
    text = os.fsencode(change.path).decode(errors="backslashreplace")
    return change if text == change.path else ChangedPath(text, "unknown")
