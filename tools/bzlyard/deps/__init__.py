"""Dependency lint: what targets use, against what they declare.

It starts at `linter.Linter`. The phases, with the modules that hold them:

1. Index what every target provides (`analysis.index`).
2. Check each call of a BUILD file against the index (`analysis.per_call`).
3. Turn those results into findings that are safe together (`analysis.findings`).
4. For `deps fix`, judge each removal's risk, edit the text and prove the edits (`fix`).

All that is particular to a language is in `languages`. `caching` alone stores anything.
"""
