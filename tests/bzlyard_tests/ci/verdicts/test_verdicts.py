"""A few dozen generated changes, judged by Bazel 7 and 9. campaign.py runs a thousand."""

import random

import pytest

from tests.bzlyard_tests.ci.verdicts.campaign import Trial

# The static graph alone cannot answer for most of these.
_FEATURES = {
    7: ["absent macro", "aspect in the rc", "rule reads by path", "select", "workspace status"],
    9: [
        "absent repository uses the checkout",
        "extension",
        "label that is not ASCII",
        "odd label",
        "symbolic macro",
        "two links",
    ],
}
_BREAKAGES = {
    7: ["unknown attribute", "new package boundary", "unknown module"],
    9: ["byte order mark", "private .bzl", "filter that leaves no test"],
}


@pytest.mark.parametrize("major", [7, 9])
def test_the_verdict_is_bazels(bazel_workspace, tmp_path, major):
    rng = random.Random(major)
    trial = Trial(bazel_workspace({}, major=major), rng, _FEATURES[major], tmp_path)
    generator = trial.generator
    verdicts = [trial.judge(*generator.edit(slot, rng.random() < 0.5)) for slot in generator.slots]
    verdicts += [trial.judge(*generator.break_loading(name)) for name in _BREAKAGES[major]]
    assert {verdict.change: verdict.fault for verdict in verdicts if verdict.fault} == {}
    assert {verdict.bazel_passes for verdict in verdicts} == {True, False}
