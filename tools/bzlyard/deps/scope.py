"""Loads what the linter needs, and tells which calls the user asked about."""

import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from bzlyard.base.findings import split_location
from bzlyard.base.workspace import BUILD_NAMES, Workspace
from bzlyard.deps.model import CallResult
from bzlyard.graph.label import name_of, package_of
from bzlyard.graph.loading import load_graph
from bzlyard.graph.memo import Memo
from bzlyard.graph.model import Externals, Graph, LoadError
from bzlyard.graph.patterns import Pattern, includes, match
from bzlyard.graph.static.settings import read_settings


class LintScope(NamedTuple):
    """The whole checkout, since any target may provide a header, and the user's part of it."""

    graph: Graph
    patterns: Sequence[Pattern]
    named: Mapping[tuple[str, int], bool]
    """The calls that make a target which a pattern names, each with whether it is wanted."""
    is_whole: bool
    """The patterns take in all of the root repository."""

    def has(self, package: str, call: CallResult) -> bool:
        """Whether the patterns ask for a call."""
        if self.is_whole and package[:1] != "@":
            return True
        wanted = self.named.get((package, call.line))
        return self.has_label(call.targets[0]) if wanted is None else wanted

    def has_label(self, label: str) -> bool:
        """Whether the patterns cover a label, or the folder of its vendored repository."""
        if includes(self.patterns, label):
            return True
        folder = self.graph.checkout_path(package_of(label)) if label[:1] == "@" else None
        excluded = any(p.negative and p.matches(label) for p in self.patterns)
        return (
            bool(folder)
            and not excluded
            and includes(self.patterns, f"//{folder}:{name_of(label)}")
        )

    def errors(self, *, inside: bool) -> list[LoadError]:
        """The packages of the checkout that did not load, inside the scope or outside it."""
        named = {p.package for p in self.patterns if p.name and not p.negative}
        found = (
            package.error
            for name, package in self.graph.packages.items()
            if package.error and inside == (name in named or self.has_label(f"{name}:all"))
        )
        return list(dict.fromkeys(found))


def load_scope(
    workspace: Workspace,
    patterns: Sequence[str],
    overlay: Mapping[str, bytes | None] | None = None,
    memo: Memo | None = None,
) -> LintScope:
    graph, parsed = load_graph(
        workspace,
        patterns,
        closure=True,
        overlay=overlay,
        memo=memo,
        more=lambda externals: whole_checkout(workspace, externals),
    )
    return scope_of(graph, parsed)


def whole_checkout(workspace: Workspace, externals: Externals) -> list[str]:
    """The patterns that the linter needs loaded. Of Bazel's own copies, edges reach enough."""
    vendored = {name: path for name, path in externals.paths.items() if _is_vendored(path)}
    mapped = (externals.names.get(name, name) for name in read_settings(workspace).mapped)
    readable = [name for name in (*mapped, *externals.fetched) if name in externals.paths]
    whole = vendored | {name: externals.paths[name] for name in readable}
    repos = [f"@{name}//..." for name, path in whole.items() if _has_packages(workspace, path)]
    return ["//...", *(f"-//{path}/..." for path in vendored.values()), *repos]


def scope_of(graph: Graph, parsed: Sequence[Pattern]) -> LintScope:
    named = {}
    for pattern in parsed:
        if pattern.name and pattern.package in graph.packages:
            for target in match(graph, [pattern._replace(negative=False)]):
                place = target.package, split_location(target.location)[1]
                named[place] = includes(parsed, target.label)
    is_whole = all(p.recursive and p.package == "//" and not p.negative for p in parsed)
    return LintScope(graph, parsed, named, is_whole)


def _is_vendored(path: str) -> bool:
    return path not in ("", ".") and not path.startswith(("/", "../"))


def _has_packages(workspace: Workspace, folder: str) -> bool:
    listings = (names for _, _, names in os.walk(workspace.root / folder))
    return any(name in names for names in listings for name in BUILD_NAMES)
