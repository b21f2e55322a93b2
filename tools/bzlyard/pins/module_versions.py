"""The order of module versions, exactly as Bazel's resolution has it.

A version is `RELEASE[-PRERELEASE][+BUILD]`. Both parts are compared piece by piece between their
dots, where a number sorts below any word. So `0.3.bcr.1` is above `0.3.1`, and `1.0` below `1.0.0`.
"""

import re
from collections.abc import Iterable

from bzlyard.pins.versions import parse_version

_VERSION = re.compile(
    r"([0-9A-Za-z]+(?:\.[0-9A-Za-z]+)*)(?:-([0-9A-Za-z-]+(?:\.[0-9A-Za-z-]+)*))?(?:\+[0-9A-Za-z.-]+)?"
)
_MAX_VERSION = 200

_Pieces = tuple[tuple[bool, int, str], ...]


def order_key(version: str) -> tuple[_Pieces, bool, _Pieces] | None:
    """None for text that Bazel takes for no version."""
    found = _VERSION.fullmatch(version) if len(version) <= _MAX_VERSION else None
    return (_pieces(found[1]), not found[2], _pieces(found[2] or "")) if found else None


def is_newer(candidate: str, current: str) -> bool:
    new, old = order_key(candidate), order_key(current)
    return new is not None and old is not None and new > old


def newest_first(versions: Iterable[str]) -> list[str]:
    keys = {version: key for version in versions if (key := order_key(version))}
    return sorted(keys, key=keys.__getitem__, reverse=True)


def newer(current: str, versions: Iterable[str]) -> list[str]:
    """What `current` may move up to, newest first."""
    return [v for v in newest_first(versions) if is_newer(v, current) and _suits(current, v)]


def older(current: str, versions: Iterable[str]) -> list[str]:
    """What `current` may move back to, newest first."""
    return [v for v in newest_first(versions) if is_newer(current, v) and _suits(current, v)]


def _suits(current: str, candidate: str) -> bool:
    """A pre-release is offered only to another pre-release of the same release.

    Some modules put a date or a revision after a hyphen in every version. Those are offered to
    each other, though Bazel orders them as pre-releases.
    """
    old, new = parse_version(current), parse_version(candidate)
    if new and new.is_prerelease:
        return old is not None and old.is_prerelease and old.key[0] == new.key[0]
    return "-" in current or "-" not in candidate.partition("+")[0]


def _pieces(text: str) -> _Pieces:
    return tuple(
        (not p.isdecimal(), int(p) if p.isdecimal() else 0, p) for p in text.split(".") if p
    )
