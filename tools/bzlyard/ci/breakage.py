"""Sorts what Bazel could not load or analyse into the change's faults and older ones."""

import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from bzlyard.base.cache import cache_directory
from bzlyard.base.workspace import Workspace
from bzlyard.bazel.analysis import Analysis, analyze_job
from bzlyard.bazel.invocation import Listener, exit_meaning
from bzlyard.bazel.labels import canonical
from bzlyard.bazel.logs import is_download_failure
from bzlyard.bazel.program import stop_server
from bzlyard.bazel.rc import rc_files
from bzlyard.bazel.results import WHOLE_BUILD, Problem, Result, Status
from bzlyard.graph.label import package_of

_PACKAGE = re.compile(r"error loading package '([^']*)'|^package contains errors: ([^:\n]*)")
_PATTERN = re.compile(r"Skipping '([^']*)'")
_MODULE = re.compile(r"(?:initialization|compilation) of module '([^']*)'")
_PLACE = re.compile(r'^([^\s:][^:\n]*):(\d+):\d+: |^\s*File "(.*)", line (\d+)', re.MULTILINE)
_LABEL = re.compile(r"(?:@@?[\w.~+-]*)?//[^\s:'\"]*:[^\s'\",)]*[^\s'\",):.]")
# Line numbers, temporary names and checksums differ between two runs that fail alike.
_INCIDENTAL = re.compile(r":\d+:\d+|line \d+, column \d+|temp\d+|\([0-9a-f]{7}\)|\b[0-9a-f]{32,}\b")
# Bazel was interrupted, locked out or short of memory, or a remote service failed.
_MACHINE_CODES = (8, 9, 32, 33, 34, 38, 39, 45)
_MAX_MESSAGES = 5


class Failure(NamedTuple):
    """A target, a package as `//pkg:all`, a pattern or the whole build, with Bazel's messages."""

    label: str
    messages: list[str]
    is_of_the_job: bool = False
    """The job cannot run at all, or names what does not exist. That is never just a note."""


class Blame(NamedTuple):
    """No text is masked, and labels are canonical."""

    results: list[Result]
    errors: list[Problem]
    old: list[Failure]
    """As broken at the merge base, and untouched."""
    signal: int = 0


class ChangeScope(NamedTuple):
    """What it takes to tell old failures from new ones."""

    merge_base: str
    is_touched: Callable[[str], bool]
    """Whether the change reaches a failure's label."""
    alters_repositories: bool


def blame(
    workspace: Workspace,
    patterns: Sequence[str],
    flags: Sequence[str],
    analysis: Analysis,
    scope: ChangeScope | None,
    listener: Listener,
) -> Blame:
    """Has Bazel look at the merge base too, unless the failures are plainly the change's."""
    failures = find_failures(analysis, workspace.root)
    if analysis.code in _MACHINE_CODES or analysis.code < 0:
        return Blame([], [_error(failure, analysis) for failure in failures], [])
    claimed = {text for failure in failures for text in failure.messages}
    unclaimed = [text for text in _messages(analysis, workspace.root) if text not in claimed]
    earlier: dict[str, set[str]] = {}
    if scope and (unclear := [f for f in failures if _needs_base(f, scope)]):
        listener.output(f"Asking Bazel whether {unclear[0].label} failed at the merge base too")
        whole = unclaimed or any(f.is_of_the_job or f.label == WHOLE_BUILD for f in unclear)
        asked = patterns if whole else [failure.label for failure in unclear]
        earlier, signal = _failures_at(workspace, scope.merge_base, asked, flags, analysis)
        if signal:
            return Blame([], [], [], signal)

    found = Blame([], [], [])
    for failure in failures:
        is_old = failure.label in earlier and _essence(failure.messages) <= earlier[failure.label]
        is_download = any(map(is_download_failure, failure.messages))
        may_be_the_pin = scope and scope.alters_repositories and not is_old
        if failure.is_of_the_job:
            if scope and not is_old and (may_be_the_pin or not is_download):
                found.results.append(_result(failure, Status.BUILD_FAILED))
            else:
                found.errors.append(_error(failure, analysis))
        elif is_old and scope and not _is_touched(failure, scope):
            found.old.append(failure)
        else:
            status = Status.ERROR if is_download and not may_be_the_pin else Status.BUILD_FAILED
            found.results.append(_result(failure, status))
    # An old failure must not hide a new one that has no target, such as a broken test suite.
    if found.old and not found.results and not _essence(unclaimed) <= earlier[found.old[0].label]:
        found.results.append(_result(Failure(WHOLE_BUILD, unclaimed), Status.BUILD_FAILED))
    return found


