"""Compares what tests declare with what the policy says they need."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache, partial

from msgspec.structs import replace

from bzlyard.base.findings import Finding, split_location
from bzlyard.base.workspace import Workspace
from bzlyard.graph import selects
from bzlyard.graph.label import Label
from bzlyard.graph.loading import load_graph
from bzlyard.graph.model import Graph, Target
from bzlyard.pools.assign import Assignment, assign
from bzlyard.pools.declared import Placement, names_gpu, placements
from bzlyard.pools.dependents import device_users, untagged_dependents
from bzlyard.pools.model import Policy
from bzlyard.pools.spelling import Vocabulary, suggestion

_NEVER_REMOTE = frozenset(("local", "no-remote", "no-remote-exec"))
_PROFILES = ("cpu", "cuda", "rocm")
_FOLD_AFTER = 10


def check_pools(
    graph: Graph,
    policy: Policy,
    targets: Iterable[Target],
    *,
    workspace: Workspace | None = None,
    assume_remote: bool = False,
    overlay: Mapping[str, bytes | None] | None = None,
) -> list[Finding]:
    """All findings on the targets, by location. Load the graph with `closure=True`.

    With `workspace`, a dependency is checked under every profile before it is called
    unconditional. A workspace with no policy and no pool property may run everything locally, so
    its GPU tests are reported only with `assume_remote`. `overlay` is the one that the graph was
    loaded with.
    """
    targets = list(targets)
    tests = [target for target in targets if target.is_test]
    reloads = [partial(_reload, workspace, overlay, p) for p in _PROFILES] if workspace else []
    findings = [
        *_check_tests(graph, policy, tests, assume_remote),
        *_check_spelling(policy, targets),
        *untagged_dependents(graph, policy, targets, reloads),
    ]
    return sorted(
        set(findings), key=lambda f: (split_location(f.location), f.label, f.code, f.message)
    )


def _reload(
    workspace: Workspace,
    overlay: Mapping[str, bytes | None] | None,
    profile: str,
    packages: Sequence[str],
) -> Graph:
    elsewhere = workspace._replace(loader="static", profile=profile)
    return load_graph(elsewhere, [f"{package}:all" for package in packages], overlay=overlay).graph


def _check_tests(
    graph: Graph, policy: Policy, tests: Sequence[Target], assume_remote: bool
) -> Iterator[Finding]:
    may_use = device_users(graph, policy, always=False)
    must_use = device_users(graph, policy, always=True)
    unrouted: list[Finding] = []
    unknown: dict[str, list[Finding]] = defaultdict(list)
    for test in tests:
        finding = partial(_finding, test)
        assignment = assign(policy, test)
        if assignment.error:
            yield finding(assignment.code, assignment.error)
        elif test.label in must_use and not assignment.needs.gpus:
            library = must_use[test.label]
            message = f"depends on the device library {library}, but no tag asks for a GPU; add one"
            yield replace(finding("missing-gpu", message), dep=library)
        places = placements(policy, test)
        for place in places:
            if place.pool is None or not place.pool.workers:
                unknown[str(place)].append(finding("no-such-pool", _no_worker(policy, place)))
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
    for group in unknown.values():
        yield from group if policy.declares_pools else _fold(group)
    if policy.source or (unrouted and _uses_pools(graph, policy)):
        yield from unrouted
    elif assume_remote:
        yield from _fold(unrouted)


def _misplaced(
    test: Target,
    assignment: Assignment,
    places: Sequence[Placement],
    policy: Policy,
    device_user: Mapping[Label, Label],
) -> Finding | None:
    """A finding if the test wastes a GPU in any configuration, or is misplaced in all."""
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
    if _NEVER_REMOTE.intersection(test.tags) or _routed_otherwise(test, places):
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
    return any(
        place.properties
        for target in graph.targets.values()
        if target.is_test
        for place in placements(policy, target)
    )


def _fold(findings: list[Finding]) -> list[Finding]:
    """Many findings with one cause as one."""
    if len(findings) <= _FOLD_AFTER:
        return findings
    first = findings[0]
    return [replace(first, message=f"{first.message} (and {len(findings) - 1} more tests alike)")]


def _check_spelling(policy: Policy, targets: Iterable[Target]) -> Iterator[Finding]:
    vocabulary = Vocabulary(policy)

    @cache
    def complaint(tag: str) -> str:
        if meant := vocabulary.correction(tag):
            return f"unknown tag {tag!r}; did you mean {meant}? If not, add it to known_tags"
        if policy.strict_tags and not vocabulary.knows(tag):
            hint = suggestion(tag, vocabulary.literals)
            return f"unknown tag {tag!r}; add it to known_tags in {policy.source}{hint}"
        return ""

    for target in targets:
        for tag in target.tags:
            # A suite's tags are filters, which may carry a sign.
            if message := complaint(tag.lstrip("+-") if target.kind == "test_suite" else tag):
                yield _finding(target, "unknown-tag", message)


def _finding(target: Target, code: str, message: str) -> Finding:
    if target.uncertain and code in ("wasted-gpu", "missing-gpu"):
        message += f" (uncertain: {target.uncertain[0]} was not read)"
    return Finding(code, target.label, target.location, message)
