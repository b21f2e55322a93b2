"""Decides when a package that Bazel would refuse counts as one that did not load."""

import re

from bzlyard.graph.model import Graph, LoadError, Package


def with_new_refusals(head: Graph, base: Graph) -> Graph:
    """`head`, with an error for each package that Bazel would refuse and did not refuse in `base`.

    An older refusal is left as it is: whatever the change does there can still be told.
    """
    new = {
        name: Package(name, p.build_file, (), p.loads, p.absent_loads, error=p.refusal)
        for name, p in head.packages.items()
        if p.refusal and not _was_refused(base.packages.get(name), p.refusal)
    }
    return Graph(head.root, (head.packages | new).values(), head.externals) if new else head


def _was_refused(old: Package | None, refusal: LoadError) -> bool:
    before = old.refusal if old else None
    return before is not None and _without_lines(before) == _without_lines(refusal)


def _without_lines(error: LoadError) -> str:
    return re.sub(r"(?:(?<=:)|(?<=line ))\d+\b", "", f"{error.location} {error.message}")
