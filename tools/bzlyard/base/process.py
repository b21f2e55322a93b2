"""The one way to start a child process.

It uses `posix_spawn` and `_Fork`, which run no `pthread_atfork` handlers. Libraries such as
OpenBLAS register handlers that have hung or crashed a process that forks.
"""

import contextlib
import os
import select
import signal
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import TracebackType
from typing import NamedTuple, Self

from bzlyard.base.errors import UserError
from bzlyard.base.secrets import TOKEN_VARIABLES

PIPE = -1
DEVNULL = -2
STDOUT = -3

_GRACE_SECONDS = 2

# posix_spawn cannot change directory in Python, so a shell does that and then becomes the child.
_IN_DIRECTORY = ("/bin/sh", "-c", 'cd -P -- "$1" && shift && exec "$@"', "sh")


class Completed(NamedTuple):
    """A finished child. A negative `code` is the signal that ended it."""

    code: int
    stdout: bytes
    stderr: bytes


class Process:
    """A child in a process group of its own. Leaving a `with` block kills it if it still runs.

    Each stream is a file descriptor, PIPE, DEVNULL or None (inherited); stderr may be STDOUT. The
    parent's end of a PIPE is the descriptor in the attribute of the same name. `program` is run in
    place of `argv[0]`, which the child then sees unchanged; it does not go with `cwd`.

    Children run other people's code, so they lose bzlyard's own credentials, unless `keep_tokens`
    is set or the user's `$BZLYARD_KEEP_TOKENS` lets them through.
    """

    def __init__(
        self,
        argv: Sequence[str],
        *,
        cwd: Path | None = None,
        env: Mapping[str, str] | None = None,
        stdin: int | None = DEVNULL,
        stdout: int | None = PIPE,
        stderr: int | None = PIPE,
        program: str | None = None,
        keep_tokens: bool = False,
    ) -> None:
        env = child_environment(env, keep_tokens=keep_tokens)
        self.name = os.path.basename(argv[0])
        self.code: int | None = None
        command = [argv[0] if program else find_program(argv[0], env), *argv[1:]]
        if cwd is not None:
            if not cwd.is_dir():
                raise UserError(f"cannot run {self.name}: {cwd} is not a folder")
            command = [*_IN_DIRECTORY, str(cwd.absolute()), *command]
        self._pipes: dict[int, int] = {}
        theirs: list[int] = []
        actions: list[tuple[int | str, ...]] = []
        for number, stream in enumerate((stdin, stdout, stderr)):
            if stream == PIPE:
                reader, writer = os.pipe()
                self._pipes[number], end = (writer, reader) if number == 0 else (reader, writer)
                theirs.append(end)
                actions.append((os.POSIX_SPAWN_DUP2, end, number))
            elif stream == DEVNULL:
                actions.append((os.POSIX_SPAWN_OPEN, number, os.devnull, os.O_RDWR, 0))
            elif stream is not None:
                actions.append((os.POSIX_SPAWN_DUP2, 1 if stream == STDOUT else stream, number))
        try:
            self.pid = os.posix_spawn(
                program or command[0],
                command,
                env,
                file_actions=actions,
                setpgroup=0,
                setsigdef=(signal.SIGPIPE, signal.SIGINT, signal.SIGXFSZ),
            )
        except (OSError, ValueError) as error:
            self._close_pipes()
            raise UserError(f"cannot run {self.name}: {error}") from None
        finally:
            for end in theirs:
                os.close(end)

    @property
    def stdin(self) -> int:
        return self._pipes[0]

    @property
    def stdout(self) -> int:
        return self._pipes[1]

    @property
    def stderr(self) -> int:
        return self._pipes[2]

    def wait(self, timeout: float | None = None) -> int | None:
        """Returns the exit code, or None if the child still runs after `timeout` seconds."""
        deadline = None if timeout is None else time.monotonic() + timeout
        pause = 0.0005
        while self.code is None:
            try:
                pid, status = os.waitpid(self.pid, 0 if deadline is None else os.WNOHANG)
            except ChildProcessError:  # An interrupt came between an earlier wait and its result.
                pid, status = self.pid, signal.SIGINT
            if pid:
                self.code = os.waitstatus_to_exitcode(status)
            elif deadline is not None and time.monotonic() >= deadline:
                break
            else:
                time.sleep(pause)
                pause = min(pause * 2, 0.05)
        return self.code

    def send_signal(self, number: int) -> None:
        """Signals the child and all of its process group."""
        if self.code is None:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, number)

    def communicate(self, data: bytes = b"", timeout: float | None = None) -> Completed:
        """Writes `data`, reads the piped streams to their ends and waits for the child."""
        deadline = None if timeout is None else time.monotonic() + timeout
        chunks: dict[int, list[bytes]] = {1: [], 2: []}
        pending = memoryview(data)
        poller = select.poll()
        streams = {descriptor: number for number, descriptor in self._pipes.items()}
        for descriptor, number in streams.items():
            os.set_blocking(descriptor, False)
            poller.register(descriptor, select.POLLIN if number else select.POLLOUT)
        while self._pipes and (deadline is None or time.monotonic() < deadline):
            left = None if deadline is None else max(0, deadline - time.monotonic()) * 1000
            for descriptor, _ in poller.poll(left):
                if number := streams[descriptor]:
                    chunks[number].append(os.read(descriptor, 2**20))
                    finished = not chunks[number][-1]
                else:
                    try:
                        pending = pending[os.write(descriptor, pending[: 2**16]) :]
                        finished = not pending
                    except BrokenPipeError:
                        finished = True
                if finished:
                    poller.unregister(descriptor)
                    os.close(self._pipes.pop(number))
        left = None if deadline is None else deadline - time.monotonic()
        code = None if self._pipes else self.wait(left)
        if code is None:
            raise UserError(f"{self.name} did not finish within {timeout:g} s")
        return Completed(code, b"".join(chunks[1]), b"".join(chunks[2]))

    def stop(self, grace: float) -> None:
        """Asks the child's group to end, and kills what is left of it after `grace` seconds."""
        if self.code is None:
            self.send_signal(signal.SIGTERM)
            self.wait(grace)
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, signal.SIGKILL)

    def close(self) -> None:
        """Kills the child if it still runs, and frees its pipes."""
        self.send_signal(signal.SIGKILL)
        self.wait()
        self._close_pipes()

    def _close_pipes(self) -> None:
        while self._pipes:
            os.close(self._pipes.popitem()[1])

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self.close()


