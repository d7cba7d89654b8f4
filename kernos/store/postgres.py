"""The store in PostgreSQL, shared by any number of gateways.

A read or a change is one statement, and so one round trip. Nothing is kept in a session, so a pooler may stand between.
"""

import select
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import lru_cache, partial
from math import inf
from pathlib import Path
from time import monotonic, sleep
from typing import Any, TypeVar

from kernos import deadline
from kernos.documents import to_json
from kernos.errors import ConfigError, missing_extra
from kernos.forks import watch_forks
from kernos.lanes import Lanes
from kernos.store import schema
from kernos.store.database import (
    PATIENCE,
    Appended,
    Behind,
    Change,
    Database,
    Moved,
    Readable,
    Snapshot,
    Statement,
    StoreUnavailable,
    event_name,
)
from kernos.store.witness import Mark, Witness

try:
    import psycopg
    from psycopg.abc import PQGen
    from psycopg.conninfo import conninfo_to_dict
except ImportError:
    raise missing_extra("store: PostgreSQL", "postgres") from None

Result = TypeVar("Result")

MAX_CONNECTIONS = 8
"""For each process. Changes to one delegation tree take half of them at most, so one that is stuck stops no other."""

_UNREADABLE = "store: not a URL that libpq reads; percent-encode special characters, such as @ and / in a password"
_GREETING = """
    SELECT extract(epoch FROM clock_timestamp())::float8, to_regclass('kernos_schema'),
        CASE WHEN current_setting('transaction_isolation') <> 'read committed'
        THEN set_config('default_transaction_isolation', 'read committed', false) END"""
_MIGRATING = f"""
    BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = '{PATIENCE:g}s';
    SELECT pg_advisory_xact_lock(hashtextextended('kernos:schema', 0))"""
_DIALECT = {
    "serial": "BIGINT GENERATED ALWAYS AS IDENTITY",
    "clustered": "",
    "decision_id": 'substring(decision from \',"decision_id":"([^"]*)\')',
    "procedures": Path(__file__).with_name("procedures.sql").read_text(),
    "bytewise": 'COLLATE "C"',
    "on_delete": "CREATE FUNCTION kernos_dropped() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN",
    "end_on_delete": """RETURN NULL; END $$;
        CREATE TRIGGER kernos_dropped AFTER DELETE ON events FOR EACH ROW EXECUTE FUNCTION kernos_dropped()""",
}
_WRITERS = """
    SELECT virtualtransaction FROM pg_locks WHERE relation = 'events'::regclass AND mode = 'RowExclusiveLock'
        AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"""
_NEWEST = f"SELECT id, at, ARRAY({_WRITERS}), pg_is_in_recovery() FROM events ORDER BY id DESC LIMIT 1"
_TYPES = {str: "($1->>%d)", int: "($1->>%d)::bigint", float: "($1->>%d)::float8"}


class _Unanswered(StoreUnavailable):
    """The statement may have reached the server."""


class _Connection(psycopg.Connection[Any]):
    ends = inf
    clock_offset = 0.0
    """The server's clock less our monotonic one. It errs low, which can only make a change seem late."""

    def wait(self, gen: PQGen[Result], *args: Any, **kwargs: Any) -> Result:
        """No timeout of the server's helps when the server itself is frozen, or the network drops its answers."""
        return super().wait(self._in_time(gen), *args, **kwargs)

    def _in_time(self, gen: PQGen[Result]) -> PQGen[Result]:
        try:
            waiting = next(gen)
            while monotonic() < self.ends:
                waiting = gen.send((yield waiting))
        except StopIteration as done:
            return done.value  # type: ignore[no-any-return]
        self.close()
        raise psycopg.OperationalError("it did not answer in time")

    def sql(self, statement: str, parameters: Sequence[Any] = ()) -> list[Any]:
        cursor = self.execute(_numbered(statement), parameters)
        return cursor.fetchall() if cursor.rownumber is not None else []


