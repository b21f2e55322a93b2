"""Patch series: applying them as Bazel does, classing them and rebasing them."""
