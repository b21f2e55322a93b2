"""The flags of .bazelrc that bear on what a source can import."""

from pathlib import Path

from bzlyard.bazel.flags import values
from bzlyard.bazel.rc import Reader, read_rc
from bzlyard.deps.languages.interface import RcValues
from bzlyard.deps.languages.registry import LANGUAGES

_BUILD_COMMANDS = ("always", "common", "build")


def read_rc_values(root: Path, read: Reader | None = None) -> dict[str, RcValues]:
    """The values of each language's `rc_flags`. They are the same on every machine."""
    options = read_rc(root, read).options
    possible = [option.text for option in options]
    always = [
        option.text
        for option in options
        if option.command in _BUILD_COMMANDS and not option.config and not option.conditions
    ]
    return {
        name: RcValues(" ".join(values(always, name)), " ".join(values(possible, name)))
        for language in LANGUAGES.values()
        for name in language.rc_flags
    }
