"""The modules that each Python rule gives its users."""

import re
from collections.abc import Iterator, Sequence

from bzlyard.deps.languages import proto
from bzlyard.deps.model import Attrs, Provides
from bzlyard.deps.sources import Expander, beneath, respellings, strings
from bzlyard.graph.label import Label, path_of
from bzlyard.graph.model import Target

NAME = "python"

_MODULE = re.compile(r"(.*?)(?:(?:^|/)__init__)?\.(?:pyi?|pyd|(?:[\w-]+\.)?so)")
# The interpreter or the test runner finds these with no import.
_FOUND_BY_NAME = ("conftest", "sitecustomize", "usercustomize", "__main__")


def library(target: Target, attrs: Attrs, expander: Expander) -> Provides:
    (keys, rules), roots = modules_of(attrs, expander), roots_of(target, attrs)
    is_library = target.kind == "py_library"
    is_found_by_name = any(key.rpartition("/")[2] in _FOUND_BY_NAME for key in keys)
    has_sources = bool(strings(attrs.get("srcs")))
    return Provides(
        NAME,
        tuple(keys),
        spellings_of(keys, roots),
        roots=roots,
        forwards=tuple(rules if has_sources else strings(attrs.get("deps"))),
        side_effects=tuple(k for k in strings(attrs.get("data")) if not key_of(path_of(k))),
        keep=is_found_by_name or not is_library or not has_sources,
        acts_when_linked=is_found_by_name and is_library,
        proposable=is_library,
    )


def generated(target: Target, attrs: Attrs, expander: Expander) -> Provides:
    is_grpc = target.kind == "py_grpc_library"
    schemas = strings(attrs.get("srcs" if is_grpc else "deps"))
    stems, opaque = proto.generated_stems(schemas, expander)
    keys = tuple(stem.replace("-", "_") + ("_pb2_grpc" if is_grpc else "_pb2") for stem in stems)
    return Provides(NAME, keys, schemas=tuple(schemas), opaque=opaque)


def key_of(path: str) -> str:
    """A module's path without its ending; empty for a file that is no module."""
    found = _MODULE.fullmatch(path)
    return found[1] if found else ""


def modules_of(attrs: Attrs, expander: Expander) -> tuple[list[str], list[Label]]:
    """The modules of a target, and the rules that stand among its sources."""
    files, rules = expander.files(attrs.get("srcs"))
    paths = [file.key for file in files]
    for attribute in ("pyi_srcs", "data"):
        if attribute in attrs:
            paths += [file.key for file in expander.files(attrs[attribute]).known]
            # An extension module is a rule that is named after its file.
            paths += [path_of(label) for label in strings(attrs[attribute])]
    return list(dict.fromkeys(filter(None, map(key_of, paths)))), rules


def roots_of(target: Target, attrs: Attrs) -> tuple[str, ...]:
    return tuple(beneath(path_of(target.package), f) for f in strings(attrs.get("imports")))


def spellings_of(keys: Sequence[str], roots: Sequence[str]) -> dict[str, str]:
    return {name: key for root in roots for name, key in respellings(keys, root).items()}


def parents_of(key: str) -> Iterator[str]:
    """The packages above a module, nearest first."""
    while key := key.rpartition("/")[0]:
        yield key
