"""What a target's dependencies say of the tags that it should have."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache

from bzlyard.base.findings import Finding
from bzlyard.graph import selects
from bzlyard.graph.label import Label, package_of
from bzlyard.graph.model import Graph, Target
from bzlyard.graph.patterns import includes, parse_patterns
from bzlyard.graph.walks import predecessors
from bzlyard.pools.findings import TagFinding
from bzlyard.pools.model import Policy

Reload = Callable[[Sequence[str]], Graph]
"""Loads some packages under another profile."""

_LINKED = ("deps", "implementation_deps")
_RUN = (*_LINKED, "data", "dynamic_deps", "actual")


def untagged_dependents(
    graph: Graph, policy: Policy, targets: Sequence[Target], reloads: Iterable[Reload]
) -> list[Finding]:
    """Finds targets that lack an inherited tag, such as `gpu`, of an unconditional dependency.

    A filter on that tag keeps such a target, and so still builds what it was meant to drop.
    """
    inherited = frozenset(policy.inherited_tags)
    used = filter(None, map(graph.targets.get, set().union(*(target.deps for target in targets))))
    tagged = {t.label: tags for t in used if (tags := _tags_through_aliases(graph, t, inherited))}

    @cache
    def beyond(tags: tuple[str, ...]) -> set[Label]:
        return {label for label, own in tagged.items() if not own.issubset(tags)}

    suspects = [
        (target, dep, tagged[dep].difference(target.tags))
        for target in targets
        for deps in [beyond(tuple(filter(inherited.__contains__, target.tags)))]
        if not deps.isdisjoint(target.deps)
        for dep in _unconditional_deps(target, _LINKED)
        if dep in deps
    ]
    # A macro such as `if_cuda_is_configured` returns a plain list, so in one profile's graph a
    # conditional edge looks like any other.
    for reload in reloads:
        if not suspects:
            break
        ends = set(graph.alias_chains(end for t, dep, _ in suspects for end in (t.label, dep)))
        other = reload(sorted({package_of(end) for end in ends if end in graph.targets}))
        suspects = [
            (target, dep, still)
            for target, dep, missing in suspects
            if (still := _still_missing(other, target.label, dep, missing))
        ]
    return [
        TagFinding(
            "untagged-dependent",
            target.label,
            target.location,
            f"always depends on {dep}, which is tagged {' and '.join(sorted(missing))}; "
            "tag it the same, or put the dependency in a select",
            dep,
            add_tags=tuple(sorted(missing)),
        )
        for target, dep, missing in suspects
    ]


def device_users(graph: Graph, policy: Policy, *, always: bool) -> dict[Label, Label]:
    """Maps each target that reaches a device library to that library.

    With `always`, only by edges that every configuration has.
    """
    if not policy.device_libraries:
        return {}
    patterns = parse_patterns(policy.device_libraries, names=graph.externals.names)
    users = defaultdict(list)
    for target in graph.targets.values():
        for dep in target.deps:
            users[dep].append(target)

    def needing(dep: Label) -> list[Label]:
        return [
            u.label for u in users.get(dep, ()) if not always or dep in _unconditional_deps(u, _RUN)
        ]

    libraries = [label for label in sorted(users) if includes(patterns, label)]
    reached: dict[Label, Label] = {}
    for label, nearer in predecessors(libraries, needing).items():
        reached[label] = label if nearer is None else reached[nearer]
    return reached


def _unconditional_deps(target: Target, attributes: Iterable[str]) -> Iterator[Label]:
    attrs = target.attrs
    values = (item for name in attributes for item in selects.always(attrs.get(name)))
    return iter(dict.fromkeys(item for item in values if isinstance(item, str)))


def _tags_through_aliases(graph: Graph, target: Target, wanted: frozenset[str]) -> frozenset[str]:
    """Which of `wanted` a target has. An alias also has those that all its actuals share."""
    own = wanted.intersection(target.tags)
    if target.kind != "alias":
        return own
    actuals = [graph.targets.get(label) for label in graph.actuals(target.label)]
    return own | wanted.intersection(*([t.tags if t else () for t in actuals] or [()]))


def _still_missing(graph: Graph, label: Label, dep: Label, tags: frozenset[str]) -> frozenset[str]:
    """Which of the tags the target also lacks in another profile's graph."""
    target, needed = graph.targets.get(label), graph.targets.get(dep)
    if target is None or needed is None or dep not in _unconditional_deps(target, _LINKED):
        return frozenset()
    return _tags_through_aliases(graph, needed, tags).difference(target.tags)
