"""Runs git's plumbing."""

import os
import re
import weakref
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple, Self

from bzlyard.base import process
from bzlyard.base.errors import UserError
from bzlyard.base.files import decode
from bzlyard.base.secrets import Masker

NO_HOOKS = ("-c", f"core.hooksPath={os.devnull}")
DEEPEN = "run `git fetch --unshallow`, or set `fetch-depth: 0` for actions/checkout"
_TIMEOUT_SECONDS = 600
# Where git looks for a short name, and where a CI checkout keeps the branches that it lacks.
_REF_KINDS = ("", "tags/", "heads/", "remotes/", "remotes/origin/")
# A git hook sets these for its own repository and folder; they would misdirect ours.
_HOOK_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_PREFIX", "GIT_COMMON_DIR")
SETTINGS = {"GIT_OPTIONAL_LOCKS": "0", "GIT_TERMINAL_PROMPT": "0", "GIT_LITERAL_PATHSPECS": "1"}
# A credential helper may need the token. Checking files out fetches for LFS and partial clones.
_MAY_REACH_A_REMOTE = frozenset(
    "credential fetch push ls-remote read-tree switch checkout-index merge rebase cat-file".split()
)


class Git(NamedTuple):
    """A repository, by the top folder of its working tree."""

    top: Path

    @classmethod
    def containing(cls, folder: Path) -> Self:
        found = cls(folder).attempt("rev-parse", "--show-toplevel")
        if found.code:
            raise UserError(
                f"{folder} is not in a git checkout that git can read: {failure_text(found)}"
            )
        return cls(Path(os.fsdecode(found.stdout.removesuffix(b"\n"))))

    @classmethod
    def find(cls, folder: Path) -> Self | None:
        """As `containing`, but None where there is no checkout."""
        try:
            return cls.containing(folder)
        except UserError:
            return None

    def attempt(
        self, *arguments: str, stdin: bytes | int | None = None, env: Mapping[str, str] = {}
    ) -> process.Completed:
        """Runs git, whatever its exit code. `env` is added to the environment."""
        return process.run(
            ["git", "-C", str(self.top), *arguments],
            env=_environment(env),
            stdin=stdin,
            timeout=_TIMEOUT_SECONDS,
            keep_tokens=_command_in(arguments) in _MAY_REACH_A_REMOTE,
        )

    def output(self, *arguments: str, stdin: bytes | None = None) -> bytes:
        """Runs git and returns what it prints. Raises UserError if it fails."""
        return self._checked(arguments, self.attempt(*arguments, stdin=stdin))

    def start(self, *arguments: str) -> Callable[[], bytes]:
        """Starts a command that only reads. The result waits for its `output`, or ends the command
        if it is dropped."""
        child = process.Process(["git", "-C", str(self.top), *arguments], env=_environment({}))

        @cache
        def done() -> process.Completed:
            with child:
                return child.communicate(timeout=_TIMEOUT_SECONDS)

        weakref.finalize(done, child.close)
        return lambda: self._checked(arguments, done())

    def _checked(self, arguments: Sequence[str], done: process.Completed) -> bytes:
        if done.code:
            command = _command_in(arguments)
            raise UserError(f"git {command} failed in {self.top}: {failure_text(done)}")
        return done.stdout

    def text(self, *arguments: str, stdin: bytes | None = None) -> str:
        """As `output`, decoded and without the final line end."""
        return os.fsdecode(self.output(*arguments, stdin=stdin)).removesuffix("\n")

    def paths(self, *arguments: str) -> list[str]:
        """The fields that a command with `-z` prints."""
        return os.fsdecode(self.output(*arguments)).split("\0")[:-1]

    def path(self, option: str) -> Path:
        """The folder that an option of `rev-parse`, such as `--git-dir`, names."""
        return self.top / self.text("rev-parse", option)

    def setting(self, name: str) -> str:
        """A value of git's configuration; "" if it is not set."""
        return os.fsdecode(self.attempt("config", "--get", name).stdout).strip()

    def current_branch(self) -> str:
        """The branch that is checked out; "" if HEAD is detached."""
        ref = os.fsdecode(self.attempt("symbolic-ref", "--quiet", "HEAD").stdout)
        return ref.strip().removeprefix("refs/heads/")

    def hash_files(self, paths: Sequence[str]) -> list[str]:
        """The blob that `git add` would make of each file."""
        escapes = {ord("\\"): "\\\\", ord('"'): '\\"', ord("\n"): "\\n", ord("\r"): "\\r"}
        query = os.fsencode("".join(f'"{path.translate(escapes)}"\n' for path in paths))
        return self.text("hash-object", "--stdin-paths", stdin=query).split() if paths else []

    def commit(self, revision: str) -> str | None:
        """The id of the commit that a revision names. The revision is never read as an option."""
        if not revision or not revision.isprintable():
            return None
        query = f"{revision}^{{commit}}\n".encode()
        words = self.attempt("cat-file", "--batch-check", stdin=query).stdout.split()
        return words[0].decode() if len(words) == 3 and words[1] == b"commit" else None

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
            raise UserError(f"cannot compare {revision!r} with HEAD: {failure_text(found)}")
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


def failure_text(done: process.Completed) -> str:
    """What a git that failed said, on one line, without hints and credentials."""
    lines = decode(done.stderr or done.stdout).splitlines()
    text = " ".join(" ".join(line for line in lines if not line.startswith("hint:")).split())
    return Masker()(text)[:2000] or f"exit code {done.code}"


def _environment(more: Mapping[str, str]) -> dict[str, str]:
    inherited = {k: v for k, v in os.environ.items() if k not in _HOOK_VARIABLES}
    return {**inherited, **SETTINGS, **more}


def _command_in(arguments: Sequence[str]) -> str:
    return next((word for word in arguments if word[:1] != "-" and "=" not in word), "")
