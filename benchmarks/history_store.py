"""Times the history at a large team's size: `python benchmarks/history_store.py STORE`.

STORE is a SQLite file that does not exist, or the URL of an empty PostgreSQL database. It is filled
with 90 days of runs, in which 1 test in 50 is flaky and commits break others for a while.
"""

import argparse
import multiprocessing
import statistics
import sys
import time
import timeit
from collections.abc import Callable
from pathlib import Path

import sqlalchemy as sa

from bzlyard.base.process import run as run_program
from bzlyard.bazel.results import Status
from bzlyard.history import durations, schema
from bzlyard.history.address import find_history
from bzlyard.history.flakiness import flaky_tests
from bzlyard.history.model import DAY_SECONDS, RecordedResult, Run
from bzlyard.history.overview import label_record
from bzlyard.history.recording import record_run
from bzlyard.history.store import Store
from bzlyard.history.window import latest_days

_TESTS, _DAYS, _WRITERS, _RUNS_A_WRITER = 5000, 90, 8, 3
_LABELS = [f"//compiler/passes/p{n % 400}:case_{n:04}_test" for n in range(_TESTS)]
# Test t fails one run in five if t % 50 = 0. Others are broken for three commits now and then.
_FAILS = "(t.id % 50 = 0 AND (r.id * 7 + t.id / 50) % 5 = 0) OR (r.id / 6 * 13 + t.id) % 1999 = 0"
_FILL = (
    f"""INSERT INTO bzlyard_results
    SELECT r.id, t.id, 1 + t.id % 97 + (r.id * t.id) % 11 / 10.0, 0.5, 1, 1, FALSE, FALSE,
      CASE WHEN {_FAILS} THEN 'failed' ELSE 'passed' END,
      CASE WHEN t.id % 8 = 0 THEN 'gpu' ELSE 'default' END
    FROM bzlyard_runs r CROSS JOIN bzlyard_tests t WHERE r.id BETWEEN :first AND :last
    ORDER BY r.id, t.id""",
    """INSERT INTO bzlyard_failures SELECT run_id, test_id, FALSE FROM bzlyard_results
    WHERE run_id BETWEEN :first AND :last AND status = 'failed'""",
    """INSERT INTO bzlyard_days
    SELECT :day, '', '', test_id, pool, count(*), 0, count(*) FILTER (WHERE status = 'failed'),
      sum(seconds), count(*), sum(queue_seconds), count(*), sum(seconds), min(seconds), 0,
      avg(seconds), FALSE
    FROM bzlyard_results WHERE run_id BETWEEN :first AND :last GROUP BY test_id, pool""",
)


def _open(address: str) -> Store:
    found = find_history(address, Path())
    assert found
    return Store(found, wait=600)


def _fill(store: Store, total: int) -> None:
    """Writes in SQL what recording would, which for thousands of runs is many times sooner."""
    count, today = total // _TESTS, int(time.time() // DAY_SECONDS)
    with store.writing() as connection:
        if connection.execute(sa.select(schema.runs.c.id).limit(1)).first():
            raise SystemExit("the store is not empty")
        connection.execute(schema.tests.insert(), [{"label": label} for label in _LABELS])
    for index in range(_DAYS):
        day = today - _DAYS + index
        numbers = range(count * index // _DAYS + 1, count * (index + 1) // _DAYS + 1)
        if not numbers:
            continue
        same = {"seconds": 600, "status": "failed", "job": "", "branch": "main"}
        same |= {"configuration": "", "filtered": False, "mass_failure": False}
        rows = [
            # Each commit is tested twice.
            {"key": str(n), "start": day * DAY_SECONDS + n - numbers[0], **same}
            | dict.fromkeys(("commit_id", "tree"), f"{n // 2:040}")
            for n in numbers
        ]
        with store.writing() as connection:
            connection.execute(schema.runs.insert(), rows)
            for statement in _FILL:
                bounds = {"first": numbers[0], "last": numbers[-1], "day": day}
                connection.execute(sa.text(statement), bounds)


def _record(address: str) -> None:
    results = tuple(
        RecordedResult(
            label, Status.FAILED if n % 250 == 49 else Status.PASSED, "default", False, 2
        )
        for n, label in enumerate(_LABELS)
    )
    key = f"{time.time_ns()}-{multiprocessing.current_process().pid}"
    with _open(address).writing() as connection:
        record_run(connection, Run(key, time.time(), results, commit=key, tree=key, branch="main"))


def _count(store: Store) -> int:
    with store.reading() as connection:
        query = sa.select(sa.func.count()).select_from(schema.results)
        return connection.execute(query).scalar_one()


def _measure(name: str, work: Callable[[], object]) -> None:
    seconds = statistics.median(timeit.repeat(work, "gc.enable()", number=1, repeat=3))
    print(f"{name:<36}{seconds:6.2f} s", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store")
    parser.add_argument("--results", type=int, default=10_000_000)
    parser.add_argument("--filled", action="store_true", help="use what an earlier run filled")
    args = parser.parse_args()
    store = _open(args.store)
    if not args.filled:
        _fill(store, args.results)
    print(f"{_count(store):,} results in {store.address}; wall time, medians of 3")

    def ask(question: Callable[[sa.Connection], object]) -> Callable[[], object]:
        def work() -> object:
            with _open(args.store).reading() as connection:
                return question(connection)

        return work

    def command(*words: str) -> None:
        done = run_program(
            [sys.executable, "-m", "bzlyard", "history", "--history", args.store, *words]
        )
        assert done.code == 0, done.stderr

    _measure(f"record a run of {_TESTS:,} tests", lambda: _record(args.store))
    _measure("the flaky list", ask(lambda c: flaky_tests(c, latest_days(c))))
    _measure("one test's record", ask(lambda c: label_record(c, _LABELS[49], 14, None, 100)))
    _measure("every test's time", ask(lambda c: durations.usual_times(c, latest_days(c))))
    _measure("`history flaky`, with start-up", lambda: command("flaky"))
    _measure("`history test`, with start-up", lambda: command("test", _LABELS[49]))
    _measure("`history --format html`", lambda: command("--format=html"))

    before, runs = _count(store), _WRITERS * _RUNS_A_WRITER
    with multiprocessing.get_context("spawn").Pool(_WRITERS) as pool:
        pool.map(_record, [args.store] * runs, chunksize=1)
    print(
        f"{_WRITERS} writers at once: {_count(store) - before:,} of {runs * _TESTS:,} rows stored"
    )


if __name__ == "__main__":
    main()
