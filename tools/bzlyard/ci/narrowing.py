"""Joins a trace and the graph's selection: which of the selected tests need not run."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import NamedTuple

from bzlyard.affected.settings import read_settings
from bzlyard.base.files import read_bytes
from bzlyard.base.workspace import Workspace
from bzlyard.change.paths import change_since
from bzlyard.ci.jobs import Job, jobs_file
from bzlyard.ci.selection import Selected, compare
from bzlyard.graph.label import Label
from bzlyard.trace import access
from bzlyard.trace.configuration import configuration_of, difference
from bzlyard.trace.consumers import Consumers
from bzlyard.trace.edits import SourceEdit, classify
from bzlyard.trace.model import SpecialNames, TraceUse
from bzlyard.trace.narrow import reached_by
from bzlyard.trace.sources.outline import is_traced
from bzlyard.trace.store import Trace
from bzlyard.vcs.git import DEEPEN, Git

Classifier = Callable[[str, bytes, bytes, SpecialNames], SourceEdit]
Unforeseen = Callable[[Selected], Mapping[Label, str]]
"""Gives the targets that a change reaches by ways that the static graph lacks."""


class Judgement(NamedTuple):
    """What has happened to the tests since a trace's commit."""

    unaffected: frozenset[Label] = frozenset()
    """The traced tests that would execute just what they did then."""
    carriers: frozenset[Label] = frozenset()
    """The targets that hold an edited source as code, or a target whose visibility changed."""
    reasons: Mapping[Label, str] = {}
    """Why other tests may be affected."""
    widened: tuple[str, ...] = ()
    unusable: str = ""
    """Why the trace says nothing about this checkout."""


class Narrowed(NamedTuple):
    use: TraceUse
    reasons: dict[Label, str]
    """Why each test that stays does so."""
    seconds: dict[Label, float]
    """What the dropped tests took while they were traced."""


def narrow(
    workspace: Workspace,
    job: Job,
    path: Path,
    tests: Iterable[Label],
    selected: Selected | None,
    unforeseen: Unforeseen | None = None,
) -> Narrowed:
    """Finds those of `tests` that the trace at `path` drops. `selected` is None in a full run."""
    trace = Trace(path)
    judgement = _judge(workspace, job, trace, selected, unforeseen)
    seconds = {test.label: test.seconds for test in trace.summary.tests}
    dropped, reasons = {}, {}
    for label in tests:
        if judgement.unusable:
            reasons[label] = f"the trace was not used: {judgement.unusable}"
        elif label not in seconds:
            why = trace.summary.untraced.get(label, "it is new, or was not run")
            reasons[label] = f"it has no trace: {why}"
        elif label not in judgement.unaffected:
            reasons[label] = judgement.reasons.get(label, "its package does not load")
        elif selected and label not in judgement.carriers:
            reasons[label] = "no edit of a traced source explains its selection"
        else:
            dropped[label] = seconds[label]
    commits, days = _age(Git.containing(workspace.root), trace.summary.commit)
    use = TraceUse(
        commit=trace.summary.commit,
        commits_behind=commits,
        days_behind=days,
        selected=len(dropped) + len(reasons),
        dropped=tuple(sorted(dropped)),
        widened=judgement.widened,
        unusable=judgement.unusable,
    )
    return Narrowed(use, reasons, dropped)


def _judge(
    workspace: Workspace,
    job: Job,
    trace: Trace,
    selected: Selected | None,
    unforeseen: Unforeseen | None,
) -> Judgement:
    """Compares the trace's commit with the working tree, unless `selected` has done just that."""
    root, summary = workspace.root, trace.summary
    if why := difference(summary.configuration, job_configuration(workspace, job)):
        return Judgement(unusable=why)
    git = Git.containing(root)
    if git.commit(summary.commit) != summary.commit:
        return Judgement(unusable=f"this clone lacks its commit; fetch it, or {DEEPEN}")
    if selected is None or selected.change.merge_base != summary.commit:
        change = change_since(git, root, summary.commit, read_settings(workspace).ignore)
        selected = compare(workspace, change, job.patterns, job.bazel_flags, jobs_file(workspace))
    return judge_change(workspace, job, trace, selected, unforeseen)


