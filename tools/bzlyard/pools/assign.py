"""Decides a test's pool. `templates/pools.bzl.j2` takes the same steps in Starlark."""

from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache, partial
from operator import attrgetter

import msgspec

from bzlyard.graph.census import traits_of
from bzlyard.graph.label import Label
from bzlyard.graph.model import Target
from bzlyard.graph.patterns import Pattern, includes, parse_patterns
from bzlyard.pools import globs
from bzlyard.pools.model import DEFAULT_POOL, Hardware, Policy, RoutingRule, TagRequirement

CONFLICT = "conflicting-needs"
UNSATISFIABLE = "no-such-pool"
FALLBACK = RoutingRule(DEFAULT_POOL, "default")
_MAX_COUNT_DIGITS = 6


class Assignment(msgspec.Struct, frozen=True):
    """Where a test runs, and why. With an `error` it can run nowhere, and `pool` is empty."""

    pool: str
    rule: str
    tags: tuple[str, ...] = ()
    """The tags that decided."""
    needs: Hardware = Hardware()
    error: str = ""
    code: str = ""
    """The error's finding code: `conflicting-needs` or `no-such-pool`."""


class RoutingFacts(msgspec.Struct, frozen=True):
    """All that routing rules can ask about a test. `conflict` says how its tags disagree."""

    label: str
    tags: tuple[str, ...]
    size: str
    needs: Hardware
    hardware_tags: tuple[str, ...]
    conflict: str


def assign(policy: Policy, target: Target) -> Assignment:
    """The pool of the first rule that matches, provided that it has what the test needs."""
    test = routing_facts(policy, target)
    if test.conflict:
        return Assignment("", "", test.hardware_tags, test.needs, test.conflict, CONFLICT)
    rule = next((rule for rule in policy.rules if not unmet_condition(rule, test)), FALLBACK)
    pool, needs = policy.pools[rule.pool], test.needs
    deciding = globs.matching([g for g in rule.tags + rule.any_tags if g[0] != "-"], test.tags)
    if pool.gpus and not needs.gpus and (deciding or rule.labels):
        # A rule that picks tests out for a GPU pool says that they need a GPU.
        needs = Hardware(1, pool.vendor)
    tags = tuple(dict.fromkeys([*deciding, *test.hardware_tags]))
    if pool.workers and pool.offers(needs):
        return Assignment(pool.name, rule.name, tags, needs)
    able = [other.name for other in policy.pools.values() if other.workers and other.offers(needs)]
    error = (
        f"needs {needs}, but rule {rule.name} sends it to pool {pool.name}, which has "
        f"{pool.hardware if pool.workers else 'no workers'}; "
        + (f"add a rule for pool {able[0]}" if able else "no pool can run it: declare one")
    )
    return Assignment("", rule.name, tags, needs, error, UNSATISFIABLE)


def assign_all(policy: Policy, tests: Mapping[Label, Target]) -> dict[Label, Assignment]:
    """`assign` for many tests: those that no rule can tell apart are decided once.

    The label is apart from the test, so that one set of traits can stand for many.
    """
    facts: list[Iterable[object]] = [map(attrgetter("tags"), tests.values())]
    if any(rule.sizes for rule in policy.rules):
        facts.append(traits_of(test).encoded_attrs for test in tests.values())
    for rule in policy.rules:
        if rule.labels:
            facts.append(map(partial(includes, label_patterns(rule.labels)), tests))
    keys = list(zip(*facts, strict=True))
    decided = {
        key: assign(policy, msgspec.structs.replace(tests[label], label=label))
        for key, label in dict(zip(keys, tests, strict=True)).items()
    }
    return dict(zip(tests, map(decided.__getitem__, keys), strict=True))


def routing_facts(policy: Policy, target: Target) -> RoutingFacts:
    """A target's label, tags and size, with the hardware that its tags ask for."""
    # Decoding the attributes costs more than all the rest, and few policies look at the size.
    size = target.attrs.get("size") if any(rule.sizes for rule in policy.rules) else None
    needs = _hardware_needs(policy.needs, tuple(sorted(set(target.tags))))
    return RoutingFacts(
        target.label, target.tags, size if isinstance(size, str) else "medium", *needs
    )


def unmet_condition(rule: RoutingRule, test: RoutingFacts) -> str:
    """The first condition of a rule that a test fails, in words; empty if it meets them all."""
    if test.needs.gpus < rule.min_gpus:
        return f"needs {test.needs}, not {rule.min_gpus} or more"
    if rule.vendor not in ("", test.needs.vendor):
        return f"does not ask for the vendor {rule.vendor}"
    for glob in rule.tags:
        found = globs.matching([glob.removeprefix("-")], test.tags)
        if glob[0] == "-" and found:
            return f"has the tag {found[0]}"
        if glob[0] != "-" and not found:
            return f"has no tag {glob}"
    if rule.any_tags and not globs.matching(rule.any_tags, test.tags):
        return f"has none of the tags {', '.join(rule.any_tags)}"
    if rule.sizes and test.size not in rule.sizes:
        return f"is {test.size}, not {' or '.join(rule.sizes)}"
    if rule.labels and not includes(label_patterns(rule.labels), test.label):
        return f"is outside {' '.join(rule.labels)}"
    return ""


@lru_cache(maxsize=1024)
def label_patterns(texts: tuple[str, ...]) -> Sequence[Pattern]:
    return parse_patterns(texts) if texts else ()


@lru_cache(maxsize=4096)
def _hardware_needs(
    table: tuple[TagRequirement, ...], tags: tuple[str, ...]
) -> tuple[Hardware, tuple[str, ...], str]:
    """The hardware that tags ask for, the tags that ask, and how they conflict."""
    least, least_tag, conflict = 0, "", ""
    asking: dict[str, None] = {}
    # Each maps a value to a tag that asks for it.
    counts: dict[str, str] = {}
    vendors: dict[str, str] = {}
    weak_vendors: dict[str, str] = {}
    architectures: dict[str, str] = {}
    for tag in tags:
        stem, colon, count = tag.partition(":")
        for need in table:
            if not globs.matches(need.tag, stem):
                continue
            asking[tag] = None
            if need.gpus > least:
                least, least_tag = need.gpus, tag
            if need.vendor:
                (weak_vendors if need.weak else vendors)[need.vendor] = tag
            if need.architecture:
                head, _, tail = need.tag.partition("*")
                starred = stem[len(head) : len(stem) - len(tail)]
                architectures[need.architecture.replace("*", starred)] = tag
        if colon and tag in asking:
            if _is_count(count):
                counts[count] = tag
            else:
                conflict = f"the tag {tag} must end in a GPU count such as :2"
    vendors = vendors or weak_vendors
    for what, asked in (("counts", counts), ("vendors", vendors), ("architectures", architectures)):
        if len(asked) > 1:
            conflict = _disagreement(asked.values(), what)
    gpus = max(map(int, counts), default=least)
    if gpus < least:
        conflict = _disagreement([least_tag, *counts.values()], "counts")
    needs = Hardware(max(gpus, least), next(iter(vendors), ""), next(iter(architectures), ""))
    return needs, tuple(asking), conflict


def _is_count(text: str) -> bool:
    return text.isascii() and text.isdigit() and text[0] != "0" and len(text) <= _MAX_COUNT_DIGITS


def _disagreement(tags: Iterable[str], what: str) -> str:
    return f"the tags {' and '.join(tags)} ask for different GPU {what}; keep one"
