"""Runs tests through Bazel and returns their results."""

import contextlib
import os
import select
import signal
import tempfile
import threading
import time
from collections import deque
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from bzlyard.base.process import STDOUT, Process
from bzlyard.base.secrets import Masker
from bzlyard.bazel.events import BuildEvents
from bzlyard.bazel.flags import refuse_reserved
from bzlyard.bazel.logs import without_colour
from bzlyard.bazel.program import find_bazel
from bzlyard.bazel.rc import effective_flags
from bzlyard.bazel.results import BROKEN, Problem, Result, Status

# The caller's flags come after these, and so win.
_DEFAULT_FLAGS = (
    "--keep_going",
    "--build_tests_only",
    "--skip_incompatible_explicit_targets",
    "--color=no",
    "--curses=no",
    "--show_progress_rate_limit=5",
    "--show_result=0",
    "--test_summary=none",
    # Otherwise logs are uploaded to the remote cache, and the events give no local path.
    "--nobuild_event_json_file_path_conversion",
)
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_GRACE_SECONDS = 20
_POLL_SECONDS = 0.1
_MAX_OUTPUT_LINE = 2**20

_SUCCESS, _BUILD_FAILED, _TESTS_FAILED, _NO_TESTS = 0, 1, 3, 4
_EXIT_MEANINGS = {
    2: "it refused its command line",
    8: "something interrupted it",
    9: "another command holds its lock",
    32: "a service that it depends on failed",
    33: "it ran out of memory",
    34: "remote execution or the remote cache failed",
    36: "something is wrong with this machine",
    37: "it crashed",
    38: "it could not upload its build events",
    39: "the remote cache lost a file",
    45: "it could not upload its build events",
    48: "it could not resolve external dependencies",
}


class Listener:
    """Hears of a run while it goes on. All text has its secrets masked."""

    def output(self, line: str) -> None:
        """Bazel printed a line."""

    def finished(self, result: Result) -> None:
        """A test has its verdict."""


class Outcome(NamedTuple):
    """With `errors` or a `signal`, the results are incomplete and prove nothing."""

    results: list[Result]
    errors: list[Problem]
    signal: int = 0

    @property
    def passed(self) -> bool:
        bad = BROKEN | {Status.NOT_RUN}
        return not (self.errors or self.signal or any(r.status in bad for r in self.results))


def run_tests(
    root: Path,
    labels: Sequence[str],
    flags: Sequence[str] = (),
    *,
    patterns: Sequence[str] | None = None,
    listener: Listener | None = None,
) -> Outcome:
    """Runs one `bazel test` in `root`. Every label gets a result, whatever goes wrong.

    `flags` are single words, such as `--test_filter=X`. Bazel is given `patterns` if there are
    any, and else the labels. SIGINT, SIGTERM and SIGHUP stop Bazel and set the outcome's `signal`.
    Raises UserError if Bazel cannot be started.
    """
    refuse_reserved(flags)
    patterns = labels if patterns is None else patterns
    if not patterns:
        return Outcome([], [])
    mask = Masker(effective_flags(root, flags))
    events = BuildEvents(labels, mask)
    # The events repeat the command line and the environment, so only this user may read them.
    with tempfile.TemporaryDirectory(prefix="bzlyard-") as folder, _caught_signals() as caught:
        pattern_file, event_file = Path(folder, "patterns"), Path(folder, "events.json")
        # Bazel takes `#` in the file for a comment, so such a label must be an argument.
        in_file = not any("#" in pattern for pattern in patterns)
        pattern_file.write_text("".join(f"{pattern}\n" for pattern in patterns), encoding="utf-8")
        command = [find_bazel(), "test", *_DEFAULT_FLAGS, *flags]
        command.append(f"--build_event_json_file={event_file}")
        command += [f"--target_pattern_file={pattern_file}"] if in_file else ["--", *patterns]
        watch = _Watch(events, event_file, mask, listener or Listener())
        with Process(command, cwd=root, stderr=STDOUT) as bazel:
            code = watch.follow(bazel, caught)
    if caught:
        return Outcome(events.results(Status.NOT_RUN, "the run was interrupted"), [], caught[0])
    return _judge(events, code, set(patterns), watch.complaints or watch.last_lines)


