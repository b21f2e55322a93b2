"""What is known of popular repositories without fetching them. The facts are in known.json."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import Literal

import msgspec

_RELEASE = re.compile(r"\d{1,9}(?:[.-]\d{1,9}(?![\da-f]))*")


class _Entry(msgspec.Struct, forbid_unknown_fields=True):
    aliases: list[str] = []
    """Its other usual names. Naming an entry under `uses` or `parts` names these too."""
    through: str = ""
    """The newest release for which the entry holds; empty if it is pinned by commit."""
    uses: list[str] = []
    """All the libraries that its targets use."""
    parts: dict[str, list[str]] = {}
    """What only some of its targets use, by a glob over their labels."""


class _Table(msgspec.Struct, forbid_unknown_fields=True):
    version: Literal[1]
    source: str
    build_support: list[str]
    """Globs of the rule sets and machine configurations, which use no library of a workspace."""
    rules: dict[str, list[str]]
    """By a glob over kinds of rule: the repositories that hold its code, tools or runtime."""
    repositories: dict[str, _Entry]


@cache
def is_build_support(repo: str) -> bool:
    return any(fnmatchcase(repo, glob) for glob in _table().build_support)


def libraries_of(repo: str, version: str = "") -> list[str] | None:
    """The repositories that `repo` uses, under all their usual names.

    None if it is not in the table, or if its `version` is newer than the table knows.
    """
    if is_build_support(repo):
        return []
    entry = _entries().get(repo)
    if entry is None or (entry.through and _numbers(version) > _numbers(entry.through)):
        return None
    return _with_aliases(entry.uses)


def parts_of(repo: str) -> dict[str, list[str]]:
    """The further repositories that some of `repo`'s targets use, by a glob over their labels."""
    parts = _entries().get(repo, _Entry()).parts
    return {glob: _with_aliases(names) for glob, names in parts.items()}


def configures(config: str, repo: str) -> bool:
    """Whether `config` may stand for `repo`, as `local_config_nccl` does for `nccl_archive`."""
    subject = config.removeprefix("local_config_")
    return config not in (subject, repo) and subject in repo.split("_")


def repositories_of(kind: str) -> list[str]:
    """The repositories that every target of a kind uses although it has no edge to them."""
    return [r for glob, repos in _table().rules.items() if fnmatchcase(kind, glob) for r in repos]


@cache
def _table() -> _Table:
    return msgspec.json.decode(Path(__file__).with_name("known.json").read_bytes(), type=_Table)


@cache
def _entries() -> dict[str, _Entry]:
    entries = _table().repositories.items()
    return {name: entry for key, entry in entries for name in (key, *entry.aliases)}


def _with_aliases(names: Iterable[str]) -> list[str]:
    entries = _table().repositories
    return [each for name in names for each in (name, *entries.get(name, _Entry()).aliases)]


def _numbers(version: str) -> list[int]:
    """The upstream release in a version: a suffix such as `.bcr.1` or `-rc2` does not count."""
    found = _RELEASE.match(version.removeprefix("v"))
    return [int(part) for part in re.split("[.-]", found[0])] if found else []
