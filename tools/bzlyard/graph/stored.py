"""Packages as the cache holds them: in columns, each decoded when something asks for it.

A small change is answered from the outlines of all packages and the `bulk` of a few. The bulk has
the edges and the attributes, and is not read from the disk until one of them is wanted.
"""

import sys
import zlib
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from itertools import chain, count
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from bzlyard.base.cache import digest
from bzlyard.graph.census import Census, take_census
from bzlyard.graph.label import Label
from bzlyard.graph.model import Package, Target

_Texts = tuple[str, ...]
_ReadBulk = Callable[[str], bytes | memoryview]


class Edges(msgspec.Struct, array_like=True, gc=False):
    """The label and the `outs` of each target of a package, and their `deps` in reverse."""

    labels: list[Label]
    outs: list[tuple[Label, ...]]
    users: dict[Label, list[int]]
    """Indices into `labels`."""


class _Details(NamedTuple):
    kinds: list[str]
    locations: list[str]
    tags: list[_Texts]
    deps: list[list[int]]
    """Indices into the keys of `Edges.users`, so that each label is decoded once."""
    uncertain: list[_Texts]
    macros: list[str]
    definitions: list[str]
    encoded_attrs: list[bytes]


class Columns(msgspec.Struct, array_like=True, gc=False):
    """All of a package but its bulk."""

    outline: Package
    """With no targets."""
    words: str
    """Each kind, tag, rule definition and stand-in of its targets, once."""
    size: int
    """How many targets it has."""
    checksums: bytes
    """The `label_checksum` of each of its targets, and then of their edges and outputs."""
    census: bytes


_EDGES = msgspec.msgpack.Decoder(Edges)
_DETAILS = msgspec.msgpack.Decoder(_Details)
_CENSUS = msgspec.msgpack.Decoder(Census)


def encode_package(package: Package) -> tuple[Columns, bytes]:
    """The columns and the bulk. The outline gets its fingerprint here."""
    encode, targets = msgspec.msgpack.encode, package.targets
    rows = map(msgspec.structs.astuple, targets)
    fields = list(zip(*rows, strict=True)) or [()] * len(Target.__struct_fields__)
    labels, kinds, locations, tags, deps, outs, uncertain, macros, definitions, attrs = fields
    users = _users(deps)
    index_of = dict(zip(users, count())).__getitem__
    indices = [list(map(index_of, some)) for some in deps]
    edges = encode((labels, outs, users))
    details = encode((kinds, locations, tags, indices, uncertain, macros, definitions, attrs))
    bulk = b"".join((len(edges).to_bytes(4), edges, details))
    words = "\n".join(dict.fromkeys(chain(kinds, definitions, *dict.fromkeys(tags + uncertain))))
    checksums = array("I", _checksums(chain(labels, users, *outs)))
    outline = replace(package, targets=())
    outline = replace(outline, fingerprint=digest(encode(outline), bulk))
    census = encode(take_census(targets))
    return Columns(outline, words, len(targets), checksums.tobytes(), census), bulk


def decode_package(columns: Columns, read_bulk: _ReadBulk) -> Package:
    """`read_bulk` is given the package's fingerprint when its edges or targets are first used."""
    return replace(columns.outline, targets=_StoredTargets(columns, read_bulk))


class _StoredTargets(Sequence[Target]):
    __slots__ = ("_details", "_edges", "_read_bulk", "_targets", "columns")

    def __init__(self, columns: Columns, read_bulk: _ReadBulk) -> None:
        self.columns, self._read_bulk = columns, read_bulk
        self._edges: Edges | None = None
        self._details: bytes | memoryview = b""
        self._targets: tuple[Target, ...] | None = None

    def __iter__(self) -> Iterator[Target]:
        return iter(self._decoded())

    def __len__(self) -> int:
        return self.columns.size

    def __getitem__(self, index: Any) -> Any:
        return self._decoded()[index]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and self._decoded() == tuple(other)

    def __repr__(self) -> str:
        return repr(self._decoded())

    def edges(self) -> Edges:
        if self._edges is None:
            bulk = memoryview(self._read_bulk(self.columns.outline.fingerprint))
            end = 4 + int.from_bytes(bulk[:4])
            self._edges, self._details = _EDGES.decode(bulk[4:end]), bulk[end:]
        return self._edges

    def _decoded(self) -> tuple[Target, ...]:
        if self._targets is None:
            edges = self.edges()
            rest, self._details = _DETAILS.decode(self._details), b""
            label_at = list(edges.users).__getitem__
            deps = [tuple(map(label_at, indices)) for indices in rest.deps]
            self._targets = tuple(map(Target, edges.labels, *rest[:3], deps, edges.outs, *rest[4:]))
        return self._targets


def edges_of(package: Package) -> Edges:
    """Cheaper than the targets themselves."""
    if isinstance(targets := package.targets, _StoredTargets):
        return targets.edges()
    users = _users(target.deps for target in targets)
    return Edges([target.label for target in targets], [target.outs for target in targets], users)


def _users(deps: Iterable[Iterable[Label]]) -> dict[Label, list[int]]:
    users = defaultdict(list)
    for index, some in enumerate(deps):
        for dep in some:
            users[dep].append(index)
    return users


def census_of(package: Package) -> Census:
    if isinstance(targets := package.targets, _StoredTargets):
        return _CENSUS.decode(targets.columns.census)
    return take_census(targets)


def label_checksums(package: Package) -> bytes | None:
    """`Columns.checksums`; None if it is not stored, and then `reaches` says nothing either."""
    targets = package.targets
    return targets.columns.checksums if isinstance(targets, _StoredTargets) else None


def label_checksum(label: Label) -> bytes:
    return zlib.crc32(label.encode(errors="surrogateescape")).to_bytes(4, sys.byteorder)


def _checksums(labels: Iterable[Label]) -> Iterator[int]:
    return map(zlib.crc32, map(str.encode, labels))


def may_name(package: Package, label: Label) -> bool:
    """False only if no target has the label as its own, as an edge or as an output."""
    checksums = label_checksums(package)
    return checksums is None or label_checksum(label) in checksums


def targets_among(package: Package, labels: Set[Label]) -> list[Target]:
    """Those of a package's targets that have one of the labels. If none has, nothing is decoded."""
    if (checksums := label_checksums(package)) is not None:
        own = memoryview(checksums).cast("I")[: len(package.targets)]
        if set(own).isdisjoint(_checksums(labels)):
            return []
    return [target for target in package.targets if target.label in labels]


def targets_mentioning(packages: Iterable[Package], *texts: str) -> Iterator[Target]:
    """All targets with a text in their kind, tags, `definition` or `uncertain`, and some others."""
    for package in packages if texts else ():
        targets = package.targets
        words = targets.columns.words if isinstance(targets, _StoredTargets) else None
        if words is None or any(map(words.__contains__, texts)):
            yield from targets
