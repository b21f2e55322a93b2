"""Made-up runs, and stores to put them in."""

import itertools
import time
from pathlib import Path

from bzlyard.bazel.results import Status
from bzlyard.history.address import find_history
from bzlyard.history.model import DAY_SECONDS, RecordedResult, Run
from bzlyard.history.recording import record_run
from bzlyard.history.store import Store

NOON = (time.time() // DAY_SECONDS - 0.5) * DAY_SECONDS
_SERIAL = itertools.count()


def result(label, status="passed", seconds=1.0, **fields):
    fields = {"pool": "default", "mixed": status == "flaky", **fields}
    return RecordedResult(label, Status(status), seconds=seconds, **fields)


def run(commit, *results, days_ago=0, **fields):
    """A run of committed files on main. Each starts a moment after the one made before it."""
    serial = next(_SERIAL)
    start = NOON - days_ago * DAY_SECONDS + serial / 10
    fields = {"key": str(serial), "tree": commit, "branch": "main", **fields}
    return Run(start=start, results=results, commit=commit, **fields)


def open_store(address, wait=60):
    return Store(find_history(str(address), Path()), wait)


def record(store, *runs):
    with store.writing() as connection:
        return [record_run(connection, each) for each in runs]
