"""What a graph lacks because repositories are absent."""

from collections import Counter
from collections.abc import Container, Iterable

from bzlyard.graph.label import repo_of
from bzlyard.graph.model import Graph, Target


def repository_of(reason: str) -> str:
    """The repository behind one of `Target.uncertain`; empty if the checkout's own code is."""
    return repo_of(reason) if reason.startswith("@") and "//" in reason else ""


def absent_edges(graph: Graph, targets: Iterable[Target]) -> Counter[str]:
    """For each repository that is not on this machine, the edges from `targets` into it."""
    edges = Counter(repo_of(dep) for target in targets for dep in target.deps if dep[0] == "@")
    return Counter({name: n for name, n in edges.items() if name not in graph.externals.paths})


def absent_repositories(graph: Graph) -> set[str]:
    """Those that an edge leads into, or whose symbols had to be guessed. A model needs no copy."""
    guessed = (x for p in graph.packages.values() for x in (*p.uncertain, *p.loose_deps))
    names = {*absent_edges(graph, graph.targets.values()), *map(repository_of, guessed)}
    return names - {"", *graph.externals.paths}


def uncertain_by_repository(targets: Iterable[Target]) -> Counter[str]:
    """How many of the targets each repository makes uncertain."""
    return Counter(name for t in targets for name in {*map(repository_of, t.uncertain)})


def settled_by(
    targets: Iterable[Target], repositories: Container[str], symbols: Container[str] = ()
) -> int:
    """How many targets are uncertain only because of these repositories and symbols."""
    return sum(
        all(reason in symbols or repository_of(reason) in repositories for reason in t.uncertain)
        for t in targets
        if t.uncertain
    )
