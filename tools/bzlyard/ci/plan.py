"""From a change and a job to the findings, and the tests to run on each pool. Needs no Bazel."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from bzlyard.affected.reach import loose_step
from bzlyard.affected.selection import Selection
from bzlyard.base.findings import Finding
from bzlyard.base.secrets import mask_flags
from bzlyard.base.workspace import Workspace
from bzlyard.bazel.flags import last_value, refuse_reserved
from bzlyard.bazel.rc import effective_flags
from bzlyard.bazel.results import Problem, Result, Status
from bzlyard.ci.checks import Before, Scope, run_checks
from bzlyard.ci.jobs import Job, jobs_file
from bzlyard.ci.selection import compare
from bzlyard.deps.scope import whole_checkout
from bzlyard.graph.label import Label, package_of
from bzlyard.graph.loading import Loaded, load_graph
from bzlyard.graph.model import Graph, Package, Target
from bzlyard.graph.patterns import Pattern, includes, match, parse_pattern
from bzlyard.graph.suites import tests_matching
from bzlyard.pools.assign import Assignment, assign
from bzlyard.pools.declared import placements
from bzlyard.pools.devices import Devices, find_devices
from bzlyard.pools.model import Policy
from bzlyard.pools.policy import read_policy, require_pools
from bzlyard.report.model import Plan, PoolPlan


class Planned(NamedTuple):
    """A plan, with all that running it takes. Each of `tests` is `planned` or `not_run`."""

    plan: Plan
    tests: list[Result]
    findings: list[Finding]
    errors: list[Problem]
    patterns: list[str]
    """What Bazel is asked to test."""
    builds: Mapping[Label, str]
    """The targets among them that are only built, with their locations."""
    unaffected: Mapping[Label, int]
    """How many GPUs each test needs that the change leaves alone."""
    rerouted: Mapping[Label, int]
    """The selected tests that their tag `gpu` would have put on a GPU."""


def make_plan(
    workspace: Workspace, job: Job, base: str | None = None, name: str = "", *, remote: bool = False
) -> Planned:
    """Plans `job`: all its tests, or with `base` those that the change since then affects.

    With `remote`, a GPU test must name its pool even in a workspace that has no policy.
    """
    flags = job.bazel_flags
    refuse_reserved(flags)
    workspace = workspace._replace(profile=workspace.profile or job.profile)
    policy = read_policy(workspace)
    require_pools(job.pools, policy.pools)
    selection = before = comparison = None
    if base is None:
        loaded = load_graph(workspace, job.patterns, closure=True)
    else:
        lints = job.checks is None or "deps" in job.checks
        loaded, selection, old_graph, comparison = compare(
            workspace,
            base,
            job.patterns,
            flags,
            jobs_file(workspace),
            also=lambda externals: whole_checkout(workspace, externals) if lints else (),
        )
        if policy.source not in selection.changed:
            edited = _owners(loaded.graph, selection.changed)
            before = Before(old_graph, comparison.overlay, {p.build_file for p in edited})
    graph = loaded.graph

    candidates = _candidates(loaded, job, policy)
    affected = candidates.keys() if selection is None else set(selection.tests)
    chosen = {label: place for label, place in candidates.items() if label in affected}
    devices = find_devices(effective_flags(workspace.root, flags), job.gpus)
    tests = [_planned(graph.targets[label], place, devices) for label, place in chosen.items()]

    checked = _to_check(loaded, selection, policy, list(chosen))
    scope = Scope(workspace, graph, policy, checked, remote, job.patterns, comparison)
    findings, old = run_checks(scope, job.checks, before)
    # A test that can run nowhere is never passed over in silence, whichever checks are off.
    findings += [
        Finding(place.code, label, graph.targets[label].location, place.error)
        for label, place in chosen.items()
        if place.error
    ]

    errors, notes = _load_problems(loaded, selection is not None)
    if old := [finding for finding in old if finding not in findings]:
        counts = Counter(finding.code for finding in old)
        notes.append(
            "left out findings that the merge base has too, in packages with no changed file "
            f"({', '.join(f'{n:,} {code}' for code, n in counts.items())}); "
            "`bzlyard ci --dry-run` with no base lists them"
        )
    # Nobody knows what an unseen test needs, so a job for GPU pools alone leaves it to others.
    takes_unseen = not job.pools or any(not policy.pools[pool].gpus for pool in job.pools)
    unseen = _open_packages(loaded, selection) if takes_unseen else []
    if unseen:
        more = f" and {len(unseen) - 3} more" if len(unseen) > 3 else ""
        notes.append(
            f"{', '.join(unseen[:3])}{more} could not be read in full, so Bazel also runs any "
            "test there that this plan lacks"
        )
    builds = _to_build(loaded, selection, flags) if job.build_all else {}
    narrowed = job.patterns or job.pools or last_value(flags, "test_tag_filters")
    if narrowed and not (candidates or errors or unseen or (job.build_all and match(*loaded))):
        errors.append(Problem("", "no test matches the patterns, tag filters and pools given"))

    plan = Plan(
        job=name,
        base=base or "",
        merge_base=selection.merge_base if selection else "",
        everything=selection.everything if selection else True,
        changed=_as_text(selection.changed if selection else ()),
        candidates=len(candidates),
        pools=_by_pool(policy, tests),
        open_packages=tuple(unseen),
        flags=_as_text(mask_flags(flags)),
        notes=_as_text((*(selection.notes if selection else ()), *notes)),
        builds=len(builds),
    )
    runnable = [test.label for test in tests if test.status is Status.PLANNED]
    return Planned(
        plan,
        tests,
        list(dict.fromkeys(findings)),
        errors,
        [*_bazel_patterns(loaded, runnable, unseen), *builds],
        builds,
        {k: p.needs.gpus for k, p in candidates.items() if p.needs.gpus and k not in chosen},
        {k: 1 for k, place in chosen.items() if _is_rerouted(graph.targets[k], place, policy)},
    )


def _candidates(loaded: Loaded, job: Job, policy: Policy) -> dict[Label, Assignment]:
    """The job's tests, whatever has changed."""
    tests = _filtered(tests_matching(*loaded), last_value(job.bazel_flags, "test_tag_filters"))
    places = {test.label: assign(policy, test) for test in tests}
    return {k: p for k, p in places.items() if not job.pools or p.pool in job.pools or p.error}