def find_failures(analysis: Analysis, root: Path) -> list[Failure]:
    """Gives each failure the messages that are about it, with paths that start at the root."""
    messages = _messages(analysis, root)
    if not analysis.completed:
        return [Failure(WHOLE_BUILD, messages, True)]
    about: dict[str, list[str]] = defaultdict(list)
    modules: dict[str, list[str]] = defaultdict(list)
    packages: dict[str, None] = {}
    patterns: dict[str, None] = {}
    for text in messages:
        subjects = [*map(canonical, _LABEL.findall(text)), *_files_in(text)]
        if named := _PACKAGE.search(text):
            name = named[1] or named[2] or ""
            subjects.append(label := f"{canonical(name) if '//' in name else f'//{name}'}:all")
            modules[label] += _MODULE.findall(text)
            # A package that only a failed target needs is that target's failure.
            if named.start() == 0 or _PATTERN.match(text):
                packages[label] = None
        elif skipped := _PATTERN.match(text):
            subjects.append(skipped[1])
            patterns[skipped[1]] = None
        for subject in dict.fromkeys(subjects):
            about[subject].append(text)

    def of_package(label: str) -> list[str]:
        folder = label.partition("//")[2].removesuffix(":all")
        files = [os.path.join(folder, name) for name in ("BUILD", "BUILD.bazel")]
        sources = [*modules[label], *files * label.startswith("//"), label]
        return [text for source in sources for text in about.get(source, ())]

    failures = [Failure(label, of_package(label)) for label in packages]
    failures += [Failure(pattern, about[pattern], True) for pattern in patterns]
    for label, causes in analysis.failed.items():
        if f"{package_of(label)}:all" not in packages:
            culprits = [*causes, label]
            own = [text for culprit in culprits for text in about.get(culprit, ())]
            broken = (f"{package_of(c)}:all" for c in culprits)
            own += [text for name in broken if name in modules for text in of_package(name)]
            failures.append(Failure(label, own or messages))
    failures = failures or [Failure(WHOLE_BUILD, messages)] * bool(messages)
    return [
        failure._replace(messages=list(dict.fromkeys(failure.messages))) for failure in failures
    ]


def _needs_base(failure: Failure, scope: ChangeScope) -> bool:
    if any(map(is_download_failure, failure.messages)):
        return True
    if failure.is_of_the_job:
        return not scope.alters_repositories
    return not _is_touched(failure, scope)


def _is_touched(failure: Failure, scope: ChangeScope) -> bool:
    return failure.label != WHOLE_BUILD and scope.is_touched(failure.label)


def _failures_at(
    workspace: Workspace, commit: str, patterns: Sequence[str], flags: Sequence[str], now: Analysis
) -> tuple[dict[str, set[str]], int]:
    """What each failure at a commit says in essence, and the signal that stopped Bazel, if any."""
    from bzlyard.vcs.scratch import scratch_worktree

    # Bazel names an output base after its workspace. One that the user has set would be shared.
    default_name = hashlib.md5(os.fsencode(workspace.root), usedforsecurity=False).hexdigest()
    apart = cache_directory() / "output-bases" / default_name
    startup = [] if now.output_base.name in (default_name, "") else [f"--output_base={apart}"]
    with scratch_worktree(workspace, "ci", wait=True) as scratch:
        scratch.check_out(commit)
        scratch.add_local_files(rc_files(workspace.root))
        try:
            then = analyze_job(scratch.root, patterns, flags, Listener(), startup)
        finally:
            stop_server(scratch.root, startup)
    # The worktree mirrors the checkout's whole path, and so do the paths of its neighbours.
    home = str(scratch.root).removesuffix(str(workspace.root))
    then = then._replace(errors=[text.replace(home, "") for text in then.errors])
    everything = _essence(_messages(then, workspace.root))
    failed = {WHOLE_BUILD, *then.failed, *(f.label for f in find_failures(then, workspace.root))}
    return dict.fromkeys(failed, everything), then.signal


def _essence(messages: Iterable[str]) -> set[str]:
    """A package's messages come with a preamble if a pattern names it, and without for `...`."""
    texts = (_INCIDENTAL.sub("", x) for x in messages if not x.startswith("package contains"))
    return {text[found.start() :] if (found := _PACKAGE.search(text)) else text for text in texts}


def _messages(analysis: Analysis, root: Path) -> list[str]:
    """With paths that start at the root, or at `external`."""
    texts = analysis.errors
    if analysis.output_base.is_absolute():
        texts = [text.replace(f"{analysis.output_base}/", "") for text in texts]
    return [text.replace(f"{root}/", "") for text in texts]


def _files_in(message: str) -> list[str]:
    return [place[0] or place[2] for place in _PLACE.findall(message)]


def _result(failure: Failure, status: Status) -> Result:
    messages = failure.messages[:_MAX_MESSAGES]
    first, _, rest = messages[0].partition("\n")
    # A traceback's last line has the cause.
    causes = [line for line in rest.splitlines() if line.startswith("Error")]
    places = (f"{p[0] or p[2]}:{p[1] or p[3]}" for text in messages for p in _PLACE.findall(text))
    location = next((p for p in places if not p.startswith(("/", "external/"))), "")
    reason = " ".join([first, *causes[-1:]])[:2000]
    return Result(failure.label, status, location=location, reason=reason, log="\n".join(messages))


def _error(failure: Failure, analysis: Analysis) -> Problem:
    code = analysis.code
    head = [] if code in (0, 1, 4) else [f"Bazel exited with {code}: {exit_meaning(code)}"]
    return Problem("", "\n".join([*head, *failure.messages[:_MAX_MESSAGES]]))
