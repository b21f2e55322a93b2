"""Reads the interpreter's reports of errors."""

import re
from collections.abc import Mapping

from bzlyard.base.errors import UserError
from bzlyard.graph.static.eval.host import user_frames

BUILT_INS = "@bazel_tools//:builtins%"
"""How the reason starts for a value of Bazel's own that is not known here."""

_MAX_MESSAGE = 1000
# Bazel's modules for rule authors have more members than the prelude lists.
_BUILT_IN_MODULE = re.compile(r"\w+_common\w*|py_internal|testing|config")
_MISSING_PARAMETER = re.compile(r"extra named parameter.* for call to <(?!prelude>)")
_MISSING_MEMBER = re.compile(r"type `(?:struct|function)` has no attribute `(\w+)`")


class StarlarkFailure(UserError):
    """An error at run time. `frames` are the places in users' files, outermost first."""

    def __init__(self, report: str, path: str, message: str = "") -> None:
        trace, _, rest = f"\n{report}".partition("\nerror: ")
        cause, place, *_ = [*re.split(r"\n *--> ", rest or report, maxsplit=1), ""]
        self.frames = [location for location, _ in user_frames(trace)]
        if place and not place.startswith("<"):
            self.frames.append(place.partition("\n")[0].rpartition(":")[0])
        cause = re.sub(r"^(ValueError|TypeError): |, expected one of .*", "", cause.strip())
        message = message or re.sub("^Parse error", "syntax error", cause) or "evaluation failed"
        if len(set(self.frames)) > 1:
            message += f" (called from {self.frames[0]})"
        super().__init__(message[:_MAX_MESSAGE], self.frames[-1] if self.frames else f"{path}:1")

    @property
    def paths(self) -> set[str]:
        return {frame.rpartition(":")[0] for frame in self.frames}

    @property
    def may_concern_sets(self) -> bool:
        """Sets are dicts here, and only a file that is known to use them can treat them as sets."""
        return "dict" in self.message or self.message.startswith(("Missing", "Found"))

    def incomplete_symbols(self, line: str, modelled: Mapping[str, str]) -> list[str]:
        """The built-in or modelled symbol on the failed line that lacks a member or a parameter.

        `modelled` has the full name of each symbol that the file loads from an absent repository.
        """
        if missing := _MISSING_MEMBER.search(self.message):
            uses = re.findall(rf"(?<![\w.])(\w+)((?:\.\w+)*?\.{missing[1]})\b", line)
        elif _MISSING_PARAMETER.search(self.message):
            uses = re.findall(r"(?<![\w.])(\w+)((?:\.\w+)*)\(", line)
        else:
            return []
        return [
            (modelled.get(name) or BUILT_INS + name) + members
            for name, members in uses
            if name in modelled or _BUILT_IN_MODULE.fullmatch(name)
        ][:1]