def _filtered(targets: Iterable[Target], filters: str | None) -> list[Target]:
    """Applies tag filters as Bazel does: one wanted tag is enough, and `manual` is no filter."""
    tags = (filters or "").split(",")
    excluded = {tag[1:] for tag in tags if tag.startswith("-")}
    wanted = {tag.removeprefix("+") for tag in tags if tag[:1] != "-"} - {"", "manual"}
    return [
        target
        for target in targets
        if excluded.isdisjoint(target.tags) and not (wanted and wanted.isdisjoint(target.tags))
    ]


def _to_build(
    loaded: Loaded, selection: Selection | None, flags: Sequence[str]
) -> dict[Label, str]:
    affected = None if selection is None else set(selection.targets)
    return {
        target.label: target.location
        for target in _filtered(
            match(*loaded, manual=False), last_value(flags, "build_tag_filters")
        )
        if not target.is_test
        and target.kind not in ("test_suite", "package_group")
        and (affected is None or target.label in affected)
    }


def _as_text(texts: Iterable[str]) -> tuple[str, ...]:
    """File names and arguments may hold bytes that are no UTF-8, which no report could store."""
    return tuple(text.encode(errors="backslashreplace").decode() for text in texts)


def _planned(test: Target, place: Assignment, devices: Devices) -> Result:
    reason = "no pool can run it" if place.error else devices.lack(test, place.needs)
    status = Status.NOT_RUN if reason else Status.PLANNED
    return Result(test.label, status, place.pool, place.rule, test.location, reason)


