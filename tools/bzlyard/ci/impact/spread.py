"""Spreads a change along the edges of Bazel's configured graph."""

import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from bzlyard.base.process import run
from bzlyard.bazel.analysis import Analysis
from bzlyard.bazel.configured import ConfiguredTargets, label_of, reverse_edges, stamped_targets
from bzlyard.bazel.flags import last_value
from bzlyard.ci.impact.seeds import SeedFinder
from bzlyard.ci.selection import Selected
from bzlyard.graph.patterns import includes
from bzlyard.graph.walks import predecessors

_STABLE_KEY = re.compile(rb"^STABLE_", re.MULTILINE)
_STATUS_SECONDS = 600


def affected_targets(
    selected: Selected,
    analysis: Analysis,
    finder: SeedFinder,
    flags: Sequence[str],
    list_targets: Callable[[], ConfiguredTargets],
) -> dict[str, str]:
    """The analysed targets that the change affects, by canonical label, each with the reason.

    Raises QueryFailed if Bazel does not show its graph.
    """
    root = selected.loaded.graph.root
    stable_keys, failure = _workspace_status(root, analysis)
    global_reasons = selected.selection.seeds.everything or [finder.of_everything(), failure]
    if reason := next(filter(None, global_reasons), ""):
        return dict.fromkeys(analysis.targets, reason)

    graph = list_targets()
    seeds = dict(finder.in_graph(graph))
    if stable_keys:
        stamped = stamped_targets(root, flags, analysis)
        seeds |= dict.fromkeys(stamped, "the workspace status may have changed") | seeds
    users = reverse_edges(root, flags, analysis, seeds)
    starts = (node for label in seeds for node in graph.nodes.get(label, ()))
    reasons: dict[str, str] = {}
    for node, before in predecessors(starts, lambda node: users.get(node, ())).items():
        reasons[node] = seeds[label_of(node)] if before is None else reasons[before]

    affected = dict(_whatever_the_edges(selected, analysis, finder))
    for label, target in analysis.targets.items():
        if label in analysis.incompatible:
            reason = finder.of_target(label) or _reason(label, graph, reasons)
        elif graph.has(label, target.configuration):
            reason = _reason(label, graph, reasons)
        else:
            reason = "Bazel's query does not show it"
        if reason:
            affected[label] = reason
    return affected


def _reason(label: str, graph: ConfiguredTargets, reasons: dict[str, str]) -> str:
    return next(filter(None, map(reasons.get, graph.nodes.get(label, ()))), "")


def _whatever_the_edges(
    selected: Selected, analysis: Analysis, finder: SeedFinder
) -> Iterator[tuple[str, str]]:
    """Tests that are never cached, and those that a changed suite may have brought into the job."""
    static, changed = selected.loaded.graph, selected.selection.seeds.targets
    known = (k for k in changed if k in static.targets and static.targets[k].kind == "test_suite")
    suite = next(known, "") or next(filter(finder.of_target, analysis.suites), "")
    for label, target in analysis.targets.items():
        if not target.kind.endswith("_test"):
            continue
        if "external" in target.tags:
            yield label, "the tag `external` makes Bazel run the test every time"
        elif suite and (
            "manual" in target.tags
            or not includes(selected.loaded.patterns, finder.names.label(label))
        ):
            yield label, f"the suite {suite} changed"


def _workspace_status(root: Path, analysis: Analysis) -> tuple[bool, str]:
    """Whether the status command gives keys that rebuild their users, and whether it fails.

    Nothing records what that command reads, so any change may alter its answer.
    """
    if not (command := last_value(analysis.options, "workspace_status_command")):
        return False, ""
    done = run(["/bin/sh", "-c", command], cwd=root, timeout=_STATUS_SECONDS)
    failure = "the workspace status command fails" if done.code else ""
    return bool(_STABLE_KEY.search(done.stdout)), failure
