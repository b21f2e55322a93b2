"""From findings to edited BUILD files. It starts at `edits`."""