def judge_change(
    workspace: Workspace,
    job: Job,
    trace: Trace,
    selected: Selected,
    unforeseen: Unforeseen | None = None,
    classify: Classifier = classify,
) -> Judgement:
    """`selected` is the graph's answer for all that changed since the trace's commit."""
    root, graph = workspace.root, selected.loaded.graph
    consumers = Consumers(graph, partial(read_source, root))
    entries, build_files = selected.selection.entries, _access_edits(selected)
    if build_files:
        change = selected.change.without(build_files)
        selected = compare(workspace, change, job.patterns, job.bazel_flags, jobs_file(workspace))
    selection = selected.selection
    if selection.everything:
        why = selection.notes[0].removeprefix("selected everything: ")
        return Judgement(unusable=f"since its commit, {why}")

    edits = _edits(root, selected, trace.summary.names, classify)
    edited = {edit.path for edit in edits}

    def is_edited_file(step: str) -> bool:
        is_label = step.startswith(("//", "@")) and "//" in step
        is_built = step in graph.targets or step in graph.generated
        return is_label and not is_built and graph.checkout_path(step) in edited

    seeds = {
        step: (selection.chain(cause) or [cause])[0]
        for step, cause in selection.entries.items()
        if not is_edited_file(step)
    }
    guarded = consumers.uses_of_access(sorted(entries.keys() - selection.entries.keys()))
    seeds |= {k: f"{path} changed" for path in build_files for k in consumers.labels(path)}
    reached = reached_by(edits, guarded.unseen | seeds, trace, consumers)
    unaffected = {test.label for test in trace.summary.tests} & graph.targets.keys()
    unaffected -= reached.tests.keys()
    more = unforeseen(selected) if unforeseen and unaffected else {}
    return Judgement(
        frozenset(unaffected.difference(more)),
        frozenset(reached.carriers | guarded.carriers),
        {**more, **reached.tests},
        tuple(reached.widened),
    )


def job_configuration(workspace: Workspace, job: Job) -> tuple[str, ...]:
    return configuration_of(workspace.root, job.bazel_flags)


def read_source(root: Path, path: str) -> bytes | None:
    try:
        return read_bytes(root / path)
    except (OSError, ValueError):
        return None


def _access_edits(selected: Selected) -> set[str]:
    """The BUILD files in which nothing changed but who may use what."""
    graph, change, found = selected.comparison.head, selected.change, set()
    for name, new in graph.packages.items():
        path, old = new.build_file, selected.base.packages.get(name)
        if old and change.statuses.get(path) == "changed" and access.is_same_package(old, new):
            texts = change.old.get(path), read_source(graph.root, path)
            if texts[0] and texts[1] and access.is_same_text(texts[0], texts[1]):
                found.add(path)
    return found


def _edits(
    root: Path, selected: Selected, names: SpecialNames, classify: Classifier
) -> list[SourceEdit]:
    statuses = selected.change.statuses
    paths = [path for path in statuses if statuses[path] == "changed" and is_traced(path)]
    return [
        classify(path, old, new, names)
        for path, old in selected.change.old.read(paths).items()
        if old is not None and (new := read_source(root, path)) is not None
    ]


def _age(git: Git, commit: str) -> tuple[int | None, float | None]:
    """By how many commits and days a commit precedes HEAD."""
    if git.commit(commit) != commit:
        return None, None
    then, now = (
        int(git.text("log", "-1", "--format=%ct", each, "--")) for each in (commit, "HEAD")
    )
    count = int(git.text("rev-list", "--count", "--first-parent", f"{commit}..HEAD", "--"))
    return count, round(max(0, now - then) / 86400, 1)