def child_environment(
    env: Mapping[str, str] | None = None, *, keep_tokens: bool = False
) -> dict[str, str]:
    """`env`, or this process's own, as a child gets it."""
    kept = os.environ.get("BZLYARD_KEEP_TOKENS", "").replace(",", " ").split()
    dropped = () if keep_tokens or kept == ["1"] else set(TOKEN_VARIABLES).difference(kept)
    return {k: v for k, v in (os.environ if env is None else env).items() if k not in dropped}


def cores() -> int:
    """How many cores this process and its children may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def clone() -> int | None:
    """As `os.fork`. None, and no child, unless this is the only thread and libc has `_Fork`."""
    import ctypes  # Most runs never pay for it.

    try:
        # With no handlers, a lock that another thread holds would stay locked in the child.
        if len(os.listdir("/proc/self/task")) > 1:
            return None
        fork = ctypes.PyDLL(None)._Fork
    except (AttributeError, OSError):
        return None
    ctypes.pythonapi.PyOS_BeforeFork()
    pid: int = fork()
    if pid == 0:
        ctypes.pythonapi.PyOS_AfterFork_Child()
    else:
        ctypes.pythonapi.PyOS_AfterFork_Parent()
    return None if pid < 0 else pid


def find_program(name: str, env: Mapping[str, str] | None = None) -> str:
    """The absolute path of a program. Skips relative PATH entries: they could be a checkout."""
    folders = [""] if "/" in name else [f for f in os.get_exec_path(env) if os.path.isabs(f)]
    for folder in folders:
        path = os.path.join(folder, name)
        if os.path.isfile(path) and os.access(path, os.X_OK):
            return os.path.abspath(path)
    raise UserError(f"cannot find the program {name!r}; install it or put it on PATH")


def run(
    argv: Sequence[str],
    *,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    stdin: bytes | int | None = None,
    timeout: float | None = None,
    keep_tokens: bool = False,
) -> Completed:
    """Runs a child to its end and captures its output. Raises UserError past `timeout`.

    `stdin` is its input, or a file descriptor. When interrupted, the child first gets SIGTERM
    and a moment to end, in which git removes its lock files.
    """
    data, stream = (stdin, PIPE) if isinstance(stdin, bytes) else (b"", stdin or DEVNULL)
    with Process(argv, cwd=cwd, env=env, stdin=stream, keep_tokens=keep_tokens) as child:
        try:
            return child.communicate(data, timeout)
        except BaseException:
            child.stop(_GRACE_SECONDS)
            raise
