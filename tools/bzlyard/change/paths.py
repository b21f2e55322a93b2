"""The paths that differ from the merge base, and what they held there."""

import os
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from bzlyard.vcs.changes import ChangedPath, OldContents, changes_since
from bzlyard.vcs.git import Git


class Change(NamedTuple):
    """Paths start at the workspace's root; those beside it in the git checkout start with `../`."""

    merge_base: str
    statuses: Mapping[str, str]
    """`added`, `deleted` or `changed` for each path; `unknown` if its old state cannot be read."""
    ignored: Mapping[str, str]
    """The same for the paths that were set aside."""
    old: OldContents
    """What the paths of both kinds held at the merge base."""


def read_change(root: Path, base: str, ignore: Sequence[str] = ()) -> Change:
    """Compares the merge base of `base` and HEAD with the working tree.

    Paths that match a glob of `ignore` are set aside. Raises UserError if git cannot tell.
    """
    git = Git.containing(root)
    return change_since(git, root, git.merge_base(base), ignore)


def change_since(git: Git, root: Path, commit: str, ignore: Sequence[str] = ()) -> Change:
    """The same from any commit, which HEAD need not contain."""
    changes = [_as_text(change) for change in changes_since(git, commit, root)]
    statuses: dict[str, str] = {}
    ignored: dict[str, str] = {}
    for path, status, _ in changes:
        (ignored if any(fnmatchcase(path, glob) for glob in ignore) else statuses)[path] = status
    return Change(commit, statuses, ignored, OldContents(changes))


def _as_text(change: ChangedPath) -> ChangedPath:
    """Labels are text, so the graph cannot say who uses a file whose name is not UTF-8."""
    text = os.fsencode(change.path).decode(errors="backslashreplace")
    return change if text == change.path else ChangedPath(text, "unknown")
