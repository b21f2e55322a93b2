"""Packages as the cache holds them: in columns, each decoded when something asks for it.

A small change is answered from the outlines and the edges of a few packages. The `bulk`, which has
the attributes, is not even read from the disk until a package's targets are wanted.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from bzlyard.base.cache import digest
from bzlyard.graph.census import Census, take_census
from bzlyard.graph.label import Label
from bzlyard.graph.model import Package, Target

_Texts = tuple[str, ...]


class Edges(NamedTuple):
    """The label, the `deps` and the `outs` of each target of a package."""

    labels: Sequence[Label]
    deps: Sequence[tuple[Label, ...]]
    outs: Sequence[tuple[Label, ...]]


class _EncodedEdges(msgspec.Struct, array_like=True, gc=False):
    """A macro's targets have most of their edges in common, so each label stands here once."""

    labels: list[Label]
    used: list[Label]
    deps: list[list[int]]
    """Indices into `used`."""
    outs: list[tuple[Label, ...]]


class _Bulk(NamedTuple):
    kinds: list[str]
    locations: list[str]
    tags: list[_Texts]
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
    edges: bytes
    census: bytes


_EDGES = msgspec.msgpack.Decoder(_EncodedEdges)
_BULK = msgspec.msgpack.Decoder(_Bulk)
_CENSUS = msgspec.msgpack.Decoder(Census)


def encode_package(package: Package) -> tuple[Columns, bytes]:
    """The columns and the bulk. The outline gets its fingerprint here."""
    encode, targets = msgspec.msgpack.encode, package.targets
    rows = [msgspec.structs.astuple(target) for target in targets]
    fields = list(zip(*rows, strict=True)) or [()] * len(Target.__struct_fields__)
    labels, kinds, locations, tags, deps, outs, uncertain, macros, definitions, attrs = fields
    used = {label: index for index, label in enumerate(dict.fromkeys(chain(*deps)))}
    edges = encode((labels, list(used), [list(map(used.__getitem__, d)) for d in deps], outs))
    bulk = encode((kinds, locations, tags, uncertain, macros, definitions, attrs))
    words = "\n".join(dict.fromkeys(chain(kinds, definitions, *tags, *uncertain)))
    outline = replace(package, targets=())
    outline = replace(outline, fingerprint=digest(encode(outline), edges, bulk))
    return Columns(outline, words, edges, encode(take_census(targets))), bulk


def decode_package(columns: Columns, read_bulk: Callable[[str], bytes]) -> Package:
    """`read_bulk` is given the package's fingerprint when its targets are first used."""
    return replace(columns.outline, targets=_StoredTargets(columns, read_bulk))


class _StoredTargets(Sequence[Target]):
    __slots__ = ("_edges", "_read_bulk", "_targets", "columns")

    def __init__(self, columns: Columns, read_bulk: Callable[[str], bytes]) -> None:
        self.columns, self._read_bulk = columns, read_bulk
        self._edges: Edges | None = None
        self._targets: tuple[Target, ...] | None = None

    def __iter__(self) -> Iterator[Target]:
        return iter(self._decoded())

    def __len__(self) -> int:
        return len(self.edges().labels)

    def __getitem__(self, index: Any) -> Any:
        return self._decoded()[index]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and self._decoded() == tuple(other)

    def __repr__(self) -> str:
        return repr(self._decoded())

    def edges(self) -> Edges:
        if self._edges is None:
            edges = _EDGES.decode(self.columns.edges)
            label_at = edges.used.__getitem__
            deps = [tuple(map(label_at, indices)) for indices in edges.deps]
            self._edges = Edges(edges.labels, deps, edges.outs)
        return self._edges

    def _decoded(self) -> tuple[Target, ...]:
        if self._targets is None:
            labels, deps, outs = self.edges()
            bulk = _BULK.decode(self._read_bulk(self.columns.outline.fingerprint))
            self._targets = tuple(map(Target, labels, *bulk[:3], deps, outs, *bulk[3:]))
        return self._targets


def edges_of(package: Package) -> Edges:
    """Cheaper than the targets themselves."""
    if isinstance(targets := package.targets, _StoredTargets):
        return targets.edges()
    return Edges([t.label for t in targets], [t.deps for t in targets], [t.outs for t in targets])


def census_of(package: Package) -> Census:
    if isinstance(targets := package.targets, _StoredTargets):
        return _CENSUS.decode(targets.columns.census)
    return take_census(targets)


def is_stored(package: Package) -> bool:
    """Whether `reaches` and `may_name` can rule anything out."""
    return isinstance(package.targets, _StoredTargets)


def may_name(package: Package, label: Label) -> bool:
    """False only if no target has the label as its own, as an edge or as an output."""
    if not isinstance(targets := package.targets, _StoredTargets):
        return True
    return label.encode(errors="surrogateescape") in targets.columns.edges


def targets_mentioning(packages: Iterable[Package], *texts: str) -> Iterator[Target]:
    """All targets with a text in their kind, tags, `definition` or `uncertain`, and some others."""
    for package in packages if texts else ():
        targets = package.targets
        words = targets.columns.words if isinstance(targets, _StoredTargets) else None
        if words is None or any(map(words.__contains__, texts)):
            yield from targets