class PostgresDatabase(Database):
    def __init__(self, url: str, witness: Witness) -> None:
        super().__init__(witness)
        try:
            stated = conninfo_to_dict(url)
        except psycopg.Error:
            # libpq's message quotes the URL, password and all.
            raise ConfigError(_UNREADABLE) from None
        # An `@` or `/` in a password moves part of it into these, which errors quote.
        if "@" in f"{stated.get('host')}{stated.get('port')}{stated.get('dbname')}":
            raise ConfigError(_UNREADABLE)
        defaults: dict[str, Any] = {"connect_timeout": 5, "application_name": "kernos"}
        if "," in f"{stated.get('host')}{stated.get('hostaddr')}":
            defaults |= {"connect_timeout": 2, "target_session_attrs": "read-write"}
        self._options: dict[str, Any] = {**defaults, **stated, "client_encoding": "utf8"}
        self._migrated = False
        self._pool, self._by_lock = Lanes(MAX_CONNECTIONS), Lanes(MAX_CONNECTIONS // 2)
        self.after_fork()
        watch_forks(self)

    def after_fork(self) -> None:
        """Dropping the parent's connections is safe: psycopg ends one only in the process that made it."""
        self._idle: list[_Connection] = []

    def _commit(self, change: Change, marks: list[Mark]) -> Appended:
        ends = deadline.ends(PATIENCE)
        try:
            return self._send(change, ends, None if change.even_behind else marks)
        except _Unanswered:
            if not change.events:
                raise
            with suppress(StoreUnavailable), deadline.Deadline(ends):
                if found := self._find(change):
                    return found
            if change.if_unanswered:
                self.postpone(partial(self._follow_up, change, ends))
            raise

    def _send(self, change: Change, ends: float, marks: list[Mark] | None = None) -> Appended:
        """The server is told the deadline too. It may read the change long after we have stopped waiting."""
        parts: dict[str, Any] = {"locks": change.locks, "events": change.events}
        parts |= {
            "conditions": [*map(_for_procedure, change.conditions)],
            "writes": [*map(_for_procedure, change.writes)],
        }
        with self._connection(ends, change.locks[0]) as connection:
            if marks is not None:
                marks += self._witness.marks()
                parts |= {"marks": marks, "issued_at": change.issued_at}
            while (left := min(ends - monotonic(), change.time_left())) > 0:
                times = {
                    "not_after": monotonic() + left + connection.clock_offset,
                    "patience": int((ends - monotonic()) * 1000) + 1,
                }
                query = "SELECT * FROM kernos_commit(?::jsonb)"
                ((status, id, hash, clock),) = connection.sql(query, [to_json(parts | times).decode()])
                connection.clock_offset = clock - monotonic()
                if status == "committed":
                    return (id, hash) if change.events else (0, "")
                if status == "behind":
                    raise Behind(id)
                if status == "moved":
                    break
        raise Moved if monotonic() < ends else StoreUnavailable("PostgreSQL did not answer in time")

    def _find(self, change: Change) -> Appended | None:
        """The change's last event, if it is there. Taking the locks waits for a commit under way."""
        self._send(Change(*change.locks), deadline.ends(PATIENCE))
        run, at, kind, _, _, body = change.events[-1]
        query = (
            "SELECT id, hash FROM events WHERE run = ? AND at = ? AND kind = ? AND body = ? ORDER BY seq DESC LIMIT 1"
        )
        return next(iter(self.read(query, (run, at, kind, body))), None)

    def _follow_up(self, change: Change, ends: float) -> None:
        """Only once the change is too late to start does its absence prove anything."""
        while True:
            is_over, found = monotonic() > ends, self._find(change)
            if found or is_over:
                break
            sleep(0.2)
        if found and change.if_unanswered:
            change.if_unanswered(event_name(*found))

    def read(self, statement: str, parameters: Sequence[Any] = ()) -> list[Any]:
        with self._connection(deadline.ends(PATIENCE)) as connection:
            return connection.sql(statement, parameters)

    def settled(self) -> tuple[int, int] | None:
        """A writer locks the table before it draws an id, and until it has ended. So only those are waited for."""
        ends = deadline.ends(PATIENCE)
        id, at, writers, is_standby = next(iter(self.read(_NEWEST)), (0, 0, [], False))
        if is_standby:
            return None
        while writers and (writers := {*writers} & {writer for (writer,) in self.read(_WRITERS)}):
            if monotonic() > ends:
                raise StoreUnavailable("a transaction that writes events has stayed open for too long")
            sleep(0.005)
        return id, at

    @contextmanager
    def snapshot(self) -> Iterator[Readable]:
        with self._connection(deadline.ends(PATIENCE)) as connection:

            def read(statement: str, parameters: Sequence[Any] = ()) -> list[Any]:
                connection.ends = deadline.ends(PATIENCE)
                return connection.sql(statement, parameters)

            read("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SELECT 1")
            yield Snapshot(read)
            read("COMMIT")

    def connect(self) -> None:
        """With no deadline, since migrating a large store takes a while."""
        with suppress(psycopg.Error):
            self._connect()

    @contextmanager
    def reclaiming(self) -> Iterator[None]:
        yield
        with self._connection(monotonic() + 3600) as connection:
            connection.sql("VACUUM events, effects, approvals, inboxes, retries, notes, remits, counters, history")

    def close(self) -> None:
        super().close()
        self._drop_idle()

    def _drop_idle(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle.pop().close()

    @contextmanager
    def _connection(self, ends: float, lock: str | None = None) -> Iterator[_Connection]:
        if self._closed:
            raise StoreUnavailable("the store has been closed")
        connection = None
        with ExitStack() as lanes:
            try:
                if lock is not None:
                    lanes.enter_context(self._by_lock.enter(lock, ends))
                lanes.enter_context(self._pool.enter("", ends))
                while (left := ends - monotonic()) > 0 and not (connection := _still_open(self._idle)):
                    deadline.in_thread("kernos-connect", self._connect).result(left)
                if connection is None:
                    raise TimeoutError
                connection.ends = ends
                yield connection
            except TimeoutError:
                raise StoreUnavailable("no connection to PostgreSQL came free in time") from None
            except psycopg.Error as error:
                why = error.diag.message_primary or str(error).partition("\n")[0]
                if connection:
                    # The server may have become a read-only standby, so the next connection looks for the primary.
                    connection.close()
                    self._drop_idle()
                raise (_Unanswered if connection else StoreUnavailable)(f"PostgreSQL cannot be used: {why}") from None
            finally:
                if connection:
                    self._keep(connection)

    def _keep(self, connection: _Connection) -> None:
        is_idle = connection.pgconn.transaction_status == psycopg.pq.TransactionStatus.IDLE
        if is_idle and not self._closed and len(self._idle) < MAX_CONNECTIONS:
            self._idle.append(connection)
        else:
            connection.close()

    def _connect(self) -> None:
        """Adds an idle connection, which serves a later call if it comes too late for this one."""
        settings: dict[str, Any] = {"autocommit": True, "prepare_threshold": None, "cursor_factory": psycopg.RawCursor}
        connection = _Connection.connect(**settings, **self._options)
        try:
            if connection.info.parameter_status("server_encoding") not in ("UTF8", "SQL_ASCII"):
                raise ConfigError("store: this database cannot hold every text; create one with ENCODING 'UTF8'")
            connection.ends = monotonic() + PATIENCE
            ((clock, has_schema, _),) = connection.sql(_GREETING)
            connection.clock_offset = clock - monotonic()
            # Only once: a store that has been emptied since would forget revocations and spent budgets.
            if not self._migrated and (not has_schema or schema.version(connection.sql) < schema.VERSION):
                connection.ends = inf
                connection.sql(_MIGRATING)
                schema.migrate(connection.sql, **_DIALECT)
                connection.commit()
            self._migrated = True
            self._witness.recall(schema.identity(connection.sql))
        except BaseException as error:
            connection.close()
            if isinstance(error, psycopg.errors.DuplicateTable):
                clash = error.diag.message_primary
                raise ConfigError(f"store: {clash}; give Kernos a database, or a schema, of its own") from None
            raise
        self._keep(connection)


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


@lru_cache(maxsize=512)
def _numbered(statement: str) -> bytes:
    first, *rest = statement.split("?")
    return (first + "".join(f"${number}{text}" for number, text in enumerate(rest, 1))).encode()


def _for_procedure(statement: Statement) -> Statement:
    """`kernos_commit` gives a statement its parameters as one JSON array, so no value is ever part of a text."""
    first, *rest = statement[0].split("?")
    places = ["NULL" if value is None else _TYPES[type(value)] % at for at, value in enumerate(statement[1])]
    return first + "".join(place + text for place, text in zip(places, rest, strict=True)), statement[1]
