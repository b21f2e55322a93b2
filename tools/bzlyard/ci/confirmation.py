"""Chooses a job's tests and builds from what Bazel analysed, and compares the static answer."""

import os
from collections.abc import Container, Iterable, Iterator, Mapping
from functools import partial

import msgspec
from msgspec.structs import replace

from bzlyard.affected.selection import BY_TAG
from bzlyard.base.secrets import Masker
from bzlyard.base.wording import listed
from bzlyard.bazel.analysis import Analysis, TopLevel
from bzlyard.bazel.labels import repository_of
from bzlyard.bazel.results import Problem, Result, Status
from bzlyard.ci.breakage import Blame, ChangeScope
from bzlyard.ci.choice import NO_TEST_MATCHES, Candidate, Choice, place_tests, static_choice
from bzlyard.ci.filters import active_filters, passes_test_filters
from bzlyard.ci.impact.spread import Impact, affected_targets
from bzlyard.ci.proposal import Proposal, Request
from bzlyard.graph.label import Label, package_of
from bzlyard.graph.model import Graph, Target
from bzlyard.graph.query.names import Names
from bzlyard.report.model import Correction

_UNREACHED = "no change reaches it in this configuration"


class Confirmation:
    """Holds the static graph and Bazel's analysis of one job side by side."""

    def __init__(
        self, request: Request, proposal: Proposal, analysis: Analysis, impact: Impact | None
    ) -> None:
        self._request, self._proposal, self._analysis = request, proposal, analysis
        self._graph, self._selected = proposal.loaded.graph, proposal.selected
        self._impact = impact
        self._mask = Masker([*analysis.options, *request.job.bazel_flags])
        self._names = Names(self._graph.externals)
        self._spellings: dict[Label, str] = {}
        """Bazel's label for each of ours."""
        for label in sorted(analysis.targets):
            name = self._names.label(label)
            # Two extensions may each make a repository of one name.
            self._spellings[label if name in self._spellings else name] = label

    def change_scope(self) -> ChangeScope | None:
        if not (impact := self._impact):
            return None
        seeds = impact.selected.selection.seeds
        alters = bool(seeds.repositories or seeds.everything)
        return ChangeScope(impact.selected.change.merge_base, partial(_is_touched, impact), alters)

    def choose(self, blame: Blame) -> Choice:
        analysis, static = self._analysis, static_choice(self._request, self._proposal)
        targets = [self._target(k, analysis.targets[v]) for k, v in self._spellings.items()]
        filters = active_filters(analysis.options)
        tests = [target for target in targets if target.is_test]
        runnable = {test.label: test for test in tests if passes_test_filters(test, filters)}
        places = place_tests(self._request, runnable)
        candidates = {label: Candidate(runnable[label], place) for label, place in places.items()}
        reasons, notes = self._affected()
        affected = {k: reasons[v] for k, v in self._spellings.items() if v in reasons}
        incompatible = {k for k, v in self._spellings.items() if v in analysis.incompatible}
        chosen = sorted(candidates.keys() & affected.keys())

        settled = list(self._masked(blame.results))
        settled += [
            Result(label, Status.SKIPPED, reason="incompatible with the target platform")
            for label in incompatible.intersection(chosen)
        ]
        errors = [Problem(error.location, self._mask(error.message)) for error in blame.errors]
        is_empty = not candidates or analysis.tests_to_run == 0
        if is_empty and self._wants_tests(tests) and not (blame.results or errors):
            errors.append(NO_TEST_MATCHES)
        if blame.old:
            notes.append(
                f"{listed(self._names.label(failure.label) for failure in blame.old)} failed the "
                f"same way at the merge base, and the change does not touch that: "
                f"{blame.old[0].messages[0][:500]}"
            )
        added, dropped = self._corrections(static, {k: affected[k] for k in chosen}, settled)
        return Choice(
            candidates,
            chosen,
            {
                target.label: target.location
                for target in targets
                if target.label in affected
                and not (target.label in runnable or target.label in incompatible)
                and not (target.kind == "alias" and self._stands_for(target.label, runnable))
            },
            analysis.options,
            static.everything,
            errors,
            [*self._static_notes(), *map(self._mask, notes)],
            unaccounted=() if static.everything else self._unaccounted(static, reasons.values()),
            analyzed=True,
            settled=settled,
            added=added,
            dropped=dropped,
            spellings={k: v for k, v in self._spellings.items() if k != v},
        )

    def _affected(self) -> tuple[dict[str, str], list[str]]:
        """Bazel's labels with their reasons, and notes."""
        if not (self._impact and self._analysis.targets):
            return dict.fromkeys(self._analysis.targets, "Bazel has it in the job"), []
        spread = self._impact.spread
        note = f"{spread.everything}, so all runs: {spread.query_failure}"
        return affected_targets(self._impact), [note] if spread.query_failure else []

    def _target(self, label: Label, found: TopLevel) -> Target:
        """The static graph's target, if it has one, with Bazel's kind and tags."""
        known = self._graph.targets.get(label)
        if known and not known.uncertain:
            is_right = (known.kind, sorted(known.tags)) == (found.kind, sorted(found.tags))
            return known if is_right else replace(known, kind=found.kind, tags=found.tags)
        package = self._graph.packages.get(package_of(label))
        location = known.location if known else f"{package.build_file}:1" if package else ""
        attrs = (known.attrs if known else {}) | ({"size": found.size} if found.size else {})
        encoded = msgspec.json.encode(attrs)
        return Target(label, found.kind, location, found.tags, encoded_attrs=encoded)

    def _stands_for(self, alias: Label, tests: Container[Label]) -> bool:
        """Bazel would run an alias of a test as that test, wherever the test may not run."""
        return all(actual in tests for actual in self._graph.actuals(alias))

    def _wants_tests(self, tests: list[Target]) -> bool:
        """A workspace with no test at all may pass, and so may a job that is there to build."""
        job, analysis = self._request.job, self._analysis
        is_narrowed = job.patterns and not (job.build_all and analysis.targets)
        test_filters = any(x.startswith("--test_") for x in active_filters(analysis.options))
        return bool(tests or job.pools or is_narrowed or test_filters)

    def _masked(self, results: Iterable[Result]) -> Iterator[Result]:
        for result in results:
            label = self._names.label(result.label)
            known = self._graph.targets.get(label)
            yield replace(
                result,
                label=label,
                location=result.location or (known.location if known else ""),
                reason=self._mask(result.reason),
                log=self._mask(result.log),
            )

    def _corrections(
        self, static: Choice, chosen: Mapping[Label, str], settled: Iterable[Result]
    ) -> tuple[list[Correction], list[Correction]]:
        """The tests that Bazel added to the static answer, and those that it dropped."""
        proposed = set(static.tests if self._analysis.completed else ())
        judged = {result.label for result in settled}
        guesses = self._selected.selection.guesses if self._selected else {}
        added = [Correction(k, self._mask(why)) for k, why in chosen.items() if k not in proposed]
        dropped = []
        for label in sorted(proposed - chosen.keys() - judged):
            if label not in self._spellings:
                why = "Bazel has no such test in this job, or cannot analyse it"
            elif guess := guesses.get(label):
                why = f"it was a guess about {guess}, and {_UNREACHED}"
            else:
                why = _UNREACHED
            dropped.append(Correction(label, why))
        return added, dropped

    def _static_notes(self) -> Iterator[str]:
        """Bazel's answer replaces the static graph's guesses and errors, but for the checks."""
        if self._selected:
            reasons = self._selected.selection.seeds.everything
            yield from (f"selected everything: {reason}" for reason in reasons[:5])
        if not self._analysis.errors and self._request.job.checks != ():
            for error in (*self._graph.errors, *self._graph.externals.errors)[:5]:
                yield f"not read for the checks: {Problem(error.location, error.message)}"

    def _unaccounted(self, static: Choice, reasons: Iterable[str]) -> list[str]:
        given = set(reasons)
        return [p for p in static.unaccounted if not any(x.startswith(f"{p} ") for x in given)]


def _is_touched(impact: Impact, label: str) -> bool:
    """Whether the change reaches a target, or a package as `//pkg:all`, that Bazel refuses."""
    selected, finder = impact.selected, impact.finder
    selection, name, package = selected.selection, finder.names.label(label), package_of(label)
    cause = "" if name in selection.guesses else selection.causes.get(name, "")
    reasons = (*selection.seeds.everything, finder.of_target(label), cause)
    if any(reason and not reason.startswith(BY_TAG) for reason in reasons):
        return True
    if name in selected.loaded.graph.targets:
        return False
    # Nothing knows its edges, but it may use the files of its package that the BUILD file names.
    text = finder.loads.text(finder.loads.build_file(package))
    return not repository_of(label) and any(
        "glob(" in text or os.path.basename(path) in text
        for path in _files_of(selected.comparison.head, package, selected.change.statuses)
    )


def _files_of(graph: Graph, package: str, paths: Iterable[str]) -> Iterator[str]:
    for path in paths:
        folder = os.path.dirname(path)
        while folder and f"//{folder}" != package and f"//{folder}" not in graph.packages:
            folder = os.path.dirname(folder)
        if f"//{folder}" == package:
            yield path
