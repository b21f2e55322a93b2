"""Tries a group of updates in the worktree, and bisects it if its tests fail."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from bzlyard.base.errors import UserError
from bzlyard.bazel.results import FAILURES
from bzlyard.bump.edits import Editor
from bzlyard.bump.model import (
    BumpStatus,
    Outcome,
    PatchConflict,
    Request,
    Update,
    UpdateEdits,
    outcome_of,
)
from bzlyard.bump.proof import PASSES, Proof, Prover
from bzlyard.report.wording import first_few
from bzlyard.vcs.scratch import Scratch


class Candidate(NamedTuple):
    """Updates made together. `proof` is None where no test was asked for."""

    changes: tuple[UpdateEdits, ...] = ()
    files: Mapping[str, bytes | None] = {}
    proof: Proof | None = None


class Trial:
    """`rejected` collects the updates that are left out, each with why."""

    def __init__(
        self,
        scratch: Scratch,
        editor: Editor,
        prover: Prover,
        request: Request,
        tell: Callable[[str], None],
    ) -> None:
        self._scratch, self._editor, self._prover = scratch, editor, prover
        self._request, self._tell = request, tell
        self.rejected: list[Outcome] = []

    def edit(self, updates: Sequence[Update], start: Candidate | None = None) -> Candidate:
        """Makes each update's edits on top of the last one's, and rejects those that fail."""
        start = start or Candidate()
        self._show(start)
        changes = list(start.changes)
        for update in updates:
            try:
                change = self._editor.change(self._scratch.workspace, update)
                self._scratch.write(change.files)
            except UserError as error:
                status = (
                    BumpStatus.CONFLICT if isinstance(error, PatchConflict) else BumpStatus.ERROR
                )
                outcome = outcome_of(update, status, error.message)
                outcome.location = error.location or update.location
                outcome.patches = error.patches if isinstance(error, PatchConflict) else ()
                self.rejected.append(outcome)
                continue
            changes += [change] if change.files else []
        return Candidate(tuple(changes), self._scratch.edits())

    def prove(self, candidate: Candidate) -> Candidate:
        """The largest part of a candidate that passes, found by halves."""
        return self._extend(Candidate(), candidate)

    def _extend(self, good: Candidate, candidate: Candidate) -> Candidate:
        """`candidate` is `good` with more updates."""
        added = [change.update for change in candidate.changes[len(good.changes) :]]
        if not added:
            return good
        candidate = self._tested(candidate)
        if candidate.proof is None or candidate.proof.passed:
            return candidate
        if len(added) == 1:
            self.rejected.append(self._culprit(candidate.changes[-1], candidate.proof))
            return good
        self._tell(f"bisecting {', '.join(update.name for update in added)}")
        for half in (added[: len(added) // 2], added[len(added) // 2 :]):
            good = self._extend(good, self.edit(half, good))
        return good

    def _tested(self, candidate: Candidate) -> Candidate:
        self._show(candidate)
        if self._request.lock and any(_may_be_in_lock(c.update) for c in candidate.changes):
            if problem := self._prover.refresh_lock(self._scratch):
                return candidate._replace(proof=Proof(problem=problem))
            candidate = candidate._replace(files=self._scratch.edits())
            self._show(candidate)
        if not self._request.test:
            return candidate
        self._tell(f"testing {', '.join(change.update.name for change in candidate.changes)}")
        return candidate._replace(proof=self._with_excuses(self._prover.test(self._scratch)))

    def _with_excuses(self, proof: Proof) -> Proof:
        """A test that was red already counts only if it is known to use what changed."""
        if proof.problem or not proof.suspects:
            return proof
        counting = set() if self._request.ignore_broken else self._prover.known_users(self._scratch)
        doubtful = [label for label in proof.suspects if label not in counting]
        red = set(doubtful) - self._prover.passing_before(self._scratch, doubtful)
        has_pass = any(test.status in PASSES for test in proof.tests)
        return proof._replace(excused=frozenset(red)) if has_pass else proof

    def _culprit(self, change: UpdateEdits, proof: Proof) -> Outcome:
        failed = [test.label for test in proof.broken if test.status in FAILURES]
        if blamed := self._prover.passing_before(self._scratch, proof.suspects):
            what = first_few(sorted(blamed)) if failed else "the build"
            status, message = BumpStatus.FAILED, f"it breaks {what}"
        elif failed:
            status = BumpStatus.UNPROVEN
            message = (
                f"failing without it too: {first_few(failed)}; mend that, or pass --ignore-broken"
            )
        else:
            status, message = BumpStatus.ERROR, proof.log.partition("\n")[0]
        outcome = outcome_of(change.update, status, message)
        outcome.tests = {test.label: test.status for test in proof.tests}
        outcome.log, outcome.patches, outcome.notes = proof.log, change.patches, change.notes
        return outcome

    def _show(self, candidate: Candidate) -> None:
        self._scratch.restore()
        self._scratch.write(candidate.files)


def _may_be_in_lock(update: Update) -> bool:
    """An extension's inputs are in MODULE.bazel.lock too, a requirements file among them."""
    return not update.moves or any(pin.systems != ("workspace",) for pin, _ in update.moves)
