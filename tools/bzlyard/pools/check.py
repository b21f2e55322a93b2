"""Compares what tests declare with what the policy says they need."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cache, partial

from bzlyard.base.baseline import key_of, read_baseline
from bzlyard.base.findings import Finding, split_location
from bzlyard.base.workspace import Workspace
from bzlyard.graph import selects
from bzlyard.graph.census import traits_of
from bzlyard.graph.label import Label
from bzlyard.graph.loading import Loaded, load_graph
from bzlyard.graph.memo import Memo
from bzlyard.graph.model import Graph, Target
from bzlyard.graph.patterns import match
from bzlyard.graph.stored import census_of
from bzlyard.graph.suites import tests_matching
from bzlyard.pools.assign import Assignment, assign_all
from bzlyard.pools.declared import Placement, names_gpu, placements
from bzlyard.pools.dependents import device_users, untagged_dependents
from bzlyard.pools.devices import NEVER_REMOTE_TAGS
from bzlyard.pools.findings import TagFinding, fold_repeats, with_cause
from bzlyard.pools.gpu_tags import not_disproved, skipped_gpu_tests, untagged_device_users
from bzlyard.pools.model import Policy
from bzlyard.pools.policy import read_paths
from bzlyard.pools.spelling import KnownTags, suggestion

_PROFILES = ("cpu", "cuda", "rocm")


def targets_to_check(loaded: Loaded) -> list[Target]:
    """What the patterns match, `manual` targets too, and the tests of each suite they name."""
    named = [pattern for pattern in loaded.patterns if pattern.name or pattern.negative]
    found = {t.label: t for t in (*match(*loaded), *tests_matching(loaded.graph, named))}
    return [found[label] for label in sorted(found)]


def check_pools(
    graph: Graph,
    policy: Policy,
    targets: Iterable[Target],
    *,
    workspace: Workspace | None = None,
    assume_remote: bool = False,
    overlay: Mapping[str, bytes | None] | None = None,
    memo: Memo | None = None,
) -> list[Finding]:
    """`pool_findings` as they are reported: less the workspace's baseline, with repeats folded."""
    findings = pool_findings(
        graph,
        policy,
        targets,
        workspace=workspace,
        assume_remote=assume_remote,
        overlay=overlay,
        memo=memo,
    )
    return fold_repeats(not_baselined(workspace, findings) if workspace else findings)


def not_baselined(workspace: Workspace, findings: Iterable[Finding]) -> list[Finding]:
    """The findings that the workspace's baseline, if it has one, does not accept."""
    path = workspace.root / read_paths(workspace).baseline
    accepted = read_baseline(path, "pools check") if path.exists() else set()
    return [finding for finding in findings if key_of(finding) not in accepted]


def pool_findings(
    graph: Graph,
    policy: Policy,
    targets: Iterable[Target],
    *,
    workspace: Workspace | None = None,
    assume_remote: bool = False,
    overlay: Mapping[str, bytes | None] | None = None,
    memo: Memo | None = None,
    all_skipped: Collection[Label] = (),
) -> list[Finding]:
    """All findings on the targets, by location. Load the graph with `closure=True`.

    With `workspace`, a dependency is checked under every profile before it is called
    unconditional. A workspace with no policy and no pool property may run everything locally, so
    its GPU tests are reported only with `assume_remote`. `overlay` and `memo` are those that
    the graph was loaded with. `all_skipped` are the tests that are known to skip every case.
    """
    targets = list(targets)
    tests = [target for target in targets if target.is_test]
    reloads = (
        [partial(_reload, workspace, overlay, memo, p) for p in _PROFILES] if workspace else []
    )
    skipping = [*skipped_gpu_tests(graph, policy, (t for t in tests if t.label in all_skipped))]
    findings = [
        *not_disproved(_check_placements(graph, policy, tests, assume_remote), skipping),
        *skipping,
        *untagged_device_users(graph, policy, tests),
        *_check_spelling(policy, targets),
        *untagged_dependents(graph, policy, targets, reloads),
    ]
    return sorted(
        set(findings), key=lambda f: (split_location(f.location), f.label, f.code, f.message)
    )


def _reload(
    workspace: Workspace,
    overlay: Mapping[str, bytes | None] | None,
    memo: Memo | None,
    profile: str,
    packages: Sequence[str],
) -> Graph:
    elsewhere = workspace._replace(loader="static", profile=profile)
    patterns = [f"{package}:all" for package in packages]
    return load_graph(elsewhere, patterns, overlay=overlay, memo=memo).graph


