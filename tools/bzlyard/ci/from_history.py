"""What `ci` asks of the history: a green base, the tests to run first, and why each one failed."""

from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from bzlyard.bazel.results import FAILURES, Mark, Result, Status
from bzlyard.graph.label import Label
from bzlyard.history.best_effort import BestEffortHistory
from bzlyard.history.model import UNNAMED_JOB
from bzlyard.report.model import Report
from bzlyard.vcs.git import Git

if TYPE_CHECKING:
    from sqlalchemy import Connection

_MAX_COMMITS_SINCE_GREEN = 10_000
_COMMITS_BEFORE_THE_BASE = 50
_RECENT_DAYS = 3


def last_green_commit(history: BestEffortHistory, root: Path, scope: str) -> str | None:
    """The nearest ancestor of HEAD, or HEAD itself, that passed all of the job with this scope."""

    def question(connection: "Connection") -> set[str]:
        from bzlyard.history.lookups import green_commits

        return green_commits(connection, scope)

    green = history.ask(question, set[str]())
    ancestors = _ancestors(root, "HEAD", _MAX_COMMITS_SINCE_GREEN) if green else []
    return next((commit for commit in ancestors if commit in green), None)


def recent_failures(history: BestEffortHistory) -> list[Label]:
    """The tests that failed in the last few days, the latest first."""

    def question(connection: "Connection") -> list[Label]:
        from bzlyard.history import lookups, window

        return lookups.recent_failures(connection, window.latest_days(connection, _RECENT_DAYS))

    return history.ask(question, [])


def with_marks(history: BestEffortHistory, root: Path, report: Report) -> Report:
    """Marks each failure as failing at the base too, known flaky, or new.

    Without a history to ask, nothing is marked. A run with no base is set against HEAD's parent,
    or against HEAD if files were edited.
    """
    failed = {test.label: test for test in report.tests if test.status in FAILURES}
    if not failed or not history.is_usable:
        return report
    source, job, commits = report.run, report.plan.job or UNNAMED_JOB, list[str]()
    if start := report.plan.merge_base or source.commit:
        is_own = not report.plan.merge_base and source.tree == source.commit
        commits = _ancestors(root, start, _COMMITS_BEFORE_THE_BASE + 1)[int(is_own) :]

    def question(connection: "Connection") -> tuple[dict[Label, str], set[Label]]:
        from bzlyard.history import flakiness, lookups, window

        flaky = flakiness.flaky_tests(connection, window.latest_days(connection), failed)
        old = lookups.failing_at(connection, failed, commits, job, source.configuration)
        return old, {test.label for test in flaky if test.is_proven}

    old, flaky = history.ask(question, (dict[Label, str](), set[Label]()))

    def marked(test: Result) -> Result:
        if test.label in old:
            return replace(test, mark=Mark.FAILING_AT_BASE)
        is_flaky = test.label in flaky and test.status is not Status.BUILD_FAILED
        return replace(test, mark=Mark.KNOWN_FLAKY if is_flaky else Mark.NEW)

    if not history.is_usable:
        return report
    return replace(report, tests=tuple(marked(t) if t.label in failed else t for t in report.tests))


def _ancestors(root: Path, revision: str, limit: int) -> list[str]:
    """A commit and its first parents, the nearest first; none if git cannot tell."""
    command = ("rev-list", "--first-parent", f"--max-count={limit}", revision, "--")
    return Git(root).attempt(*command).stdout.decode().split()
