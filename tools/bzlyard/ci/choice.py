"""Which tests to run and which targets to build, and the static graph's own answer to that."""

from collections.abc import Container, Iterator, Mapping, Sequence
from functools import cache, partial
from typing import NamedTuple

from bzlyard.affected.reach import loose_step
from bzlyard.affected.selection import Selection
from bzlyard.affected.wording import caveats
from bzlyard.base.wording import listed
from bzlyard.bazel.flags import is_on
from bzlyard.bazel.rc import effective_flags
from bzlyard.bazel.results import Problem, Result
from bzlyard.ci.filters import active_filters, passes_build_filters, passes_test_filters
from bzlyard.ci.proposal import Proposal, Request
from bzlyard.graph.label import Label, package_of
from bzlyard.graph.loading import Loaded
from bzlyard.graph.model import Graph, Target
from bzlyard.graph.patterns import Pattern, includes, match
from bzlyard.graph.suites import traits_matching
from bzlyard.pools.assign import Assignment, assign_all
from bzlyard.report.model import Correction
from bzlyard.report.provenance import Shard
from bzlyard.trace.model import TraceUse

NO_TEST_MATCHES = Problem("", "no test matches the patterns, tag filters and pools given")


class Candidate(NamedTuple):
    """A test of the job, with its pool."""

    target: Target
    place: Assignment


class _PlacedTests(Mapping[Label, Candidate]):
    """Decodes a test only when it is asked for. Of most, a plan needs no more than the `places`."""

    def __init__(self, graph: Graph, places: Mapping[Label, Assignment]) -> None:
        self._targets, self.places = graph.targets, places

    def __getitem__(self, label: Label) -> Candidate:
        place = self.places[label]
        return Candidate(self._targets[label], place)

    def __contains__(self, label: object) -> bool:
        return label in self.places

    def __iter__(self) -> Iterator[Label]:
        return iter(sorted(self.places))

    def __len__(self) -> int:
        return len(self.places)


class Choice(NamedTuple):
    """The same on every machine: it takes no account of the GPUs that are here."""

    candidates: Mapping[Label, Candidate]
    """The job's tests, whatever has changed."""
    tests: Sequence[Label]
    """Those among them to run."""
    builds: Mapping[Label, str]
    """The targets that are only built, with their locations."""
    flags: Sequence[str]
    """The effective flags. They are not masked."""
    everything: bool
    errors: Sequence[Problem] = ()
    notes: Sequence[str] = ()
    open_packages: Sequence[str] = ()
    unaccounted: Sequence[str] = ()
    # The rest is Bazel's answer.
    analyzed: bool = False
    settled: Sequence[Result] = ()
    """The targets whose verdict the analysis gave: they are broken, or are incompatible tests."""
    added: Sequence[Correction] = ()
    dropped: Sequence[Correction] = ()
    spellings: Mapping[Label, str] = {}
    """Bazel's canonical labels, where they differ."""
    # The tests that a trace drops are among the `builds`.
    trace: TraceUse | None = None
    traced_seconds: Mapping[Label, float] = {}
    # A shard has only a part of `tests` and `builds`.
    shard: Shard | None = None
    in_other_shards: Container[Label] = ()


def gpus_needed(candidates: Mapping[Label, Candidate]) -> dict[Label, int]:
    """For the tests that need any."""
    if isinstance(candidates, _PlacedTests):
        places = candidates.places
    else:
        places = {label: test.place for label, test in candidates.items()}
    return {label: place.needs.gpus for label, place in places.items() if place.needs.gpus}


def place_tests(request: Request, tests: Mapping[Label, Target]) -> dict[Label, Assignment]:
    """Leaves out the tests of pools that are not the job's. A test's traits may stand for it."""
    pools = request.job.pools
    places = assign_all(request.policy, tests)
    if not pools:
        return places
    return {label: place for label, place in places.items() if place.pool in pools or place.error}


def static_choice(request: Request, proposal: Proposal) -> Choice:
    """Needs no Bazel, and so may lack what only Bazel can see."""
    job, loaded = request.job, proposal.loaded
    selection = proposal.selected.selection if proposal.selected else None
    flags = effective_flags(request.workspace.root, job.bazel_flags)
    filters, matched = active_filters(flags), traits_matching(*loaded)
    passes = cache(partial(passes_test_filters, flags=filters))
    runnable = (
        {k: traits for k, traits in matched.items() if passes(traits)} if filters else matched
    )
    candidates = place_tests(request, runnable)
    affected = selection.targets if selection else None
    others = None if affected is None else [label for label in affected if label not in runnable]
    is_built = not is_on(flags, "build_tests_only")
    builds = {
        target.label: target.location
        for target in (match(*loaded, manual=False, among=others) if is_built else ())
        if target.label not in runnable
        and target.kind not in ("test_suite", "package_group")
        and passes_build_filters(target, filters)
    }

    errors, notes = load_problems(loaded, selection is not None)
    unseen = _open_packages(loaded, selection)
    if unseen:
        notes.append(
            f"{listed(unseen)} could not be read in full, so Bazel may find tests "
            "there that this plan lacks"
        )
    wants_tests = matched or job.pools or (job.patterns and not (job.build_all and match(*loaded)))
    if wants_tests and not (candidates or errors or _open_packages(loaded, None)):
        errors.append(NO_TEST_MATCHES)
    return Choice(
        _PlacedTests(loaded.graph, candidates),
        sorted(candidates) if affected is None else [k for k in affected if k in candidates],
        builds,
        flags,
        everything=selection is None or selection.everything,
        errors=errors,
        notes=[*selection.notes, *notes, *caveats(selection)] if selection else notes,
        open_packages=unseen,
        unaccounted=selection.unaccounted if selection else (),
    )


def load_problems(loaded: Loaded, selecting: bool) -> tuple[list[Problem], list[str]]:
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


def _is_covered(patterns: Sequence[Pattern], package: str) -> bool:
    """Whether a wildcard takes the package's targets, whatever their names."""
    return includes(patterns, f"{package}:")


def _open_packages(loaded: Loaded, selection: Selection | None) -> list[str]:
    """The packages that may hold tests which the static graph lacks."""
    graph, patterns = loaded
    touched = None if selection is None or selection.everything else _touched(graph, selection)
    return sorted(
        name
        for name, package in graph.packages.items()
        if (package.error or (package.uncertain and (touched is None or name in touched)))
        and _is_covered(patterns, name)
    )


def _touched(graph: Graph, selection: Selection) -> set[str]:
    touched = {*map(package_of, selection.targets), *selection.seeds.packages}
    loose = (name for name, package in graph.packages.items() if package.loose_deps)
    return touched | {name for name in loose if loose_step(name) in selection.causes}
