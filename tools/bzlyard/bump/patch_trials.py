"""Tests whether patches are still needed: drops each, and runs the tests that this affects."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from bzlyard.base.errors import UserError
from bzlyard.base.wording import counted
from bzlyard.base.workspace import Workspace
from bzlyard.bazel.results import Status
from bzlyard.bump.patch_edits import drop_patches
from bzlyard.bump.proof import PASSES, Prover
from bzlyard.bump.scratch import scratch_for_bump
from bzlyard.ci.selection import compare
from bzlyard.graph.label import Label
from bzlyard.pins.editing import Draft
from bzlyard.vcs.scratch import Scratch


class PatchTrial(NamedTuple):
    """How the tests did without one patch. `needless` is None where the tests cannot tell."""

    patch: str
    needless: bool | None
    message: str


def try_without_each(
    workspace: Workspace, patches: Sequence[str], prover: Prover, tell: Callable[[str], None]
) -> Iterator[PatchTrial]:
    """Each patch is dropped alone. The checkout stays as it is."""
    with scratch_for_bump(workspace, "", has_setup=bool(prover.setup)) as scratch:
        try:
            for patch in patches:
                tell(f"testing without {patch}")
                yield _try_without(scratch, patch, prover)
        finally:
            prover.stop(scratch)


def _try_without(scratch: Scratch, patch: str, prover: Prover) -> PatchTrial:
    scratch.restore()
    draft = Draft(scratch.workspace)
    try:
        unwanted = {pin: [patch] for pin in draft.pins.pins if patch in pin.patches}
        scratch.write(drop_patches(draft, unwanted, []).overlay)
    except UserError as error:
        return PatchTrial(patch, None, error.message)
    users, proof = _known_users(scratch, prover), prover.test(scratch)
    if not proof.passed:
        first = proof.log.partition("\n")[0]
        if set(proof.failed) - prover.failing_before(scratch, proof.failed):
            return PatchTrial(patch, False, f"without it, {first}")
        return PatchTrial(patch, None, f"with it or without: {first}" if proof.failed else first)
    passed = {test.label for test in proof.tests if test.status in PASSES}
    if held := sum(test.status is Status.NOT_RUN for test in proof.tests):
        return PatchTrial(patch, None, f"{counted(held, 'affected test')} cannot run here")
    if not passed & users:
        return PatchTrial(patch, None, "no test is known to use the dependency")
    return PatchTrial(patch, True, f"without it, {counted(len(passed), 'affected test')} passed")


def _known_users(scratch: Scratch, prover: Prover) -> set[Label]:
    """The tests that are seen to use what changed. The gate also runs those that merely may."""
    job, workspace = prover.job, scratch.workspace
    workspace = workspace._replace(profile=workspace.profile or job.profile)
    selection = compare(workspace, scratch.base, job.patterns, job.bazel_flags).selection
    return set(selection.tests) - selection.guesses.keys()
