"""What each op computes, in NumPy: the reference that passes and back ends are held to.

Start at `evaluator.Executable`. It asks a table of `kernels` for a function for each instruction,
and runs them in order. The other modules fill that table, each for a family of ops.
"""
