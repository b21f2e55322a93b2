"""Version ranges and update types, as dependabot.yml writes them."""

import re
from collections.abc import Iterator

from packaging.version import InvalidVersion, Version

_NUMBERS = re.compile(r"v?(\d{1,18}(?:\.\d{1,18})*)(?![0-9a-f]{5})")
_COMMIT = re.compile(r"[0-9a-f]{40}")
_CLAUSE = re.compile(r"\s*(===|[=!<>~]=|~>|[=<>^~]|)\s*v?(\*|\d[\w.*+!-]*|[0-9a-f]{40})\s*,?")
_INTERVAL = re.compile(r"([\[(])\s*([\w.-]*)\s*,\s*([\w.-]*)\s*([\])])")


def update_type(old: str, new: str) -> str:
    """`major`, `minor` or `patch`; "" where the versions are commits or have no numbers."""
    before, after = _numbers(old), _numbers(new)
    if not (before and after) or old == new:
        return ""
    if before[0] != after[0]:
        return "major"
    return "minor" if (*before, 0)[1] != (*after, 0)[1] else "patch"


def is_range(text: str) -> bool:
    return all(_alternatives(text))


def _numbers(version: str) -> tuple[int, ...]:
    found = None if _COMMIT.fullmatch(version) else _NUMBERS.match(re.sub(r"^\D*", "", version))
    return tuple(map(int, found[1].split("."))) if found else ()


def _alternatives(text: str) -> Iterator[list[tuple[str, str]]]:
    """The (operator, version) clauses of each `||` alternative; none if it is unreadable."""
    for part in text.split("||"):
        if interval := _INTERVAL.fullmatch(part.strip()):
            lower, upper = ">=" if interval[1] == "[" else ">", "<=" if interval[4] == "]" else "<"
            yield [c for c in ((lower, interval[2]), (upper, interval[3])) if c[1]]
        else:
            yield [] if _CLAUSE.sub("", part).strip() else _CLAUSE.findall(part)


def in_range(version: str, text: str) -> bool:
    return any(all(_holds(version, *clause) for clause in c) for c in _alternatives(text))


def _holds(version: str, operator: str, bound: str) -> bool:
    numbers, limit = _numbers(version), _numbers(bound)
    if bound == "*" or not (numbers and limit):
        return (bound in ("*", version)) != (operator == "!=")
    padded = (*numbers, *[0] * len(limit))
    if re.search(r"\.[x*]", bound) and operator in ("", "=", "==", "!="):
        return (padded[: len(limit)] == limit) != (operator == "!=")
    try:
        left, right = (Version(re.sub(r"\.bcr\.", ".post", text)) for text in (version, bound))
    except InvalidVersion:
        left, right = (Version(".".join(map(str, release))) for release in (numbers, limit))
    fixed = {
        "~=": max(len(limit) - 1, 1),
        "~>": max(len(limit) - 1, 1),
        "~": min(len(limit), 2),
        "^": next((n + 1 for n, part in enumerate(limit) if part), len(limit)),
    }.get(operator)
    if fixed:
        return left >= right and padded[:fixed] == limit[:fixed]
    sign = "=" if left == right else "<" if left < right else ">"
    return sign != "=" if operator == "!=" else sign in (operator or "=")
