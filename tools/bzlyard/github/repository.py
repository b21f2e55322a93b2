"""The GitHub repository behind a git remote, and the token for both."""

import os
import re
from typing import NamedTuple

from bzlyard.base.errors import UserError
from bzlyard.github.client import Client
from bzlyard.vcs.git import Git
from bzlyard.vcs.remote import Remote

_TOKEN_VARIABLES = ("GITHUB_TOKEN", "GH_TOKEN")
_FULL_NAME = r"(\w[\w.-]*)/(?!\.\.?(?:/|$))([\w.-]+?)(?:\.git)?/?"
_HOSTED = re.compile(rf"(?:\w+://)?(?:[^/@]*@)?([\w.-]+)(?::\d+)?[:/]{_FULL_NAME}", re.ASCII)
_PUSH_ADVICE = {
    "to create or update workflow": "a job's own token may never change .github/workflows, so set "
    "GITHUB_TOKEN to one of your own that has write access to Contents and Workflows",
    "denied to github-actions": "give the job `permissions: {contents: write}`",
    "GH006": "the branch is protected; let the token's owner bypass that under Settings > Branches",
    "GH013": "a ruleset forbids it; let the token's owner bypass that under Settings > Rules",
}


class GitHubRepository(NamedTuple):
    """A repository on GitHub."""

    client: Client
    owner: str
    name: str

    @property
    def path(self) -> str:
        return f"/repos/{self.owner}/{self.name}"


def server_url() -> str:
    """Where GitHub's pages and git repositories are."""
    return (os.environ.get("GITHUB_SERVER_URL") or "https://github.com").rstrip("/")


def hosted_name(url: str) -> tuple[str, str, str] | None:
    """The host, owner and name in a remote's address, if it has that shape."""
    found = _HOSTED.fullmatch(url) if ":" in url else None
    return (found[1].lower(), found[2], found[3]) if found else None


def remote_url(git: Git, remote: str) -> str:
    """The address of a remote as it is configured; "" if there is no such remote."""
    return git.setting(f"remote.{remote}.url")


def connect(git: Git, remote: str = "origin") -> GitHubRepository:
    """The remote's repository on GitHub. It makes no request yet."""
    variable = _token_variable()
    if not variable:
        raise UserError("pull requests need a GitHub token; set GITHUB_TOKEN or GH_TOKEN")
    api = os.environ.get("GITHUB_API_URL")
    named = re.fullmatch(_FULL_NAME, os.environ.get("GITHUB_REPOSITORY", ""), re.ASCII)
    if hosted := hosted_name(remote_url(git, remote)):
        host, owner, name = hosted
        if not api and host not in ("github.com", "ssh.github.com"):
            raise UserError(f"the remote {remote!r} is on {host}; set GITHUB_API_URL to its API")
    elif named:
        owner, name = named.groups()
    else:
        raise UserError(f"the remote {remote!r} is not on GitHub; set GITHUB_REPOSITORY=OWNER/NAME")
    client = Client(api or "https://api.github.com", os.environ[variable].strip())
    return GitHubRepository(client, owner, name)


def git_remote(git: Git, address: str) -> Remote:
    """A remote that can use the token. Git offers it to GitHub's own server alone."""
    if not (variable := _token_variable()):
        return Remote(git, address)
    # The helper reads the variable itself, so the token is in no command line.
    helper = f"!f() {{ printf 'username=x-access-token\\npassword=%s\\n' \"${variable}\"; }}; f"
    return Remote(git, address, ("-c", f"credential.{server_url()}.helper={helper}"), _PUSH_ADVICE)


def _token_variable() -> str:
    return next((name for name in _TOKEN_VARIABLES if os.environ.get(name, "").strip()), "")
