"""The store in PostgreSQL, shared by any number of gateways."""

import os
import select
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from hashlib import sha256
from itertools import count
from time import monotonic
from typing import Any

from kernos.errors import ConfigError, missing_extra
from kernos.store import schema
from kernos.store.database import PATIENCE, Database, Result, Sql, StoreUnavailable, WouldWait

try:
    import psycopg
    from psycopg.abc import PQGen
    from psycopg.conninfo import conninfo_to_dict
except ImportError:
    raise missing_extra("store: PostgreSQL", "postgres") from None

MAX_CONNECTIONS = 8
"""For each process."""

_UNREADABLE = "store: not a URL that libpq reads; percent-encode special characters, such as @ and / in a password"
_SESSION = f"""
    SET lock_timeout = '{PATIENCE:g}s'; SET idle_in_transaction_session_timeout = '{6 * PATIENCE:g}s';
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'"""


class _Connection(psycopg.Connection[Any]):
    def wait(self, gen: PQGen[Result], *args: Any, **kwargs: Any) -> Result:
        """No timeout of the server's helps when the server itself is frozen, or the network drops its answers."""
        return super().wait(self._within(gen, monotonic() + 1.5 * PATIENCE), *args, **kwargs)

    def _within(self, gen: PQGen[Result], deadline: float) -> PQGen[Result]:
        try:
            waiting = next(gen)
            while monotonic() < deadline:
                waiting = gen.send((yield waiting))
        except StopIteration as done:
            return done.value  # type: ignore[no-any-return]
        self.close()
        raise psycopg.OperationalError("it did not answer in time")


class PostgresDatabase(Database):
    def __init__(self, url: str) -> None:
        try:
            stated = conninfo_to_dict(url)
        except psycopg.Error:
            # libpq's message quotes the URL, password and all.
            raise ConfigError(_UNREADABLE) from None
        # An `@` or `/` in a password moves part of it into these, which errors quote.
        if "@" in f"{stated.get('host')}{stated.get('port')}{stated.get('dbname')}":
            raise ConfigError(_UNREADABLE)
        defaults = {"connect_timeout": 5, "application_name": "kernos"}
        self._options: dict[str, Any] = {**defaults, **stated, "client_encoding": "utf8"}
        self._migrated = self._closed = False
        self._start_pool()

    def _start_pool(self) -> None:
        self._pid = os.getpid()
        self._idle: list[_Connection] = []
        self._slots = threading.Semaphore(MAX_CONNECTIONS)

    def write(
        self, work: Callable[[Sql], Result], locks: Sequence[str], *, durable: bool = True, wait: bool = True
    ) -> Result:
        if not wait:
            raise WouldWait
        with self._connection() as connection:
            return _transaction(connection, work, locks)

    def read(self, statement: str, parameters: Sequence[Any] = (), *, wait: bool = True) -> list[Any]:
        if not wait:
            raise WouldWait
        with self._connection() as connection:
            return _runner(connection)(statement, parameters)

    def close(self) -> None:
        self._closed = True
        while self._pid == os.getpid() and self._idle:
            self._idle.pop().close()

    @contextmanager
    def _connection(self) -> Iterator[_Connection]:
        if self._closed:
            raise StoreUnavailable("the store has been closed")
        if self._pid != os.getpid():
            # Dropping the parent's connections is safe: psycopg ends one only in the process that made it.
            self._start_pool()
        slots, idle, connection = self._slots, self._idle, None
        if not slots.acquire(timeout=PATIENCE):
            raise StoreUnavailable(f"no connection to PostgreSQL came free in {PATIENCE:g} seconds")
        try:
            connection = _still_open(idle) or self._connect()
            yield connection
        except psycopg.Error as error:
            # The fault may be this connection's, as when its server has become a read-only standby.
            if connection:
                connection.close()
            why = error.diag.message_primary or str(error).partition("\n")[0]
            raise StoreUnavailable(f"PostgreSQL cannot be used: {why}") from None
        finally:
            if connection and connection.pgconn.transaction_status == psycopg.pq.TransactionStatus.IDLE:
                idle.append(connection)
            elif connection:
                connection.close()
            slots.release()

    def _connect(self) -> _Connection:
        connection = _Connection.connect(autocommit=True, cursor_factory=psycopg.RawCursor, **self._options)
        try:
            if connection.info.parameter_status("server_encoding") not in ("UTF8", "SQL_ASCII"):
                raise ConfigError("store: this database cannot hold every text; create one with ENCODING 'UTF8'")
            connection.execute(_SESSION)
            # Only once: a store that has been emptied since would forget revocations and spent budgets.
            if not self._migrated:
                sql = _runner(connection)
                if not sql("SELECT to_regclass('kernos_schema')", ())[0][0] or schema.version(sql) < schema.VERSION:
                    serial = "BIGINT GENERATED ALWAYS AS IDENTITY"
                    _transaction(connection, lambda sql: schema.migrate(sql, serial), ["kernos:schema"])
                self._migrated = True
        except BaseException as error:
            connection.close()
            if isinstance(error, psycopg.errors.DuplicateTable):
                clash = error.diag.message_primary
                raise ConfigError(f"store: {clash}; give Kernos a database, or a schema, of its own") from None
            raise
        return connection


def _still_open(idle: list[_Connection]) -> _Connection | None:
    """An idle connection has something to read only when the server has ended it."""
    while True:
        try:
            connection = idle.pop()
        except IndexError:
            return None
        poller = select.poll()
        poller.register(connection.fileno(), select.POLLIN)
        if not poller.poll(0):
            return connection
        connection.close()


def _transaction(connection: _Connection, work: Callable[[Sql], Result], locks: Sequence[str]) -> Result:
    # Taken in one order, so that two transactions cannot each wait for the other.
    keys = sorted({int.from_bytes(sha256(name.encode()).digest()[:7]) for name in locks})
    calls = ", ".join(f"pg_advisory_xact_lock({key})" for key in keys)
    try:
        connection.execute(f"BEGIN ISOLATION LEVEL READ COMMITTED; SELECT {calls}".encode(), prepare=False)
        result = work(_runner(connection))
        connection.commit()
    except Exception:
        if not connection.closed:
            connection.rollback()
        raise
    return result


def _runner(connection: _Connection) -> Sql:
    cursor = connection.cursor()

    def sql(statement: str, parameters: Sequence[Any]) -> list[Any]:
        cursor.execute(_numbered(statement), parameters)
        return cursor.fetchall() if cursor.rownumber is not None else []

    return sql


@lru_cache(maxsize=512)
def _numbered(statement: str) -> bytes:
    first, *rest = statement.split("?")
    return (first + "".join(f"${number}{text}" for number, text in zip(count(1), rest))).encode()
