"""Records a job's trace: runs its tests under the tracer, or reads what `bazel coverage` left."""

import os
from collections.abc import Callable, Container, Iterable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from bzlyard.affected.settings import read_settings
from bzlyard.base.errors import UserError
from bzlyard.bazel.execute import Outcome, run_tests
from bzlyard.bazel.invocation import Listener
from bzlyard.bazel.rc import effective_flags
from bzlyard.bazel.results import Status
from bzlyard.change.paths import Change, change_since, read_change
from bzlyard.ci.choice import Choice
from bzlyard.ci.jobs import jobs_file
from bzlyard.ci.narrowing import job_configuration, read_source
from bzlyard.ci.plan import Planned
from bzlyard.ci.proposal import Proposal, Request
from bzlyard.ci.provenance import BAZELS_OWN
from bzlyard.ci.selection import compare
from bzlyard.graph.label import Label
from bzlyard.graph.model import Graph
from bzlyard.graph.walks import reachable
from bzlyard.trace.combine import carried_over, unchanged_objects
from bzlyard.trace.consumers import Consumers
from bzlyard.trace.index import FunctionIndex
from bzlyard.trace.model import Executed, ObjectFile, Summary, Test
from bzlyard.trace.record import lcov
from bzlyard.trace.record.logs import read_logs
from bzlyard.trace.record.outputs import bazel_out, links_whole_libraries, objects_of, read_objects
from bzlyard.trace.record.quotes import quoted_files
from bzlyard.trace.record.recorder import recording_flags
from bzlyard.trace.sources.outline import COMPILED_ENDINGS, is_python, is_traced
from bzlyard.trace.store import Trace, write_trace
from bzlyard.vcs.git import Git

Chooser = Callable[[Request], tuple[Proposal, Choice]]

_UNCOMMITTED = "it depends on a change that is not committed"


class Recorded(NamedTuple):
    summary: Summary | None
    """None if the run was cut short, and nothing was written."""
    outcome: Outcome
    reused: int = 0
    """How many tests kept the trace that they had."""


