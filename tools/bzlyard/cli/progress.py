"""Live progress of a Bazel run, on stderr."""

import contextlib
import re
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from msgspec.structs import replace

from bzlyard.bazel.invocation import Listener
from bzlyard.bazel.results import BROKEN, Result, Status
from bzlyard.cli.output import printable
from bzlyard.report.text import result_line
from bzlyard.report.wording import tally

if TYPE_CHECKING:
    from rich.progress import Progress

_BAZEL_STATUS = re.compile(r"\[[\d,]+ / [\d,]+\]|Loading:|Analyzing:|Computing main repo")


class _Lines(Listener):
    """A line for each test and each line of Bazel's, as a log wants it."""

    def __init__(self, tests: Sequence[Result]) -> None:
        self.pools = {test.label: test.pool for test in tests if test.status is Status.PLANNED}
        self.counts: Counter[Status] = Counter()

    def write(self, line: str) -> None:
        # A closed terminal must not keep the reports from being written.
        with contextlib.suppress(OSError):
            print(printable(line), file=sys.stderr, flush=True)

    def output(self, line: str) -> None:
        self.write(line)

    def finished(self, result: Result) -> None:
        self.counts[result.status] += 1
        self.show(replace(result, pool=self.pools.setdefault(result.label, "")))

    def show(self, result: Result) -> None:
        self.write(f"[{self.counts.total()}/{len(self.pools)}] {result_line(result)}")


class _Bar(_Lines):
    """A bar that stays in place, with only what went wrong above it."""

    def __init__(self, tests: Sequence[Result], progress: "Progress") -> None:
        super().__init__(tests)
        self._progress = progress
        self._task = progress.add_task("starting Bazel", total=len(self.pools), tally="")

    def write(self, line: str) -> None:
        with contextlib.suppress(OSError):
            self._progress.console.out(printable(line), highlight=False)

    def output(self, line: str) -> None:
        if _BAZEL_STATUS.match(line):
            self._progress.update(self._task, description=printable(line)[:60])
        else:
            self.write(line)

    def show(self, result: Result) -> None:
        counts = tally({status: self.counts[status] for status in Status if self.counts[status]})
        done = self.counts.total()
        self._progress.update(self._task, completed=done, total=len(self.pools), tally=counts)
        if result.status in BROKEN or result.status is Status.FLAKY:
            self.write(result_line(result))


@contextlib.contextmanager
def live_progress(tests: Sequence[Result]) -> Iterator[Listener]:
    """A listener for a run of the `planned` ones among `tests`."""
    if not sys.stderr.isatty():
        yield _Lines(tests)
        return
    from rich import progress
    from rich.console import Console

    bar = progress.Progress(
        progress.BarColumn(bar_width=20),
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
        progress.TextColumn("{task.fields[tally]}", markup=False),
        progress.TextColumn("{task.description}", markup=False, style="dim"),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
    )
    bar.start()
    try:
        yield _Bar(tests, bar)
    finally:
        with contextlib.suppress(OSError):
            bar.stop()
