"""From findings to edited BUILD files. Nothing here writes a file or runs Bazel.

`proof.prove` starts, and is given a way to try edits. It asks `edits.plan_fixes` for each set that
it tries, which has `safety` rate the removals and `rewrite` change the text.
"""
