"""Patch series: applying them as Bazel does, classing them and rebasing them.

Start at `checking.Checker`. It reads each patch with `parse`, and `series` applies them in order
with `apply`, asks `already_applied` what upstream holds, and lets `rebase` rewrite the rest.
"""
