"""Cuts a choice of tests and builds down to one shard's."""

from collections.abc import Mapping

from bzlyard.ci.choice import Choice
from bzlyard.ci.split import split_builds, split_tests
from bzlyard.graph.label import Label
from bzlyard.report.provenance import Shard, split_digest


def take_shard(choice: Choice, shard: Shard, times: Mapping[Label, float]) -> Choice:
    """What is broken and is no selected test, such as a package, stays in every shard."""
    pools = {label: choice.candidates[label].place.pool for label in choice.tests}
    tests, builds = split_tests(pools, times, shard.count), split_builds(choice.builds, shard.count)
    elsewhere = {label for label, index in tests.items() if index != shard.index}
    elsewhere |= {label for label in choice.traced_seconds if builds[label] != shard.index}
    return choice._replace(
        tests=[label for label in choice.tests if label not in elsewhere],
        builds={k: where for k, where in choice.builds.items() if builds[k] == shard.index},
        settled=[result for result in choice.settled if result.label not in elsewhere],
        traced_seconds={k: s for k, s in choice.traced_seconds.items() if k not in elsewhere},
        shard=Shard(shard.index, shard.count, split_digest(tests), split_digest(builds)),
        in_other_shards=elsewhere,
    )
