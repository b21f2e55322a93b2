"""Tries a group of updates in the worktree, and bisects it if its tests fail."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from bzlyard.base.errors import UserError
from bzlyard.base.wording import listed
from bzlyard.bazel.results import WHOLE_BUILD
from bzlyard.bump.edits import Editor
from bzlyard.bump.model import (
    BumpRequest,
    BumpStatus,
    PatchConflict,
    Update,
    UpdateEdits,
    UpdateOutcome,
    outcome_of,
)
from bzlyard.bump.module_lock import LOCK_FILE
from bzlyard.bump.proof import PASSES, Proof, Prover
from bzlyard.vcs.scratch import Scratch

_PARTLY_LOCKED = f"`bazel mod deps` fails here, so {LOCK_FILE} is sure only for what the job uses"


class UpdateSet(NamedTuple):
    """Updates made together. `proof` is None where no test was asked for."""

    changes: tuple[UpdateEdits, ...] = ()
    files: Mapping[str, bytes | None] = {}
    proof: Proof | None = None
    notes: tuple[str, ...] = ()
    """What holds for all the updates."""


class Trial:
    """Edits and tests updates. `rejected` collects those that are left out, each with why."""

    def __init__(
        self,
        scratch: Scratch,
        editor: Editor,
        prover: Prover,
        request: BumpRequest,
        tell: Callable[[str], None],
    ) -> None:
        self._scratch, self._editor, self._prover = scratch, editor, prover
        self._request, self._tell = request, tell
        self.rejected: list[UpdateOutcome] = []

    def edit(self, updates: Sequence[Update], start: UpdateSet | None = None) -> UpdateSet:
        """Makes each update's edits on top of the last one's, and rejects those that fail."""
        start = start or UpdateSet()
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
        return UpdateSet(tuple(changes), self._scratch.edits())

    def prove(self, candidate: UpdateSet) -> UpdateSet:
        """The largest part of a candidate that passes, found by halves."""
        return self._extend(UpdateSet(), candidate)

    def _extend(self, good: UpdateSet, candidate: UpdateSet) -> UpdateSet:
        """`candidate` is `good` with more updates."""
        added = [change.update for change in candidate.changes[len(good.changes) :]]
        if not added:
            return good
        candidate = self._tested(candidate)
        if candidate.proof is None or candidate.proof.passed:
            return candidate
        if len(added) == 1:
            self.rejected.append(self._rejection(candidate.changes[-1], candidate.proof))
            return good
        self._tell(f"bisecting {', '.join(update.name for update in added)}")
        for half in (added[: len(added) // 2], added[len(added) // 2 :]):
            good = self._extend(good, self.edit(half, good))
        return good

    def _tested(self, candidate: UpdateSet) -> UpdateSet:
        self._show(candidate)
        if self._request.lock and any(_may_be_in_lock(c.update) for c in candidate.changes):
            candidate = self._with_lock(candidate)
        if candidate.proof or not self._request.test:
            return candidate
        self._tell(f"testing {', '.join(change.update.name for change in candidate.changes)}")
        proof = self._prover.test(self._scratch)
        has_pass = any(test.status in PASSES for test in proof.tests)
        if self._request.ignore_broken and has_pass and not proof.problem:
            excused = self._prover.failing_before(self._scratch, proof.failed)
            proof = proof._replace(excused=frozenset(excused))
        return candidate._replace(proof=proof)

    def _with_lock(self, candidate: UpdateSet) -> UpdateSet:
        """Where tests follow, the gate judges a failure: it can tell an old one from a new one."""
        refreshed = self._prover.refresh_lock(self._scratch, will_build=self._request.test)
        if refreshed.leak:
            return candidate._replace(proof=Proof(problem=refreshed.leak))
        if refreshed.job_failure and not self._request.test:
            problem = f"Bazel cannot refresh {LOCK_FILE}, which --no-lock skips"
            return candidate._replace(proof=Proof(problem=f"{problem}\n{refreshed.job_failure}"))
        notes = (_PARTLY_LOCKED,) if refreshed.extension_failure else ()
        if notes and not refreshed.job_failure:
            self._tell(f"{_PARTLY_LOCKED}:\n{refreshed.extension_failure}")
        self._show(candidate := candidate._replace(files=self._scratch.edits(), notes=notes))
        return candidate

    def _rejection(self, change: UpdateEdits, proof: Proof) -> UpdateOutcome:
        failed = proof.failed
        if blamed := sorted(set(failed) - self._prover.failing_before(self._scratch, failed)):
            what = "the build" if WHOLE_BUILD in blamed else listed(blamed)
            status, message = BumpStatus.FAILED, f"it breaks {what}"
        elif failed:
            advice = "mend that, or pass --ignore-broken"
            status = BumpStatus.UNPROVEN
            message = f"failing without it too: {listed(failed)}; {advice}"
        else:
            status, message = BumpStatus.ERROR, proof.log.partition("\n")[0]
        outcome = outcome_of(change.update, status, message)
        outcome.tests = {test.label: test.status for test in proof.tests}
        outcome.log, outcome.patches, outcome.notes = proof.log, change.patches, change.notes
        return outcome

    def _show(self, candidate: UpdateSet) -> None:
        self._scratch.restore()
        self._scratch.write(candidate.files)


def _may_be_in_lock(update: Update) -> bool:
    """An extension's inputs are in MODULE.bazel.lock too, a requirements file among them."""
    return not update.moves or any(pin.systems != ("workspace",) for pin, _ in update.moves)
