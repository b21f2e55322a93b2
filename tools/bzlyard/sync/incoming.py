"""Reads the commits that a sync brings."""

import re

from bzlyard.sync.model import IncomingCommit
from bzlyard.vcs.commits import Commits
from bzlyard.vcs.git import Git

SQUASH_TRAILER = "Squashed-Upstream-Commit"
MAX_COMMITS = 1000

_PIPER = re.compile(r"^PiperOrigin-RevId: *(\d{1,20})\s*$", re.M)
_IMPORTED = re.compile(
    r"^(?:Imported from GitHub PR |COPYBARA_INTEGRATE_REVIEW=)"
    r"(https://github\.com/[\w.-]{1,100}/[\w.-]{1,100}/pull/\d{1,9})\b",
    re.M | re.ASCII,
)
_NUMBERED = re.compile(r"(?:PR|Merge pull request) (#\d{1,9})\b|.*\((#\d{1,9})\)$", re.ASCII)


def squashed_into(git: Git, commits: Commits, commit: str) -> list[str]:
    """The upstream commits that earlier squashes brought in; git itself has no record of them."""
    squashes = commits.log(commit, limit=50, grep=f"^{SQUASH_TRAILER}: ")
    text = "\n".join(squash.message for squash in squashes)
    ids = re.findall(rf"^{SQUASH_TRAILER}: ([0-9a-f]{{40,64}})$", text, re.M)
    known = [known for known in dict.fromkeys(ids) if git.commit(known)]
    return commits.independent(*known) if known else []


def read_commits(commits: Commits, *revisions: str) -> list[IncomingCommit]:
    """The newest commits, newest first, each with the change that it was imported from."""
    found = []
    for commit in commits.log(*revisions, limit=MAX_COMMITS):
        numbered = _NUMBERED.match(commit.subject)
        numbers = [numbered[1] or numbered[2]] if numbered else []
        imported = tuple(dict.fromkeys(_IMPORTED.findall(commit.message) or numbers))
        # An imported description may quote another change's trailer; the commit's own is last.
        piper = ["", *_PIPER.findall(commit.message)][-1]
        found.append(IncomingCommit(commit.id, commit.subject, commit.author, piper, imported))
    return found


def touching(commits: Commits, path: str, *revisions: str) -> tuple[str, ...]:
    """The newest few commits that changed a file, each as its id and subject."""
    return tuple(f"{c.id[:10]} {c.subject}" for c in commits.log(*revisions, limit=3, path=path))
