"""What a change does under the profiles that the graph was not loaded for."""

from collections import defaultdict
from collections.abc import Mapping

from bzlyard.affected import absent_macros, packages
from bzlyard.affected.reach import Reach
from bzlyard.affected.revisions import Revisions
from bzlyard.base.cache import Cache, code_digest, digest
from bzlyard.graph.label import Label, package_of
from bzlyard.graph.model import Graph, Package, Target
from bzlyard.graph.stored import Edges, edges_of, targets_among


def link(graph: Graph, others: Mapping[str, Revisions], reach: Reach) -> None:
    """Adds the edges that only another profile has."""
    # Few edges differ, and to find them both packages must be read and decoded.
    cache = Cache("graph", list[tuple[Label, Label]])

    def add_edges(twin: Package) -> None:
        own = graph.packages.get(twin.name) or Package(twin.name, "", fingerprint="absent")
        key = digest(code_digest(), "extra edges", own.fingerprint, twin.fingerprint)
        if (edges := cache.get(key)) is None:
            edges = _extra_edges(edges_of(twin), edges_of(own))
            if own.fingerprint and twin.fingerprint:
                cache.put(key, edges)
        for step, user in edges:
            reach.link(step, user)

    for other in others.values():
        twins = (
            p for n, p in other.head.packages.items() if not _is_same(graph.packages.get(n), p)
        )
        reach.edges.defer(Graph(graph.root, twins), add_edges)


def _extra_edges(edges: Edges, own: Edges) -> list[tuple[Label, Label]]:
    """The edges, from a dependency or to an output, that `own` lacks; in the targets' order."""
    labels, users, outs = edges.labels, own.users, own.outs
    if own.labels != labels:
        index_of = {label: index for index, label in enumerate(labels)}
        moved = [index_of.get(label, -1) for label in own.labels]
        users = {dep: [moved[index] for index in some] for dep, some in users.items()}
        by_label = dict(zip(own.labels, outs, strict=True))
        outs = [by_label.get(label, ()) for label in labels]
    found: dict[int, list[tuple[Label, Label]]] = defaultdict(list)
    for dep in sorted(dep for dep, some in edges.users.items() if some != users.get(dep)):
        for index in set(edges.users[dep]).difference(users.get(dep, ())):
            found[index].append((dep, labels[index]))
    for index, made in enumerate(edges.outs if edges.outs != outs else ()):
        found[index] += [(labels[index], out) for out in made if made != outs[index]]
    return [edge for index in sorted(found) for edge in found[index]]


def add_changed_targets(others: Mapping[str, Revisions], reach: Reach) -> None:
    for revisions in others.values():
        packages.add_changed_targets(revisions, reach)
        absent_macros.add_changed_calls(revisions, reach)


def foreign_targets(graph: Graph, others: Mapping[str, Revisions], reach: Reach) -> list[Target]:
    """The affected targets that only another profile has."""
    unknown: dict[str, set[Label]] = defaultdict(set)
    for step in reach.causes if others else ():
        if step not in graph.targets:
            unknown[package_of(step)].add(step)
    found: dict[Label, Target] = {}
    for name, labels in sorted(unknown.items()):
        for other in (each.head for each in others.values()):
            if (twin := other.packages.get(name)) and not _is_same(graph.packages.get(name), twin):
                found |= {target.label: target for target in targets_among(twin, labels)}
    return list(found.values())


def is_fixed(target: Target, graph: Graph, others: Mapping[str, Revisions]) -> bool:
    """Whether no profile has the target in another form."""
    return all(
        other.head.targets.get(target.label) in (target, None)
        for other in others.values()
        if not _is_same(graph.packages[target.package], other.head.packages.get(target.package))
    )


def _is_same(one: Package | None, other: Package | None) -> bool:
    return bool(one and other and one.fingerprint and one.fingerprint == other.fingerprint)
