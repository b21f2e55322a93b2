"""Joins git, the loader and the analysis: from a revision to the tests that must run."""

import os
from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from bzlyard.affected.analysis import analyze
from bzlyard.affected.inputs import repository_inputs
from bzlyard.affected.revisions import Revisions, read_file
from bzlyard.affected.selection import Selection
from bzlyard.affected.settings import Settings, files_in_flags, global_roots
from bzlyard.base.errors import UserError
from bzlyard.base.workspace import BUILD_NAMES, Workspace
from bzlyard.change.overlay import base_overlay, is_read
from bzlyard.graph.label import package_of
from bzlyard.graph.loading import Loaded, load_externals, load_graph
from bzlyard.graph.memo import Memo
from bzlyard.graph.model import Graph
from bzlyard.graph.patterns import Pattern, asks_for, parse_patterns
from bzlyard.vcs.changes import Change, OldContents, changes_since
from bzlyard.vcs.git import Git


class Comparison(NamedTuple):
    """A selection, with both sides. `overlay` turns the working tree into the merge base."""

    loaded: Loaded
    selection: Selection
    base: Graph
    overlay: Mapping[str, bytes | None]


def select_affected(
    workspace: Workspace, base: str, patterns: Sequence[str] = ()
) -> tuple[Loaded, Selection]:
    """Compares the merge base of `base` and HEAD with the working tree.

    Raises UserError if git cannot tell what changed. The caller must report the graph's `errors`:
    the tests of a package that does not load are in no selection.
    """
    comparison = compare(workspace, base, patterns)
    return comparison.loaded, comparison.selection


def compare(
    workspace: Workspace,
    base: str,
    patterns: Sequence[str],
    flags: Sequence[str] = (),
    jobs_file: str = "",
) -> Comparison:
    """As `select_affected`, for a run whose `flags`, like .bazelrc, may name targets and files."""
    settings = workspace.config.convert(Settings, "affected")
    git = Git.containing(workspace.root)
    merge_base = git.merge_base(base)
    changes = [_as_text(change) for change in changes_since(git, merge_base, workspace.root)]
    changes = [c for c in changes if not any(fnmatchcase(c.path, g) for g in settings.ignore)]
    old = OldContents(changes)

    externals = load_externals(workspace)
    parsed = parse_patterns(patterns, workspace.directory, externals.names)
    inputs = repository_inputs(workspace.root, externals)
    roots = global_roots(externals, lambda path: read_file(workspace.root, path), flags)
    # Toolchains and the BUILD files of absent repositories use targets that no edge leads to.
    hidden = [(root.pattern.package, root.pattern.recursive) for root in roots]
    hidden += [(package_of(label), False) for _, found in inputs for label in found.labels]
    wider = _patterns_for(Graph(workspace.root, (), externals), hidden, parsed)
    texts = [*(pattern.text for pattern in parsed), *wider]

    memo = Memo()
    head = load_graph(workspace, texts, closure=True, memo=memo).graph
    base_graph, overlay = head, {}
    if any(change.status != "changed" or is_read(head, change.path) for change in changes):
        overlay = base_overlay(head, changes, old)
        base_graph = _load_base(workspace, texts, overlay, memo)
    statuses = {change.path: change.status for change in changes}
    revisions = Revisions(base_graph, head, statuses, old.get)
    files = files_in_flags(flags) | {jobs_file: "it decides which tests run, with which flags"}
    selection = analyze(revisions, parsed, inputs, roots, settings, files)
    loaded = Loaded(_with_own_errors(head, parsed), parsed)
    return Comparison(loaded, selection._replace(merge_base=merge_base), base_graph, overlay)


def _as_text(change: Change) -> Change:
    """Labels are text, so the graph cannot say who uses a file whose name is not UTF-8."""
    text = os.fsencode(change.path).decode(errors="backslashreplace")
    return change if text == change.path else Change(text, "unknown")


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


def _load_base(
    workspace: Workspace, patterns: Sequence[str], overlay: Mapping[str, bytes | None], memo: Memo
) -> Graph:
    try:
        return load_graph(workspace, patterns, closure=True, overlay=overlay, memo=memo).graph
    except UserError:  # A pattern may name a package that is new.
        return load_graph(workspace, ["//..."], closure=True, overlay=overlay, memo=memo).graph


def _with_own_errors(graph: Graph, patterns: Sequence[Pattern]) -> Graph:
    """Drops the broken packages that nobody asked for; their users are already selected."""
    kept = [p for p in graph.packages.values() if not p.error or asks_for(patterns, p.name)]
    return graph if len(kept) == len(graph.packages) else Graph(graph.root, kept, graph.externals)
