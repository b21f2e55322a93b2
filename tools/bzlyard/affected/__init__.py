"""Which targets and tests a change affects, from the checkout alone.

Start at `analysis.analyze`, which takes both sides of a change (`revisions`) and gives a
`selection.Selection`. One search over the reverse edges (`reach`) goes through three phases:

1. What is sure: files and targets (`packages`), pins and their inputs (`repositories`), and
   repositories that lie in the checkout (`local_repositories`).
2. What applies to every build: options, toolchains and platforms (`options`, `everything`).
3. Guesses, each marked with its kind: `computed` labels, other `profiles`, `absent_macros`,
   packages that do not load (`unread`), and what absent repositories use (`known`).

Last, tests that no platform can build are left out (`compatibility`), and `accounting` lists the
paths that nothing reads.
"""
