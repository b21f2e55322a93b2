"""The sandboxed child process that evaluates Starlark. It starts at `child`."""
