"""A git remote: reading and pushing its branches, and the GitHub repository behind it."""

import contextlib
import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from bzlyard.base import process
from bzlyard.base.errors import UserError
from bzlyard.base.secrets import Masker
from bzlyard.github.client import Client
from bzlyard.vcs.git import Git

_TOKEN_VARIABLES = ("GITHUB_TOKEN", "GH_TOKEN")
_FULL_NAME = r"(\w[\w.-]*)/(?!\.\.?(?:/|$))([\w.-]+?)(?:\.git)?/?"
_HOSTED = re.compile(rf"(?:\w+://)?(?:[^/@]*@)?([\w.-]+)(?::\d+)?[:/]{_FULL_NAME}", re.ASCII)


class Repository(NamedTuple):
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
    found = git.attempt("config", "--get", f"remote.{remote}.url")
    return os.fsdecode(found.stdout).strip()


def connect(git: Git, remote: str = "origin") -> Repository:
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
    return Repository(client, owner, name)


def talk(git: Git, *arguments: str) -> process.Completed:
    """Runs a git command that reaches a remote. Only GitHub's own server is offered the token."""
    settings = ["-c", "protocol.ext.allow=never"]
    if variable := _token_variable():
        # The helper reads the variable itself, so the token is in no command line.
        helper = f"!f() {{ printf 'username=x-access-token\\npassword=%s\\n' \"${variable}\"; }}; f"
        settings += ["-c", f"credential.{server_url()}.helper={helper}"]
    return git.attempt(*settings, *arguments)


def complaint(done: process.Completed) -> str:
    """What git said, on one line and without credentials."""
    lines = (done.stdout + done.stderr).decode(errors="replace").splitlines()
    text = " ".join(" ".join(line for line in lines if not line.startswith("hint:")).split())
    return without_secrets(text)[:2000] or f"exit code {done.code}"


def without_secrets(text: str) -> str:
    return Masker([f"--token={os.environ.get(name, '')}" for name in _TOKEN_VARIABLES])(text)


@contextlib.contextmanager
def without_tokens() -> Iterator[None]:
    """Hides the token from child processes, such as Bazel, that run other people's code."""
    saved = {name: os.environ.pop(name) for name in _TOKEN_VARIABLES if name in os.environ}
    try:
        yield
    finally:
        os.environ.update(saved)


def remote_head(git: Git, remote: str, branch: str) -> str | None:
    """The commit that a branch of the remote is at now."""
    ref = f"refs/heads/{branch}"
    done = talk(git, "ls-remote", "--", remote, ref)
    if done.code:
        raise UserError(f"cannot read {without_secrets(remote)}: {complaint(done)}")
    rows = (line.partition("\t") for line in os.fsdecode(done.stdout).splitlines())
    return next((commit for commit, _, name in rows if name == ref), None)


def push(git: Git, remote: str, commit: str, branch: str, expected: str | None = None) -> None:
    """Moves a branch of the remote to `commit`.

    With `expected`, the branch must be at that commit ("" for absent) and may be rewritten.
    Without, the push must be a fast-forward.
    """
    ref = f"refs/heads/{branch}"
    push_refs(git, remote, {ref: commit}, {} if expected is None else {ref: expected})


def push_refs(git: Git, remote: str, refs: dict[str, str], expected: dict[str, str]) -> None:
    """Pushes all of `refs` or none. Those in `expected` may be rewritten from that value."""
    options = [f"--force-with-lease={ref}:{value}" for ref, value in expected.items()]
    options += ["--atomic"] if len(refs) > 1 else []
    specs = [f"{value}:{ref}" for ref, value in refs.items()]
    if not all(re.fullmatch(r"[^+:\s][^:\s]*:refs/[^:*\s]+", spec) for spec in specs):
        raise UserError(f"cannot push {', '.join(map(repr, refs))}: that is no valid name")
    done = talk(git, "push", "--no-follow-tags", "--quiet", *options, "--", remote, *specs)
    if done.code:
        names = ", ".join(list(refs)[:5])
        raise UserError(f"cannot push {names} to {without_secrets(remote)}: {complaint(done)}")


def _token_variable() -> str:
    return next((name for name in _TOKEN_VARIABLES if os.environ.get(name, "").strip()), "")
