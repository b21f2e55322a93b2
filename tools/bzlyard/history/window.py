"""The stretch of the history that a question is about."""

import time
from collections.abc import Collection, Iterator
from typing import NamedTuple

import sqlalchemy as sa

from bzlyard.graph.label import Label
from bzlyard.history.model import DAY_SECONDS, DEFAULT_WINDOW_DAYS
from bzlyard.history.schema import days, runs, tests

_MAX_PARAMETERS = 900  # Older SQLite takes 999 in a statement.


class Window(NamedTuple):
    """The whole UTC days from `first_day` on, of one job or with None of all jobs."""

    first_day: int
    until: float
    job: str | None = None

    @property
    def has_run(self) -> sa.ColumnElement[bool]:
        """The condition on `runs`."""
        recent = runs.c.start >= self.first_day * DAY_SECONDS
        return recent if self.job is None else recent & (runs.c.job == self.job)

    @property
    def has_day(self) -> sa.ColumnElement[bool]:
        """The condition on `days`."""
        recent = days.c.day >= self.first_day
        return recent if self.job is None else recent & (days.c.job == self.job)


def latest_days(
    connection: sa.Connection, count: int = DEFAULT_WINDOW_DAYS, job: str | None = None
) -> Window:
    """The day of the newest run and the `count` days before it.

    Counting from that run, and not from today, keeps a history useful after a holiday.
    """
    newest = connection.execute(sa.select(sa.func.max(runs.c.start))).scalar()
    until = min(time.time(), newest or time.time())
    return Window(int(until // DAY_SECONDS) - count, until, job)


def ids_of(connection: sa.Connection, labels: Collection[Label]) -> dict[Label, int]:
    """The ids of those labels that have ever been recorded."""
    query = sa.select(tests.c.label, tests.c.id)
    return {
        label: number
        for some in _batches(list(labels))
        for label, number in connection.execute(query.where(tests.c.label.in_(some)))
    }


def _batches(items: list[Label]) -> Iterator[list[Label]]:
    return (items[at : at + _MAX_PARAMETERS] for at in range(0, len(items), _MAX_PARAMETERS))
