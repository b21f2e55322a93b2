"""Syncs one branch: fetch, combine in a scratch worktree, test, and only then move anything."""

from collections.abc import Callable
from typing import NamedTuple

from bzlyard.base.config import Document
from bzlyard.base.errors import UserError
from bzlyard.base.secrets import mask_flag
from bzlyard.base.wording import listed
from bzlyard.base.workspace import Workspace
from bzlyard.bazel.results import FAILURES, Status
from bzlyard.github.pulls import Checks
from bzlyard.github.repository import GitHubRepository, git_remote, hosted_name, remote_url
from bzlyard.sync import incoming, refs
from bzlyard.sync.combine import combine, with_squashed_parents
from bzlyard.sync.gate import GateOptions, judge_move
from bzlyard.sync.model import SyncResult, SyncStatus
from bzlyard.sync.moved_pins import moved_pins
from bzlyard.sync.review import SyncPullRequest
from bzlyard.sync.rules import Method, SyncRule
from bzlyard.vcs.commits import Commits
from bzlyard.vcs.git import DEEPEN, Git
from bzlyard.vcs.scratch import Scratch, scratch_worktree

_NO_CHECKS = (
    "no check has passed on the pull request, or a workflow has not run; a job's own token starts "
    "none without approval, so use a token of your own, pass --test, or set mergeUnstable"
)


class Fork(NamedTuple):
    """The checkout, and how its branches are synced."""

    git: Git
    commits: Commits
    workspace: Workspace | None
    remote: str
    push: bool
    repo: GitHubRepository | None
    """Set if pull requests are wanted."""
    gate: GateOptions | None
    dry_run: bool
    say: Callable[[str], None]

    @property
    def is_remote(self) -> bool:
        """Whether the branch to sync is the remote's, rather than the local one."""
        return self.push or self.repo is not None


def sync_branch(fork: Fork, rule: SyncRule) -> SyncResult:
    """An error ends up in the result, so that it does not hold up the other rules."""
    source = mask_flag(rule.source)
    sync = SyncResult(rule.base, f"{source}:" * bool(source) + rule.upstream, rule.merge_method)
    try:
        _sync(fork, rule, sync)
    except UserError as error:
        if sync.status is SyncStatus.SYNCED:
            sync.notes.append(str(error))
        else:
            sync.stop(SyncStatus.ERROR, str(error))
    return sync


def _sync(fork: Fork, rule: SyncRule, sync: SyncResult) -> None:
    git, commits = fork.git, fork.commits
    local = git.commit(f"refs/heads/{rule.base}")
    sync.old, sync.upstream_commit = _base(fork, rule, local), _upstream(fork, rule, sync)
    ours = with_squashed_parents(git, commits, sync.old)
    _require_common_history(fork, sync)
    review = fork.repo and SyncPullRequest(git, commits, fork.remote, fork.repo, rule, sync)
    if review and review.holds_other_work(ours, sync.upstream_commit):
        advice = "merge its pull request, or delete the branch"
        sync.stop(
            SyncStatus.BLOCKED, f"{review.branch} has commits that the upstream lacks; {advice}"
        )
        return
    resetting = rule.merge_method is Method.HARD_RESET
    if sync.old == sync.upstream_commit or (
        not resetting and commits.contains(ours, sync.upstream_commit)
    ):
        if review and not fork.dry_run:
            review.finish(sync.old)
        return

    # With --push, a fast-forward that needs no more evidence skips the pull request.
    is_direct = fork.push and rule.merge_method not in (Method.NONE, Method.SQUASH)
    is_direct = is_direct and commits.contains(sync.upstream_commit, sync.old)
    needs_evidence = review and not (rule.merge_unstable or rule.merge_method is Method.NONE)
    checks = review.checks(ours) if review and needs_evidence else None
    # A busy upstream would never be merged if each run replaced the commit that is being checked.
    if (
        review
        and review.head
        and checks
        and (checks.passed or checks.pending)
        and not checks.failed
    ):
        sync.upstream_commit = review.head
    elif review and review.head != sync.upstream_commit and checks and any(checks):
        checks = None
    _prepare(fork, rule, sync, ours)
    if needs_evidence and sync.status is SyncStatus.PLANNED and sync.incoming:
        _wait_for_evidence(checks, sync)
    if review and sync.status is SyncStatus.BEHIND:
        sync.stop(
            SyncStatus.PROPOSED, "the method is none, so the pull request is left to a person"
        )
    if fork.dry_run:
        return
    if review and sync.incoming and not is_direct and sync.status is SyncStatus.PLANNED:
        review.publish()
    if sync.status is SyncStatus.PLANNED:
        _land(fork, sync, local)
    if sync.status is not SyncStatus.SYNCED:
        if review and sync.incoming:
            review.publish()
        return
    if review:
        review.finish(sync.new)
    if fork.is_remote and local:
        _follow_locally(fork, sync, local)


def _base(fork: Fork, rule: SyncRule, local: str | None) -> str:
    if fork.is_remote:
        found = refs.fetch_branch(fork.git, fork.remote, rule.base)
    else:
        found = local or fork.git.commit(f"refs/remotes/{fork.remote}/{rule.base}")
    if found is None:
        place = mask_flag(fork.remote) if fork.is_remote else "this checkout"
        raise UserError(f"{place} has no branch {rule.base}; create it, or correct the name")
    return found


