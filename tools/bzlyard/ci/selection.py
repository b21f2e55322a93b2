"""Joins the comparison and the analysis: from a revision to the tests that must run."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from bzlyard.affected.analysis import Question, analyze
from bzlyard.affected.computed import hidden_edges
from bzlyard.affected.inputs import repository_inputs
from bzlyard.affected.options import BuildOptions
from bzlyard.affected.revisions import Revisions
from bzlyard.affected.selection import Selection
from bzlyard.affected.settings import read_settings
from bzlyard.base.workspace import BUILD_NAMES, Workspace
from bzlyard.change import comparison
from bzlyard.change.comparison import Comparison
from bzlyard.change.paths import Change, read_change
from bzlyard.graph.label import package_of
from bzlyard.graph.loading import Loaded, load_externals
from bzlyard.graph.memo import Memo
from bzlyard.graph.model import Externals, Graph, Package
from bzlyard.graph.patterns import Pattern, asks_for, parse_pattern, parse_patterns
from bzlyard.graph.profiles import other_profiles
from bzlyard.graph.static.settings import is_profile_named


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
    base: str | Change,
    patterns: Sequence[str] = (),
    flags: Sequence[str] = (),
    jobs_file: str = "",
    also: Callable[[Externals], Sequence[str]] = lambda externals: (),
    *,
    any_config: bool = False,
    background: Iterable[object] = (),
) -> Selected:
    """Selects by what differs between the merge base of `base` and HEAD, and the working tree.

    `flags` are those that Bazel will get; with `any_config` it may get further configs. `also`
    names what other analyses need loaded, and `background` is work of theirs for idle moments.

    Raises UserError if git cannot tell what changed. The caller must report the graph's `errors`:
    the tests of a package that does not load are in no selection.
    """
    root, settings = workspace.root, read_settings(workspace)
    change = read_change(root, base, settings.ignore) if isinstance(base, str) else base
    memo = Memo(background)
    with change.failing_first(), memo.keeping_children():
        externals = load_externals(workspace, memo=memo)
        inputs = repository_inputs(root, externals)
        options = BuildOptions(root, externals, flags, any_config)
        roots = options.roots()
        # Toolchains and absent repositories' BUILD files use targets that no edge leads to.
        hidden = {(r.pattern.package, r.pattern.recursive) for r in roots}
        hidden |= {(package_of(label), False) for label in options.flag_targets()}
        hidden |= {(package_of(label), False) for _, found in inputs for label in found.labels}
        asked = parse_patterns(patterns, workspace.directory, externals.names)
        shared = [text for text in also(externals) if not text.startswith("-")]

        wider = _patterns_for(Graph(root, (), externals), hidden, asked)
        while True:  # So do transitions and computed defaults, which only a loaded graph shows.
            whole = comparison.compare(workspace, change, patterns, [*wider, *shared], memo)
            parsed = whole.patterns
            own = whole.narrowed([*parsed, *map(parse_pattern, wider)]) if shared else whole
            revisions = _revisions(own)
            edges = hidden_edges(revisions) if change.statuses else {}
            lacking = set(map(package_of, edges)) - own.head.packages.keys()
            more = _patterns_for(own.head, ((name, False) for name in lacking), asked)
            if set(more) <= set(wider):
                break
            wider = sorted({*wider, *more})

        is_named = is_profile_named(workspace)
        others = _other_profiles(workspace, own, is_named, memo) if change.statuses else {}
    files = {jobs_file: "it decides which tests run, with which flags"}
    selection = analyze(
        Question(
            revisions, parsed, settings, options, roots, inputs, edges, files, others, is_named
        )
    )
    graph = _for_plans(own.head, parsed, selection, others)
    selection = selection._replace(merge_base=change.merge_base)
    return Selected(Loaded(graph, parsed), selection, own.base, whole)


def _revisions(sides: Comparison) -> Revisions:
    return Revisions(sides.base, sides.head, sides.change.statuses, sides.change.old.get)


def _other_profiles(
    workspace: Workspace, own: Comparison, is_named: bool, memo: Memo
) -> dict[str, Revisions]:
    """Compares the packages that depend on the profile under each other one.

    With a named profile only edited definitions matter, which Bazel could not find later.
    """
    if is_named and own.base is own.head:
        return {}
    found = {}
    for profile, names in other_profiles(workspace, {own.base, own.head}).items():
        patterns = [f"{name}:all" for name in sorted(names) if name in own.head.packages]
        if patterns:
            other = workspace._replace(profile=profile)
            found[profile] = _revisions(comparison.compare(other, own.change, patterns, (), memo))
    return found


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


def _for_plans(
    graph: Graph, patterns: Sequence[Pattern], selection: Selection, others: Mapping[str, Revisions]
) -> Graph:
    """The graph with the selected targets of other profiles, and only the errors that count.

    An error counts in a package that was asked for, unless a wildcard swept up an old one.
    """
    named = {pattern.package for pattern in patterns if not (pattern.recursive or pattern.negative)}
    excused = selection.already_broken.keys() - named
    packages = {
        name: package
        for name, package in graph.packages.items()
        if not package.error or (asks_for(patterns, name) and name not in excused)
    }
    foreign = [label for label in selection.targets if graph.targets.get(label) is None]
    if not foreign and len(packages) == len(graph.packages):
        return graph
    for label in foreign:
        other = next(r.head for r in others.values() if r.head.targets.get(label))
        name = package_of(label)
        own = packages.get(name) or Package(name, other.packages[name].build_file)
        more = [target for target in other.packages[name].targets if target.label == label]
        packages[name] = replace(own, targets=(*own.targets, *more), fingerprint="")
    return Graph(graph.root, packages.values(), graph.externals)
