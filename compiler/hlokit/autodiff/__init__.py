"""Forward-mode differentiation. Start at `forward.Differentiator`.

It walks a computation, and asks a rule in `elementwise`, `linear`, `combining` or `solves` for the
tangent of each instruction.
"""