def _judge(events: BuildEvents, code: int, given: set[str], complaints: Sequence[str]) -> Outcome:
    """Sets Bazel's exit code against its events: each must explain the other."""
    results = events.results(Status.NOT_RUN, "Bazel stopped before it ran")
    statuses = {result.status for result in results}
    labels = {result.label for result in results}
    errors = [
        Problem("", f"Bazel could not load {pattern}: {why}")
        for pattern, why in events.bad_patterns.items()
        # It does no harm that a test which was not to run turns out not to exist.
        if pattern not in labels and f"-{pattern}" not in given
    ]
    meaning = ""
    if code not in (_SUCCESS, _BUILD_FAILED, _TESTS_FAILED, _NO_TESTS):
        meaning = _EXIT_MEANINGS.get(code, "it was killed" if code < 0 else "it could not run")
    elif not events.exit_name or (Status.NOT_RUN in statuses and not statuses & BROKEN):
        meaning = "it gave no verdict on some tests"
    elif code in (_BUILD_FAILED, _TESTS_FAILED) and not (statuses & BROKEN or events.bad_patterns):
        meaning = "no test accounts for that"
    if events.unreadable:
        errors.append(Problem("", f"{events.unreadable} of Bazel's build events were unreadable"))
    if meaning:
        details = [events.failure] if events.failure else complaints
        errors.append(Problem("", "\n".join([f"Bazel exited with {code}: {meaning}", *details])))
    return Outcome(results, errors)


class _Watch:
    """Passes on Bazel's output and events as they come."""

    def __init__(self, events: BuildEvents, path: Path, mask: Masker, listener: Listener) -> None:
        self.complaints: list[str] = []
        self.last_lines: deque[str] = deque(maxlen=5)
        self._events, self._path, self._mask, self._listener = events, path, mask, listener
        self._offset = 0
        self._output = b""
        self._announced: set[str] = set()

    def follow(self, bazel: Process, caught: Sequence[int]) -> int:
        """Returns Bazel's exit code. One signal asks Bazel to stop; a second one kills it."""
        deadline = None
        poller = select.poll()
        poller.register(bazel.stdout, select.POLLIN)
        # The end of the pipe is no sign: a server that the client started may keep it open.
        while (code := bazel.wait(0)) is None:
            if caught and deadline is None:
                bazel.send_signal(signal.SIGINT)
                deadline = time.monotonic() + _GRACE_SECONDS
            elif deadline is not None and (len(caught) > 1 or time.monotonic() > deadline):
                bazel.send_signal(signal.SIGKILL)
            if poller.poll(_POLL_SECONDS * 1000) and not self._read_output(bazel.stdout):
                bazel.wait(_POLL_SECONDS)
            self._read_events()
        while poller.poll(0) and self._read_output(bazel.stdout):
            pass
        self._print(self._output)
        self._read_events()
        return code

    def _read_output(self, descriptor: int) -> bool:
        data = os.read(descriptor, 2**16)
        *lines, self._output = (self._output + data).split(b"\n")
        if len(self._output) > _MAX_OUTPUT_LINE:
            lines, self._output = [*lines, self._output], b""
        for line in lines:
            self._print(line)
        return bool(data)

    def _print(self, data: bytes) -> None:
        if line := self._mask(without_colour(data.decode(errors="replace"))).rstrip():
            if line.startswith(("ERROR: ", "FATAL: ")) and len(self.complaints) < 5:
                self.complaints.append(line[:1000])
            self.last_lines.append(line[:1000])
            self._listener.output(line)

    def _read_events(self) -> None:
        try:
            file = self._path.open("rb")
        except FileNotFoundError:
            return
        with file:
            file.seek(self._offset)
            for line in file:
                if not line.endswith(b"\n"):
                    return
                self._offset += len(line)
                result = self._events.feed(line)
                if result and result.label not in self._announced:
                    self._announced.add(result.label)
                    self._listener.finished(result)


@contextlib.contextmanager
def _caught_signals() -> Iterator[list[int]]:
    """Collects the signals that ask for a stop. Bazel, in its own process group, gets none."""
    caught: list[int] = []
    with contextlib.ExitStack() as restore:
        if threading.current_thread() is threading.main_thread():
            for number in _STOP_SIGNALS:
                # `nohup` ignores SIGHUP on purpose.
                if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
                    before = signal.signal(number, lambda number, _: caught.append(number))
                    restore.callback(signal.signal, number, before)
        yield caught
