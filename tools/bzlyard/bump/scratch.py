"""Opens the scratch worktree with what Bazel needs there."""

import contextlib
from collections.abc import Iterator

from bzlyard.base.errors import UserError
from bzlyard.base.workspace import Workspace
from bzlyard.bazel.rc import rc_files
from bzlyard.vcs.scratch import Scratch, scratch_worktree


@contextlib.contextmanager
def scratch_for_bump(workspace: Workspace, commit: str, *, has_setup: bool) -> Iterator[Scratch]:
    """Shows `commit`, or with "" the working tree."""
    with scratch_worktree(workspace, "bump") as scratch:
        if commit:
            scratch.check_out(commit)
        else:
            scratch.copy_working_tree()
        if not scratch.root.is_dir():
            raise UserError("git does not track this workspace; commit it first")
        # A set-up command rebuilds folders such as .venv, and must not reach the user's own.
        local = rc_files(workspace.root)
        scratch.add_local_files(local, untracked=True, link_folders=not has_setup)
        yield scratch
