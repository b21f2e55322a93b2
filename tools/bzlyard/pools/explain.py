"""Why a test is on its pool."""

from collections.abc import Iterable
from itertools import takewhile

import msgspec

from bzlyard.graph.model import Graph, Target
from bzlyard.pools.assign import assign, routing_facts, unmet_condition
from bzlyard.pools.declared import placements
from bzlyard.pools.dependents import device_users
from bzlyard.pools.model import Hardware, Policy


class Explanation(msgspec.Struct, frozen=True):
    """An assignment, with the rules that did not match and what the BUILD file declares."""

    label: str
    location: str
    pool: str | None
    rule: str | None
    rule_location: str | None
    tags: tuple[str, ...]
    all_tags: tuple[str, ...]
    needs: Hardware
    error: str | None
    passed_over: dict[str, str]
    properties: dict[str, str]
    declared: list[str]
    notes: list[str]


def explain(graph: Graph, policy: Policy, tests: Iterable[Target]) -> list[Explanation]:
    libraries = device_users(graph, policy, always=False)
    return [_explain(policy, test, libraries.get(test.label)) for test in tests]


def _explain(policy: Policy, test: Target, library: str | None) -> Explanation:
    assignment, seen = assign(policy, test), routing_facts(policy, test)
    reasons = (
        (rule.name, unmet_condition(rule, seen)) for rule in policy.rules if not seen.conflict
    )
    notes = []
    if library:
        notes.append(f"it depends on the device library {library}")
    elif "gpu" in test.tags and not assignment.needs.gpus:
        notes.append("the tag gpu marks GPU code; requires-gpu asks for a device")
    if test.uncertain:
        notes.append(f"its tags may differ in Bazel: {', '.join(test.uncertain)} was not read")
    return Explanation(
        label=test.label,
        location=test.location,
        pool=assignment.pool or None,
        rule=assignment.rule or None,
        rule_location=policy.rule_locations.get(assignment.rule),
        tags=assignment.tags,
        all_tags=test.tags,
        needs=assignment.needs,
        error=assignment.error or None,
        passed_over=dict(takewhile(lambda pair: pair[1], reasons)),
        properties=policy.pools[assignment.pool].test_properties if assignment.pool else {},
        declared=list(dict.fromkeys(map(str, placements(policy, test)))),
        notes=notes,
    )
