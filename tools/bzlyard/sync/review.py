"""The `[pull] BASE from UPSTREAM` pull request. Its branch holds the upstream's own commits."""

import re

from bzlyard.github import pulls
from bzlyard.github.repository import GitHubRepository, git_remote
from bzlyard.sync import summary
from bzlyard.sync.model import SyncResult, SyncStatus
from bzlyard.sync.refs import fetch_branch
from bzlyard.sync.rules import SyncRule
from bzlyard.vcs.commits import Commits
from bzlyard.vcs.git import Git


class SyncPullRequest:
    """One rule's pull request, which may not exist yet."""

    def __init__(
        self,
        git: Git,
        commits: Commits,
        remote: str,
        repo: GitHubRepository,
        rule: SyncRule,
        sync: SyncResult,
    ) -> None:
        self._git, self._remote, self._repo, self._rule, self._sync = git, remote, repo, rule, sync
        self._commits = commits
        self.branch = "bzlyard-sync/" + re.sub(r"[^\w-]+", "-", f"{rule.base}-from-{sync.upstream}")
        self.head = fetch_branch(git, remote, self.branch)
        self.pull = next(iter(pulls.open_pulls(repo, rule.base, self.branch)), None)
        sync.pull_request = self.pull.url if self.pull else ""

    def holds_other_work(self, fork: str, upstream: str) -> bool:
        """Whether someone has pushed to the branch, say to resolve a conflict."""
        head = self.head
        return bool(head and not any(self._commits.contains(c, head) for c in (fork, upstream)))

    def checks(self, fork: str) -> pulls.Checks | None:
        """The checks on what an earlier run proposed; None if nothing is waiting."""
        if self.pull and self.head and not self._commits.contains(fork, self.head):
            return pulls.checks_of(self._repo, self.head)
        return None

    def publish(self) -> None:
        """Pushes the branch, and opens or updates the pull request."""
        rule, sync = self._rule, self._sync
        if self.head != sync.upstream_commit:
            remote = git_remote(self._git, self._remote)
            remote.push_branch(self.branch, sync.upstream_commit, self.head or "")
            self.head = sync.upstream_commit
        marked = bool(self.pull and rule.conflict_label in self.pull.labels)
        labels = [rule.label, rule.conflict_label if sync.conflicts else ""]
        texts = summary.title(sync), summary.markdown(sync)
        people = rule.reviewers, rule.assignees
        proposal = pulls.PullRequestDraft(
            self.branch, rule.base, *texts, [*filter(None, labels)], *people
        )
        self.pull, _, warnings = pulls.propose(self._repo, proposal)
        sync.pull_request = self.pull.url
        sync.notes += warnings
        if sync.conflicts and not marked:
            sync.notes += pulls.request_reviews(
                self._repo, self.pull.number, rule.conflict_reviewers
            )
        elif marked and not sync.conflicts:
            sync.notes += pulls.remove_label(self._repo, self.pull.number, rule.conflict_label)

    def finish(self, base: str) -> None:
        """Closes the pull request, unless GitHub sees by itself that it was merged."""
        if self.pull and self.head and not self._commits.contains(base, self.head):
            verb = "Squashed as" if self._sync.status is SyncStatus.SYNCED else "Already in"
            pulls.close_pull(self._repo, self.pull.number, f"{verb} {base}.")
