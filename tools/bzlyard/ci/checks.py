"""The checks that `bzlyard ci` runs before the tests."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from bzlyard.base.findings import Finding, split_location
from bzlyard.base.workspace import Workspace
from bzlyard.change.comparison import Comparison
from bzlyard.ci.copied_binaries import check_copied_binaries
from bzlyard.graph.model import Graph, Target
from bzlyard.pools.check import check_pools
from bzlyard.pools.generate import check_drift
from bzlyard.pools.model import Policy


class Scope(NamedTuple):
    """What to check. `targets` are those that the change affects; the graph has their closure."""

    workspace: Workspace
    graph: Graph
    policy: Policy
    targets: Sequence[Target]
    remote: bool = False
    patterns: Sequence[str] = ()
    comparison: Comparison | None = None
    overlay: Mapping[str, bytes | None] | None = None


def _lint(scope: Scope) -> list[Finding]:
    from bzlyard.deps.linter import deps_findings  # Slow to import.

    return deps_findings(scope.workspace, scope.patterns, scope.comparison)


CHECKS: dict[str, Callable[[Scope], Iterable[Finding]]] = {
    "pools": lambda s: check_pools(
        s.graph,
        s.policy,
        s.targets,
        workspace=s.workspace,
        assume_remote=s.remote,
        overlay=s.overlay,
        memo=s.comparison.memo if s.comparison else None,
    ),
    "generated-pools": lambda s: check_drift(s.workspace, s.policy),
    "deps": _lint,
    "copied-binaries": lambda s: check_copied_binaries(s.graph, s.targets),
}
# These see nothing but the graph and the policy, so the merge base's graph shows what they found.
_OF_THE_GRAPH = ("pools", "copied-binaries")


def run_checks(
    scope: Scope, names: Sequence[str] | None = None, base: Graph | None = None
) -> tuple[list[Finding], list[Finding]]:
    """Runs the named checks, or all of them. Returns the findings that count, and the others.

    Most changes to a compiler affect most of its tests, so one old finding would block them all.
    It does not count if `base`, the graph of the merge base, has it too.
    """
    counted, old = [], []
    for name in CHECKS if names is None else names:
        found = list(CHECKS[name](scope))
        known = _old(name, scope, base, found) if base and found else set()
        counted += [finding for finding in found if finding not in known]
        old += [finding for finding in found if finding in known]
    return counted, old


def _old(name: str, scope: Scope, base: Graph, findings: list[Finding]) -> set[Finding]:
    comparison = scope.comparison
    if comparison is None or scope.policy.source in comparison.change.statuses:
        return set()
    if name == "generated-pools":
        changed = comparison.change.statuses
        is_edited = scope.workspace.config.name in changed
        return {f for f in findings if not (is_edited or split_location(f.location)[0] in changed)}
    if name not in _OF_THE_GRAPH:
        return set()
    if not comparison.overlay:
        return set(findings)
    targets = [t for now in scope.targets if (t := base.targets.get(now.label))]
    then = scope._replace(graph=base, targets=targets, overlay=comparison.overlay)
    earlier = {replace(finding, location="") for finding in CHECKS[name](then)}
    return {finding for finding in findings if replace(finding, location="") in earlier}
