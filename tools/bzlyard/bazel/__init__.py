"""Bazel itself: finding it, reading its flags and rc files, running it and reading its answers.

A gate asks in three steps, all through `invocation`: `analysis` loads and analyses a job,
`configured` and `repositories` show what that analysis read, and `execute` builds and tests.
"""
