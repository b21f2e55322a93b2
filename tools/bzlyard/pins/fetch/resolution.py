"""Bazel's minimal version selection: of each module, the highest version that anything asks for."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import msgspec

from bzlyard.base.files import decode
from bzlyard.base.secrets import mask_flag
from bzlyard.graph import syntax
from bzlyard.pins.kinds import kind_of
from bzlyard.pins.model import Pin
from bzlyard.pins.module_versions import newest_first
from bzlyard.pins.upstream.access import Access, Rejected, Unavailable
from bzlyard.pins.upstream.registry import Registries

_LOCKED_FILE = re.compile(r"/modules/([^/]+)/([^/]+)/(MODULE\.bazel|source\.json)$")
_THREADS = 8
_MAX_VERSIONS = 5000

Release = tuple[str, str]
"""A module and a version."""


class _LockFile(msgspec.Struct, rename="camel"):
    registry_file_hashes: dict[str, str | None] = {}


class ModuleLock:
    """What MODULE.bazel.lock says of the registries' files. An unreadable one says nothing."""

    def __init__(self, data: bytes | None) -> None:
        try:
            hashes = msgspec.json.decode(decode(data or b""), type=_LockFile).registry_file_hashes
        except (msgspec.DecodeError, RecursionError):
            hashes = {}
        self._hashes: dict[tuple[str, ...], set[str]] = defaultdict(set)
        for url, checksum in hashes.items():
            if (found := _LOCKED_FILE.search(url)) and checksum and len(checksum) == 64:
                self._hashes[found.groups()].add(checksum)

    def selected(self, asked: Iterable[Release]) -> list[Release]:
        """The versions that Bazel picked, if it saw all that the root asks for now.

        They include what Bazel's own built-in modules ask for, which nothing else tells.
        """
        if not all((*release, "MODULE.bazel") in self._hashes for release in asked):
            return []
        return sorted((key[0], key[1]) for key in self._hashes if key[2] == "source.json")

    def read(self, registries: Registries, release: Release, name: str) -> bytes:
        """A registry's file. Raises Rejected if it differs from the one that was locked."""
        url, data = registries.document(*release, name)
        locked = self._hashes.get((*release, name))
        if locked and hashlib.sha256(data).hexdigest() not in locked:
            raise Rejected(f"{mask_flag(url)} does not have the sha256 in MODULE.bazel.lock")
        return data


class RootModule(NamedTuple):
    """What the root module says."""

    asked: list[Release]
    overrides: dict[str, Pin]
    """By module."""
    name: str


def select_versions(
    access: Access, root: RootModule, lock: ModuleLock, module_file: Callable[[Pin], bytes | None]
) -> dict[str, str]:
    """The version of each registry module. `module_file` reads that of any other module.

    Raises Unavailable.
    """

    def overridden(release: Release) -> Release:
        pin = root.overrides.get(release[0])
        if pin is None:
            return release
        return release[0], (pin.version or release[1]) if kind_of(pin).version_index else ""

    def read(release: Release) -> bytes | None:
        pin = root.overrides.get(release[0])
        registries = Registries(access, pin.urls if pin else ())
        return lock.read(registries, release, "MODULE.bazel") if release[1] else None

    seen: set[Release] = set()
    floors: set[Release] = set()
    asked = [release for release in map(overridden, root.asked) if release[1]]
    fresh = {*map(overridden, (*root.asked, *lock.selected(asked)))}
    with ThreadPoolExecutor(_THREADS) as pool:
        while batch := sorted(r for r in fresh - seen if r[0] != root.name):
            if len(seen := seen | {*batch}) > _MAX_VERSIONS:
                raise Unavailable(f"resolution passes the limit of {_MAX_VERSIONS} module versions")
            fresh = set()
            for (module, version), data in zip(batch, pool.map(read, batch), strict=True):
                if not version and module in root.overrides:
                    data = module_file(root.overrides[module])
                for release, is_floor in _requirements(f"{module}@{version}", data or b""):
                    (floors if is_floor else fresh).add(overridden(release))
            present = {module for module, _ in seen | fresh}
            fresh |= {release for release in floors if release[0] in present}
    versions = defaultdict(list)
    for module, version in seen:
        versions[module].append(version)
    return {m: best[0] for m in sorted(versions) if (best := newest_first(versions[m]))}


def _requirements(shown: str, data: bytes) -> Iterable[tuple[Release, bool]]:
    """Each `bazel_dep`, and whether it only sets a floor for a module that others bring."""
    tree = syntax.parse(f"{shown}/MODULE.bazel", decode(data))
    for function, _, given in syntax.literal_calls(tree):
        if function == "bazel_dep" and "name" in given and not given.get("dev_dependency"):
            release = str(given["name"]), str(given.get("version", ""))
            yield release, given.get("repo_name", "") is None
