"""Transitive dependencies, as sets of targets held in the bits of an integer."""

from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from itertools import chain
from operator import or_
from typing import Any

import msgspec

from bzlyard.deps.analysis.sources import strings
from bzlyard.graph import selects
from bzlyard.graph.label import Label
from bzlyard.graph.model import Graph


class _Masks(dict[Label, int]):
    def of(self, labels: Iterable[Label]) -> int:
        """The union over some labels."""
        return reduce(or_, map(self.__getitem__, labels), 0)


class Bits(_Masks):
    """Gives each label a bit of its own."""

    def __missing__(self, label: Label) -> int:
        self[label] = bit = 1 << len(self)
        return bit


class Reach(_Masks):
    """What each target reaches along some kind of edge, itself included."""

    def __init__(self, bits: Bits, edges: Callable[[Label], Sequence[Label]]) -> None:
        self._bits, self._edges = bits, edges

    def __missing__(self, start: Label) -> int:
        stack: list[tuple[Label, Sequence[Label] | None]] = [(start, None)]
        while stack:
            label, edges = stack.pop()
            if edges is not None:
                self[label] |= self.of(edges)
            elif label not in self:
                # The mark ends a cycle, which `select` can make in a graph that Bazel accepts.
                self[label] = self._bits[label]
                if edges := self._edges(label):
                    stack.append((label, edges))
                    stack += [(edge, None) for edge in edges if edge not in self]
        return self[start]


class _Links(msgspec.Struct, gc=False):
    deps: Any = None
    implementation_deps: Any = None
    exports: Any = None
    actual: Any = None


_LINKS = msgspec.json.Decoder(_Links)


class Links:
    """The edges along which code is compiled and linked."""

    def __init__(self, graph: Graph) -> None:
        self._targets = graph.targets
        self._values: dict[Label, list[Any]] = {}

    def possible(self, label: Label) -> list[Label]:
        values = self._of(label)
        return strings(values[0]) if len(values) == 1 else list(chain(*map(strings, values)))

    def certain(self, label: Label) -> list[Label]:
        """Those of every configuration."""
        return [edge for value in self._of(label) for edge in strings(selects.always(value))]

    def _of(self, label: Label) -> list[Any]:
        if label not in self._values:
            target = self._targets.get(label)
            links = _LINKS.decode(target.encoded_attrs if target else b"{}")
            self._values[label] = list(filter(None, msgspec.structs.astuple(links)))
        return self._values[label]