def _by_pool(policy: Policy, tests: Sequence[Result]) -> tuple[PoolPlan, ...]:
    labels: dict[str, list[Label]] = {name: [] for name in (*policy.pools, "")}
    for test in tests:
        labels[test.pool].append(test.label)
    return tuple(
        PoolPlan(name, policy.pools[name].gpus if name else 0, tuple(members))
        for name, members in labels.items()
        if members
    )


def _to_check(
    loaded: Loaded, selection: Selection | None, policy: Policy, tests: Sequence[Label]
) -> list[Target]:
    """The targets that the change affects; a changed policy bears on all of them."""
    targets = match(*loaded)
    if selection and not selection.everything and policy.source not in selection.changed:
        affected = set(selection.targets)
        targets = [target for target in targets if target.label in affected]
    labels = dict.fromkeys([*(target.label for target in targets), *tests])
    return [loaded.graph.targets[label] for label in labels]


def _is_rerouted(test: Target, place: Assignment, policy: Policy) -> bool:
    if "gpu" not in test.tags or place.error or policy.pools[place.pool].gpus:
        return False
    return not any(declared.pool and declared.pool.gpus for declared in placements(policy, test))


def _is_covered(patterns: Sequence[Pattern], package: str) -> bool:
    """Whether a wildcard takes the package's targets, whatever their names."""
    return includes(patterns, f"{package}:")


def _load_problems(loaded: Loaded, selecting: bool) -> tuple[list[Problem], list[str]]:
    """Errors where a test may have been lost, and notes where at most a check saw less."""
    graph, patterns = loaded
    named = {pattern.package for pattern in patterns if not pattern.negative}
    errors: dict[Problem, None] = {}
    for name, package in graph.packages.items():
        if package.error and (
            name in named
            or _is_covered(patterns, name)
            or (selecting and graph.checkout_path(name) is not None)
        ):
            errors[Problem(package.error.location, package.error.message)] = None
    others = (Problem(e.location, e.message) for e in (*graph.errors, *graph.externals.errors))
    notes = [f"not read: {other}" for other in others if other not in errors]
    swept = [n for n, p in graph.packages.items() if p.error and _is_covered(patterns, n)]
    if swept:
        notes.append(
            f"to leave out a package that does not load, add a pattern such as -{swept[0]}:all"
        )
    return list(errors), notes


def _open_packages(loaded: Loaded, selection: Selection | None) -> list[str]:
    graph, patterns = loaded
    touched = None if selection is None or selection.everything else _touched(graph, selection)
    return sorted(
        name
        for name, package in graph.packages.items()
        if (package.error or (package.uncertain and (touched is None or name in touched)))
        and _is_covered(patterns, name)
    )


def _touched(graph: Graph, selection: Selection) -> set[str]:
    """The packages that hold an affected target or a changed file."""
    touched = set(map(package_of, selection.targets))
    touched.update(name for name in graph.packages if loose_step(name) in selection.causes)
    return touched | {package.name for package in _owners(graph, selection.changed)}


def _owners(graph: Graph, paths: Iterable[str]) -> Iterator[Package]:
    """The packages that hold the files. A vendored folder is one under each of its names."""
    by_folder: dict[str | None, list[Package]] = {}
    for name, package in graph.packages.items():
        by_folder.setdefault(graph.checkout_path(name), []).append(package)
    for path in paths:
        while path:
            path = path.rpartition("/")[0]
            if path in by_folder:
                yield from by_folder[path]
                break


def _bazel_patterns(loaded: Loaded, runnable: Sequence[Label], unseen: Sequence[str]) -> list[str]:
    """Each open package less its known tests that must not run, and then the other tests."""
    wildcards = [f"{package}:all" for package in unseen]
    swept = {test.label for test in tests_matching(loaded.graph, [*map(parse_pattern, wildcards)])}
    subtracted = {
        f"{pattern.package}:{pattern.name}"
        for pattern in loaded.patterns
        if pattern.negative and pattern.name and pattern.package in unseen
    }
    unwanted = (swept | (subtracted - loaded.graph.targets.keys())).difference(runnable)
    named = [label for label in runnable if label not in swept]
    return [*wildcards, *(f"-{label}" for label in sorted(unwanted)), *named]
