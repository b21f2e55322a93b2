"""Transitive dependencies, as sets of targets held in the bits of an integer."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, reduce
from itertools import chain, filterfalse, islice, repeat
from operator import or_
from typing import Any

import msgspec

from bzlyard.deps.languages.registry import LANGUAGES
from bzlyard.deps.sources import strings
from bzlyard.graph import selects
from bzlyard.graph.label import Label
from bzlyard.graph.model import Graph
from bzlyard.graph.walks import strong_components

_LINK_ATTRIBUTES = sorted(
    {"actual", "build_setting_default"}.union(*(k.link_attributes for k in LANGUAGES.values()))
)
_PRIVATE_ATTRIBUTES = {name for each in LANGUAGES.values() for name in each.private_attributes}
_LINKS = msgspec.json.Decoder(
    msgspec.defstruct("Links", [(name, Any, None) for name in _LINK_ATTRIBUTES], gc=False)
)


class _Masks(dict[Label, int]):
    def of(self, labels: Iterable[Label]) -> int:
        """The union over some labels."""
        return reduce(or_, map(self.__getitem__, labels), 0)


class Bits(_Masks):
    """Gives each label a bit of its own."""

    def __init__(self) -> None:
        self._labels: list[Label] = []

    def __missing__(self, label: Label) -> int:
        self[label] = bit = 1 << len(self)
        return bit

    def labels(self, mask: int) -> Iterator[Label]:
        """The labels whose bits are set."""
        if len(self._labels) < len(self):
            self._labels += islice(self, len(self._labels), None)
        digits, place = f"{mask:b}"[::-1], -1
        while (place := digits.find("1", place + 1)) >= 0:
            yield self._labels[place]


class Closure(_Masks):
    """What each target reaches along some kind of edge, itself included.

    `select` can make a cycle in a graph that Bazel accepts; all of its targets reach the same.
    """

    def __init__(
        self, bit_of: Callable[[Label], int], edges: Callable[[Label], Sequence[Label]]
    ) -> None:
        self._bit_of, self._edges = bit_of, edges

    def __missing__(self, start: Label) -> int:
        edges: dict[Label, Sequence[Label]] = {}

        def unvisited(label: Label) -> Iterator[Label]:
            edges[label] = found = self._edges(label)
            return filterfalse(self.__contains__, found)

        for component in strong_components([start], unvisited):
            mask = 0
            for label in component:
                mask |= reduce(or_, map(self.get, edges[label], repeat(0)), self._bit_of(label))
            for label in component:
                self[label] = mask
        return self[start]


class Links:
    """The edges along which code is compiled and linked, and what they reach."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._values: dict[Label, list[tuple[str, Any]]] = {}
        self.bits = Bits()

    @cached_property
    def in_some_build(self) -> Closure:
        return self.closure(self.possible)

    @cached_property
    def in_every_build(self) -> Closure:
        return self.closure(self.certain)

    @cached_property
    def by_any_edge(self) -> Closure:
        """Follows tools, data and the makers of generated files too, as Bazel does for a cycle."""
        return self.closure(self.all_edges)

    def closure(self, edges: Callable[[Label], Sequence[Label]]) -> Closure:
        return Closure(self.bits.__getitem__, edges)

    def possible(self, label: Label) -> list[Label]:
        """A target's links in any configuration."""
        values = self._of(label)
        if len(values) == 1:
            return strings(values[0][1])
        return list(chain.from_iterable(strings(value) for _, value in values))

    def certain(self, label: Label) -> list[Label]:
        """Its links in every configuration."""
        return [edge for _, value in self._of(label) for edge in strings(selects.always(value))]

    def private(self, label: Label) -> list[Label]:
        """Its links that give its users nothing to import."""
        values = (value for name, value in self._of(label) if name in _PRIVATE_ATTRIBUTES)
        return [edge for value in values for edge in strings(value)]

    def all_edges(self, label: Label) -> Sequence[Label]:
        if target := self._graph.targets.get(label):
            return target.deps
        maker = self._graph.generated.get(label)
        return (maker,) if maker else ()

    def _of(self, label: Label) -> list[tuple[str, Any]]:
        if label not in self._values:
            target = self._graph.targets.get(label)
            links = msgspec.structs.astuple(_LINKS.decode(target.encoded_attrs)) if target else ()
            self._values[label] = [p for p in zip(_LINK_ATTRIBUTES, links, strict=False) if p[1]]
        return self._values[label]
