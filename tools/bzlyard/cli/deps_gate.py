"""Tries the edits of `deps fix` through the test gate of `ci`, in a scratch worktree."""

import contextlib
import re
import sys
from collections.abc import Mapping, Sequence
from functools import cached_property

from msgspec.structs import replace

from bzlyard.base.errors import UserError
from bzlyard.base.wording import counted
from bzlyard.base.workspace import Workspace
from bzlyard.bazel.flags import is_on, last_value
from bzlyard.bazel.program import stop_server
from bzlyard.bazel.rc import effective_flags, rc_files
from bzlyard.bazel.results import FAILURES, Result, Status
from bzlyard.ci.gate import run_gate
from bzlyard.ci.jobs import Job
from bzlyard.cli.output import note
from bzlyard.cli.progress import live_progress
from bzlyard.deps.analysis.reach import Links
from bzlyard.deps.fix.proof import BuildAttempt
from bzlyard.graph.label import Label
from bzlyard.graph.model import Graph
from bzlyard.graph.patterns import includes, parse_patterns
from bzlyard.vcs.scratch import Scratch, scratch_worktree

_TELLING_LINE = re.compile(r"^.*(?:\berror\b|undefined|Error\b).*$", re.MULTILINE)
_MAX_REASON = 200


class ScratchGate:
    """Implements `deps.fix.proof.Gate`. Its worktree and Bazel's server go with `cleanup`."""

    def __init__(
        self, workspace: Workspace, graph: Graph, job: Job, cleanup: contextlib.ExitStack
    ) -> None:
        self._workspace, self._graph, self._cleanup = workspace, graph, cleanup
        self._runs = 0
        self._job = replace(job, checks=(), require_all=False, build_all=True)
        self._patterns = parse_patterns(job.patterns, "", graph.externals.names)
        self._links = Links(graph)

    def run(self, files: Mapping[str, bytes], only: Sequence[Label] = ()) -> BuildAttempt:
        self._runs += 1
        what = f"the edits of {counted(len(files), 'file')}" if files else "with no edits"
        note(f"run {self._runs} of Bazel: trying {what}")
        job = replace(self._job, patterns=tuple(only)) if only else self._job
        shown = {"progress": live_progress} if sys.stderr.isatty() else {}
        try:
            scratch, base = self._scratch, self._scratch.base
            scratch.write({**scratch.originals, **files})
            report = run_gate(scratch.workspace, job, base if files else None, name="", **shown)
        except UserError as error:
            return BuildAttempt((), {}, error.message)
        if report.signal:
            raise KeyboardInterrupt
        failed = {test.label: _how(test) for test in report.tests if test.status in FAILURES}
        stopped = [_how(test) for test in report.tests if test.status is Status.ERROR]
        # A failure that Bazel gives a pattern leaves open which targets were built.
        stopped += [failed.pop(k) for k in list(failed) if k.endswith(("/...", ":all"))]
        return BuildAttempt(
            {test.label for test in report.tests if test.status in (Status.PASSED, Status.FLAKY)},
            failed,
            next(iter([*map(str, report.errors), *stopped]), "").partition("\n")[0],
            {test.label for test in report.tests if test.status is Status.BUILD_FAILED},
        )

    def covers(self, label: Label) -> bool:
        """Bazel passes over a `manual` or incompatible target in silence; a test's result tells."""
        target = self._graph.targets.get(label)
        if target is None or "manual" in target.tags or not includes(self._patterns, label):
            return False
        if target.is_test:
            return True
        return not (self._filters_builds or self._links.by_any_edge[label] & self._restricted)

    @cached_property
    def _filters_builds(self) -> bool:
        flags = effective_flags(self._workspace.root, self._job.bazel_flags)
        return bool(last_value(flags, "build_tag_filters") or is_on(flags, "build_tests_only"))

    @cached_property
    def _restricted(self) -> int:
        targets = self._graph.targets.values()
        mentions = (t for t in targets if b'"target_compatible_with"' in t.encoded_attrs)
        return self._links.bits.of(
            t.label for t in mentions if t.attrs.get("target_compatible_with")
        )

    @cached_property
    def _scratch(self) -> Scratch:
        """The working tree is copied only if there is an edit to try."""
        worktree = scratch_worktree(self._workspace, "deps fix", wait=True)
        scratch = self._cleanup.enter_context(worktree)
        scratch.copy_working_tree()
        scratch.add_local_files(rc_files(self._workspace.root))
        self._cleanup.callback(stop_server, scratch.root)
        return scratch


def _how(result: Result) -> str:
    """The status, with the line of the log that is likeliest to name the cause."""
    found = _TELLING_LINE.search(result.log)
    detail = (found[0] if found else result.reason).strip()[:_MAX_REASON]
    return f"{result.status.words}: {detail}" if detail else result.status.words
