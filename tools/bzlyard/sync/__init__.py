"""Keeps a fork up to date with its upstream.

Start at `flow.sync_branch`, once for each of `rules`. Its phases:

1. `refs` fetches both sides, and `incoming` reads the new commits.
2. `combine` makes the result in a scratch worktree, and `moved_pins` compares the pins.
3. `gate` tests it, and `review` keeps its pull request and reads the checks.
4. Only then `refs` moves the branch. `summary` puts the outcome into words.
"""
