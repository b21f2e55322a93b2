"""Tries the edits of `deps fix` through the test gate of `ci`, in a scratch worktree."""

import contextlib
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

from msgspec.structs import replace

from bzlyard.base.errors import UserError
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
from bzlyard.deps.fix.proof import Trial
from bzlyard.graph.label import Label
from bzlyard.graph.model import Graph
from bzlyard.graph.patterns import includes, parse_patterns
from bzlyard.vcs.scratch import Scratch, scratch_worktree

_TELLING_LINE = re.compile(r"^.*(?:\berror\b|undefined|Error\b).*$", re.MULTILINE)
_MAX_REASON = 200


@contextlib.contextmanager
def scratch_gate(workspace: Workspace, graph: Graph, job: Job) -> Iterator["ScratchGate"]:
    """A gate whose worktree and Bazel server go when the block ends."""
    with scratch_worktree(workspace, "deps fix") as scratch:
        gate = ScratchGate(workspace, scratch, graph, job)
        try:
            yield gate
        finally:
            if gate.runs:
                stop_server(scratch.root)


class ScratchGate:
    """Implements `deps.fix.proof.Gate`. The working tree is copied for the first run."""

    def __init__(self, workspace: Workspace, scratch: Scratch, graph: Graph, job: Job) -> None:
        self.runs = 0
        self._workspace, self._scratch, self._graph = workspace, scratch, graph
        self._job = replace(job, checks=(), require_all=False, build_all=True)
        self._patterns = parse_patterns(job.patterns, "", graph.externals.names)
        self._links = Links(graph)

    def run(self, files: Mapping[str, bytes], only: Sequence[Label] = ()) -> Trial:
        scratch, base = self._scratch, self._base
        self.runs += 1
        what = f"the edits of {len(files)} files" if files else "with no edits"
        note(f"run {self.runs} of Bazel: trying {what}")
        scratch.write({**scratch.originals, **files})
        job = replace(self._job, patterns=tuple(only)) if only else self._job
        shown = {"progress": live_progress} if sys.stderr.isatty() else {}
        try:
            report = run_gate(scratch.workspace, job, base if files else None, name="", **shown)
        except UserError as error:
            return Trial((), {}, error.message)
        if report.signal:
            raise KeyboardInterrupt
        failed = {test.label: _how(test) for test in report.tests if test.status in FAILURES}
        stopped = [_how(test) for test in report.tests if test.status is Status.ERROR]
        # A failure that Bazel gives a pattern leaves open which targets were built.
        stopped += [failed.pop(k) for k in list(failed) if k.endswith(("/...", ":all"))]
        return Trial(
            {test.label for test in report.tests if test.status in (Status.PASSED, Status.FLAKY)},
            failed,
            next(iter([*map(str, report.errors), *stopped]), "").partition("\n")[0],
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
    def _base(self) -> str:
        self._scratch.copy_working_tree()
        self._scratch.add_local_files(rc_files(self._workspace.root))
        return self._scratch.base


def _how(result: Result) -> str:
    """The status, with the line of the log that is likeliest to name the cause."""
    found = _TELLING_LINE.search(result.log)
    detail = (found[0] if found else result.reason).strip()[:_MAX_REASON]
    return f"{result.status.words}: {detail}" if detail else result.status.words
