"""The macros whose definitions are not in the checkout, so that they may expand to anything."""

import re
from collections.abc import Container

from bzlyard.trace.sources.tokens import without_literals

_CALL = re.compile(r"\b([A-Z][A-Z\d_]{2,})(?= ?\()|(?<=[;{}] )([A-Z][A-Z\d_]{2,})(?= ?;)")
# Checks, logging and error handling do their work where they stand, and annotations do none.
_ORDINARY = re.compile(
    r"(?:^|_)(?:[DQP]?CHECK|D?[VP]?LOG|ASSERT|EXPECT|RETURN|ASSIGN|DEBUG|LDBG|PREDICT|(?:UN)?LIKELY"
    r"|UNREACHABLE|FALLTHROUGH|DIE|FAIL|FAILURE|SUCCEED|SKIP|SCOPED|U?INT\d+"
    r"|GUARDED|LOCKS|DEPRECATED)(?:_|$)"
)


def unknown_macros(code: str, known: Container[str]) -> dict[str, str]:
    """Each statement from the call of such a macro on, with the macro's name."""
    bare = without_literals(code)
    calls = ((found.start(), found[0]) for found in _CALL.finditer(bare))
    return {
        bare[start : bare.find(";", start)]: name
        for start, name in calls
        if name not in known and not _ORDINARY.search(name)
    }
