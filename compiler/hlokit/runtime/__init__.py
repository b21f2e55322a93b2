"""Runs modules. Start at `program.load`, which verifies, checks `limits` and compiles."""
