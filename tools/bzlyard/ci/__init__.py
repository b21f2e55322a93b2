"""Composes the analyses into a plan, and runs it with Bazel."""
