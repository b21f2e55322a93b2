"""Joins the comparison and the analysis: from a revision to the tests that must run."""

import os
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from bzlyard.affected.analysis import analyze
from bzlyard.affected.inputs import repository_inputs
from bzlyard.affected.revisions import Revisions, read_file
from bzlyard.affected.selection import Selection
from bzlyard.affected.settings import Settings, files_in_flags, global_roots
from bzlyard.base.workspace import BUILD_NAMES, Workspace
from bzlyard.change import comparison
from bzlyard.change.comparison import Comparison
from bzlyard.change.paths import Change, read_change
from bzlyard.graph.label import package_of
from bzlyard.graph.loading import Loaded, load_externals
from bzlyard.graph.model import Externals, Graph
from bzlyard.graph.patterns import Pattern, asks_for, parse_pattern, parse_patterns


class Selected(NamedTuple):
    """A selection, with the graphs that it was made from."""

    loaded: Loaded
    selection: Selection
    base: Graph
    comparison: Comparison
    """All that was loaded, for other analyses of the same change."""

    @property
    def change(self) -> Change:
        return self.comparison.change


def compare(
    workspace: Workspace,
    base: str,
    patterns: Sequence[str] = (),
    flags: Sequence[str] = (),
    jobs_file: str = "",
    also: Callable[[Externals], Sequence[str]] = lambda externals: (),
) -> Selected:
    """Selects by what differs between the merge base of `base` and HEAD, and the working tree.

    `flags` are those that Bazel will get. `also` names what other analyses need loaded.

    Raises UserError if git cannot tell what changed. The caller must report the graph's `errors`:
    the tests of a package that does not load are in no selection.
    """
    root = workspace.root
    settings = workspace.config.convert(Settings, "affected")
    change = read_change(root, base, settings.ignore)
    externals = load_externals(workspace)
    inputs = repository_inputs(root, externals)
    roots = global_roots(root, externals, lambda path: read_file(root, path), flags)
    # Toolchains and the BUILD files of absent repositories use targets that no edge leads to.
    hidden = [(r.pattern.package, r.pattern.recursive) for r in roots]
    hidden += [(package_of(label), False) for _, found in inputs for label in found.labels]
    asked = parse_patterns(patterns, workspace.directory, externals.names)
    wider = _patterns_for(Graph(root, (), externals), hidden, asked)
    shared = [text for text in also(externals) if not text.startswith("-")]

    whole = comparison.compare(workspace, change, patterns, [*wider, *shared])
    parsed = whole.patterns
    own = whole.narrowed([*parsed, *map(parse_pattern, wider)]) if shared else whole
    revisions = Revisions(own.base, own.head, change.statuses, change.old.get)
    files = files_in_flags(flags) | {jobs_file: "it decides which tests run, with which flags"}
    selection = analyze(revisions, parsed, inputs, roots, settings, files)
    loaded = Loaded(_with_own_errors(own.head, parsed), parsed)
    return Selected(loaded, selection._replace(merge_base=change.merge_base), own.base, whole)


def _patterns_for(
    graph: Graph, packages: Iterable[tuple[str, bool]], loaded: Sequence[Pattern]
) -> list[str]:
    """Patterns for the packages of the checkout that the given patterns may leave out."""
    texts = []
    for package, recursive in sorted(set(packages)):
        folder = graph.checkout_path(package)
        covering = [p for p in loaded if p.covers(package) and (p.recursive or not recursive)]
        if folder is None or (covering and not any(pattern.negative for pattern in covering)):
            continue
        if recursive and os.path.isdir(graph.root / folder):
            texts.append(f"{package}..." if package.endswith("//") else f"{package}/...")
        elif any(os.path.isfile(graph.root / folder / name) for name in BUILD_NAMES):
            texts.append(f"{package}:all")
    return texts


def _with_own_errors(graph: Graph, patterns: Sequence[Pattern]) -> Graph:
    """Drops the broken packages that nobody asked for; their users are already selected."""
    kept = [p for p in graph.packages.values() if not p.error or asks_for(patterns, p.name)]
    return graph if len(kept) == len(graph.packages) else Graph(graph.root, kept, graph.externals)
