"""The entry point: loads the graph, and runs the phases of the lint on it."""

import importlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from bzlyard.base.baseline import Accepted, read_baseline
from bzlyard.base.errors import UserError
from bzlyard.base.findings import Finding
from bzlyard.base.workspace import Workspace
from bzlyard.deps.analysis.workspace import CheckedWorkspace
from bzlyard.deps.caching import LintCache
from bzlyard.deps.model import CallResult, LintReport
from bzlyard.deps.rc import read_rc_values
from bzlyard.deps.scope import load_scope, scope_of
from bzlyard.deps.settings import read_settings
from bzlyard.graph.memo import Memo

if TYPE_CHECKING:
    from bzlyard.change.comparison import Comparison


class Linter:
    """Checks the targets that `patterns` name; with `base`, for what the change since brings.

    `base` is a revision, or a comparison for these patterns that has `scope.whole_checkout` loaded.
    """

    def __init__(
        self, workspace: Workspace, patterns: Sequence[str], base: "str | Comparison | None"
    ) -> None:
        if base is not None:
            workspace = _as_on_any_runner(workspace)
        self.workspace, self._patterns = workspace, patterns
        self.settings = read_settings(workspace.config)
        self._memo = Memo(self._prepare())
        rc = read_rc_values(workspace.root)
        self._cache = LintCache(str(workspace.root), self.settings, rc)
        self._since = None
        if base is None:
            self.scope = load_scope(workspace, patterns, memo=self._memo)
        else:
            from bzlyard.deps.since_base import SinceBase, lint_comparison

            comparison = lint_comparison(workspace, patterns, base)
            self.scope = scope_of(comparison.head, comparison.patterns)
            self._since = SinceBase(comparison, self._cache, rc)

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
    ) -> tuple[CheckedWorkspace, LintReport]:
        """Lints the checkout, with the BUILD files of `overlay` in place of its own.

        No finding will count on one of `unfixed` being settled.
        """
        scope, since = self.scope, self._since
        if overlay:
            scope = load_scope(self.workspace, self._patterns, overlay, self._memo)
        checked = self._cache.check(scope.graph, overlay) if overlay else self._checked

        def reported(package: str, call: CallResult) -> CallResult | None:
            if not scope.has(package, call):
                return None
            return since.new_part(call) if since else call

        def collect() -> LintReport:
            from bzlyard.deps.analysis.findings import collect_findings

            return collect_findings(checked, reported, self.settings.ignore, baseline, unfixed)

        if since or unfixed:
            return checked, collect()
        question = repr((scope.patterns, self.settings, sorted(baseline)))
        return checked, self._cache.report(checked, question, collect)

    def _prepare(self) -> Iterator[object]:
        """What the lint would do after the load, and can do while a BUILD file is evaluated."""
        yield importlib.import_module("bzlyard.deps.analysis.findings")
        yield from self._cache.read_ahead()
        for package in self._memo.packages():
            yield iter(package.targets)  # Decodes them.

    @cached_property
    def _checked(self) -> CheckedWorkspace:
        # Only a removal can break a call that the change did not touch.
        if self._since and not self._since.has_new_unused:
            return self._since.checked
        return self._cache.check(self.scope.graph, {})


def _as_on_any_runner(workspace: Workspace) -> Workspace:
    """A verdict must not depend on what Bazel happens to have fetched on this machine."""
    return workspace._replace(read_fetched=False)


def deps_findings(
    workspace: Workspace, patterns: Sequence[str], base: "str | Comparison | None"
) -> list[Finding]:
    """The findings that count for the verdict of `ci`."""
    linter = Linter(_as_on_any_runner(workspace), patterns, base)
    return linter.run(linter.usual_baseline())[1].findings
