"""Makes the commit that the base branch would get. No branch moves here."""

import os
from typing import NamedTuple

from bzlyard.base.errors import UserError
from bzlyard.base.files import decode
from bzlyard.sync import incoming
from bzlyard.sync.model import MergeConflict, SyncResult
from bzlyard.sync.rules import Method
from bzlyard.vcs import linked
from bzlyard.vcs.commits import Commits
from bzlyard.vcs.git import NO_HOOKS, Git, failure_text

_IDENTITY = ("-c", "user.name=bzlyard", "-c", "user.email=bzlyard@users.noreply.invalid")
_MAX_EXPLAINED = 50
_MAX_SQUASH_LINES = 200
# By the stages that the index holds: 1 is the merge base, 2 the fork and 3 the upstream.
_KINDS = {
    "123": "changed on both sides",
    "23": "added on both sides",
    "12": "changed in the fork, deleted upstream",
    "13": "deleted in the fork, changed upstream",
}


class Combined(NamedTuple):
    """With `conflicts` there is no `commit`. `method` is the one that was used in the end."""

    commit: str
    method: Method
    conflicts: tuple[MergeConflict, ...] = ()
    note: str = ""


def with_squashed_parents(git: Git, commits: Commits, commit: str) -> str:
    """A twin of `commit` that also descends from the upstream commits squashed into it."""
    squashed = incoming.squashed_into(git, commits, commit)
    parents = [commit, *(other for other in squashed if not commits.contains(commit, other))]
    return (
        _commit(git, f"{commit}^{{tree}}", parents, "With the squashed commits")
        if parents[1:]
        else commit
    )


def combine(scratch: Git, method: Method, sync: SyncResult, fork: str) -> Combined:
    """Merges, rebases, squashes or resets. `fork` is `with_squashed_parents(sync.old)`."""
    commits, old, upstream = Commits(scratch), sync.old, sync.upstream_commit
    if method is not Method.SQUASH and commits.contains(upstream, old):
        return Combined(upstream, Method.FAST_FORWARD)
    if method is Method.HARD_RESET:
        return Combined(upstream, method)
    tree, conflicts = _merge(scratch, commits, fork, upstream)
    note = ""
    if method is Method.REBASE:
        rebased = _rebase(scratch, commits, old, upstream)
        # A rebase drops merge commits, with the edits in them, and commits that the upstream
        # took and later reverted. The merge's tree shows whether anything went missing.
        if rebased and tree and commits.read(rebased).tree == tree:
            return Combined(rebased, method)
        if rebased and not tree and not commits.count(old, f"^{upstream}", merges=True):
            return Combined(rebased, method)
        why = "would lose changes of the fork's" if rebased else "conflicts"
        note = f"a rebase {why}, so this is a merge" if tree else ""
    if not tree:
        return Combined("", method, conflicts)
    if method is Method.SQUASH:
        return Combined(_commit(scratch, tree, [old], _squash_message(sync)), method)
    message = f"Merge {sync.upstream} into {sync.base}"
    return Combined(_commit(scratch, tree, [old, upstream], message), Method.MERGE, note=note)


def _merge(
    scratch: Git, commits: Commits, fork: str, upstream: str
) -> tuple[str, tuple[MergeConflict, ...]]:
    linked.reset(scratch, fork)
    merge = ("merge", "--no-commit", "--no-ff", "--no-squash", "--no-autostash", upstream)
    done = scratch.attempt(*_settings(scratch), *merge)
    scratch.attempt("merge", "--quit")
    if done.code == 0:
        return scratch.text("write-tree"), ()
    if not (stages := commits.unmerged()):
        raise UserError(f"git could not merge: {failure_text(done)}")
    conflicts = []
    for index, (path, held) in enumerate(stages.items()):
        ours, theirs = (
            incoming.touching(commits, path, side, f"^{other}") if index < _MAX_EXPLAINED else ()
            for side, other in ((fork, upstream), (upstream, fork))
        )
        shown = decode(os.fsencode(path))
        conflicts.append(MergeConflict(shown, _KINDS.get(held, "moved on one side"), ours, theirs))
    return "", tuple(conflicts)


def _rebase(scratch: Git, commits: Commits, old: str, upstream: str) -> str:
    linked.reset(scratch, old)
    rebase = ("rebase", "--merge", "--empty=keep", "--no-autosquash", "--no-fork-point", upstream)
    if (done := scratch.attempt(*_settings(scratch), *rebase)).code == 0:
        return scratch.commit("HEAD") or ""
    has_conflicts = bool(commits.unmerged())
    scratch.attempt(*NO_HOOKS, "rebase", "--abort")
    if not has_conflicts:  # As when a commit cannot be signed.
        raise UserError(f"git could not rebase: {failure_text(done)}")
    return ""


def _squash_message(sync: SyncResult) -> str:
    lines = [f"Squash {sync.upstream} into {sync.base}", ""]
    for commit in sync.commits[:_MAX_SQUASH_LINES]:
        piper = f" (PiperOrigin-RevId {commit.piper_rev_id})" if commit.piper_rev_id else ""
        lines.append(f"* {commit.id[:12]} {commit.subject[:200]}{piper}")
    if sync.incoming > _MAX_SQUASH_LINES:
        lines.append(f"* and {sync.incoming - _MAX_SQUASH_LINES} more")
    return "\n".join([*lines, "", f"{incoming.SQUASH_TRAILER}: {sync.upstream_commit}"])


def _commit(git: Git, tree: str, parents: list[str], message: str) -> str:
    options = [word for parent in parents for word in ("-p", parent)]
    text = f"{message}\n".encode(errors="replace")
    return git.text(*_settings(git), "commit-tree", tree, *options, stdin=text)


def _settings(git: Git) -> tuple[str, ...]:
    """Keeps the user's git settings from moving other branches or resolving conflicts unseen."""
    unnamed = git.attempt("-c", "user.useConfigOnly=true", "var", "GIT_COMMITTER_IDENT").code
    quiet = (
        "-c",
        "rebase.updateRefs=false",
        "-c",
        "rerere.enabled=false",
        "-c",
        "pull.twohead=ort",
    )
    return (*NO_HOOKS, *quiet, *(_IDENTITY if unnamed else ()))
