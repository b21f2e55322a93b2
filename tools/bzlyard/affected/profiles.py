"""What a change does under the profiles that the graph was not loaded for."""

from collections.abc import Mapping

from bzlyard.affected import absent_macros, packages
from bzlyard.affected.reach import Reach
from bzlyard.affected.revisions import Revisions
from bzlyard.graph.model import Graph, Package, Target


def link(graph: Graph, others: Mapping[str, Revisions], reach: Reach) -> None:
    """Adds the edges that only another profile has."""

    def add_edges(package: Package) -> None:
        own = graph.packages.get(package.name)
        known = {target.label: target for target in own.targets} if own else {}
        for target in package.targets:
            twin = known.get(target.label)
            if twin is None or twin.deps != target.deps:
                for dep in sorted(set(target.deps).difference(twin.deps if twin else ())):
                    reach.link(dep, target.label)
            if twin is None or twin.outs != target.outs:
                for out in target.outs:
                    reach.link(target.label, out)

    for other in others.values():
        for name, package in other.head.packages.items():
            if not _is_same(graph.packages.get(name), package):
                reach.edges.defer(package, add_edges)


def add_changed_targets(others: Mapping[str, Revisions], reach: Reach) -> None:
    for revisions in others.values():
        packages.add_changed_targets(revisions, reach)
        absent_macros.add_changed_calls(revisions, reach)


def foreign_targets(graph: Graph, others: Mapping[str, Revisions], reach: Reach) -> list[Target]:
    """The affected targets that only another profile has."""
    unknown = [step for step in reach.causes if graph.target(step) is None] if others else []
    found = (other.head.target(step) for step in unknown for other in others.values())
    return list({target.label: target for target in found if target}.values())


def is_fixed(target: Target, graph: Graph, others: Mapping[str, Revisions]) -> bool:
    """Whether no profile has the target in another form."""
    return all(
        other.head.target(target.label) in (target, None)
        for other in others.values()
        if not _is_same(graph.packages[target.package], other.head.packages.get(target.package))
    )


def _is_same(one: Package | None, other: Package | None) -> bool:
    return bool(one and other and one.fingerprint and one.fingerprint == other.fingerprint)
