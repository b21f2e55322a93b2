"""Bisection and blame, against a model of Bazel. test_with_bazel.py has the real one."""

import random
from types import SimpleNamespace

from bzlyard.bazel.results import Result, Status
from bzlyard.bump.model import BumpRequest, Update, UpdateEdits
from bzlyard.bump.module_lock import Refreshed
from bzlyard.bump.proof import Proof
from bzlyard.bump.trial import Trial


def run_trial(names, fails, request=None):
    """`fails(present)` gives the tests that fail with these updates; //:ok always passes."""
    files = {}
    worktree = SimpleNamespace(
        workspace=None, restore=files.clear, write=files.update, edits=files.copy
    )
    editor = SimpleNamespace(change=lambda _, update: UpdateEdits(update, {update.name: b""}))
    prover = SimpleNamespace(
        refresh_lock=lambda _, will_build: Refreshed(),
        test=lambda _: Proof(
            (Result("//:ok", Status.PASSED), *(Result(t, Status.FAILED) for t in fails({*files})))
        ),
        failing_before=lambda _, labels: set(labels) & set(fails(set())),
    )
    trial = Trial(worktree, editor, prover, request or BumpRequest(), lambda _: None)
    kept = trial.prove(trial.edit([Update(name, "bazel", "1", "2", "") for name in names]))
    return set(kept.files), {outcome.name: outcome.status for outcome in trial.rejected}


def test_every_culprit_is_named_and_the_rest_is_kept():
    rng = random.Random(4)
    for _ in range(50):
        names = "abcdefghi"[: rng.randint(1, 9)]
        bad = {name for name in names if rng.random() < 0.3}
        found = run_trial(names, lambda present, bad=bad: ["//:t"] * bool(present & bad))
        assert found == (set(names) - bad, dict.fromkeys(bad, "failed"))


def test_of_two_that_fail_only_together_the_first_is_kept():
    found = run_trial("abcd", lambda present: ["//:t"] * ({"a", "d"} <= present))
    assert found == (set("abc"), {"d": "failed"})


def test_an_affected_test_that_was_red_already_counts_unless_it_is_overlooked():
    assert run_trial("a", lambda _: ["//:t"]) == (set(), {"a": "unproven"})
    assert run_trial("a", lambda _: ["//:t"], BumpRequest(ignore_broken=True)) == ({"a"}, {})
