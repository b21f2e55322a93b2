"""Moves pins to newer versions, and keeps the moves that pass the test gate.

Start at `run.bump`. Its phases, all in a scratch worktree:

1. `discovery` finds the updates. `offers` lists versions, and `choice` picks by `dependabot` rules.
2. `edits` works out each update's files: `version_edits`, then hashes, then `patch_edits`.
3. `trial` has `proof` refresh the lock and ask the gate, and bisects a group that fails.
4. `branches` commits, pushes and opens pull requests, in the words of `wording`.
"""
