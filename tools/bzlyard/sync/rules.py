"""What to sync: the rules of `.github/pull.yml`, as the command line refines them."""

import re
from collections.abc import Sequence
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec.structs import asdict, replace

from bzlyard.base.config import read_document
from bzlyard.base.errors import UserError
from bzlyard.vcs.commits import Commits
from bzlyard.vcs.git import Git

_MAX_RULES = 200
# An address, with its own colons, or a plain name; then perhaps `:BRANCH`.
_UPSTREAM = re.compile(r"(\w+://[^/]*/[^:]*|[^/:]*@[^/:]*:[^:]+|[^:]+)(?::(.+))?")
_IN_FILE = re.compile(r"(?:(\w[\w.-]*):)?([^:]+)", re.ASCII)


class Method(StrEnum):
    NONE = "none"
    FAST_FORWARD = "fast-forward"
    MERGE = "merge"
    REBASE = "rebase"
    SQUASH = "squash"
    HARD_RESET = "hardreset"


class _Entry(msgspec.Struct, frozen=True, rename="camel", forbid_unknown_fields=True):
    base: str
    upstream: str
    merge_method: Method = Method.NONE
    merge_unstable: bool = False
    assignees: tuple[str, ...] = ()
    reviewers: tuple[str, ...] = ()
    conflict_reviewers: tuple[str, ...] = ()


class _File(msgspec.Struct, frozen=True, rename="camel", forbid_unknown_fields=True):
    rules: tuple[_Entry, ...]
    version: str | int = "1"
    label: str = ":arrow_heading_down: pull"
    conflict_label: str = "merge-conflict"


class SyncRule(_Entry, frozen=True):
    """Here `upstream` is only the branch, and `source` says whose it is."""

    source: str = ""
    """A remote or an owner; an address only from the command line; "" for the fork itself."""
    label: str = _File(()).label
    conflict_label: str = _File(()).conflict_label


class Overrides(NamedTuple):
    """What the command line says."""

    bases: Sequence[str] = ()
    upstream: str = ""
    method: Method | None = None
    merge_unstable: bool = False


def choose_rules(git: Git, commits: Commits, given: Overrides) -> list[SyncRule]:
    source, branch = _split_upstream(commits, given.upstream)
    written = _read_rules(git.top, commits)
    bases = list(dict.fromkeys(given.bases))
    if not bases and (branch or not written):
        bases = [_current_branch(git)]
    rules = [] if bases else written
    for base in bases:
        _require_branch(commits, base)
        own = [rule for rule in written if rule.base == base][: 1 if branch else None]
        if written and not own and not source:
            known = ", ".join(rule.base for rule in written)
            raise UserError(f"pull.yml has rules for {known}, not for {base}; pass --upstream")
        rules += own or [SyncRule(base, base, Method.MERGE, source="upstream")]
    if branch:
        _require_branch(commits, branch)
    return [
        replace(
            rule,
            source=source if source and (branch or rule.source) else rule.source,
            upstream=branch or rule.upstream,
            merge_method=given.method or rule.merge_method,
            merge_unstable=given.merge_unstable or rule.merge_unstable,
        )
        for rule in rules
    ]


def _split_upstream(commits: Commits, text: str) -> tuple[str, str]:
    remote, slash, branch = text.partition("/")
    if slash and ":" not in text and remote in commits.remotes():
        return remote, branch
    found = _UPSTREAM.fullmatch(text)
    if text and not found:
        raise UserError("write --upstream as REMOTE, OWNER or an address, and then :BRANCH if any")
    return (found[1], found[2] or "") if found else ("", "")


def _read_rules(top: Path, commits: Commits) -> list[SyncRule]:
    paths = [Path(top, ".github", name) for name in ("pull.yml", "pull.yaml")]
    path = next((path for path in paths if path.exists()), None)
    if path is None:
        return []
    document = read_document(path, top)
    document.require_version()
    entries = document.data.get("rules")
    for keys in (document.data, *(entries if isinstance(entries, list) else ())):
        # A key with nothing after it, such as `assignees:`, has its default.
        for key in [k for k in keys if keys[k] is None] if isinstance(keys, dict) else ():
            del keys[key]
    file = document.convert(_File)
    if not 0 < len(file.rules) <= _MAX_RULES:
        raise UserError(f"expected 1 to {_MAX_RULES} rules", document.location("rules"))
    rules = []
    for index, entry in enumerate(file.rules):
        where = document.location("rules", index, "upstream")
        found = _IN_FILE.fullmatch(entry.upstream)
        if not found:
            raise UserError("write `upstream` as OWNER:BRANCH, or as a branch of this fork", where)
        _require_branch(commits, found[2], where)
        _require_branch(commits, entry.base, document.location("rules", index, "base"))
        rule = SyncRule(**asdict(entry), label=file.label, conflict_label=file.conflict_label)
        rules.append(replace(rule, upstream=found[2], source=found[1] or ""))
    return rules


def _require_branch(commits: Commits, name: str, location: str = "") -> None:
    if not commits.is_branch_name(name):
        raise UserError(f"{name!r} is no valid name for a branch", location)


def _current_branch(git: Git) -> str:
    if not (branch := git.current_branch()):
        raise UserError("HEAD is on no branch; name the branch to sync, as in `bzlyard sync main`")
    return branch
