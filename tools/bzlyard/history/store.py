"""Transactions on the history's database, alike on SQLite and on PostgreSQL."""

import contextlib
import sqlite3
from collections.abc import Iterator
from functools import cached_property

import sqlalchemy as sa

from bzlyard.base.errors import UserError
from bzlyard.base.secrets import MASK
from bzlyard.history import schema
from bzlyard.history.address import StoreAddress

_CONNECT_SECONDS = 5
_ADVISORY_LOCK = int.from_bytes(b"bzlyard")


class Store:
    """A history. It waits up to `wait` seconds for a lock. Every failure is a UserError.

    Writers take turns, so that a run is recorded whole and none can deadlock another.
    """

    def __init__(self, address: StoreAddress, wait: float = 60) -> None:
        self.address, self._wait = address, wait

    @contextlib.contextmanager
    def reading(self) -> Iterator[sa.Connection]:
        """A consistent view. Reading a file that does not exist finds nothing, and creates none."""
        with self._connect(in_memory=self.address.is_absent) as connection:
            self._begin(connection, write=False)
            if schema.stored_version(connection) < schema.current_version():
                connection.rollback()
                self._begin(connection, write=True)
                schema.migrate(connection)
                connection.commit()
                self._begin(connection, write=False)
            yield connection

    @contextlib.contextmanager
    def writing(self) -> Iterator[sa.Connection]:
        """A transaction that is committed if the block ends without an exception."""
        with self._connect(in_memory=False) as connection:
            self._begin(connection, write=True)
            if schema.stored_version(connection) < schema.current_version():
                schema.migrate(connection)
            yield connection
            connection.commit()

    @contextlib.contextmanager
    def _connect(self, *, in_memory: bool) -> Iterator[sa.Connection]:
        try:
            engine = self._sqlite(in_memory=True) if in_memory else self._engine
            with engine.connect() as connection:
                yield connection
        except UserError as error:
            raise UserError(error.message, error.location or str(self.address)) from None
        except (sa.exc.SQLAlchemyError, OSError) as error:
            # SQLAlchemy's own text repeats the statement and thousands of its values.
            why = " ".join(str(getattr(error, "orig", None) or error).split())
            if password := self.address.url and sa.make_url(self.address.url).password:
                why = why.replace(password, MASK)
            raise UserError(why[:500], str(self.address)) from None

    @cached_property
    def _engine(self) -> sa.Engine:
        """It keeps compiled statements, and no connection."""
        return self._postgres() if self.address.url else self._sqlite(in_memory=False)

    def _sqlite(self, *, in_memory: bool) -> sa.Engine:
        if not in_memory:
            self.address.path.parent.mkdir(parents=True, exist_ok=True)
        name = ":memory:" if in_memory else self.address.path

        def connect() -> sqlite3.Connection:
            # The default journal, unlike WAL, also works in a home folder on a network drive.
            return sqlite3.connect(name, timeout=self._wait, isolation_level=None)

        return sa.create_engine("sqlite://", creator=connect, poolclass=sa.NullPool)

    def _postgres(self) -> sa.Engine:
        try:
            url = sa.make_url(self.address.url)
        except (ValueError, sa.exc.ArgumentError):
            advice = "write postgresql://USER:PASSWORD@HOST:PORT/DATABASE"
            raise UserError(advice, "the history's URL is malformed") from None
        # A pooler such as PgBouncer may give each transaction another session.
        options: dict[str, object] = {"prepare_threshold": None}
        if "connect_timeout" not in url.query:
            options["connect_timeout"] = _CONNECT_SECONDS
        try:
            return sa.create_engine(url, poolclass=sa.NullPool, connect_args=options)
        except ImportError:
            raise UserError("PostgreSQL needs `pip install 'bzlyard[postgres]'`") from None

    def _begin(self, connection: sa.Connection, *, write: bool) -> None:
        if not self.address.url:
            connection.exec_driver_sql("BEGIN IMMEDIATE" if write else "BEGIN")
            return
        limit = int(self._wait * 1000)
        # A runner that is frozen while it holds the lock must not stop the whole team's writes.
        # Compiling a query would take longer than running it.
        connection.exec_driver_sql(
            f"SET TRANSACTION ISOLATION LEVEL {'READ COMMITTED' if write else 'REPEATABLE READ'};"
            f"SET LOCAL lock_timeout = {limit};"
            "SET LOCAL idle_in_transaction_session_timeout = '30s';"
            "SET LOCAL jit = off"
        )
        if write:
            connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_ADVISORY_LOCK})")
