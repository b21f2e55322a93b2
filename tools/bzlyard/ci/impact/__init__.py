"""What a change affects in Bazel's own configured graph. Start at `spread.Impact`.

`paths`, `loads` and `repositories` tell what on disk the change reaches, `seeds` where it enters
the graph, and `spread` follows the edges from there.
"""
