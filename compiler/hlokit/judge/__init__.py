"""Differential testing of HLO compilers. docs/hlokit-diff.md describes the commands.

Start at `compare.compare`. Its phases are:

1. `inputs` makes seeded arguments, ordinary and awkward.
2. The reference, which is the interpreter, and one of `opponents` run on them.
3. Where the results are not the same, `envelope` asks whether HLO allows the opponent's. It reruns
   the module with other `rounding`, and with other choices for what is `unspecified`.
4. `locate` names the first instruction that diverges.

`reduce` shrinks a module that differs, and `bisect` finds the pass that makes it differ.
"""
