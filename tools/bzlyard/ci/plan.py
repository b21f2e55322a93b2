"""From a choice of tests to the findings, and what to run on each pool and on this machine."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from bzlyard.base.findings import Finding
from bzlyard.base.secrets import mask_flags
from bzlyard.bazel.results import Problem, Result, Status
from bzlyard.ci.checks import CHECKS, Scope, run_checks
from bzlyard.ci.choice import Candidate, Choice, gpus_needed
from bzlyard.ci.excuses import excuses, expiry_notes
from bzlyard.ci.proposal import Proposal, Request
from bzlyard.graph.label import Label
from bzlyard.graph.model import Target
from bzlyard.graph.patterns import match
from bzlyard.pools.declared import placements
from bzlyard.pools.devices import Devices, find_devices
from bzlyard.pools.model import Policy
from bzlyard.report.model import Plan, PoolPlan


class Planned(NamedTuple):
    """A plan, with all that running it takes."""

    plan: Plan
    tests: list[Result]
    """Those that are `planned` will run, and those that are `not_run` will only be built."""
    findings: list[Finding]
    warnings: list[Finding]
    errors: list[Problem]
    builds: Mapping[Label, str]
    """The other targets that are only built, with their locations."""
    spellings: Mapping[Label, str]
    """Bazel's canonical labels, where they differ."""
    unaffected: Mapping[Label, int]
    """How many GPUs each test needs that the change leaves alone."""
    rerouted: Mapping[Label, int]
    """The selected tests that their tag `gpu` would have put on a GPU."""
    traced: Mapping[Label, int]
    """How many GPUs each test needs that the trace drops; 0 for most. They are only built."""


def make_plan(request: Request, proposal: Proposal, choice: Choice) -> Planned:
    job, policy, change = request.job, request.policy, request.change
    chosen = {label: choice.candidates[label] for label in choice.tests}
    devices = find_devices(choice.flags, job.gpus)
    settled = {result.label: result for result in choice.settled}
    tests = [_planned(test, devices, settled.pop(label, None)) for label, test in chosen.items()]
    excused = excuses(request.quarantine)
    tests = [replace(t, quarantine=excused[t.label]) if t.label in excused else t for t in tests]

    findings, warnings, notes = _check(request, proposal, chosen)
    notes += expiry_notes(request.quarantine, chosen)
    plan = Plan(
        job=request.name,
        base=request.base,
        merge_base=change.merge_base if change else "",
        everything=choice.everything,
        changed=_as_text(change.statuses if change else ()),
        candidates=len(choice.candidates),
        pools=_by_pool(policy, tests),
        open_packages=tuple(choice.open_packages),
        flags=_as_text(mask_flags(job.bazel_flags)),
        notes=_as_text((*choice.notes, *notes)),
        builds=len(choice.builds),
        analyzed=choice.analyzed,
        added=tuple(choice.added),
        dropped=tuple(choice.dropped),
        unaccounted=_as_text(choice.unaccounted),
        shard=choice.shard,
        trace=choice.trace,
    )
    needs = gpus_needed(choice.candidates)
    traced = {label: needs.pop(label, 0) for label in choice.traced_seconds}
    return Planned(
        plan,
        [*tests, *settled.values()],
        findings,
        warnings,
        list(choice.errors),
        choice.builds,
        choice.spellings,
        {k: n for k, n in needs.items() if k not in chosen and k not in choice.in_other_shards},
        {label: 1 for label, test in chosen.items() if _is_rerouted(test, policy)},
        traced,
    )


def _check(
    request: Request, proposal: Proposal, chosen: Mapping[Label, Candidate]
) -> tuple[list[Finding], list[Finding], list[str]]:
    """The findings that count, those of checks that only warn, and a note on the old ones."""
    job, selected = request.job, proposal.selected
    scope = Scope(
        request.workspace,
        proposal.loaded.graph,
        request.policy,
        _to_check(request, proposal, chosen),
        request.remote,
        job.patterns,
        selected.comparison if selected else None,
    )
    names = list(CHECKS) if job.checks is None else job.checks
    base = selected.base if selected else None
    findings, old = run_checks(scope, [name for name in names if name not in job.warn], base)
    warnings, _ = run_checks(scope, [name for name in names if name in job.warn], base)
    # A test that can run nowhere is never passed over in silence, whichever checks are off.
    findings += [
        Finding(place.code, label, target.location, place.error)
        for label, (target, place) in chosen.items()
        if place.error
    ]
    counts = Counter(finding.code for finding in old if finding not in findings)
    note = (
        "left out findings that the merge base has too "
        f"({', '.join(f'{n:,} {code}' for code, n in counts.items())}); "
        "`bzlyard ci --dry-run` with no base lists them"
    )
    counted = dict.fromkeys(findings)
    return list(counted), [w for w in warnings if w not in counted], [note] if counts else []


def _to_check(request: Request, proposal: Proposal, tests: Iterable[Label]) -> list[Target]:
    """The targets that the change affects; a changed policy bears on all of them."""
    selection = proposal.selected.selection if proposal.selected else None
    among = None
    if selection and not selection.everything and request.policy.source not in selection.changed:
        among = selection.targets
    targets = {target.label: target for target in match(*proposal.loaded, among=among)}
    others = map(proposal.loaded.graph.targets.get, (k for k in tests if k not in targets))
    return [*targets.values(), *filter(None, others)]


def _as_text(texts: Iterable[str]) -> tuple[str, ...]:
    """File names and arguments may hold bytes that are no UTF-8, which no report could store."""
    return tuple(text.encode(errors="backslashreplace").decode() for text in texts)


def _planned(candidate: Candidate, devices: Devices, settled: Result | None) -> Result:
    test, place = candidate
    reason = "no pool can run it" if place.error else devices.why_not_runnable(test, place.needs)
    status = Status.NOT_RUN if reason else Status.PLANNED
    result = settled or Result(test.label, status, reason=reason)
    return replace(result, pool=place.pool, rule=place.rule, location=test.location)


def _by_pool(policy: Policy, tests: Sequence[Result]) -> tuple[PoolPlan, ...]:
    labels: dict[str, list[Label]] = {name: [] for name in (*policy.pools, "")}
    for test in tests:
        labels[test.pool].append(test.label)
    return tuple(
        PoolPlan(name, policy.pools[name].gpus if name else 0, tuple(members))
        for name, members in labels.items()
        if members
    )


def _is_rerouted(candidate: Candidate, policy: Policy) -> bool:
    test, place = candidate
    if "gpu" not in test.tags or place.error or policy.pools[place.pool].gpus:
        return False
    return not any(declared.pool and declared.pool.gpus for declared in placements(policy, test))
