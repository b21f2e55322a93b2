"""Edits of Starlark files that keep every other byte."""
