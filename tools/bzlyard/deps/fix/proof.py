"""Decides which edits to make: with Bazel, those that it proves; without, those that are safe."""

from collections import defaultdict
from collections.abc import Callable, Collection, Generator, Iterable, Mapping, Sequence
from typing import NamedTuple, Protocol

from bzlyard.base.baseline import Accepted
from bzlyard.deps.analysis.reach import Links
from bzlyard.deps.fix.edits import Fixes, Veto
from bzlyard.deps.fix.safety import Risk
from bzlyard.deps.model import ProposedEdit
from bzlyard.graph.label import Label
from bzlyard.graph.model import Graph
from bzlyard.graph.walks import reachable

Plan = Callable[[Veto], Fixes]
"""Works out the edited files for all the edits that a veto lets through."""
_Bisection = Generator[set[Accepted], str, None]
"""Yields the edits to try next, and is sent how they fail, or nothing."""


class BuildAttempt(NamedTuple):
    """What Bazel made of one version of the BUILD files."""

    passed: Collection[Label]
    """The tests that ran and passed."""
    failed: Mapping[Label, str]
    """The tests and other targets that failed, each with a few words on how."""
    error: str = ""
    """Why there is no verdict, where there is none."""
    unbuilt: Collection[Label] = ()
    """Those of `failed` that did not even build."""


class Gate(Protocol):
    """Builds and tests, away from the user's files."""

    def run(self, files: Mapping[str, bytes], only: Sequence[Label] = ()) -> BuildAttempt:
        """Tries what edited files affect, among `only` if given. With no files, all of `only`."""

    def covers(self, label: Label) -> bool:
        """Whether `run` builds a target here, if the edits affect it."""


class ProofOutcome(NamedTuple):
    fixes: Fixes
    proven: Collection[Accepted] = ()
    """The edits whose targets Bazel built, and whose risk, if they have one, it put to the test."""
    no_proof: str = ""
    """Why Bazel could not be asked after all."""


def without_proof(plan: Plan, *, unsafe: bool, refused: Mapping[Accepted, str] = {}) -> Fixes:
    """The additions and the safe removals; with `unsafe`, the other removals too."""

    def veto(proposal: ProposedEdit, risk: Risk | None) -> str:
        return refused.get(proposal.key) or (
            f"unsafe: {risk.reason}" if risk and not unsafe else ""
        )

    return plan(veto)


def prove(plan: Plan, gate: Gate, graph: Graph, *, unsafe: bool) -> ProofOutcome:
    """The edits after which all that passed still does. The result was tried as a whole."""
    return _Prover(plan, gate, graph, unsafe).run()


class _NoVerdictError(Exception):
    """Bazel gives no verdict even with no edits."""


