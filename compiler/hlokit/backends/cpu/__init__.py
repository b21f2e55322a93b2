"""The CPU back end: the interpreter's kernels, made faster. Start at `executable`."""
