"""A package's tests in groups that filters and pools treat alike, so that a plan can count a job's
tests without decoding them."""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache

import msgspec

from bzlyard.graph.label import Label
from bzlyard.graph.model import Target
from bzlyard.graph.walks import reachable

_Lookup = Callable[[Label], Target | None]


class _Traits(msgspec.Struct, omit_defaults=True):
    size: object = None
    timeout: object = None
    exec_properties: object = None


_TRAITS = msgspec.json.Decoder(_Traits)
# A few kinds of test recur in most packages.
_decode_traits = lru_cache(maxsize=4096)(msgspec.msgpack.Decoder(Target).decode)


class AlikeTests(msgspec.Struct, array_like=True, gc=False):
    """Tests with the same `traits`."""

    encoded_traits: bytes
    in_wildcard: bool
    """Whether `:all` runs them: they are not `manual`, or a suite of the package lists them."""
    labels: list[Label]

    @property
    def traits(self) -> Target:
        return _decode_traits(self.encoded_traits)


class Census(msgspec.Struct, array_like=True, gc=False):
    groups: list[AlikeTests]
    outward_suites: list[Label]
    """The suites that `:all` runs and that list something besides the package's targets."""


def traits_of(test: Target) -> Target:
    """A test with only its kind, tags, size, timeout and `exec_properties`."""
    attrs = msgspec.json.encode(_TRAITS.decode(test.encoded_attrs))
    return Target("", test.kind, "", test.tags, encoded_attrs=attrs)


def take_census(targets: Sequence[Target]) -> Census:
    """`targets` are those of one package."""
    own = {target.label: target for target in targets}
    suites = [t for t in targets if t.kind == "test_suite" and "manual" not in t.tags]
    nested = list(_nested(own.get, suites))
    manual = {target.label: target for target in targets if "manual" in target.tags}
    listed = {
        test.label
        for suite in (nested if manual else ())
        for test in _listed(manual.get, suite)
        if is_in_suite(test, suite)
    }
    groups: dict[tuple[bytes, bool], list[Label]] = {}
    for test in (target for target in targets if target.is_test):
        in_wildcard = "manual" not in test.tags or test.label in listed
        groups.setdefault((msgspec.msgpack.encode(traits_of(test)), in_wildcard), []).append(
            test.label
        )
    outward = [suite.label for suite in nested if not all(map(own.__contains__, suite.deps))]
    return Census([AlikeTests(*key, labels) for key, labels in groups.items()], outward)


def suite_members(lookup: _Lookup, suites: Sequence[Target]) -> Iterator[Target]:
    """The tests that some suites run, through the suites that they list too."""
    for suite in _nested(lookup, suites):
        yield from (t for t in _listed(lookup, suite) if t.is_test and is_in_suite(t, suite))


def _listed(lookup: _Lookup, suite: Target) -> Iterator[Target]:
    return filter(None, map(lookup, suite.deps))


def _nested(lookup: _Lookup, suites: Sequence[Target]) -> Iterator[Target]:
    return reachable(suites, lambda s: (t for t in _listed(lookup, s) if t.kind == "test_suite"))


def is_in_suite(test: Target, suite: Target) -> bool:
    """A suite's tags filter its own tests, not those of nested suites; a size counts as a tag."""
    filters = [tag for tag in suite.tags if tag != "manual"]
    if not filters:
        return True
    tags = [*test.tags, _TRAITS.decode(test.encoded_attrs).size or "medium"]
    return all(t[1:] not in tags if t[:1] == "-" else t.removeprefix("+") in tags for t in filters)
