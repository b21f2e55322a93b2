"""Bazel itself: finding it, its flags and rc files, running it, and its build events."""
