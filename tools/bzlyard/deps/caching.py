"""What one survey of a checkout leaves for the next."""

import sys
from functools import cached_property
from pathlib import Path

import msgspec

from bzlyard.base.cache import Cache, code_digest, digest
from bzlyard.deps.analysis.sources import stamp_of
from bzlyard.deps.model import Offer, Site
from bzlyard.graph.label import Label

SITES = msgspec.msgpack.Decoder(list[Site])


class Offers(msgspec.Struct, array_like=True, gc=False):
    consulted: dict[str, str]
    """The fingerprints of the packages that were read, its own among them."""
    offers: dict[Label, Offer]
    foreign: list[Label]
    """Its edges into other repositories."""


class Verdict(msgspec.Struct, array_like=True, gc=False):
    fingerprint: str
    frame: str
    consulted: dict[str, str]
    glanced: dict[str, str]
    """As `consulted`, for the packages that only entangled calls read."""
    stamps: dict[str, int]
    names: str
    """The last part of each key that was looked up, a line each."""
    sites: bytes
    scans: bytes


class State(msgspec.Struct, array_like=True):
    offers: dict[str, Offers] = {}
    verdicts: dict[str, Verdict] = {}
    basis: str = ""
    """A digest of what bears on every verdict."""


class Store:
    """Serves one survey."""

    def __init__(self, root: Path) -> None:
        self._root = str(root)
        code = code_digest()
        self.key = digest(sys.version, code, self._root)
        self._cache = Cache("deps", State)
        self._edited: dict[str, set[str]] = {}
        self._sites: dict[bytes, list[Site]] = {}

    @cached_property
    def state(self) -> State:
        return self._cache.get(self.key) or State()

    def edited(self, package: str) -> set[str]:
        """The files that a stored verdict read, and that have changed since."""
        if package not in self._edited:
            stamps = self.state.verdicts[package].stamps.items()
            self._edited[package] = {p for p, stamp in stamps if stamp_of(self._root, p) != stamp}
        return self._edited[package]

    def sites(self, encoded: bytes) -> list[Site]:
        """Decodes a verdict's sites, which the caller must leave as they are."""
        if encoded not in self._sites:
            self._sites[encoded] = SITES.decode(encoded)
        return self._sites[encoded]

    def put(self, new: State) -> None:
        self._cache.put(self.key, new)
        self._cache.prune()
