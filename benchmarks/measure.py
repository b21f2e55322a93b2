"""The wall time and the peak memory of a command with all its children. Memory needs Linux."""

import compileall
import contextlib
import os
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import bzlyard
from bzlyard.base.process import Process

_SAMPLE_SECONDS = 0.01


class Timed(NamedTuple):
    seconds: float
    output: bytes


def timed(argv: Sequence[str], cwd: Path, env: Mapping[str, str] | None = None) -> Timed:
    """Runs a command, which must succeed. Its output goes to a file, so no reader slows it."""
    with tempfile.TemporaryFile() as output:
        started = time.perf_counter()
        with Process(
            argv, cwd=cwd, env={**os.environ, **(env or {})}, stdout=output.fileno()
        ) as child:
            done = child.communicate()
        seconds = time.perf_counter() - started
        if done.code:
            raise SystemExit(f"{argv} exited with {done.code}:\n{done.stderr.decode()[-2000:]}")
        output.seek(0)
        return Timed(seconds, output.read())


def peak_mib(
    argv: Sequence[str], cwd: Path, env: Mapping[str, str], codes: Sequence[int] = (0,)
) -> float:
    """The largest sum of resident memory over a command's processes, sampled every 10 ms.

    Pages that they share count once for each. Sampling costs time, so this is a run of its own.
    """
    peak = 0
    with (
        open(os.devnull, "wb") as sink,
        Process(
            argv, cwd=cwd, env={**os.environ, **env}, stdout=sink.fileno(), stderr=None
        ) as child,
    ):
        while child.wait(0) is None:
            peak = max(peak, _resident_pages(child.pid))
            time.sleep(_SAMPLE_SECONDS)
    if child.code not in codes:
        raise SystemExit(f"{argv} exited with {child.code}")
    return peak * os.sysconf("SC_PAGE_SIZE") / 2**20


def _resident_pages(top: int) -> int:
    parents, pages = {}, {}
    for name in filter(str.isdecimal, os.listdir("/proc")):
        with contextlib.suppress(OSError, IndexError):
            fields = Path(f"/proc/{name}/stat").read_bytes().rpartition(b")")[2].split()
            parents[int(name)], pages[int(name)] = int(fields[1]), int(fields[21])
    family = [top]
    for pid in family:
        family += [child for child, parent in parents.items() if parent == pid]
    return sum(pages.get(pid, 0) for pid in family)


def compile_bytecode() -> None:
    """Compiles bzlyard as an install does; with PYTHONDONTWRITEBYTECODE every run would do so."""
    compileall.compile_dir(Path(bzlyard.__file__).parent, quiet=1)
