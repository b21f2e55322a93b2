"""Passes that group instructions into kernels. `kinds` lists the forms of fusion."""
