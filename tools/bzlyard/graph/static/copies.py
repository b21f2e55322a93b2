"""Where `bzlyard fetch` keeps copies of pinned repositories, and how a load finds them.

A copy's folder is named by its pin, so a copy is never stale: after a bump there is none, until the
next fetch. A module's version depends on all the other modules, so a fetch records what resolution
picked, under a key for all of them. It records in the same way the pins that it found in the macros
of fetched repositories.
"""

import contextlib
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import msgspec

from bzlyard.base.cache import Cache, cache_directory
from bzlyard.graph.model import Externals
from bzlyard.graph.static.pin_keys import PinKeys, is_module

_STORE = "repositories-1"


class Copy(NamedTuple):
    """`pin` is the key of the repository's own declarations."""

    folder: str
    pin: str
    is_module: bool = False
    is_from_bazel: bool = False
    repo_mapping: Mapping[str, str] = {}
    """Only where the declaration is not the checkout's own."""


class Inherited(msgspec.Struct):
    """The copy of a repository that another one's macro or extension declares."""

    folder: str
    repo_mapping: dict[str, str]


class ResolvedModules(msgspec.Struct):
    """What a fetch learnt of a workspace's modules."""

    versions: dict[str, str] = {}
    folders: dict[str, str] = {}
    """By the root's name for a module, the name of its copy."""
    lock: str = ""
    """A digest of what MODULE.bazel.lock had selected."""


def store_directory() -> Path:
    return cache_directory() / _STORE


def resolutions() -> Cache[ResolvedModules]:
    """By `PinKeys.resolution`."""
    return Cache(f"{_STORE}/resolutions", ResolvedModules)


def inheritances() -> Cache[dict[str, Inherited]]:
    """By `PinKeys.everything`, and then by the root's name for a repository."""
    return Cache(f"{_STORE}/inherited", dict[str, Inherited])


def folder_name(repository: str, key: str) -> str:
    return f"{_plain(repository)}@{key}"


def fetched_copies(externals: Externals, keys: PinKeys) -> dict[str, Copy]:
    """The copies of what `externals` pins, by the root's name for each repository."""
    store, present = store_directory(), set()
    with contextlib.suppress(OSError):
        present = set(os.listdir(store))
    if not present:
        return {}
    found = {}
    if "module" in externals.systems and (known := resolutions().get(keys.resolution())):
        found = {
            name: Copy(str(store / folder), keys.own(name), is_module=True)
            for name, folder in known.folders.items()
            if folder in present and all(map(is_module, keys.declarations(name)))
        }
    stems = {folder.partition("@")[0] for folder in present}
    for name in sorted({r.name for r in externals.declared if _plain(r.name) in stems} - {*found}):
        if (folder := folder_name(name, pin := keys.own(name))) in present:
            found[name] = Copy(str(store / folder), pin, is_module(keys.declarations(name)[0]))
    known_inherited = inheritances().get(keys.everything()) if "inherited" in present else None
    for name, its in (known_inherited or {}).items():
        if its.folder in present:
            copy = Copy(str(store / its.folder), keys.own(name), repo_mapping=its.repo_mapping)
            found.setdefault(name, copy)
    return {
        name: copy._replace(folder=os.path.realpath(copy.folder)) for name, copy in found.items()
    }


def _plain(repository: str) -> str:
    return re.sub(r"[^\w-]", "_", repository[:100], flags=re.ASCII)
