"""Packages as the cache holds them: in columns, each decoded when something asks for it.

A small change is answered from the outlines and the edges of a few packages. The `bulk`, which has
the attributes, is not even read from the disk until a package's targets are wanted.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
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


class _Bulk(NamedTuple):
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
    edges: bytes
    census: bytes


_EDGES = msgspec.msgpack.Decoder(Edges)
_BULK = msgspec.msgpack.Decoder(_Bulk)
_CENSUS = msgspec.msgpack.Decoder(Census)


def encode_package(package: Package) -> tuple[Columns, bytes]:
    """The columns and the bulk. The outline gets its fingerprint here."""
    encode, targets = msgspec.msgpack.encode, package.targets
    rows = [msgspec.structs.astuple(target) for target in targets]
    fields = list(zip(*rows, strict=True)) or [()] * len(Target.__struct_fields__)
    labels, kinds, locations, tags, deps, outs, uncertain, macros, definitions, attrs = fields
    users = _users(deps)
    index_of = dict(zip(users, count())).__getitem__
    indices = [list(map(index_of, some)) for some in deps]
    edges = encode((labels, outs, users))
    bulk = encode((kinds, locations, tags, indices, uncertain, macros, definitions, attrs))
    words = "\n".join(dict.fromkeys(chain(kinds, definitions, *tags, *uncertain)))
    outline = replace(package, targets=())
    outline = replace(outline, fingerprint=digest(encode(outline), edges, bulk))
    return Columns(outline, words, edges, encode(take_census(targets))), bulk


def decode_package(columns: Columns, read_bulk: _ReadBulk) -> Package:
    """`read_bulk` is given the package's fingerprint when its targets are first used."""
    return replace(columns.outline, targets=_StoredTargets(columns, read_bulk))


class _StoredTargets(Sequence[Target]):
    __slots__ = ("_edges", "_read_bulk", "_targets", "columns")

    def __init__(self, columns: Columns, read_bulk: _ReadBulk) -> None:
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
            self._edges = _EDGES.decode(self.columns.edges)
        return self._edges

    def _decoded(self) -> tuple[Target, ...]:
        if self._targets is None:
            edges = self.edges()
            bulk = _BULK.decode(self._read_bulk(self.columns.outline.fingerprint))
            label_at = list(edges.users).__getitem__
            deps = [tuple(map(label_at, indices)) for indices in bulk.deps]
            self._targets = tuple(map(Target, edges.labels, *bulk[:3], deps, edges.outs, *bulk[4:]))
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
