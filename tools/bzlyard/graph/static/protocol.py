"""What the loader and its child processes say to each other: length-prefixed MessagePack."""

from fnmatch import fnmatchcase
from typing import Any

import msgspec

from bzlyard.graph.model import Externals, LoadError

EXTERNALS = ""
"""The job that evaluates WORKSPACE and MODULE.bazel. Every other job is a package's name."""


class LoaderSettings(msgspec.Struct, frozen=True):
    """All of the configuration that can change a result."""

    profile: dict[str, Any]
    symbols: dict[str, dict[str, Any]]
    mapped: dict[str, str]
    read_fetched: bool
    seconds: float
    memory_mib: int

    def constants(self, label: str) -> dict[str, Any]:
        """The values that the profile gives the symbols of a file of an absent repository."""
        found: dict[str, Any] = {}
        for pattern, table in self.symbols.items():
            if fnmatchcase(label, pattern if "//" in pattern else f"{pattern}//*"):
                found.update(table)
        return found

    def stamp(self, key: str) -> str:
        """The present value behind a `setting_key` or a `constants_key`."""
        name = key[2:]
        value = self.profile.get(name) if key == setting_key(name) else self.constants(name)
        return msgspec.json.encode(value).decode()


def setting_key(name: str) -> str:
    """Stands among a result's inputs for one setting of the profile. No path has a NUL."""
    return f"\0s{name}"


def constants_key(label: str) -> str:
    """As `setting_key`, for the profile's constants of one file."""
    return f"\0c{label}"


class Setup(msgspec.Struct, tag=True):
    root: str
    overlay: dict[str, bytes | None]
    settings: LoaderSettings


class Layout(msgspec.Struct, tag=True):
    """Where repositories lie; sent before the first package."""

    externals: Externals
    fetched: dict[str, str]
    modules: list[str]
    """Those of `fetched` that are modules, whose MODULE.bazel tells how they spell the others."""


class Profile(msgspec.Struct, tag=True):
    """Replaces these two of the `LoaderSettings`."""

    profile: dict[str, Any]
    symbols: dict[str, dict[str, Any]]


class LoadRequest(msgspec.Struct, tag=True):
    """With `trace`, the child names each top-level statement before it runs it."""

    name: str
    trace: bool = False
    hurry: bool = False
    """Another job has been killed for its time, so this one may be silent only briefly."""


class Fatal(msgspec.Struct, tag=True):
    """A .bzl, WORKSPACE or MODULE.bazel file that kills a child, so that it is tried only once."""

    path: str
    error: LoadError


class LoadResult(msgspec.Struct, tag=True):
    """Encoded Externals or `stored.Columns`, and the stamps of all that they were made from."""

    inputs: dict[str, str]
    value: msgspec.Raw
    bulk: bytes = b""
    cacheable: bool = True


class Progress(msgspec.Struct, tag=True):
    location: str


Request = Setup | Layout | Profile | LoadRequest | Fatal
Reply = LoadResult | Progress


def frame(message: Request | Reply) -> bytes:
    data = msgspec.msgpack.encode(message)
    return len(data).to_bytes(4) + data