def _check_placements(
    graph: Graph, policy: Policy, tests: Sequence[Target], assume_remote: bool
) -> Iterator[Finding]:
    may_use = device_users(graph, policy, always=False)
    unrouted: list[Finding] = []
    assignments = assign_all(policy, {test.label: test for test in tests})
    declared = cache(partial(placements, policy))
    for test in tests:
        finding = partial(_finding, test)
        assignment = assignments[test.label]
        if assignment.error:
            yield finding(assignment.code, assignment.error)
        places = declared(traits_of(test))
        for place in places:
            if place.pool is None or not place.pool.workers:
                unserved = finding("no-such-pool", _no_worker(policy, place))
                yield unserved if policy.declares_pools else with_cause(unserved, str(place))
            elif place.unscoped and (place.pool.gpus or policy.declares_pools):
                scoped = ", ".join(f"test.{key}" for key in place.unscoped)
                message = f"{place} sends its compiles and links to that pool too; write {scoped}"
                yield finding("unscoped-pool", message)
        if not assignment.error and (
            misplaced := _misplaced(test, assignment, places, policy, may_use)
        ):
            if any(place.properties for place in places):
                yield misplaced
            else:
                unrouted.append(misplaced)
    if policy.source or (unrouted and _uses_pools(graph, policy)):
        yield from unrouted
    elif assume_remote:
        yield from (with_cause(finding, "no pools are in use") for finding in unrouted)


def _misplaced(
    test: Target,
    assignment: Assignment,
    places: Sequence[Placement],
    policy: Policy,
    device_user: Mapping[Label, Label],
) -> Finding | None:
    """A finding if the test wastes a GPU in any configuration, or has the wrong pool in all."""
    pools = [place.pool for place in places if place.pool]
    wanted, needs, place = policy.pools[assignment.pool], assignment.needs, places[0]
    if not needs.gpus and not wanted.gpus and any(pool.gpus for pool in pools):
        if test.label in device_user:
            return None
        place = next(place for place in places if place.pool and place.pool.gpus)
        why = "the tag gpu marks GPU code, not a need for a device" if "gpu" in test.tags else ""
        message = f"is on a GPU pool ({place}), but {why or 'no tag asks for a GPU'}"
        advice = "move it to the default pool, or tag it requires-gpu"
        return _finding(test, "wasted-gpu", f"{message}; {advice}")
    if len(pools) < len(places) or wanted in pools:
        return None
    if NEVER_REMOTE_TAGS.intersection(test.tags) or _routed_otherwise(test, places):
        return None
    advice = "set exec_properties with pool_properties()"
    if not any(pool.offers(needs) for pool in pools):
        asking = f" ({', '.join(assignment.tags)})" if assignment.tags else ""
        message = f"needs {needs}{asking}, but with {place} it gets {pools[0].hardware}; {advice}"
        return _finding(test, "missing-gpu", message)
    if any(place.guessed for place in places) or (
        not place.properties and wanted.name == "default"
    ):
        return None
    message = f"has {place}, but rule {assignment.rule} sends it to pool {wanted.name}; {advice}"
    return _finding(test, "wrong-pool", message)


def _routed_otherwise(test: Target, places: Sequence[Placement]) -> bool:
    """Whether a test with no pool property may reach its pool in a way that is not visible."""
    if any(place.properties for place in places):
        return False
    attrs = test.attrs
    if attrs.get("local"):
        return True
    constraints = attrs.get("exec_compatible_with"), attrs.get("exec_group_compatible_with")
    return any(names_gpu(str(item)) for value in constraints for item in selects.flatten(value))


def _no_worker(policy: Policy, place: Placement) -> str:
    if place.pool:
        return (
            f"{place} names pool {place.pool.name}, which has no workers, so it would wait for ever"
        )
    offered = {value for pool in policy.pools.values() for value in pool.properties.values()}
    odd = next((value for value in place.properties.values() if value not in offered), "")
    return (
        f"no pool advertises {place}; correct it, or declare the pool in "
        f"{policy.source or 'rbe/pools.yaml'}{suggestion(odd, sorted(offered))}"
    )


def _uses_pools(graph: Graph, policy: Policy) -> bool:
    traits = {group.traits for p in graph.packages.values() for group in census_of(p).groups}
    return any(place.properties for test in traits for place in placements(policy, test))


def _check_spelling(policy: Policy, targets: Iterable[Target]) -> Iterator[Finding]:
    known_tags = KnownTags(policy)
    correction, is_known = cache(known_tags.correction), cache(known_tags.knows)
    hint = cache(lambda tag: suggestion(tag, known_tags.literals))

    @cache
    def is_plain(tags: tuple[str, ...]) -> bool:
        return all(tag[:1] not in "+-" and is_known(tag) and not correction(tag) for tag in tags)

    for target in (each for each in targets if not is_plain(each.tags)):
        finding = partial(TagFinding, "unknown-tag", target.label, target.location)
        for written in target.tags:
            # A suite's tags are filters, which may carry a sign.
            tag = written.lstrip("+-") if target.kind == "test_suite" else written
            if meant := correction(tag):
                message = f"unknown tag {tag!r}; did you mean {meant}? If not, add it to known_tags"
                sign = written.removesuffix(tag)
                yield finding(message, add_tags=(sign + meant,), remove_tags=(written,))
            elif policy.strict_tags and not is_known(tag):
                advice = f"add it to known_tags in {policy.source}{hint(tag)}"
                yield finding(f"unknown tag {tag!r}; {advice}")


def _finding(target: Target, code: str, message: str) -> Finding:
    if target.uncertain and code in ("wasted-gpu", "missing-gpu"):
        message += f" (uncertain: {target.uncertain[0]} was not read)"
    return Finding(code, target.label, target.location, message)
