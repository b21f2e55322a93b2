"""Reading, fetching and pushing the refs of a git remote."""

import os
import re
from collections.abc import Mapping
from typing import NamedTuple

from bzlyard.base import process
from bzlyard.base.errors import UserError
from bzlyard.base.secrets import Masker
from bzlyard.vcs.git import Git, failure_text

_FETCH = ("--quiet", "--no-tags", "--no-recurse-submodules", "--no-write-fetch-head", "--refmap=")


class Remote(NamedTuple):
    """`address` is a remote's name or URL. `settings` are options for git, such as credentials."""

    git: Git
    address: str
    settings: tuple[str, ...] = ()
    advice: Mapping[str, str] = {}
    """What to do about a refused push, by words in the server's answer."""

    def __str__(self) -> str:
        return Masker()(self.address)

    def attempt(self, *arguments: str) -> process.Completed:
        return self.git.attempt("-c", "protocol.ext.allow=never", *self.settings, *arguments)

    def head(self, branch: str) -> str | None:
        """The commit that a branch of the remote is at now."""
        ref = f"refs/heads/{branch}"
        done = self.attempt("ls-remote", "--", self.address, ref)
        if done.code:
            raise UserError(f"cannot read {self}: {failure_text(done)}")
        rows = (line.partition("\t") for line in os.fsdecode(done.stdout).splitlines())
        return next((commit for commit, _, name in rows if name == ref), None)

    def fetch(self, refspec: str, *options: str) -> None:
        """Moves no ref but the one that `refspec` names."""
        done = self.attempt("fetch", *_FETCH, *options, "--", self.address, refspec)
        if done.code:
            raise UserError(f"cannot fetch from {self}: {failure_text(done)}")

    def push_branch(self, branch: str, commit: str, expected: str | None = None) -> None:
        """Moves a branch of the remote to `commit`.

        With `expected`, the branch must be at that commit ("" for absent) and may be rewritten.
        Without, the push must be a fast-forward.
        """
        ref = f"refs/heads/{branch}"
        self.push({ref: commit}, {} if expected is None else {ref: expected})

    def push(self, refs: Mapping[str, str], expected: Mapping[str, str]) -> None:
        """Pushes all of `refs` or none. Those in `expected` may be rewritten from that value."""
        options = [f"--force-with-lease={ref}:{value}" for ref, value in expected.items()]
        options += ["--atomic"] if len(refs) > 1 else []
        specs = [f"{value}:{ref}" for ref, value in refs.items()]
        if not all(re.fullmatch(r"[^+:\s][^:\s]*:refs/[^:*\s]+", spec) for spec in specs):
            raise UserError(f"cannot push {', '.join(map(repr, refs))}: that is no valid name")
        done = self.attempt("push", "--no-follow-tags", "-q", *options, "--", self.address, *specs)
        if done.code:
            names = ", ".join(list(refs)[:5])
            why = failure_text(done)
            advice = "".join(f"; {text}" for words, text in self.advice.items() if words in why)
            raise UserError(f"cannot push {names} to {self}: {why}{advice}")
