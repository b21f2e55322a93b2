"""Runs tests in several pytest processes, so that one that ruins its process ruins nothing else.

After a fault on the device, every later CUDA call of the process fails. Each process therefore
loads this module as a plug-in, claims one test at a time in a shared folder, and ends once its
context is lost or a test hangs. `run` then starts another.
"""

import contextlib
import faulthandler
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import pytest

_FOLDER, _LIMIT = "HLOKIT_TEST_CLAIMS", "HLOKIT_TEST_SECONDS"
_TAIL = 6000


class Outcome(NamedTuple):
    name: str
    status: str  # "passed", "failed", "skipped" or "not run".
    detail: str = ""


def run_until(deadline: float, command: Sequence[str], environment: Mapping[str, str]):
    """The exit status, None if it was still running at `deadline`, and the output."""
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        process = subprocess.Popen(
            command, stdout=log, stderr=log, env=environment, start_new_session=True
        )
        try:
            status = process.wait(max(deadline - time.monotonic(), 0))
        except subprocess.TimeoutExpired:
            status = None
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        log.seek(0)
        return status, log.read()


def run(
    arguments: Sequence[str],
    environment: Mapping[str, str],
    *,
    deadline: float,
    test_seconds: float,
    processes: int = 1,
    wrapper: Sequence[str] = (),
) -> list[Outcome]:
    """One outcome for each test that pytest's `arguments` select, and for each process that
    failed outside a test: at collection, at exit, or by the verdict of its `wrapper`."""
    options = "-q", "-s", "--tb=short", "-p", __name__, "-p", "no:cacheprovider"
    command = [*wrapper, sys.executable, "-m", "pytest", *options, *arguments]
    stray: list[Outcome] = []

    def work(worker: int) -> None:
        variables = {**environment, _FOLDER: f"{folder}/{worker}", _LIMIT: str(test_seconds)}
        mine = Path(variables[_FOLDER])
        while time.monotonic() < deadline:
            mine.write_text("")
            status, output = run_until(deadline, command, variables)
            claimed = mine.read_text().split()
            unfinished = [n for n in claimed if not Path(folder, f"{n}.test").read_text()]
            for number in unfinished:
                cause = "ran out of time" if status is None else f"ended with status {status}"
                _record(Path(folder), number, "failed", f"The process {cause}.\n{output[-_TAIL:]}")
            if status != 0 and not unfinished and (claimed or status is not None):
                stray.append(Outcome(f"process {worker}", "failed", output[-_TAIL:]))
            if not claimed or len(list(Path(folder).glob("*.test"))) == len(_names(Path(folder))):
                return

    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(processes) as pool:
        list(pool.map(work, range(processes)))
        outcomes = []
        for number, name in enumerate(_names(Path(folder))):
            path = Path(folder, f"{number}.test")
            stored = json.loads(path.read_text() or "[]") if path.exists() else []
            outcomes.append(Outcome(name, *(stored or ["not run"])))
    return outcomes + stray or [Outcome("every test", "not run")]


def _names(folder: Path) -> list[str]:
    path = folder / "names"
    return json.loads(path.read_text()) if path.exists() else []


def _record(folder: Path, number: int | str, status: str, detail: str = "") -> None:
    (folder / f"{number}.test").write_text(json.dumps([status, detail]))


def _context_is_lost() -> bool:
    try:
        if cupy := sys.modules.get("cupy"):
            cupy.cuda.runtime.deviceSynchronize()
    except RuntimeError:
        return True
    return False


class _Worker:
    def __init__(self, claims: Path, seconds: float) -> None:
        self._claims, self._folder, self._seconds = claims, claims.parent, seconds
        self._reports: list[pytest.TestReport] = []

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._reports.append(report)

    def pytest_runtestloop(self, session: pytest.Session) -> bool | None:
        if session.testsfailed:
            return None  # pytest reports what it could not collect.
        items, names = session.items, self._claims.with_suffix(".names")
        names.write_text(json.dumps([item.name for item in items]))
        names.replace(self._folder / "names")
        for number, item in enumerate(items):
            try:
                (self._folder / f"{number}.test").touch(exist_ok=False)
            except FileExistsError:
                continue
            with self._claims.open("a") as claims:
                print(number, file=claims)
            status, detail = self._run(item, (*items, None)[number + 1])
            lost = status == "failed" and _context_is_lost()
            _record(self._folder, number, status, detail + "\nThe CUDA context was lost." * lost)
            if lost:
                os._exit(0)
        session.testsfailed = 0  # They are recorded, so the exit status is free for other faults.
        return True

    def _run(self, item: pytest.Item, following: pytest.Item | None) -> tuple[str, str]:
        self._reports.clear()
        faulthandler.dump_traceback_later(self._seconds, exit=True, file=sys.__stderr__)
        item.config.hook.pytest_runtest_protocol(item=item, nextitem=following)
        faulthandler.cancel_dump_traceback_later()
        if failures := [report.longreprtext for report in self._reports if report.failed]:
            return "failed", "\n".join(failures)[-_TAIL:]
        if reasons := [report.longrepr[2] for report in self._reports if report.skipped]:
            return "skipped", reasons[0].removeprefix("Skipped: ")
        return "passed", ""


def pytest_configure(config: pytest.Config) -> None:
    config.pluginmanager.register(_Worker(Path(os.environ[_FOLDER]), float(os.environ[_LIMIT])))
