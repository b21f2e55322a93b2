"""The columns of stored packages give the answers that their targets do."""

import random
from pathlib import Path

import msgspec
import pytest

from bzlyard.graph import suites
from bzlyard.graph.model import Graph, Package, Target
from bzlyard.graph.patterns import match, parse_patterns
from bzlyard.graph.reverse_edges import ReverseEdges
from bzlyard.graph.stored import decode_package, encode_package

NAMES = ("//a", "//a/b", "//c")
LABELS = [f"{package}:t{number}" for package in NAMES for number in range(8)]
PATTERNS = ("//...", "//a/...", "//a:all", "//c:all", "//a:t1", "//c:t2")


def packages(draw):
    for name in NAMES:
        own = [label for label in LABELS if label.startswith(f"{name}:")]
        targets = [
            Target(
                label,
                draw.choice(["cc_test", "cc_test", "test_suite", "cc_library"]),
                "BUILD:1",
                tuple(sorted(draw.sample(["manual", "gpu", "-gpu", "small"], draw.randrange(3)))),
                tuple(sorted(draw.sample(draw.choice([own, own, LABELS]), 3))),
                encoded_attrs=msgspec.json.encode({"size": draw.choice(["small", "large"])}),
            )
            for label in own
        ]
        reaches = {dep.partition(":")[0] for target in targets for dep in target.deps} - {name}
        yield Package(name, "BUILD", tuple(targets), reaches=tuple(reaches))


def stored(plain, read):
    def decoded(package):
        columns, bulk = encode_package(package)
        return decode_package(columns, lambda _: read.append(package.name) or bulk)

    return Graph(Path(), map(decoded, plain))


def run_by(target, by_label, seen=()):
    """The tests that `bazel test` runs for one target, by the plain definition."""
    if target.kind != "test_suite":
        return {target.label} if target.is_test else set()
    found, filters = set(), [tag for tag in target.tags if tag != "manual"]
    for member in map(by_label.get, set(target.deps).difference(seen)):
        has = {*member.tags, member.attrs["size"]}
        fits = all(tag[1:] not in has if tag[0] == "-" else tag in has for tag in filters)
        if fits or member.kind == "test_suite":
            found |= run_by(member, by_label, (*seen, target.label))
    return found


@pytest.mark.parametrize("seed", range(40))
def test_columns_agree_with_targets(seed):
    draw, read = random.Random(seed), []
    plain = list(packages(draw))
    by_label = {target.label: target for package in plain for target in package.targets}
    graph = stored(plain, read)

    edges = ReverseEdges(graph)
    for label in draw.sample(LABELS, 12):
        assert set(edges.users(label)) == {k for k, t in by_label.items() if label in t.deps}
    assert len(read) == len(set(read))

    patterns = parse_patterns(draw.choice(["", "", "-"]) + p for p in draw.sample(PATTERNS, 3))
    expected = set()
    for pattern in patterns:
        for target in (t for label, t in by_label.items() if pattern.matches(label)):
            if pattern.negative:
                expected -= run_by(target, by_label)
            elif pattern.name or "manual" not in target.tags:
                expected |= run_by(target, by_label)
    traits = suites.traits_matching(graph, patterns)
    assert {label: (t.kind, t.tags, t.attrs) for label, t in traits.items()} == {
        label: (by_label[label].kind, by_label[label].tags, by_label[label].attrs)
        for label in expected
    }

    some = draw.sample(LABELS, 12)
    matched = [t for t in match(graph, patterns, manual=False) if t.label in some]
    assert match(graph, patterns, manual=False, among=some) == matched
    assert list(graph.targets.items()) == list(by_label.items())


def test_a_lookup_and_a_count_decode_no_other_package():
    tests = (Package(n, "BUILD", (Target(f"{n}:t", "cc_test", "BUILD:1"),)) for n in NAMES)
    graph = stored(tests, read := [])
    assert len(suites.traits_matching(graph, parse_patterns([]))) == len(NAMES)
    assert "//c:t" in graph.targets
    assert "//c:u" not in graph.generated
    assert read == ["//c"]


def test_finding_users_reads_only_the_packages_that_name_the_label():
    def user(name, dep):
        target = Target(f"{name}:t", "cc_library", "BUILD:1", deps=(dep,))
        return Package(name, "BUILD", (target,), reaches=("//lib",))

    graph = stored([user("//a", "//lib:one"), user("//b", "//lib:other")], read := [])
    edges = ReverseEdges(graph)
    assert (edges.users("//lib:one"), edges.users("//lib:unused")) == (["//a:t"], [])
    assert read == ["//a"]
    assert edges.in_package("//lib") == ["//lib:one", "//lib:other"]


@pytest.mark.parametrize("seed", range(20))
def test_actuals_are_the_ends_of_the_alias_chains(seed):
    draw, own = random.Random(seed), LABELS[:8]

    def alias(label):
        branches = {f"//:c{i}": draw.choice(LABELS[:11]) for i in range(draw.randint(1, 2))}
        attrs = {"actual": {"@select": [{"@branches": branches}]}}
        return Target(label, "alias", "BUILD:1", encoded_attrs=msgspec.json.encode(attrs))

    graph = Graph(Path(), [Package("//a", "BUILD", tuple(map(alias, own)))])
    for label in draw.sample(own, len(own)):
        assert sorted(graph.actuals(label)) == sorted(set(graph.alias_chains([label])) - set(own))
