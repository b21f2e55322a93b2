"""The tests that `bazel test` runs for a set of patterns."""

from collections.abc import Sequence

from bzlyard.graph.label import Label
from bzlyard.graph.model import Graph, Target
from bzlyard.graph.patterns import Pattern, match
from bzlyard.graph.walks import reachable


def tests_matching(graph: Graph, patterns: Sequence[Pattern]) -> list[Target]:
    """Sorted by label. A wildcard skips `manual` tests, unless a `test_suite` lists them."""
    chosen: dict[Label, Target] = {}
    for pattern in patterns:
        if pattern.negative:
            found = [t for t in graph.targets.values() if pattern.matches(t.label)]
        else:
            found = match(graph, [pattern], manual=False)
        tests = [target for target in found if target.is_test]
        for suite in found:
            if suite.kind == "test_suite":
                tests += _members(graph, suite)
        for test in tests:
            if pattern.negative:
                chosen.pop(test.label, None)
            else:
                chosen[test.label] = test
    return [chosen[label] for label in sorted(chosen)]


def _members(graph: Graph, suite: Target) -> list[Target]:
    def listed(label: Label) -> list[Target]:
        return list(filter(None, map(graph.targets.get, graph.targets[label].deps)))

    def nested(label: Label) -> list[Label]:
        return [member.label for member in listed(label) if member.kind == "test_suite"]

    return [
        member
        for label in reachable([suite.label], nested)
        for member in listed(label)
        if member.is_test and _passes(member, graph.targets[label].tags)
    ]


def _passes(test: Target, filters: Sequence[str]) -> bool:
    """A suite's tags filter its own tests, not those of nested suites; a size counts as a tag."""
    filters = [tag for tag in filters if tag != "manual"]
    if not filters:
        return True
    tags = [*test.tags, test.attrs.get("size") or "medium"]
    return all(t[1:] not in tags if t[:1] == "-" else t.removeprefix("+") in tags for t in filters)
