"""What one survey of a checkout leaves for the next."""

import os
import sys
from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import TypeVar

import msgspec

from bzlyard.base.cache import Cache, code_digest, digest
from bzlyard.deps.analysis.sources import stamp_of
from bzlyard.deps.model import Offer, Site
from bzlyard.graph.label import Label

T = TypeVar("T")

_MAX_RECENT = 20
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
    token: bytes = b""
    """Tells this stored state from any other."""


class Store:
    """Serves one survey. The few packages that small edits change are written on their own."""

    def __init__(self, root: Path) -> None:
        self._root = str(root)
        code = code_digest()
        self.key = digest(sys.version, code, self._root)
        self._cache = Cache("deps", State)
        self._edited: dict[str, set[str]] = {}
        self._sites: dict[bytes, list[Site]] = {}

    @cached_property
    def state(self) -> State:
        whole, recent = self._whole, self._cache.get(f"{self.key}-recent")
        if recent is None or recent.token != whole.token:
            return whole
        return State(whole.offers | recent.offers, whole.verdicts | recent.verdicts, whole.basis)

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

    def read_ahead(self) -> Iterator[object]:
        """Does, in small steps, what the survey would otherwise do once the graph is loaded."""
        yield from map(self.edited, self.state.verdicts)
        yield from (self.sites(verdict.sites) for verdict in self.state.verdicts.values())

    def put(self, new: State) -> None:
        whole = self._whole
        offers, verdicts = _since(whole.offers, new.offers), _since(whole.verdicts, new.verdicts)
        is_alike = new.basis == whole.basis and new.offers.keys() == whole.offers.keys()
        if is_alike and len(offers.keys() | verdicts.keys()) <= _MAX_RECENT:
            self._cache.put(f"{self.key}-recent", State(offers, verdicts, token=whole.token))
        else:
            self._cache.put(self.key, msgspec.structs.replace(new, token=os.urandom(16)))
        self._cache.prune()

    @cached_property
    def _whole(self) -> State:
        return self._cache.get(self.key) or State()


def _since(old: Mapping[str, T], new: Mapping[str, T]) -> dict[str, T]:
    return {name: value for name, value in new.items() if value is not old.get(name)}
