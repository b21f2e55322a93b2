"""Where modules come from: files in any of XLA's `formats`, and JAX functions through `jit`."""
