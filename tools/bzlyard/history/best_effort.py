"""The history as other commands use it: a store that is down, locked or hung costs only a warning.

A run that could not be recorded waits in the user's data folder, and goes in with the next one.
"""

import contextlib
import importlib
import re
import sys
import threading
from collections.abc import Callable, Collection, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import msgspec

from bzlyard.base.cache import digest
from bzlyard.base.errors import UserError
from bzlyard.base.files import read_bytes, write_atomic
from bzlyard.graph.label import Label
from bzlyard.history.address import StoreAddress, data_directory
from bzlyard.history.model import Run

if TYPE_CHECKING:
    from sqlalchemy import Connection

T = TypeVar("T")

_READ_WAIT_SECONDS = 5
# Writers take turns, and a whole team may share a server. A file has one user.
_SERVER_WAIT_SECONDS, _FILE_WAIT_SECONDS = 60, 10
# How long an answer may take once there is no lock to wait for.
_WORK_SECONDS = 30
_MAX_PENDING = 100


class _Pending(msgspec.Struct):
    version: int
    runs: list[Run]


class BestEffortHistory:
    """With no `address` it knows nothing and records nothing. `warn` hears of each failure."""

    def __init__(
        self, address: StoreAddress | None = None, warn: Callable[[str], None] = print
    ) -> None:
        self._address, self._warn = address, warn
        self._is_down = False

    @property
    def is_usable(self) -> bool:
        """Whether it is on, and has answered every question so far."""
        return self._address is not None and not self._is_down

    def prepare(self) -> None:
        """Starts to import SQLAlchemy, so that this is done by the time Bazel is."""
        if self._address is not None and "sqlalchemy" not in sys.modules:
            threading.Thread(target=_import_store).start()

    def ask(self, question: Callable[["Connection"], T], otherwise: T) -> T:
        """The answer, or `otherwise` if the store is empty or gives none."""
        if self._address is None or self._is_down or self._address.is_absent:
            return otherwise
        try:
            return within_deadline(_READ_WAIT_SECONDS, partial(_read, self._address, question))
        except UserError as error:
            self._is_down = True
            self._warn(f"going on without the history: {error}")
            return otherwise

    def times(self, job: str | None = None) -> dict[Label, float]:
        """The usual seconds of each test's pass."""

        def question(connection: "Connection") -> dict[Label, float]:
            from bzlyard.history import durations, window

            return durations.usual_times(connection, window.latest_days(connection, job=job))

        return self.ask(question, {})

    def tests_that_skip(self, pools: Collection[str]) -> set[Label]:
        """The tests whose last pass on one of the pools skipped every case."""

        def question(connection: "Connection") -> set[Label]:
            from bzlyard.history import lookups, window

            return lookups.tests_that_skip(connection, window.latest_days(connection), pools)

        return self.ask(question, set())

    def record(self, runs: Sequence[Run]) -> None:
        if self._address is None or not runs:
            return
        folder = _pending_folder(self._address)
        wait = _SERVER_WAIT_SECONDS if self._address.url else _FILE_WAIT_SECONDS
        try:
            within_deadline(wait, partial(_write, self._address, wait, runs))
        except UserError as error:
            fate = "; it goes in with the next one here" if _set_aside(folder, runs) else ""
            self._warn(f"this run is not in the history{fate}: {error}")
            return
        with contextlib.suppress(UserError):
            within_deadline(wait, partial(_write_pending, self._address, wait, folder))

    def record_later(self, runs: Sequence[Run]) -> None:
        """For a command that may be about to be killed: its runs go in with the next one's."""
        if self._address is not None and runs:
            _set_aside(_pending_folder(self._address), runs)


def _pending_folder(address: StoreAddress) -> Path:
    """One for each store, whatever its password."""
    server = re.findall(r"[?&]((?:dbname|host|hostaddr|port|service)=[^&]*)", address.url)
    return data_directory() / "history/pending" / digest(str(address), *server)[:12]


def _import_store() -> None:
    with contextlib.suppress(ImportError):  # The first real use reports it.
        importlib.import_module("bzlyard.history.recording")


def _read(address: StoreAddress, question: Callable[["Connection"], T]) -> T:
    from bzlyard.history.store import Store

    with Store(address, _READ_WAIT_SECONDS).reading() as connection:
        return question(connection)


def _write(address: StoreAddress, wait: float, runs: Sequence[Run]) -> None:
    from bzlyard.history.recording import record_run
    from bzlyard.history.store import Store

    with Store(address, wait).writing() as connection:
        for run in runs:
            record_run(connection, run)


def _set_aside(folder: Path, runs: Sequence[Run]) -> bool:
    name = f"{runs[0].start:014.0f}-{digest(runs[0].key)}.json"
    with contextlib.suppress(OSError, UnicodeError):
        write_atomic(folder / name, msgspec.json.encode(_Pending(1, list(runs))))
        for oldest in sorted(folder.glob("*.json"))[:-_MAX_PENDING]:
            oldest.unlink(missing_ok=True)
        return True
    return False


def _write_pending(address: StoreAddress, wait: float, folder: Path) -> None:
    """Two commands may do this at once: the store takes each run only one time."""
    for path in sorted(folder.glob("*.json")):
        with contextlib.suppress(OSError, ValueError):
            pending = msgspec.json.decode(read_bytes(path), type=_Pending)
            if pending.version == 1:
                _write(address, wait, pending.runs)
                path.unlink()


def within_deadline(wait: float, work: Callable[[], T]) -> T:
    """Does `work` on a thread that can be left behind, since a frozen server ends no call.

    Whatever goes wrong there, also a fault of bzlyard's own, is a UserError here.
    """
    answers: list[T] = []
    errors: list[Exception] = []

    def attempt() -> None:
        try:
            answers.append(work())
        except Exception as error:
            errors.append(error)

    thread = threading.Thread(target=attempt, daemon=True)
    thread.start()
    thread.join(wait + _WORK_SECONDS)
    if answers:
        return answers[0]
    if not errors:
        raise UserError(f"it did not answer in {wait + _WORK_SECONDS:g} s")
    if isinstance(errors[0], UserError):
        raise errors[0]
    # Only its kind: the text of an unforeseen error might hold the password.
    raise UserError(f"{type(errors[0]).__name__}; `bzlyard history` shows more")
