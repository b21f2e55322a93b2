"""Joins git, the loader and the dependency linter."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from bzlyard.base.baseline import Accepted, read_baseline
from bzlyard.base.cache import Cache, digest
from bzlyard.base.errors import UserError
from bzlyard.base.findings import Finding
from bzlyard.base.workspace import Workspace
from bzlyard.deps.analysis.check import InScope, Report, check
from bzlyard.deps.analysis.survey import survey
from bzlyard.deps.caching import Store
from bzlyard.deps.model import Site
from bzlyard.deps.scope import load_scope
from bzlyard.deps.settings import read_settings
from bzlyard.graph.label import Label
from bzlyard.graph.memo import Memo
from bzlyard.graph.model import Graph


class Linter:
    """Checks the targets that `patterns` name; with `base`, those that changed since then."""

    def __init__(self, workspace: Workspace, patterns: Sequence[str], base: str | None) -> None:
        self.workspace, self._patterns = workspace, patterns
        self.settings = read_settings(workspace.config)
        self._memo = Memo()
        store = Store(workspace.root)
        self.scope = load_scope(workspace, patterns, memo=self._memo, meanwhile=store.read_ahead())
        self._survey = survey(self.scope.graph, self.settings.python_modules, {}, store)
        self._only: set[Label] | None = None
        if base is not None:
            is_touched = self._touched_since(base)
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

    def _touched_since(self, base: str) -> InScope:
        from bzlyard.change.overlay import base_overlay
        from bzlyard.deps.analysis.changed import touched
        from bzlyard.vcs.changes import OldContents, changes_since
        from bzlyard.vcs.git import Git

        root, head = self.workspace.root, self.scope.graph
        git = Git.containing(root)
        changes = changes_since(git, git.merge_base(base), root)
        old = OldContents(changes)
        overlay = base_overlay(head, changes, old)
        before = load_scope(self.workspace, (), overlay, self._memo).graph if overlay else head
        return touched(head, before, {change.path for change in changes}, old.get)


def deps_findings(workspace: Workspace, patterns: Sequence[str], base: str | None) -> list[Finding]:
    """What `deps check` reports with these arguments."""
    linter = Linter(workspace, patterns, base)
    return linter.run(linter.usual_baseline())[1].findings
