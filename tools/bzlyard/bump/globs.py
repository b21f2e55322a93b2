"""The path patterns of dependabot.yml, which follow Ruby's `File.fnmatch` and `Dir.glob`."""

import posixpath
import re
from collections.abc import Sequence
from fnmatch import fnmatchcase

_BRACES = re.compile(r"\{([^{}]*)\}")
_MAX_ALTERNATIVES = 1000


def excludes_path(pattern: str, parts: Sequence[str]) -> bool:
    """Whether an entry of `exclude-paths` matches. Here `*` may also cross folders."""
    path = "/".join(parts)
    return any(
        _matches_by_parts(each.split("/"), parts)
        or (fnmatchcase(path, each) and (each[0] == "." or path[0] != "."))
        for each in _alternatives(pattern)
    )


def matches_directory(pattern: str, parts: Sequence[str]) -> bool:
    """Whether an entry of `directories` matches."""
    steps = (each.split("/") if each else [] for each in _alternatives(pattern))
    return any(_matches_by_parts(each, parts) for each in steps)


def _matches_by_parts(steps: Sequence[str], parts: Sequence[str]) -> bool:
    """`*` stays inside one part. `**/` stands for any number of parts, but a last `**` for one."""
    reached = {0}
    for number, step in enumerate(steps, 1):
        if step == "**" and number < len(steps):
            reached = set(range(min(reached), len(parts) + 1)) if reached else reached
        else:
            reached = {n + 1 for n in reached if n < len(parts) and fnmatchcase(parts[n], step)}
    return len(parts) in reached


def _alternatives(pattern: str) -> list[str]:
    """The pattern's spellings with `{a,b}` written out, each without its outer slashes."""
    done: list[str] = []
    pending = [pattern.replace("[^", "[!")]
    while pending and len(done) < _MAX_ALTERNATIVES:
        if found := _BRACES.search(text := pending.pop()):
            pending += [
                text[: found.start()] + w + text[found.end() :] for w in found[1].split(",")
            ]
        else:
            done.append(posixpath.normpath(f"/{text}").strip("/"))
    return done
