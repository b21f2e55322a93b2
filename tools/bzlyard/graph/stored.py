"""Packages as the cache holds them. Their targets, which are most of the bytes, stay encoded
until something asks for them, so a small change is answered without decoding the whole graph."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import msgspec

from bzlyard.graph.model import Package, Target

_TARGETS = msgspec.msgpack.Decoder(tuple[Target, ...])
_OUTLINES: msgspec.msgpack.Decoder[Any] = msgspec.msgpack.Decoder(
    msgspec.defstruct(
        "Outline",
        [
            (field.name, msgspec.Raw if field.name == "targets" else field.type)
            for field in msgspec.structs.fields(Package)
        ],
        array_like=True,
    )
)


class StoredTargets(Sequence[Target]):
    """The targets of one package, decoded on first use."""

    __slots__ = ("_decoded", "data")

    def __init__(self, data: bytes) -> None:
        self.data = data
        self._decoded: tuple[Target, ...] | None = None

    def __iter__(self) -> Iterator[Target]:
        return iter(self._targets())

    def __len__(self) -> int:
        return len(self._targets())

    def __getitem__(self, index: Any) -> Any:
        return self._targets()[index]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and self._targets() == tuple(other)

    def __repr__(self) -> str:
        return repr(self._targets())

    def _targets(self) -> tuple[Target, ...]:
        if self._decoded is None:
            self._decoded = _TARGETS.decode(self.data)
            self.data = b""
        return self._decoded


def decode_package(data: bytes) -> Package:
    outline = _OUTLINES.decode(data)
    outline.targets = StoredTargets(bytes(outline.targets))
    return Package(*msgspec.structs.astuple(outline))


def encoded_targets(package: Package) -> bytes:
    """Bytes in which every label, tag and name of the package's targets stands as UTF-8.

    Empty once the targets are decoded, and so cheap to look at.
    """
    return package.targets.data if isinstance(package.targets, StoredTargets) else b""


def targets_mentioning(packages: Iterable[Package], *texts: str) -> Iterator[Target]:
    """All the targets that hold one of the texts in any field, and some that do not."""
    needles = [text.encode() for text in texts]
    for package in packages if needles else ():
        data = encoded_targets(package)
        if not data or any(needle in data for needle in needles):
            yield from package.targets