class _Prover:
    def __init__(self, plan: Plan, gate: Gate, graph: Graph, unsafe: bool) -> None:
        self._plan, self._gate, self._graph, self._unsafe = plan, gate, graph, unsafe
        self._links = Links(graph)
        self._refused: dict[Accepted, str] = {}
        self._unedited: dict[Label, BuildAttempt] = {}
        """For each target that has failed, its trial with no edits."""

    def run(self) -> ProofOutcome:
        """Every turn of the loop but the last refuses an edit, so it ends."""
        while (fixes := self._plan(self._veto)).new:
            trial = self._gate.run(fixes.new)
            try:
                broken = self._newly_broken(trial, fixes)
            except _NoVerdictError as error:
                safe = without_proof(self._plan, unsafe=self._unsafe, refused=self._refused)
                return ProofOutcome(safe, no_proof=str(error))
            if broken or trial.error:
                self._refused |= self._culprits(fixes, broken, trial)
                continue
            unproven = {
                each.key: f"not proven: {gap}; {risk.reason}"
                for each in fixes.fixed
                if (risk := fixes.risks.get(each.key)) and (gap := self._gap(risk, trial))
            }
            if self._unsafe or not unproven:
                built = (each for each in fixes.fixed if self._is_built(each, trial))
                return ProofOutcome(fixes, {proposal.key for proposal in built} - unproven.keys())
            self._refused |= unproven
        return ProofOutcome(fixes)

    def _veto(self, proposal: ProposedEdit, risk: Risk | None) -> str:
        """Spares Bazel the removals that no run here could prove."""
        if risk and not self._unsafe and (gap := self._gap(risk, None)):
            return f"not proven: {gap}; {risk.reason}"
        return self._refused.get(proposal.key, "")

    def _gap(self, risk: Risk, trial: BuildAttempt | None) -> str:
        """What a trial leaves untried of a removal; with no trial, what any would."""
        targets = self._graph.targets
        if risk.is_conditional:
            return "only some configurations would show a fault"
        if not risk.programs:
            return "no test or binary links the target"
        tests = [label for label in risk.programs if targets[label].is_test]
        others = [label for label in risk.programs if not targets[label].is_test]
        for label in risk.programs:
            if not self._gate.covers(label):
                return f"the job may not build {label}"
            if trial and label in trial.failed:
                return f"{label} does not build and pass on this machine"
            if trial and label not in trial.passed and targets[label].is_test:
                return f"{label} did not run"
        if others and risk.needs_test:
            passed = trial.passed if trial else [k for k, t in targets.items() if t.is_test]
            tested = set(reachable([*tests, *passed], self._links.all_edges))
            return next((f"no test runs {label}" for label in others if label not in tested), "")
        return ""

    def _is_built(self, proposal: ProposedEdit, trial: BuildAttempt) -> bool:
        """Whether a trial surely built the edited targets in a configuration that has the edit."""
        return not proposal.branches and all(
            self._gate.covers(label)
            and label not in trial.failed
            and (label in trial.passed or not self._graph.targets[label].is_test)
            and (proposal.is_addition or proposal.dep in self._links.certain(label))
            for label in proposal.targets
        )

    def _newly_broken(self, trial: BuildAttempt, fixes: Fixes) -> dict[Label, str]:
        """The failures of a trial, less those that are as bad with no edits."""
        asked = trial.failed.keys() - self._unedited.keys()
        if trial.error:
            edited = (label for each in fixes.fixed for label in each.targets)
            asked |= {*trial.passed, *filter(self._gate.covers, edited)}
        if asked or trial.error:
            control = self._gate.run({}, sorted(asked))
            if trial.error and control.error:
                raise _NoVerdictError(control.error)
            self._unedited |= dict.fromkeys(asked, control)
        return self._worse(trial, trial.failed)

    def _worse(self, trial: BuildAttempt, labels: Iterable[Label]) -> dict[Label, str]:
        """How some targets fail, of those that passed with no edits, or were at least built."""
        return {
            label: trial.failed[label]
            for label in labels
            if label in trial.failed
            and (
                label not in self._unedited[label].failed
                or (label in trial.unbuilt and label not in self._unedited[label].unbuilt)
            )
        }

    def _culprits(
        self, fixes: Fixes, broken: Mapping[Label, str], trial: BuildAttempt
    ) -> dict[Accepted, str]:
        """Finds the edits that break something, each with what it breaks.

        Failures that share no suspect are bisected side by side, in the same runs of Bazel.
        """
        # A removal may count on an addition, and never the reverse.
        edits = sorted(fixes.fixed, key=lambda each: not each.is_addition)
        culprits: dict[Accepted, str] = {}
        searches: dict[tuple[Label, ...], _Bisection] = {}
        kept = {each.key for each in edits if each.is_addition}
        groups = None if trial.error else self._independent_failures(broken, edits)
        for labels, suspects in groups or [(set(broken), {each.key for each in edits})]:
            keys = [each.key for each in edits if each.key in suspects]
            why = _described(self._worse(trial, labels), trial.error)
            searches[tuple(labels)] = _bisect(keys, why, set(), culprits)
            kept -= suspects
        wanted = {labels: next(search, set()) for labels, search in searches.items()}
        while wanted := {labels: keys for labels, keys in wanted.items() if keys}:
            chosen = kept.union(*wanted.values())
            only = () if trial.error else sorted(label for labels in wanted for label in labels)
            result = self._run_with(chosen, only)
            for group in wanted:
                why = _described(self._worse(result, group), trial.error and result.error)
                try:
                    wanted[group] = searches[group].send(why)
                except StopIteration:
                    wanted[group] = set()
        return culprits

    def _run_with(self, chosen: Collection[Accepted], only: Sequence[Label]) -> BuildAttempt:
        files = self._plan(lambda each, risk: "" if each.key in chosen else "left out").new
        return self._gate.run(files, only) if files else BuildAttempt((), {})

    def _independent_failures(
        self, broken: Iterable[Label], edits: Sequence[ProposedEdit]
    ) -> list[tuple[set[Label], set[Accepted]]] | None:
        """Groups of failures, each with the edits beneath them. None if one has no such edit."""
        links, added = self._links, defaultdict(list)
        for each in edits:
            for label in each.targets if each.is_addition else ():
                added[label].append(each.dep)
        below = links.closure(lambda label: [*links.all_edges(label), *added[label]])
        edited = {each.key: links.bits.of(each.targets) for each in edits}
        groups: list[tuple[set[Label], set[Accepted]]] = []
        for label in broken:
            labels, suspects = {label}, {key for key, mask in edited.items() if mask & below[label]}
            if not suspects:
                return None
            for other in [group for group in groups if not suspects.isdisjoint(group[1])]:
                groups.remove(other)
                labels, suspects = labels | other[0], suspects | other[1]
            groups.append((labels, suspects))
        return groups


def _bisect(
    candidates: Sequence[Accepted], failure: str, good: set[Accepted], culprits: dict[Accepted, str]
) -> _Bisection:
    """Sorts candidates into `good` and `culprits`. `failure` is theirs together, if it is known."""
    if not (failure := failure or (yield {*good, *candidates})):
        good.update(candidates)
    elif not candidates[1:]:
        culprits[candidates[0]] = failure
    else:
        first, second = candidates[: len(candidates) // 2], candidates[len(candidates) // 2 :]
        yield from _bisect(first, "", good, culprits)
        yield from _bisect(second, failure if good.issuperset(first) else "", good, culprits)


def _described(failed: Mapping[Label, str], error: str) -> str:
    if not failed:
        return f"with it, Bazel stops: {error}" if error else ""
    more = f", as do {len(failed) - 1} more" if len(failed) > 1 else ""
    return f"with it, {min(failed)} fails{more}: {failed[min(failed)]}"
