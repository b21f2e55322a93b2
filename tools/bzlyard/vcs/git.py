"""Runs git.

GitPython is not used here: importing it is slow, and starts `git version` through `subprocess`
before anything can send it through `bzlyard.process`.
"""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, Self

from bzlyard.base import process
from bzlyard.base.errors import UserError

NO_HOOKS = ("-c", f"core.hooksPath={os.devnull}")
DEEPEN = "run `git fetch --unshallow`, or set `fetch-depth: 0` for actions/checkout"
_TIMEOUT_SECONDS = 600
# Where git looks for a short name, and where a CI checkout keeps the branches that it lacks.
_REF_KINDS = ("", "tags/", "heads/", "remotes/", "remotes/origin/")
# A git hook sets these for its own repository and folder; they would misdirect ours.
_HOOK_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_PREFIX", "GIT_COMMON_DIR")
_SETTINGS = {"GIT_OPTIONAL_LOCKS": "0", "GIT_TERMINAL_PROMPT": "0", "GIT_LITERAL_PATHSPECS": "1"}


class Git(NamedTuple):
    """A repository, by the top folder of its working tree."""

    top: Path

    @classmethod
    def containing(cls, folder: Path) -> Self:
        found = cls(folder).attempt("rev-parse", "--show-toplevel")
        if found.code:
            raise UserError(f"{folder} is not in a git checkout that git can read: {_why(found)}")
        return cls(Path(os.fsdecode(found.stdout.removesuffix(b"\n"))))

    def attempt(self, *arguments: str, stdin: bytes | None = None) -> process.Completed:
        """Runs git, whatever its exit code."""
        env = {k: v for k, v in os.environ.items() if k not in _HOOK_VARIABLES} | _SETTINGS
        argv = ["git", "-C", str(self.top), *arguments]
        return process.run(argv, env=env, stdin=stdin, timeout=_TIMEOUT_SECONDS)

    def output(self, *arguments: str, stdin: bytes | None = None) -> bytes:
        """Runs git and returns what it prints. Raises UserError if it fails."""
        done = self.attempt(*arguments, stdin=stdin)
        if done.code:
            command = next((w for w in arguments if w != "-c" and "=" not in w), "")
            raise UserError(f"git {command} failed in {self.top}: {_why(done)}")
        return done.stdout

    def commit(self, revision: str) -> str | None:
        """The id of the commit that a revision names. The revision is never read as an option."""
        if not revision or not revision.isprintable():
            return None
        query = f"{revision}^{{commit}}\n".encode()
        words = self.attempt("cat-file", "--batch-check", stdin=query).stdout.split()
        return words[0].decode() if len(words) == 3 and words[1] == b"commit" else None

    def contains(self, commit: str, ancestor: str) -> bool:
        """Whether `ancestor` is `commit` or lies in its history."""
        return self.attempt("merge-base", "--is-ancestor", ancestor, commit).code == 0

    def is_shallow(self) -> bool:
        return self.output("rev-parse", "--is-shallow-repository").strip() == b"true"

    def merge_base(self, revision: str) -> str:
        """The newest commit that both `revision` and HEAD contain."""
        commit = self.commit(revision)
        if commit is None:
            raise UserError(self._explain_unknown(revision))
        self._refuse_ambiguous(revision)
        found = self.attempt("merge-base", commit, "HEAD")
        if found.code == 0:
            return found.stdout.decode().strip()
        if self.is_shallow():
            raise UserError(
                f"this is a shallow clone, and it ends before HEAD meets {revision!r}; {DEEPEN}"
            )
        if found.stderr:
            raise UserError(f"cannot compare {revision!r} with HEAD: {_why(found)}")
        raise UserError(f"{revision!r} and HEAD share no history; choose another base")

    def read_files(self, commit: str, paths: Sequence[str]) -> list[bytes | None]:
        """The contents of files at a commit, through symbolic links; None where there is none."""
        askable = [path for path in paths if "\n" not in path]
        names = [f"{commit}:{path}" for path in askable]
        found = dict(zip(askable, self.read_blobs(names), strict=True))
        return [found.get(path) for path in paths]

    def read_blobs(self, names: Sequence[str]) -> list[bytes | None]:
        """The contents of objects; None for one that is missing or is no blob."""
        if not names:
            return []
        query = os.fsencode("".join(f"{name}\n" for name in names))
        data = self.output("cat-file", "--batch", "--follow-symlinks", stdin=query)
        blobs: list[bytes | None] = []
        start = 0
        for _ in names:
            end = data.index(b"\n", start)
            *_, kind, size = data[start:end].split(b" ")
            start = end + 1
            if size.isdigit():
                blobs.append(data[start : start + int(size)] if kind == b"blob" else None)
                start += int(size) + 1
            else:
                blobs.append(None)
        return blobs

    def _refuse_ambiguous(self, revision: str) -> None:
        """Refuses a name that is both a tag and a branch: git would take the tag in silence."""
        name = re.split(r"[~^]|@\{", revision)[0]
        if name in ("", "HEAD") or name.startswith("refs/"):
            return
        listing = self.output(
            "for-each-ref",
            "--format=%(refname) %(objectname) %(*objectname)",
            *(f"refs/{kind}{name}" for kind in _REF_KINDS),
        )
        commits = {w[0]: w[-1] for w in map(str.split, os.fsdecode(listing).splitlines())}
        refs = [ref for kind in _REF_KINDS if (ref := f"refs/{kind}{name}") in commits]
        if f"refs/heads/{name}" in refs or f"refs/tags/{name}" not in refs:
            refs = [ref for ref in refs if ref != f"refs/remotes/origin/{name}"]
        if len({commits[ref] for ref in refs}) > 1:
            spellings = " or ".join(ref + revision[len(name) :] for ref in reversed(refs))
            raise UserError(f"{name!r} names several different commits; write {spellings}")

    def _explain_unknown(self, revision: str) -> str:
        import difflib

        if self.is_shallow():
            return (
                f"this is a shallow clone, and it does not hold {revision!r}; "
                f"fetch that revision and {DEEPEN}"
            )
        refs = os.fsdecode(self.output("for-each-ref", "--format=%(refname:short)")).split()
        close = [ref for ref in refs if ref.endswith(f"/{revision}")]
        close += difflib.get_close_matches(revision, refs, 1)
        advice = f"did you mean {close[0]}?" if close else "check its spelling, or fetch it"
        return f"git knows no commit {revision!r}; {advice}"


def _why(done: process.Completed) -> str:
    return " ".join(done.stderr.decode(errors="replace").split()) or f"exit code {done.code}"
