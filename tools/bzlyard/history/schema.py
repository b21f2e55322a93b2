"""The tables, and the steps that bring a store of any earlier version up to them.

`results` is only appended to, in the order of its key, so a run costs the same in a store of any
size. Questions about many tests are answered from `failures` and `days`, which are far smaller.
"""

from collections.abc import Callable

import sqlalchemy as sa
from sqlalchemy import BigInteger, Boolean, Column, Double, Integer, Text

from bzlyard.base.errors import UserError

DEFAULT_KEEP_DAYS = 90

_metadata = sa.MetaData()
# SQLite numbers rows by itself only in a column whose type is spelt INTEGER.
_Id = BigInteger().with_variant(Integer, "sqlite")

settings = sa.Table(
    "bzlyard_settings",
    _metadata,
    Column("version", Integer, nullable=False),
    Column("keep_days", Integer, nullable=False),
)

tests = sa.Table(
    "bzlyard_tests",
    _metadata,
    Column("id", Integer, primary_key=True),
    Column("label", Text, nullable=False, unique=True),
)

runs = sa.Table(
    "bzlyard_runs",
    _metadata,
    Column("id", _Id, primary_key=True),
    Column("key", Text, nullable=False, unique=True),
    Column("start", Double, nullable=False, index=True),
    Column("seconds", Double, nullable=False),
    Column("status", Text, nullable=False),
    Column("job", Text, nullable=False),
    Column("commit_id", Text, nullable=False),
    Column("tree", Text),
    Column("branch", Text, nullable=False),
    Column("configuration", Text, nullable=False),
    Column("filtered", Boolean, nullable=False),
    Column("mass_failure", Boolean, nullable=False),
    # Set if the commit is known to pass all of the job that has this scope.
    Column("green_scope", Text),
    sa.Index("bzlyard_runs_by_tree", "tree", "configuration"),
    sa.Index("bzlyard_runs_by_branch", "branch", "configuration", "start"),
    sa.Index("bzlyard_runs_by_green_scope", "green_scope", "start"),
)

results = sa.Table(
    "bzlyard_results",
    _metadata,
    Column("run_id", _Id, primary_key=True),
    Column("test_id", Integer, primary_key=True),
    Column("seconds", Double, nullable=False),
    Column("queue_seconds", Double),
    Column("attempts", Integer, nullable=False),
    Column("repeats", Integer, nullable=False),
    Column("cached", Boolean, nullable=False),
    Column("all_skipped", Boolean, nullable=False),
    Column("status", Text, nullable=False),
    Column("pool", Text, nullable=False),
    sqlite_with_rowid=False,
)

# The results in which a test ran and an attempt failed. `mixed`: another attempt passed.
failures = sa.Table(
    "bzlyard_failures",
    _metadata,
    Column("run_id", _Id, primary_key=True),
    Column("test_id", Integer, primary_key=True),
    Column("mixed", Boolean, nullable=False),
    sqlite_with_rowid=False,
)

# The results of each UTC day, summed. A day is counted from 1970.
days = sa.Table(
    "bzlyard_days",
    _metadata,
    Column("day", Integer, primary_key=True),
    Column("job", Text, primary_key=True),
    Column("configuration", Text, primary_key=True),
    Column("test_id", Integer, primary_key=True),
    Column("pool", Text, primary_key=True),
    Column("runs", Integer, nullable=False),
    Column("cache_hits", Integer, nullable=False),
    Column("failures", Integer, nullable=False),
    Column("seconds", Double, nullable=False),
    Column("queued", Integer, nullable=False),
    Column("queue_seconds", Double, nullable=False),
    # The mean time of a pass is `pass_seconds / pass_weight`.
    Column("pass_weight", Double, nullable=False),
    Column("pass_seconds", Double, nullable=False),
    Column("fastest_pass", Double),
    Column("last_pass_start", Double),
    Column("last_pass_seconds", Double),
    Column("last_pass_skipped", Boolean),
    sqlite_with_rowid=False,
)

MIGRATIONS: list[Callable[[sa.Connection], None]] = []
"""Step N takes a store from version N + 1 to N + 2. To change a table above, append a step."""


def current_version() -> int:
    return len(MIGRATIONS) + 1


def stored_version(connection: sa.Connection) -> int:
    """0 for a database that has no history in it. Refuses one that a newer bzlyard wrote."""
    if not sa.inspect(connection).has_table(settings.name):
        return 0
    version: int = connection.execute(sa.select(settings.c.version)).scalar_one()
    if version > current_version():
        raise UserError(
            f"this bzlyard reads version {current_version()}, not {version}; upgrade bzlyard"
        )
    return version


def migrate(connection: sa.Connection) -> None:
    """Creates or updates the tables. The caller holds the write lock, so it is all or nothing."""
    version = stored_version(connection)
    if not version:
        _metadata.create_all(connection)
        connection.execute(settings.insert().values(version=0, keep_days=DEFAULT_KEEP_DAYS))
    else:
        for step in MIGRATIONS[version - 1 :]:
            step(connection)
    connection.execute(settings.update().values(version=current_version()))
