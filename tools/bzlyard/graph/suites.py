"""The tests that `bazel test` runs for a set of patterns."""

from collections.abc import Sequence

from bzlyard.graph.census import suite_members, traits_of
from bzlyard.graph.label import Label
from bzlyard.graph.model import Graph, Target
from bzlyard.graph.patterns import Pattern, match
from bzlyard.graph.stored import census_of


def tests_matching(graph: Graph, patterns: Sequence[Pattern]) -> list[Target]:
    """Sorted by label. A wildcard skips `manual` tests, unless a `test_suite` lists them."""
    return [graph.targets[label] for label in sorted(traits_matching(graph, patterns))]


def traits_matching(graph: Graph, patterns: Sequence[Pattern]) -> dict[Label, Target]:
    """The same tests, each with only its `census.traits_of`. A wildcard decodes few packages."""
    chosen: dict[Label, Target] = {}
    for pattern in patterns:
        covered = [package for name, package in graph.packages.items() if pattern.covers(name)]
        if pattern.negative:
            found = [t for package in covered for t in package.targets if pattern.matches(t.label)]
        elif pattern.name:
            found = match(graph, [pattern])
        else:
            found = []
            for census in map(census_of, covered):
                found += map(graph.targets.__getitem__, census.outward_suites)
                for group in census.groups:
                    traits = group.traits
                    for label in group.labels if group.in_wildcard else ():
                        chosen[label] = traits
        suites = [target for target in found if target.kind == "test_suite"]
        for test in (*(t for t in found if t.is_test), *suite_members(graph.targets.get, suites)):
            if pattern.negative:
                chosen.pop(test.label, None)
            elif test.label not in chosen:
                chosen[test.label] = traits_of(test)
    return chosen
