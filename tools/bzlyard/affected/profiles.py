"""What a change does under the profiles that the graph was not loaded for."""

from collections.abc import Iterator, Mapping, Sequence

from bzlyard.affected import absent_macros, packages
from bzlyard.affected.reach import Reach
from bzlyard.affected.revisions import Revisions
from bzlyard.graph.model import Graph, Target


def differing_targets(graph: Graph, others: Mapping[str, Revisions]) -> list[Target]:
    """The targets of other profiles that `graph` lacks, or has in another form."""
    return [target for other in others.values() for target in _differing(graph, other.head)]


def link(graph: Graph, differing: Sequence[Target], reach: Reach) -> None:
    """Adds the edges that only another profile has."""
    for target in differing:
        own = graph.targets.get(target.label)
        if own is None or own.deps != target.deps:
            for dep in sorted(set(target.deps).difference(own.deps if own else ())):
                reach.link(dep, target.label)
        for out in target.outs:
            if own is None or out not in own.outs:
                reach.link(target.label, out)


def add_changed_targets(others: Mapping[str, Revisions], reach: Reach) -> None:
    for revisions in others.values():
        packages.add_changed_targets(revisions, reach)
        absent_macros.add_changed_calls(revisions, reach)


def _differing(graph: Graph, other: Graph) -> Iterator[Target]:
    for name, package in other.packages.items():
        own = graph.packages.get(name)
        if own is None or not own.fingerprint or own.fingerprint != package.fingerprint:
            yield from (t for t in package.targets if graph.targets.get(t.label) != t)
