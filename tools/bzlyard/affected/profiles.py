"""What a change does under the profiles that the graph was not loaded for."""

from collections.abc import Mapping

from bzlyard.affected import absent_macros, packages
from bzlyard.affected.reach import Reach
from bzlyard.affected.revisions import Revisions
from bzlyard.graph.label import Label, package_of
from bzlyard.graph.model import Graph, Package, Target
from bzlyard.graph.stored import edges_of


def link(graph: Graph, others: Mapping[str, Revisions], reach: Reach) -> None:
    """Adds the edges that only another profile has."""

    def add_edges(package: Package) -> None:
        own = graph.packages.get(package.name)
        twins = (
            {k: (deps, outs) for k, deps, outs in zip(*edges_of(own), strict=True)} if own else {}
        )
        for label, deps, outs in zip(*edges_of(package), strict=True):
            own_deps, own_outs = twins.get(label, ((), ()))
            if deps != own_deps:
                for dep in sorted(set(deps).difference(own_deps)):
                    reach.link(dep, label)
            if outs != own_outs:
                for out in outs:
                    reach.link(label, out)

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
    unknown = {step for step in reach.causes if step not in graph.targets} if others else set()
    found: dict[Label, Target] = {}
    for name in sorted(set(map(package_of, unknown))):
        for other in (each.head for each in others.values()):
            if (twin := other.packages.get(name)) and not _is_same(graph.packages.get(name), twin):
                found |= {k: other.targets[k] for k in unknown.intersection(edges_of(twin).labels)}
    return list(found.values())


def is_fixed(target: Target, graph: Graph, others: Mapping[str, Revisions]) -> bool:
    """Whether no profile has the target in another form."""
    return all(
        other.head.target(target.label) in (target, None)
        for other in others.values()
        if not _is_same(graph.packages[target.package], other.head.packages.get(target.package))
    )


def _is_same(one: Package | None, other: Package | None) -> bool:
    return bool(one and other and one.fingerprint and one.fingerprint == other.fingerprint)
