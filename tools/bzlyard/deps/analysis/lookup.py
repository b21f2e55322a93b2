"""What each use of a target means, by the index."""

from collections.abc import Mapping
from operator import attrgetter
from typing import NamedTuple

from bzlyard.deps.analysis.index import Match
from bzlyard.deps.model import Usage, Use
from bzlyard.graph.label import Label


class Resolved(NamedTuple):
    """A usage, looked up."""

    usage: Usage
    external: list[tuple[Use, Mapping[Label, str], Match]]
    """Each use of another target's file, with who would satisfy it and with its match."""
    unknown: dict[str, Use]
    """The uses that no known target satisfies, by their text."""
    used: set[Label]
    """Every target that holds a file which a use may mean."""


def look_up(usage: Usage, table: Mapping[str, Match | None], asked: set[str]) -> Resolved:
    """Looks every use up in a language's table, and adds the keys that it tried to `asked`."""
    resolved = Resolved(usage, [], {}, set())
    own, used = usage.own, resolved.used
    asked.update(*map(attrgetter("keys"), usage.uses))
    for use in usage.uses:
        meant, is_own = None, False
        for key in use.keys:
            if meant is None and key in own:
                is_own = True
            if (match := table[key]) is not None:
                used |= match.holders
                meant = meant or match
        satisfiers = meant.providers if meant else {}
        if use.package and (installed := _installed(use.package, table)):
            used |= installed.holders
            satisfiers = {**satisfiers, **installed.providers}
            meant = meant or installed
        if is_own:
            continue
        if meant:
            resolved.external.append((use, satisfiers, meant))
        elif use.text:
            resolved.unknown.setdefault(use.text, use)
    # A dependency that shares a file with the target declares what it defines, or the reverse.
    asked |= own
    for key in own:
        if key[:1] == "/" and (match := table[key]):
            used |= match.holders
    return resolved


def _installed(key: str, table: Mapping[str, Match | None]) -> Match | None:
    """The installed package that holds a key, or the nearest folder above it."""
    key = f"@{key.lower()}"
    while key and not table[key]:
        key = key.rpartition("/")[0]
    return table[key] if key else None
