"""The bot's branches, here and on the remote, and their pull requests."""

import os
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import NamedTuple

import msgspec

from bzlyard.base.errors import UserError
from bzlyard.base.signals import signals_deferred
from bzlyard.bump.model import BumpRequest
from bzlyard.bump.settings import Author
from bzlyard.bump.wording import Group, versions_in
from bzlyard.github.markdown import fence
from bzlyard.github.pulls import PullRequest, PullRequestDraft, open_pulls, propose
from bzlyard.github.repository import connect, git_remote
from bzlyard.vcs.commits import Commits
from bzlyard.vcs.git import Git


class Tip(NamedTuple):
    """The commit that a branch is at. `is_ours` says that a bump made it."""

    commit: str
    tree: str
    parents: str
    is_ours: bool
    message: str


class _Closed(msgspec.Struct):
    title: str = ""
    html_url: str = ""
    merged_at: str | None = None


def current_branch(git: Git) -> str:
    return git.current_branch() or os.environ.get("GITHUB_REF_NAME", "")


class BumpBranches:
    """Reads, sets and publishes the branches. Fails at once if pull requests cannot be made."""

    def __init__(self, git: Git, request: BumpRequest, author: Author) -> None:
        self._git, self._request, self._author = git, request, author
        self._hub = connect(git, request.remote) if request.pull_request else None
        self._commits = Commits(git)
        self._remote = git_remote(git, request.remote)
        self._base = current_branch(git)
        self._remote_tips: dict[str, str] = {}
        if self._hub and not self._base:
            raise UserError("a pull request needs a base; check out the branch that it is for")

    def tips(self, branch: str) -> list[Tip]:
        """Where the branch is, here and, if it is to be pushed, on the remote."""
        commits = [self._git.commit(f"refs/heads/{branch}")]
        if self._request.push:
            commits.append(self._remote_tip(branch))
        return [self.tip(commit) for commit in dict.fromkeys(filter(None, commits))]

    def tip(self, commit: str) -> Tip:
        read = self._commits.read(commit)
        # Another job may commit under the same name, so the trailer must be there too.
        is_ours = {read.author_email, read.committer_email} == {self._author.email}
        is_ours = is_ours and bool(versions_in(read.message))
        return Tip(commit, read.tree, read.parents, is_ours, read.message)

    def obstacle(self, group: Group, branch: str) -> str:
        """Why the branch must be left as it is."""
        theirs = [tip.commit for tip in self.tips(branch) if not tip.is_ours]
        if any(not self._commits.contains("HEAD", commit) for commit in theirs):
            return f"{branch} has somebody else's commits; merge or delete it first"
        if self._commits.worktree_of(branch):
            return f"{branch} is checked out"
        for other in self._open_pulls:
            if other.head == branch and other.base != self._base:
                advice = "give this base a `target-branch` in dependabot.yml"
                return f"{branch} is proposed for {other.base} in {other.url}; {advice}"
        if self._hub and not group.name and not self._open_pull(branch):
            query = {"state": "closed", "head": f"{self._hub.owner}:{branch}"}
            for page in self._hub.client.pages(f"{self._hub.path}/pulls", list[_Closed], query):
                for pull in page:
                    if pull.title == group.subject() and not pull.merged_at:
                        return f"{pull.html_url} was closed, so this version is not offered again"
        return ""

    def pending(self, start: str) -> set[str]:
        """The branches that count towards the limit: open pull requests, or else unmerged ones."""
        if self._hub:
            return {
                pull.head
                for pull in self._open_pulls
                if pull.head.startswith(start) and pull.base == self._base
            }
        names = self._commits.refs("refs/heads/", not_in="HEAD")
        return {name for name in names if name.startswith(start)}

    def move(self, commits: Mapping[str, str], expected: Mapping[str, str]) -> None:
        """Sets all the branches in one transaction."""
        lines = [
            f"update refs/heads/{branch} {commit} {expected[branch] or '0' * len(commit)}\n"
            for branch, commit in commits.items()
        ]
        if lines:
            # With `commit` last, git drops a transaction whose input was cut short.
            script = "".join(["start\n", *lines, "commit\n"])
            command = ("update-ref", "-m", "bzlyard bump", "--stdin")
            with signals_deferred():
                self._git.output(*command, stdin=script.encode())

    def publish(
        self, group: Group, branch: str, commit: str, body: str, tell: Callable[[str], None]
    ) -> str:
        """Pushes, and returns the address of the pull request if one is wanted.

        With no `body`, an open pull request stays as it is.
        """
        is_pushed = (there := self._remote_tip(branch)) == commit
        if not is_pushed:
            self._remote.push_branch(branch, commit, there)
        if self._hub is None:
            return ""
        if is_pushed and not body and (pull := self._open_pull(branch)):
            return pull.url
        title, _, rest = self.tip(commit).message.partition("\n\n")
        body, rules = body or fence(rest.partition("\n---\n")[0].strip()), group.rules
        people = (rules.labels, rules.reviewers, rules.assignees, rules.milestone)
        proposed = propose(self._hub, PullRequestDraft(branch, self._base, title, body, *people))
        for warning in proposed.warnings:
            tell(f"{proposed.pull.url}: {warning}")
        return proposed.pull.url

    @cached_property
    def _open_pulls(self) -> list[PullRequest]:
        return open_pulls(self._hub) if self._hub else []

    def _open_pull(self, branch: str) -> PullRequest | None:
        return next((pull for pull in self._open_pulls if pull.head == branch), None)

    def _remote_tip(self, branch: str) -> str:
        if branch not in self._remote_tips:
            commit = self._remote_tips[branch] = self._remote.head(branch) or ""
            if commit and not self._git.commit(commit):
                self._remote.fetch(f"refs/heads/{branch}")
        return self._remote_tips[branch]
