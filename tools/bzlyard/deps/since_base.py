"""Limits the lint to the findings that a change brings."""

from collections.abc import Iterator, Mapping, Sequence

from bzlyard.base.files import decode
from bzlyard.base.workspace import Workspace
from bzlyard.change.comparison import Comparison, compare
from bzlyard.change.paths import Change, read_change
from bzlyard.deps.analysis import changed
from bzlyard.deps.analysis.reach import Links
from bzlyard.deps.analysis.workspace import CheckedWorkspace
from bzlyard.deps.caching import LintCache
from bzlyard.deps.languages.interface import LanguageContext, RcValues
from bzlyard.deps.languages.registry import LANGUAGE_OF_KIND, LANGUAGES
from bzlyard.deps.model import CallResult
from bzlyard.deps.rc import read_rc_values
from bzlyard.deps.scope import whole_checkout
from bzlyard.deps.sources import Expander, Reader
from bzlyard.graph.loading import load_externals
from bzlyard.graph.model import Graph
from bzlyard.graph.patterns import parse_pattern


def lint_comparison(
    workspace: Workspace, patterns: Sequence[str], base: str | Comparison
) -> Comparison:
    """Both graphs, with the packages that the linter looks at and none of Bazel's own copies."""
    if isinstance(base, str):
        change = read_change(workspace.root, base)
    elif base.head.externals.from_bazel and _may_bring_findings(base):
        change = base.change
    else:
        whole = whole_checkout(workspace, base.head.externals)
        return base.narrowed([*base.patterns, *map(parse_pattern, whole)])
    with change.failing_first():
        whole = whole_checkout(workspace, load_externals(workspace))
        return compare(workspace, change, patterns, whole)


def _may_bring_findings(comparison: Comparison) -> bool:
    """False for a change of documents, which is not worth a second load."""
    change = comparison.change
    endings = tuple(ending for language in LANGUAGES.values() for ending in language.endings)
    if comparison.overlay or any(p.endswith(endings) for p in (*change.statuses, *change.ignored)):
        return True
    labels = set(changed.labels_of(comparison.head, _OldFiles(change)))
    checked = (t for t in comparison.head.targets.values() if t.kind in LANGUAGE_OF_KIND)
    return any(not labels.isdisjoint(target.deps) for target in checked)


class SinceBase:
    """Checks the calls that a change touches, on both of its sides."""

    def __init__(
        self, comparison: Comparison, cache: LintCache, rc: Mapping[str, RcValues]
    ) -> None:
        head, base, old_files = comparison.head, comparison.base, _OldFiles(comparison.change)
        # The old graph was loaded with the new text of an ignored BUILD file, so it cannot vouch.
        known = [p for p in base.packages.values() if p.build_file not in comparison.change.ignored]
        if len(known) < len(base.packages):
            base = Graph(base.root, known, base.externals)
        index = cache.index(head)
        old_index = index if base is head else cache.index(base)
        reader, old_reader = Reader(str(head.root), {}), Reader(str(head.root), old_files)
        self._touched = changed.touched_targets(head, base, (index, old_index), old_files)
        for package in head.packages.values():
            if (path := package.build_file) in old_files:
                old_text = decode(old_files[path] or b"")
                self._touched.update(
                    changed.rewritten_targets(package, old_text, reader.text(path))
                )
        context = LanguageContext(Expander(head), reader, index.provides, rc, {})
        results = changed.check_targets(self._touched, index, context)
        self.checked = CheckedWorkspace(head, index, results, context, Links(head))
        """It has the touched calls only."""
        calls = [call for some in results.values() for call in some if call.missing or call.unused]
        old_results = {}
        if calls:
            old_files.prefetch([path for call in calls for path in call.paths])
            old_rc = read_rc_values(head.root, old_reader.data)
            old_context = LanguageContext(
                Expander(base), old_reader, old_index.provides, old_rc, {}
            )
            labels = {label for call in calls for label in call.targets}
            old_results = changed.check_targets(labels, old_index, old_context)
        self._old = changed.OldResults(old_results)
        self.has_new_unused = any(self._old.without_old(call).unused for call in calls)

    def new_part(self, call: CallResult) -> CallResult | None:
        """What the change brought to a call's result; None if it did not touch the call."""
        return None if self._touched.isdisjoint(call.targets) else self._old.without_old(call)


class _OldFiles(Mapping[str, bytes | None]):
    """What each changed path held at the merge base, read when it is asked for."""

    def __init__(self, change: Change) -> None:
        self._paths, self._old = {**change.statuses, **change.ignored}, change.old

    def prefetch(self, paths: Sequence[str]) -> None:
        self._old.read(path for path in paths if path in self._paths)

    def __contains__(self, path: object) -> bool:
        return path in self._paths

    def __getitem__(self, path: str) -> bytes | None:
        return self._old.get(path)

    def __iter__(self) -> Iterator[str]:
        return iter(self._paths)

    def __len__(self) -> int:
        return len(self._paths)
