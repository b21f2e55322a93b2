"""The checks that `bzlyard ci` runs before the tests."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from bzlyard.base.findings import Finding, split_location
from bzlyard.base.workspace import Workspace
from bzlyard.change.comparison import Comparison
from bzlyard.ci.copied_binaries import check_copied_binaries
from bzlyard.deps.linter import deps_findings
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


CHECKS: dict[str, Callable[[Scope], Iterable[Finding]]] = {
    "pools": lambda s: check_pools(
        s.graph,
        s.policy,
        s.targets,
        workspace=s.workspace,
        assume_remote=s.remote,
        overlay=s.overlay,
    ),
    "generated-pools": lambda s: check_drift(s.workspace, s.policy),
    "deps": lambda s: deps_findings(s.workspace, s.patterns, s.comparison),
    "copied-binaries": lambda s: check_copied_binaries(s.graph, s.targets),
}
# These see nothing but the graph and the policy, so the merge base's graph shows what they found.
_OF_THE_GRAPH = ("pools", "copied-binaries")


class Before(NamedTuple):
    """The merge base, and the BUILD files of the packages in which a file has changed since."""

    graph: Graph
    overlay: Mapping[str, bytes | None]
    edited: Collection[str]


def run_checks(
    scope: Scope, names: Sequence[str] | None = None, before: Before | None = None
) -> tuple[list[Finding], list[Finding]]:
    """Runs the named checks, or all of them. Returns the findings that count, and the others.

    Most changes to a compiler affect most of its tests, so one old finding would block them all.
    It does not count if the merge base has it too and no file of its package has changed.
    """
    counted, old = [], []
    for name in CHECKS if names is None else names:
        found = list(CHECKS[name](scope))
        known = _old(name, scope, before, found) if before and name in _OF_THE_GRAPH else set()
        counted += [finding for finding in found if finding not in known]
        old += [finding for finding in found if finding in known]
    return counted, old


def _old(name: str, scope: Scope, before: Before, findings: list[Finding]) -> set[Finding]:
    remote = {f for f in findings if split_location(f.location)[0] not in before.edited}
    if not remote or not before.overlay:
        return remote
    targets = [t for now in scope.targets if (t := before.graph.targets.get(now.label))]
    then = scope._replace(graph=before.graph, targets=targets, overlay=before.overlay)
    earlier = {replace(finding, location="") for finding in CHECKS[name](then)}
    return {finding for finding in remote if replace(finding, location="") in earlier}
