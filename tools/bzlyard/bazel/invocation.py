"""Runs one Bazel command, passing on its output and build events as they come."""

import contextlib
import os
import re
import select
import signal
import tempfile
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from bzlyard.base.process import STDOUT, Process
from bzlyard.bazel.logs import without_colour
from bzlyard.bazel.program import find_bazel
from bzlyard.bazel.results import Result

PLAIN_OUTPUT = (
    "--color=no",
    "--curses=no",
    "--noshow_timestamps",
    "--ui_event_filters=+error,+warning,+info,+stdout,+stderr",
)
"""Undoes the rc options that would hide or dress up the messages that are read here."""

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_GRACE_SECONDS = 20
_POLL_SECONDS = 0.1
_MAX_OUTPUT_LINE = 2**20
_MAX_MESSAGE_CHARACTERS = 4000
_MAX_MESSAGES = 100_000
_CONTINUATION = re.compile(
    r"\s++(?!currently |no actions|Fetching|checking)|[.|`]|Error\b|Traceback|Label: "
)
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


class Ended(NamedTuple):
    """How a command ended. Its texts are not masked."""

    code: int
    errors: list[str]
    """Each `ERROR:` message, with its traceback."""
    last_lines: list[str]
    signal: int
    """The signal for which Bazel was stopped, or 0."""


def exit_meaning(code: int) -> str:
    """Words for an exit code that is no verdict on the code."""
    return _EXIT_MEANINGS.get(code, "it was killed" if code < 0 else "it could not run")


def fits_pattern_file(pattern: str) -> bool:
    """In a file of patterns, Bazel takes `#` for a comment and trims each line."""
    return "#" not in pattern and pattern == pattern.strip()


def invoke(
    root: Path,
    arguments: Sequence[str],
    patterns: Sequence[str],
    on_line: Callable[[str], None],
    on_event: Callable[[bytes], None],
) -> Ended:
    """Runs `bazel ARGUMENTS PATTERNS`. SIGINT, SIGTERM and SIGHUP stop it.

    Raises UserError if Bazel cannot be started.
    """
    # The events repeat the command line and the environment, so only this user may read them.
    with tempfile.TemporaryDirectory(prefix="bzlyard-") as folder, _caught_signals() as caught:
        pattern_file, event_file = Path(folder, "patterns"), Path(folder, "events.json")
        command = [find_bazel(), *arguments, f"--build_event_json_file={event_file}"]
        if all(map(fits_pattern_file, patterns)):
            pattern_file.write_bytes(b"".join(os.fsencode(text) + b"\n" for text in patterns))
            command.append(f"--target_pattern_file={pattern_file}")
        else:
            command += ["--", *patterns]
        watch = _Watch(event_file, on_line, on_event)
        with Process(command, cwd=root, stderr=STDOUT) as bazel:
            code = watch.follow(bazel, caught)
    return Ended(code, watch.errors, list(watch.last_lines), caught[0] if caught else 0)


class _Watch:
    def __init__(
        self, events: Path, on_line: Callable[[str], None], on_event: Callable[[bytes], None]
    ) -> None:
        self.errors: list[str] = []
        self.last_lines: deque[str] = deque(maxlen=5)
        self._events, self._on_line, self._on_event = events, on_line, on_event
        self._offset = 0
        self._output = b""
        self._in_error = False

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
        self._take_line(self._output)
        self._read_events()
        return code

    def _read_output(self, descriptor: int) -> bool:
        data = os.read(descriptor, 2**16)
        *lines, self._output = (self._output + data).split(b"\n")
        if len(self._output) > _MAX_OUTPUT_LINE:
            lines, self._output = [*lines, self._output], b""
        for line in lines:
            self._take_line(line)
        return bool(data)

    def _take_line(self, data: bytes) -> None:
        if not (line := without_colour(data.decode(errors="replace")).rstrip()):
            return
        if line.startswith(("ERROR: ", "FATAL: ")) and len(self.errors) < _MAX_MESSAGES:
            self.errors.append(line.removeprefix("ERROR: "))
            self._in_error = True
        elif self._in_error and _CONTINUATION.match(line):
            if len(self.errors[-1]) < _MAX_MESSAGE_CHARACTERS or line.startswith("Error"):
                self.errors[-1] += f"\n{line}"
        else:
            self._in_error = False
        self.last_lines.append(line)
        self._on_line(line)

    def _read_events(self) -> None:
        try:
            file = self._events.open("rb")
        except FileNotFoundError:
            return
        with file:
            file.seek(self._offset)
            for line in file:
                if not line.endswith(b"\n"):
                    return
                self._offset += len(line)
                self._on_event(line)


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
