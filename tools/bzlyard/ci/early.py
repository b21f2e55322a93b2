"""Chooses the tests that are the most likely to fail, to run them before the others.

Bazel takes no hint on the order of tests, so these get a `bazel test` of their own. Workers idle
until the last of them ends, which is why they are few and short.
"""

import posixpath
import re
from collections.abc import Callable, Mapping, Sequence

from bzlyard.base.findings import split_location
from bzlyard.bazel.rc import effective_flags
from bzlyard.bazel.results import Result, Status
from bzlyard.ci.from_history import recent_failures
from bzlyard.ci.proposal import Request
from bzlyard.graph.label import Label
from bzlyard.history.best_effort import BestEffortHistory

_MAX_TESTS = 32
_MAX_SECONDS = 60
# Fewer tests than this all start at about the same time anyway.
_MIN_SELECTED = 8
# With these, a second command would overwrite what the first wrote, or go on after its failure.
_NEEDS_ONE_COMMAND = re.compile(
    r"--(bes_backend=.|(experimental_)?(build_event_\w+_file|execution_log_\w*file|profile)=."
    r"|invocation_id=.|no(test_)?keep_going|(test_)?keep_going=(0|false|no))"
)


def early_tests(
    request: Request,
    tests: Sequence[Result],
    history: BestEffortHistory,
    times: Callable[[], Mapping[Label, float]],
) -> list[Label]:
    """The planned tests that failed lately, and then those of packages with a changed file."""
    folders = {
        test.label: posixpath.dirname(split_location(test.location)[0])
        for test in tests
        if test.status is Status.PLANNED
    }
    if len(folders) < _MIN_SELECTED or not request.job.early:
        return []
    flags = effective_flags(request.workspace.root, request.job.bazel_flags)
    if any(map(_NEEDS_ONE_COMMAND.match, flags)):
        return []
    changed = request.change.statuses if request.change else ()
    touched = {posixpath.dirname(path) for path in changed}
    near = [label for label, folder in folders.items() if folder in touched]
    failed = [label for label in recent_failures(history) if label in folders]
    likely = list(dict.fromkeys([*failed, *(near if len(near) < len(folders) else ())]))
    seconds = times() if likely else {}
    short = [label for label in likely if seconds.get(label, 0) <= _MAX_SECONDS]
    return short[: min(_MAX_TESTS, len(folders) // 2)]
