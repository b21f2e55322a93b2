"""What a change affects in Bazel's own configured graph. Start at `spread.affected_targets`.

`paths` and `loads` tell which files and packages the change reaches, `seeds` where it enters the
graph, and `spread` follows the edges from there.
"""