class Recording:
    """One trace of HEAD in the making. A test that an uncommitted change affects gets none."""

    def __init__(self, request: Request) -> None:
        self.why_not_reused = ""
        workspace = self._workspace = request.workspace
        self._request, self._job = request, request.job
        self._git = Git.containing(workspace.root)
        self._commit = self._git.commit("HEAD") or ""
        if not is_python(f"{workspace.root}/a.py"):
            raise UserError("the tracer takes this folder for Python's own; move the checkout")
        self._untraced: dict[Label, str] = {}
        self._graph = self._note_uncommitted()
        self._consumers = Consumers(self._graph, partial(read_source, workspace.root))
        self._old: Trace | None = None
        self._changed: Container[str] = ()
        """The paths that differ from the old trace's commit."""
        self._reused: frozenset[Label] = frozenset()

    def lacks(self, test: Label) -> bool:
        """Whether a test is still to be traced."""
        return test not in self._reused and test not in self._untraced

    def choose(self, choose: Chooser, output: Path | None) -> tuple[Proposal, Choice]:
        """All the job's tests. Those that `ci` would not run by `output` keep their traces."""
        request, root = self._request, self._workspace.root
        old = Trace(output) if output else None
        if not (output and old and self._git.commit(old.summary.commit) == old.summary.commit):
            self.why_not_reused = "this clone lacks its commit" if old else ""
            return choose(request)
        ignored = read_settings(self._workspace).ignore
        change = change_since(self._git, root, old.summary.commit, ignored)
        job = replace(self._job, trace=str(output.absolute()), audit_trace=False)
        proposal, choice = choose(request._replace(job=job, change=_by_users(change)))
        self.why_not_reused = choice.trace.unusable if choice.trace else ""
        if not self.why_not_reused:
            traced = {test.label for test in old.summary.tests}
            # Nothing was asked about other tests, so they stay only if nothing can have changed.
            if old.summary.commit != self._commit or any(map(is_traced, change.statuses)):
                traced &= choice.candidates.keys()
            self._old, self._changed = old, change.statuses
            self._reused = frozenset(traced.difference(choice.tests, self._untraced))
        everything = sorted(choice.candidates)
        return proposal, choice._replace(tests=everything, builds={}, trace=None, traced_seconds={})

    def keep_only(self, tests: Iterable[Label]) -> None:
        self._reused = self._reused.intersection(tests)

    def run(self, planned: Planned, output: Path, listener: Listener | None = None) -> Recorded:
        root, flags = self._workspace.root, self._job.bazel_flags
        labels = [test.label for test in planned.tests if test.status is Status.PLANNED]
        index = self._index()
        flags = [*flags, *recording_flags(effective_flags(root, flags))]
        outcome = run_tests(root, labels, flags, spellings=planned.spellings, listener=listener)
        if outcome.signal or outcome.errors:
            return Recorded(None, outcome)
        outcome.results.extend(test for test in planned.tests if test.status is not Status.PLANNED)
        self._note_uncommitted()  # Files may have been edited meanwhile.
        folders = {}
        for result in outcome.results:
            if result.status is not Status.PASSED:
                self._untraced[result.label] = f"its result was `{result.status.words}`"
            elif result.label not in self._untraced:
                folders[Test(result.label, result.seconds)] = outcome.folders.get(result.label, ())
        executed = read_logs(folders, index, self._untraced)
        built = next((bazel_out(each[0]) for each in folders.values() if each), None)
        summary = self._write(output, index, executed, built, (test.label for test in folders))
        return Recorded(summary, outcome, len(self._reused))

    def read_coverage(self, tests: Iterable[Label], testlogs: Path, output: Path) -> Recorded:
        index, pending = self._index(), list(filter(self.lacks, tests))
        reports = {label: lcov.reports_of(testlogs, label) for label in pending}
        if pending and not any(reports.values()):
            raise UserError("no test has a coverage.dat here; run `bazel coverage`", str(testlogs))
        changed_at, starting = self._last_changes(), self._unmeasured_children()

        def is_recent(label: Label) -> bool:
            times = (path.stat().st_mtime for path in reports[label])
            return min(times, default=-1) >= changed_at.get(label, 0)

        def executed() -> Iterator[Executed]:
            for label, paths in reports.items():
                if not paths:
                    self._untraced[label] = "it has no report, or not one for each shard"
                elif not is_recent(label):
                    self._untraced[label] = "its report is older than a file that it depends on"
                elif why := starting.get(label):
                    self._untraced[label] = f"coverage may miss the process that {why} starts"
                elif isinstance(found := lcov.read_reports(label, paths, index), str):
                    self._untraced[label] = found
                else:
                    yield found

        summary = self._write(
            output, index, executed(), bazel_out(testlogs.resolve()), filter(is_recent, reports)
        )
        return Recorded(summary, Outcome([], []), len(self._reused))

    def _unmeasured_children(self) -> dict[Label, str]:
        """For each target that depends on code that starts processes, the word and its file."""
        found = {}
        for label, path in self._used_files().items():
            if word := lcov.unmeasured_child(read_source(self._graph.root, path) or b""):
                found[label] = f"{word} in {path}"
        return self._consumers.dependents(found)

    def _used_files(self) -> dict[Label, str]:
        graph = self._graph
        labels = sorted({dep for target in graph.targets.values() for dep in target.deps})
        paths = {label: graph.checkout_path(label) for label in labels}
        return {k: path for k, path in paths.items() if path and os.path.isfile(graph.root / path)}

    def _index(self) -> FunctionIndex:
        git, read = Git(self._workspace.root), partial(read_source, self._workspace.root)
        paths = git.paths("ls-files", "-z", "--recurse-submodules")
        return FunctionIndex(filter(str.isprintable, paths), read, quoted_files(git, read))

    def _write(
        self,
        output: Path,
        index: FunctionIndex,
        executed: Iterator[Executed],
        built: Path | None,
        ran: Iterable[Label],
    ) -> Summary:
        """`built` is the `bazel-out` in which the tests `ran` were built."""
        if self._git.commit("HEAD") != self._commit:
            raise UserError("HEAD moved while the tests ran, so the trace fits no commit")
        objects = {}
        if built:
            objects = self._objects(index, built, ran)
            executed = (_with_linking(each, built) for each in executed)
        if self._old and self._reused:
            objects = unchanged_objects(self._old, self._changed, index) | objects
            executed = chain(carried_over(self._old, self._reused, index), executed)
        configuration = job_configuration(self._workspace, self._job)
        names = index.names_for(objects)
        summary = Summary(
            self._commit, configuration, index.files, names, (), self._untraced, objects
        )
        sound = (each for each in executed if each.test.label not in self._untraced)
        return write_trace(output, summary, index.keys, sound)

    def _objects(
        self, index: FunctionIndex, built: Path, tests: Iterable[Label]
    ) -> dict[int, ObjectFile]:
        """Those that went into the tests. Other files in `built` may be of an older commit."""
        graph, consumers = self._graph, self._consumers
        used = set(reachable(tests, lambda k: graph.targets[k].deps if k in graph.targets else ()))
        copies = {}
        for place, file in enumerate(index.files):
            if file.path.endswith(COMPILED_ENDINGS):
                owners = used.intersection(owner.label for owner in consumers.owners(file.path))
                copies[place] = objects_of(built, graph.root / file.path, owners)
        return read_objects(copies)

    def _note_uncommitted(self) -> Graph:
        workspace, job = self._workspace, self._job
        change = _by_users(read_change(workspace.root, "HEAD", read_settings(workspace).ignore))
        selected = compare(workspace, change, job.patterns, job.bazel_flags, jobs_file(workspace))
        if selected.selection.everything:
            why = selected.selection.notes[0].removeprefix("selected everything: ")
            raise UserError(f"a trace describes a commit, but {why}; commit or ignore that first")
        self._untraced.update(dict.fromkeys(selected.selection.tests, _UNCOMMITTED))
        return selected.loaded.graph

    def _last_changes(self) -> dict[Label, float]:
        """When the newest of the files that each target depends on was written."""
        graph = self._graph
        times = {k: os.path.getmtime(graph.root / path) for k, path in self._used_files().items()}
        for target in graph.targets.values():
            if os.path.isfile(path := graph.root / graph.packages[target.package].build_file):
                times[target.label] = os.path.getmtime(path)
        return self._consumers.latest(times)


def _with_linking(executed: Executed, built: Path) -> Executed:
    is_whole = links_whole_libraries(built, executed.test.label)
    return executed._replace(test=replace(executed.test, links_whole_libraries=is_whole))


def _by_users(change: Change) -> Change:
    """Leaves out what Bazel adds to the checkout as it runs."""
    statuses = change.statuses.items()
    return change.without(
        {p for p, how in statuses if how != "changed" and BAZELS_OWN.fullmatch(p)}
    )
