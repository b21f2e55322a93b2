"""Spreads a change along the edges of Bazel's configured graph."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from bzlyard.base.process import run
from bzlyard.bazel.analysis import Analysis
from bzlyard.bazel.configured import (
    ConfiguredTargets,
    QueryFailed,
    label_of,
    reverse_edges,
    stamped_targets,
)
from bzlyard.bazel.flags import last_value
from bzlyard.ci.impact.seeds import SeedFinder
from bzlyard.ci.selection import Selected
from bzlyard.graph.patterns import includes
from bzlyard.graph.walks import predecessors

_STABLE_KEY = re.compile(rb"^STABLE_", re.MULTILINE)
_STATUS_SECONDS = 600


class Spread(NamedTuple):
    """Labels are canonical. With a reason why `everything` is affected, there is no graph."""

    everything: str = ""
    query_failure: str = ""
    graph: ConfiguredTargets = ConfiguredTargets()
    seeds: Mapping[str, str] = {}
    """The labels at which the change enters, each with the reason."""
    users: Mapping[str, Sequence[str]] = {}
    """Those of each node that the change reaches."""


class Impact:
    """One change, held against one analysis. Bazel is asked for its edges at most once."""

    def __init__(
        self,
        analysis: Analysis,
        flags: Sequence[str],
        list_targets: Callable[[], ConfiguredTargets],
        selected: Selected,
    ) -> None:
        self.analysis, self.selected = analysis, selected
        self.finder = SeedFinder(selected, analysis)
        self._flags, self._list_targets = flags, list_targets

    @cached_property
    def spread(self) -> Spread:
        root, analysis, flags = self.selected.loaded.graph.root, self.analysis, self._flags
        stable_keys, failure = _workspace_status(root, analysis)
        reasons = self.selected.selection.seeds.everything or [self.finder.of_everything(), failure]
        if reason := next(filter(None, reasons), ""):
            return Spread(reason)
        try:
            graph = self._list_targets()
            seeds = dict(self.finder.in_graph(graph))
            if stable_keys:
                stamped = stamped_targets(root, flags, analysis)
                seeds |= dict.fromkeys(stamped, "the workspace status may have changed") | seeds
            users = reverse_edges(root, flags, analysis, seeds)
        except QueryFailed as error:
            return Spread("Bazel did not show its graph", str(error))
        return Spread(graph=graph, seeds=seeds, users=users)


def affected_targets(impact: Impact) -> dict[str, str]:
    """The analysed targets that the change affects, by canonical label, each with the reason."""
    analysis, finder = impact.analysis, impact.finder
    everything, _, graph, seeds, users = impact.spread
    if everything:
        return dict.fromkeys(analysis.targets, everything)
    starts = (node for label in seeds for node in graph.nodes.get(label, ()))
    reasons: dict[str, str] = {}
    for node, before in predecessors(starts, lambda node: users.get(node, ())).items():
        reasons[node] = seeds[label_of(node)] if before is None else reasons[before]

    affected = dict(_whatever_the_edges(impact.selected, analysis, finder))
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
