"""Bazel's own version, in `.bazelversion`."""

import re
from collections.abc import Iterator

from bzlyard.base.files import decode
from bzlyard.base.findings import split_location
from bzlyard.pins.kinds.interface import Kind
from bzlyard.pins.model import Pin
from bzlyard.pins.sources import Sources

_FILE = ".bazelversion"


def _find(sources: Sources) -> Iterator[Pin]:
    lines = decode(sources.read(_FILE) or b"").split("\n")
    for number, line in enumerate(map(str.strip, lines), 1):
        if line and not line.startswith("#"):
            moves = re.search(r"latest|last_|rolling|\.[x*]$", line) is not None
            yield Pin("bazel", KIND.name, line, f"{_FILE}:{number}", is_branch=moves)
            return


def _rewrite(pin: Pin, new: str, sources: Sources) -> dict[str, bytes]:
    lines = (sources.read(_FILE) or b"").splitlines(keepends=True)
    at = split_location(pin.location)[1] - 1
    lines[at] = lines[at].replace(pin.version.encode(), new.encode(), 1)
    return {_FILE: b"".join(lines)}


KIND: Kind = Kind(
    "bazel",
    find=_find,
    moves_only_when_named=True,
    remote=lambda pin: "https://github.com/bazelbuild/bazel",
    rewrite=_rewrite,
)