def _upstream(fork: Fork, rule: SyncRule, sync: SyncResult) -> str:
    git = fork.git
    if not (rule.source or fork.is_remote) and (own := git.commit(f"refs/heads/{rule.upstream}")):
        return own
    place = refs.locate(git, rule.source, fork.remote, fork.repo)
    if rule.source and (hosted := hosted_name(remote_url(git, place) or place)):
        sync.upstream = f"{hosted[1]}:{rule.upstream}"
    fork.say(f"fetching {sync.upstream}")
    if commit := refs.fetch_branch(git, place, rule.upstream):
        return commit
    advice = "correct pull.yml, or pass --upstream REMOTE:BRANCH"
    raise UserError(f"{mask_flag(place)} has no branch {rule.upstream}; {advice}")


def _require_common_history(fork: Fork, sync: SyncResult) -> None:
    if fork.commits.merge_base(sync.old, sync.upstream_commit):
        return
    if fork.git.is_shallow():
        raise UserError(
            f"this shallow clone ends before {sync.base} meets {sync.upstream}; {DEEPEN}"
        )
    raise UserError(f"{sync.base} and {sync.upstream} share no history; check the upstream")


def _prepare(fork: Fork, rule: SyncRule, sync: SyncResult, ours: str) -> None:
    """Fills in the result and its summary. The status is PLANNED if nothing stands in the way."""
    commits, upstream, method = fork.commits, sync.upstream_commit, rule.merge_method
    sync.incoming = commits.count(upstream, f"^{ours}")
    sync.commits = incoming.read_commits(commits, upstream, f"^{ours}")
    sync.fork_commits = commits.count(sync.old, f"^{upstream}")
    with scratch_worktree(fork.workspace or Workspace(fork.git.top, Document()), "sync") as scratch:
        combined = combine(scratch.git, method, sync, ours)
        sync.conflicts = list(combined.conflicts)
        sync.notes += filter(None, [combined.note])
        if combined.conflicts:
            sync.stop(SyncStatus.CONFLICT, f"{sync.base} was left as it is")
        elif method is Method.NONE:
            sync.stop(SyncStatus.BEHIND, "the method is none; pass --method or --pull-request")
        elif method is Method.FAST_FORWARD and combined.method is not method:
            advice = "choose the method merge or rebase"
            sync.stop(
                SyncStatus.BLOCKED, f"the fork's own commits rule out a fast-forward; {advice}"
            )
        else:
            sync.new, sync.method = combined.commit, combined.method
            sync.stop(SyncStatus.PLANNED, f"{sync.method}, {sync.old[:10]} -> {sync.new[:10]}")
        if fork.workspace is None:
            return
        before, after = sync.old, combined.commit
        if not after:
            before, after = commits.merge_base(ours, upstream), upstream
        sync.pins, notes = moved_pins(scratch, before, after)
        sync.notes += notes
        if (
            fork.gate
            and not fork.dry_run
            and sync.status in (SyncStatus.PLANNED, SyncStatus.BEHIND)
        ):
            fork.say(f"testing what {sync.upstream} affects")
            _test(fork.gate, scratch, fork.workspace, sync, after)


def _test(
    gate: GateOptions, scratch: Scratch, checkout: Workspace, sync: SyncResult, commit: str
) -> None:
    report = judge_move(gate, scratch, checkout, sync.old, commit)
    if report.signal:
        raise KeyboardInterrupt
    sync.tests = list(report.tests)
    if failed := [test.label for test in report.tests if test.status in FAILURES]:
        sync.stop(
            SyncStatus.TESTS_FAILED, f"{listed(failed)} failed; {sync.base} was left as it is"
        )
    elif report.findings and not report.errors:
        sync.stop(
            SyncStatus.BLOCKED, f"no pool can run {listed([f.label for f in report.findings])}"
        )
    elif report.exit_code:
        why = "; ".join(map(str, report.errors[:3])) or "Bazel's infrastructure failed"
        sync.stop(SyncStatus.ERROR, f"the tests could not run: {why}")


def _wait_for_evidence(checks: Checks | None, sync: SyncResult) -> None:
    """Holds the sync up unless a check passed or its own tests did. No check at all is no pass.

    `checks` is None where the commit has only now been proposed.
    """
    is_tested = sync.tests is not None and all(t.status is not Status.NOT_RUN for t in sync.tests)
    if checks and checks.failed:
        advice = "mend that, or set mergeUnstable"
        sync.stop(SyncStatus.BLOCKED, f"the check {listed(checks.failed)} failed; {advice}")
    elif checks and checks.pending:
        sync.stop(SyncStatus.PROPOSED, f"waiting for the check {listed(checks.pending)}")
    elif checks is None and not is_tested:
        sync.stop(SyncStatus.PROPOSED, "the next run merges it if its checks pass")
    elif checks and not (checks.passed or is_tested):
        sync.stop(SyncStatus.PROPOSED, _NO_CHECKS)


def _land(fork: Fork, sync: SyncResult, local: str | None) -> None:
    git, ref = fork.git, f"refs/heads/{sync.base}"
    updates = {ref: sync.new}
    if not fork.commits.contains(sync.new, sync.old):
        sync.recovery_ref = refs.recovery_ref(sync.base, sync.old)
        git.output("update-ref", sync.recovery_ref, sync.old)
        updates[sync.recovery_ref] = sync.old
    try:
        if fork.is_remote:
            git_remote(git, fork.remote).push(updates, {ref: sync.old})
        else:
            refs.move_local(git, sync.base, local, sync.new)
    except UserError as error:
        sync.stop(SyncStatus.BLOCKED, str(error))
        return
    sync.status = SyncStatus.SYNCED


def _follow_locally(fork: Fork, sync: SyncResult, local: str) -> None:
    if any(fork.commits.contains(commit, local) for commit in (sync.old, sync.new)):
        refs.move_local(fork.git, sync.base, local, sync.new)
    else:
        sync.notes.append(f"your local {sync.base} has commits of its own, and was left as it is")
