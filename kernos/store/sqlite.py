"""The store in one SQLite file, shared by the processes of one machine."""

import os
import sqlite3
import threading
import weakref
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from pathlib import Path
from random import random
from time import monotonic, sleep
from typing import Any

from kernos.errors import ConfigError
from kernos.store import schema
from kernos.store.database import PATIENCE, Database, Result, Sql, StoreUnavailable, WouldWait

_RETURNING = " RETURNING id"
_PRAGMAS = ("journal_mode=WAL", "synchronous=FULL", "fullfsync=ON", "temp_store=MEMORY", "wal_autocheckpoint=4000")


class SqliteDatabase(Database):
    """One connection a process: SQLite lets only one write at a time anyway."""

    def __init__(self, path: Path) -> None:
        self._path = str(path)
        self.own_files = tuple(Path(f"{path.resolve()}{end}") for end in ("", "-wal", "-shm", "-journal"))
        self._lock = threading.RLock()
        self._cursor: sqlite3.Cursor | None = None
        self._inode: int | None = None
        self._modified = 0
        self._closed = False
        self._durable = False
        _databases.add(self)

    def write(
        self, work: Callable[[Sql], Result], locks: Sequence[str], *, durable: bool = True, wait: bool = True
    ) -> Result:
        if durable and not wait:
            raise WouldWait
        self._take_turn(wait)
        try:
            cursor = self._connected()
            if durable != self._durable:
                cursor.execute("PRAGMA synchronous=FULL" if durable else "PRAGMA synchronous=NORMAL")
                self._durable = durable
            return self._transaction(cursor, work, wait)
        except (sqlite3.Error, OSError) as error:
            raise self._failed(error) from None
        finally:
            self._lock.release()

    def read(self, statement: str, parameters: Sequence[Any] = (), *, wait: bool = True) -> list[Any]:
        self._take_turn(wait)
        try:
            return _patiently(self._connected(), statement, parameters, wait).fetchall()
        except (sqlite3.Error, OSError) as error:
            raise self._failed(error) from None
        finally:
            self._lock.release()

    def close(self) -> None:
        self._closed = True
        self._disconnect()

    def _disconnect(self) -> None:
        with self._lock:
            cursor, self._cursor = self._cursor, None
            if cursor:
                with suppress(sqlite3.Error):
                    cursor.connection.close()

    def _take_turn(self, wait: bool) -> None:
        if (wait or self._cursor) and self._lock.acquire(False):
            return
        if not wait:
            raise WouldWait
        if not self._lock.acquire(timeout=PATIENCE):
            raise StoreUnavailable(f"the store stayed busy for {PATIENCE:g} seconds")

    def _transaction(self, cursor: sqlite3.Cursor, work: Callable[[Sql], Result], wait: bool) -> Result:
        execute = cursor.execute

        def sql(statement: str, parameters: Sequence[Any]) -> list[Any]:
            # SQLite builds a temporary table for RETURNING, which costs more than the insert.
            if statement.endswith(_RETURNING):
                return [(execute(statement[: -len(_RETURNING)], parameters).lastrowid,)]
            return execute(statement, parameters).fetchall()

        try:
            _patiently(cursor, "BEGIN IMMEDIATE", (), wait)
            result = work(sql)
            execute("COMMIT")
        except BaseException:
            cursor.connection.rollback()
            raise
        return result

    def _failed(self, error: Exception) -> StoreUnavailable:
        self._disconnect()
        why = error.strerror if isinstance(error, OSError) else error
        return StoreUnavailable(f"the store {Path(self._path).name} cannot be used: {why}")

    def _connected(self) -> sqlite3.Cursor:
        """Writes go to the log beside the file, so they would succeed, and be lost, if the file were gone or spoilt."""
        if self._cursor is not None:
            found = os.stat(self._path)  # noqa: PTH116 - on every call
            if found.st_ino == self._inode and found.st_size:
                if found.st_mtime_ns != self._modified:
                    self._check_header()
                    self._modified = found.st_mtime_ns
                return self._cursor
            self._disconnect()
        self._cursor = self._connect()
        return self._cursor

    def _check_header(self) -> None:
        """Through SQLite, because closing a descriptor of our own would drop the process's locks on the file."""
        with closing(sqlite3.connect(f"{Path(self._path).as_uri()}?mode=ro&immutable=1", uri=True)) as file_alone:
            try:
                file_alone.execute("PRAGMA schema_version")
            except sqlite3.DatabaseError as error:
                # Other errors can come of a checkpoint that is under way.
                if error.sqlite_errorcode == sqlite3.SQLITE_NOTADB:
                    raise

    def _connect(self) -> sqlite3.Cursor:
        if self._closed:
            raise StoreUnavailable("the store has been closed")
        # A store that vanishes is not made anew: an empty one would forget revocations and spent budgets.
        path, first = Path(self._path), self._inode is None
        if first and not path.exists():
            path.parent.mkdir(0o700, parents=True, exist_ok=True)
            with suppress(FileExistsError):
                path.touch(0o600, exist_ok=False)
        inode = path.stat().st_ino
        connection = sqlite3.connect(
            f"{path.as_uri()}?mode=rw", uri=True, timeout=0, isolation_level=None, check_same_thread=False
        )
        cursor = connection.cursor()
        try:
            tables = {name for (name,) in _patiently(cursor, "SELECT name FROM sqlite_master").fetchall()}
            if "kernos_schema" not in tables and not first:
                raise sqlite3.DatabaseError("it has been emptied")
            if "kernos_schema" not in tables and tables:
                raise ConfigError(f"store: {path} is another program's database; name a file of Kernos's own")
            for pragma in _PRAGMAS:
                _patiently(cursor, f"PRAGMA {pragma}").fetchall()
            if not tables or schema.version(lambda *query: _patiently(cursor, *query).fetchall()) < schema.VERSION:
                self._transaction(cursor, lambda sql: schema.migrate(sql, "INTEGER"), True)
        except BaseException:
            connection.close()
            raise
        self._inode, self._durable = inode, True
        return cursor

    def before_fork(self) -> None:
        """A child would think that it holds the parent's file locks, and writes could then be lost."""
        self._lock.acquire()
        self._disconnect()

    def after_fork(self, child: bool) -> None:
        if child:
            self._lock = threading.RLock()
        else:
            self._lock.release()


def _patiently(
    cursor: sqlite3.Cursor, statement: str, parameters: Sequence[Any] = (), wait: bool = True
) -> sqlite3.Cursor:
    """SQLite's own busy handler sleeps for up to 100 ms, which starves a process among busy neighbours."""
    deadline, pause = None, 0.00005
    while True:
        try:
            return cursor.execute(statement, parameters)
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY:
                raise
            if not wait:
                raise WouldWait from None
            deadline = deadline or monotonic() + PATIENCE
            if monotonic() > deadline:
                raise
        sleep(pause * (0.5 + random()))
        pause = min(2 * pause, 0.002)


_databases: weakref.WeakSet[SqliteDatabase] = weakref.WeakSet()
_forking = threading.local()
_one_fork = threading.Lock()


def _before_fork() -> None:
    _one_fork.acquire()
    _forking.held = list(_databases)
    for database in _forking.held:
        database.before_fork()


def _after_fork(child: bool) -> None:
    while _forking.held:
        _forking.held.pop().after_fork(child)
    _one_fork.release()


os.register_at_fork(
    before=_before_fork, after_in_parent=lambda: _after_fork(False), after_in_child=lambda: _after_fork(True)
)
