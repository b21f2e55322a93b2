"""Joins git, the loader and the dependency linter."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from bzlyard.base.baseline import Accepted, read_baseline
from bzlyard.base.cache import Cache, digest
from bzlyard.base.errors import UserError
from bzlyard.base.findings import Finding
from bzlyard.base.workspace import Workspace
from bzlyard.deps.analysis.check import InScope, Report, check
from bzlyard.deps.analysis.survey import survey
from bzlyard.deps.caching import Store
from bzlyard.deps.model import Site
from bzlyard.deps.scope import load_scope, scope_of, whole_checkout
from bzlyard.deps.settings import read_settings
from bzlyard.graph.label import Label
from bzlyard.graph.loading import load_externals
from bzlyard.graph.memo import Memo
from bzlyard.graph.model import Graph
from bzlyard.graph.patterns import parse_pattern

if TYPE_CHECKING:
    from bzlyard.change.comparison import Comparison


class Linter:
    """Checks the targets that `patterns` name; with `base`, those that changed since then.

    `base` is a revision, or a comparison for these patterns that has `scope.whole_checkout` loaded.
    """

    def __init__(
        self, workspace: Workspace, patterns: Sequence[str], base: "str | Comparison | None"
    ) -> None:
        self.workspace, self._patterns = workspace, patterns
        self.settings = read_settings(workspace.config)
        self._memo = Memo()
        store = Store(workspace.root)
        comparison = None if base is None else _compared(workspace, patterns, base)
        self.scope = (
            scope_of(comparison.head, comparison.patterns)
            if comparison
            else load_scope(workspace, patterns, memo=self._memo)
        )
        self._survey = survey(self.scope.graph, self.settings.python_modules, {}, store)
        self._only: set[Label] | None = None
        if comparison:
            is_touched = _touched_by(comparison)
            sites = ((name, site) for name, some in self._survey.sites.items() for site in some)
            self._only = {site.targets[0] for name, site in sites if is_touched(name, site)}

    @property
    def baseline_path(self) -> Path:
        path = self.workspace.root / (self.settings.baseline or "bzlyard-deps-baseline.json")
        if not path.resolve().is_relative_to(self.workspace.root):
            message = "the baseline must lie inside the workspace; or pass --baseline"
            raise UserError(message, self.workspace.config.location("deps", "baseline"))
        return path

    def usual_baseline(self) -> set[Accepted]:
        """The workspace's baseline, if it has one."""
        path = self.baseline_path
        return (
            read_baseline(path, "deps check") if self.settings.baseline or path.exists() else set()
        )

    def run(
        self,
        baseline: Collection[Accepted] = (),
        overlay: Mapping[str, bytes] | None = None,
        unfixed: Collection[Accepted] = (),
    ) -> tuple[Graph, Report]:
        """`overlay` replaces BUILD files."""
        scope, surveyed, only = self.scope, self._survey, self._only
        if overlay:
            scope = load_scope(self.workspace, self._patterns, overlay, self._memo)
            store = Store(self.workspace.root)
            surveyed = survey(scope.graph, self.settings.python_modules, overlay, store)

        def in_scope(package: str, site: Site) -> bool:
            return (only is None or site.targets[0] in only) and scope.has(package, site)

        # Most edits leave every verdict as it was, and then the whole report stands.
        cache, place = Cache("deps-reports", tuple[str, Report]), digest(str(scope.graph.root))
        asked = (scope.patterns, only and sorted(only), self.settings, sorted(baseline))
        state = "" if overlay or unfixed else surveyed.digest()
        key = state and digest(state, repr(asked))
        if key and (known := cache.get(place)) and known[0] == key:
            return scope.graph, known[1]
        report = check(surveyed, in_scope, self.settings.ignore, baseline, unfixed)
        if key:
            cache.put(place, (key, report))
            cache.prune()
        return scope.graph, report


def _compared(
    workspace: Workspace, patterns: Sequence[str], base: "str | Comparison"
) -> "Comparison":
    """Both graphs, with the packages that the linter looks at."""
    from bzlyard.change.comparison import compare
    from bzlyard.change.paths import read_change

    if isinstance(base, str):
        whole = whole_checkout(workspace, load_externals(workspace))
        return compare(workspace, read_change(workspace.root, base), patterns, whole)
    whole = whole_checkout(workspace, base.head.externals)
    return base.narrowed([*base.patterns, *map(parse_pattern, whole)])


def _touched_by(comparison: "Comparison") -> InScope:
    from bzlyard.deps.analysis.changed import touched

    change, head, base = comparison.change, comparison.head, comparison.base
    # The old graph was loaded with the new text of an ignored BUILD file, so it cannot vouch.
    known = [p for p in base.packages.values() if p.build_file not in change.ignored]
    if len(known) < len(base.packages):
        base = Graph(base.root, known, base.externals)
    return touched(head, base, {*change.statuses, *change.ignored}, change.old.get)


def deps_findings(
    workspace: Workspace, patterns: Sequence[str], base: "str | Comparison | None"
) -> list[Finding]:
    """What `deps check` reports with these arguments."""
    linter = Linter(workspace, patterns, base)
    return linter.run(linter.usual_baseline())[1].findings
