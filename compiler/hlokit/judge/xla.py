"""XLA's CPU back end as an opponent. It runs in a child process, so that it may crash or hang."""

import contextlib
import importlib.util
import os
import pickle
import select
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from hlokit.ir import Array, HloError, Module, print_module
from hlokit.judge.opponents import Opponent, OpponentFailure, Run
from hlokit.judge.portable import portable

_START_SECONDS = 300


class _Worker:
    """The child process. It starts on the first request, and again after it has died."""

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._process: subprocess.Popen[bytes] | None = None
        self._log = tempfile.TemporaryFile()  # noqa: SIM115  `close` closes it.

    def _start(self) -> None:
        # -P keeps the worker's folder, and so this module's name, off its path.
        command = [sys.executable, "-P", str(Path(__file__).with_name("xla_worker.py"))]
        self._process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env=os.environ | {"JAX_PLATFORMS": "cpu", "JAX_ENABLE_X64": "1"},
            process_group=0,  # Ctrl-C is for the parent, and must not look like a crash.
        )
        try:
            self._reply(_START_SECONDS)
        except OpponentFailure as failure:
            raise HloError(f"cannot start jaxlib: {failure}") from None

    def _reply(self, timeout: float) -> Any:
        assert self._process and self._process.stdout
        if not select.select([self._process.stdout], [], [], timeout or None)[0]:
            self._stop()
            raise OpponentFailure("hang", f"XLA gave no answer in {timeout:g} s")
        try:
            return pickle.load(self._process.stdout)
        except (EOFError, pickle.UnpicklingError):
            code = self._process.wait()
            self._stop()
            how = signal.Signals(-code).name if code < 0 else f"exit code {code}"
            raise OpponentFailure("crash", f"XLA ended with {how}{self._last_words()}") from None

    def _last_words(self) -> str:
        self._log.seek(0)
        lines = self._log.read().decode(errors="replace").splitlines()
        fatal = [line for line in lines if line.startswith(("F0", "F1", "LLVM ERROR"))]
        return "".join(f": {line[:400]}" for line in fatal[:1] or lines[-1:])

    def _stop(self) -> None:
        if self._process:
            self._process.kill()
            with contextlib.suppress(OSError), self._process:
                self._process = None

    def close(self) -> None:
        self._stop()
        self._log.close()

    def run(self, text: str, arrays: tuple[Array, ...]) -> list[Array]:
        try:
            if self._process is None:
                self._start()
            assert self._process and self._process.stdin
            self._log.seek(0)
            self._log.truncate()
            with contextlib.suppress(BrokenPipeError):
                pickle.dump((text, arrays), self._process.stdin)
                self._process.stdin.flush()
            reply = self._reply(self._timeout)
        except BaseException:
            self._stop()  # Its next reply would be to this request.
            raise
        if isinstance(reply, str):
            raise HloError(f"XLA refuses the module: {reply}")
        return list(reply)


@contextlib.contextmanager
def opponent(timeout: float) -> Iterator[Opponent]:
    """XLA, through jaxlib. Compiling and running once may take `timeout` seconds; 0 is for ever."""
    if importlib.util.find_spec("jax") is None:
        raise HloError(
            "comparing with XLA needs JAX; run: pip install 'bzlyard[xla]', or use --against no-opt"
        )

    def compile_module(module: Module) -> Run:
        text = print_module(portable(module))
        return lambda *arrays: worker.run(text, arrays)

    with contextlib.closing(_Worker(timeout)) as worker:
        yield Opponent(
            "XLA", compile_module, relaxed=True, excess_precision=True, has_own_time_limit=True
        )
