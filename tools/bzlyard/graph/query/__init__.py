"""The `bazel` loader, which reads the graph from `bazel query`. It starts at `loader`."""
