"""What a compiler's command line says about includes."""

import re
from functools import lru_cache
from typing import NamedTuple

ATTRIBUTES = ("copts", "cxxopts", "conlyopts")
RC_FLAGS = (
    *("copt", "cxxopt", "conlyopt", "per_file_copt"),
    *("host_copt", "host_cxxopt", "host_conlyopt", "host_per_file_copt"),
)

# `--per_file_copt` puts its options after an `@`, with commas between them.
_SEARCH = re.compile(r"(?:^|[ @,])(?:-I|/I|-iquote|-isystem|-idirafter)[ ,]?([^\s,]+)")
_FORCED = re.compile(r"(?:^|[ @,])(?:-include|-imacros|/FI)[ ,]?([^\s,]+)")
_DEFINE = re.compile(r"(?:^|[ @,])-D ?([^\s,]+)")
_OUTPUT_TREE = re.compile(r"^(?:\$\((?:GEN|BIN)DIR\)/?)?(?:external/[^/]+/?)?")


class CompilerOptions(NamedTuple):
    folders: tuple[str, ...]
    """The search paths, from the top of their repository."""
    forced: tuple[str, ...]
    """The headers that are included before any source."""
    defines: tuple[str, ...]


@lru_cache(maxsize=256)
def parse_options(*texts: str) -> CompilerOptions:
    """Reads options that are joined by spaces. A folder of the machine is no target's."""
    text = " ".join(texts)
    folders = tuple(in_repository(f) for f in _SEARCH.findall(text) if not f.startswith("/"))
    return CompilerOptions(folders, tuple(_FORCED.findall(text)), tuple(_DEFINE.findall(text)))


def in_repository(path: str) -> str:
    """A path from the execution root, as a path from the top of its repository."""
    return _OUTPUT_TREE.sub("", path)
