"""A few dozen generated changes, judged by Bazel 7 and 9. campaign.py runs a thousand."""

import random

import pytest

from tests.bzlyard_tests.ci.verdicts.campaign import Trial

# The static graph alone cannot answer for most of these.
_MODULES_ON_7 = ["absent macro", "aspect in the rc", "rule reads by path", "workspace status"]
_MODULES_ON_9 = [
    "absent repository uses the checkout",
    "extension",
    "label that is not ASCII",
    "odd label",
    "symbolic macro",
    "two links",
]
_WORKSPACE = ["declaration from a generated value", "dependency of a dependency", "select"]


@pytest.mark.parametrize(
    ("major", "bzlmod", "features", "breakages"),
    [
        (7, True, _MODULES_ON_7, ["unknown attribute", "unknown module"]),
        (7, False, _WORKSPACE, ["new package boundary"]),
        (9, True, _MODULES_ON_9, ["byte order mark", "private .bzl", "filter that leaves no test"]),
    ],
    ids=["7", "7 with WORKSPACE", "9"],
)
def test_the_verdict_is_bazels(bazel_workspace, tmp_path, major, bzlmod, features, breakages):
    rng = random.Random(major)
    trial = Trial(bazel_workspace({}, bzlmod=bzlmod, major=major), rng, features, tmp_path)
    generator = trial.generator
    verdicts = [trial.judge(*generator.edit(slot, rng.random() < 0.5)) for slot in generator.slots]
    verdicts += [trial.judge(*generator.break_loading(name)) for name in breakages]
    assert {verdict.change: verdict.fault for verdict in verdicts if verdict.fault} == {}
    assert {verdict.bazel_passes for verdict in verdicts} == {True, False}
