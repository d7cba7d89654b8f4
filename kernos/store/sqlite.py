"""The store in one SQLite file, shared by the processes of one machine."""

import os
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from random import random
from time import monotonic, sleep
from typing import Any

from kernos import deadline
from kernos.documents import side
from kernos.errors import ConfigError
from kernos.forks import keep_from_forks
from kernos.store import schema
from kernos.store.counters import number, plus
from kernos.store.database import (
    PATIENCE,
    Appended,
    Behind,
    Change,
    Database,
    Moved,
    Readable,
    Snapshot,
    StoreUnavailable,
    link,
)
from kernos.store.disk import Disk
from kernos.store.witness import Mark, Witness

_PRAGMAS = (
    "journal_mode=WAL",
    "synchronous=FULL",
    "fullfsync=ON",
    "temp_store=MEMORY",
    "wal_autocheckpoint=0",
    "secure_delete=ON",
)
_DIALECT = {
    "serial": "INTEGER",
    "clustered": "WITHOUT ROWID",
    "decision_id": "json_extract(decision, '$.decision_id')",
    "procedures": "",
    "bytewise": "",
    "on_delete": "CREATE TRIGGER kernos_dropped AFTER DELETE ON events BEGIN",
    "end_on_delete": "END",
}
_HEAD = "SELECT seq, hash FROM events WHERE run = ? ORDER BY seq DESC LIMIT 1"
_APPEND = "INSERT INTO events (run, seq, at, kind, reason, tree, body, hash) VALUES (?,?,?,?,?,?,?,?)"
_FENCE = """SELECT behind, at, forgotten < ? AND NOT EXISTS (
    SELECT 1 FROM events WHERE id = ? AND substr(hash, 1, 12) = ?) FROM fence"""
_PAGES_A_STEP, _REBUILT_PAGES = 500, 2**16
_MOMENT = 0.001


class SqliteDatabase(Database):
    """One connection a process: SQLite lets only one write at a time anyway."""

    _syncs_all = False

    def __init__(self, path: Path, witness: Witness) -> None:
        super().__init__(witness)
        self._path, self._disk = str(path), Disk(path)
        self.own_files = self._disk.files
        self._lock = threading.RLock()
        self._cursor: sqlite3.Cursor | None = None
        self._inode: int | None = None
        self._modified = 0
        self._durable = False
        keep_from_forks(self)

    def _commit(self, change: Change, marks: list[Mark]) -> Appended:
        if change.durable:
            deadline.about_to_block()
        self._take_turn()
        try:
            cursor = self._connected()
            if self._disk.log_is_long():
                self._checkpoint(cursor)
            if change.durable != self._durable:
                cursor.execute("PRAGMA synchronous=FULL" if change.durable else "PRAGMA synchronous=NORMAL")
                self._durable = change.durable
            with cursor.connection:
                _patiently(cursor, "BEGIN IMMEDIATE")
                marks += self._witness.marks()
                if not change.even_behind:
                    _check_fence(cursor, change, marks)
                appended = _apply(cursor, change)
                cursor.execute("COMMIT")  # The connection's own would be compiled afresh each time.
                return appended
        except (sqlite3.Error, OSError) as error:
            raise self._failed(error) from None
        finally:
            self._lock.release()

    def read(self, statement: str, parameters: Sequence[Any] = ()) -> list[Any]:
        self._take_turn()
        try:
            return _patiently(self._connected(), statement, parameters).fetchall()
        except (sqlite3.Error, OSError) as error:
            raise self._failed(error) from None
        finally:
            self._lock.release()

    def settled(self) -> tuple[int, int]:
        """Writers take turns, so ids commit in order."""
        return next(iter(self.read("SELECT id, at FROM events ORDER BY id DESC LIMIT 1")), (0, 0))

    @contextmanager
    def snapshot(self) -> Iterator[Readable]:
        self.read("SELECT 1")
        try:
            with closing(self._open()) as connection:
                connection.execute("BEGIN")
                _patiently(cursor := connection.cursor(), "SELECT 1 FROM fence").fetchall()
                yield Snapshot(lambda statement, values: cursor.execute(statement, values).fetchall())
        except sqlite3.Error as error:
            raise self._failed(error) from None

    def check_room(self) -> None:
        if self._disk.is_full():
            raise StoreUnavailable("the store's disk is full; `kernos store prune` frees space")

    @contextmanager
    def reclaiming(self) -> Iterator[None]:
        with self._disk.reserve_released():
            # Writing zeros over every page that is freed takes as much room as is being made.
            self.read("PRAGMA secure_delete=FAST")
            yield
            ((free,),), ((pages,),) = self.read("PRAGMA freelist_count"), self.read("PRAGMA page_count")
            if self.read("PRAGMA auto_vacuum") != [(0,)]:
                for _ in range(0, free, _PAGES_A_STEP):
                    self._tidy(f"PRAGMA incremental_vacuum({_PAGES_A_STEP})")
            elif pages - free <= min(free, _REBUILT_PAGES):
                # A file of format 1 can shrink only once it is rebuilt, which takes room and shuts writers out.
                with suppress(StoreUnavailable):
                    self._tidy("PRAGMA auto_vacuum=INCREMENTAL; VACUUM")

    def _tidy(self, script: str) -> None:
        with self._lock:
            try:
                cursor = self._connected()
                cursor.executescript(f"PRAGMA busy_timeout={PATIENCE * 1000:.0f}; {script}; PRAGMA busy_timeout=0")
                self._checkpoint(cursor)
            except (sqlite3.Error, OSError) as error:
                raise self._failed(error) from None

    def _checkpoint(self, cursor: sqlite3.Cursor) -> None:
        """Copy the log into the file, so that the next commit starts the log afresh and cuts it to size.

        Before 3.51.3 SQLite can lose commits if one restarts the log just as another connection begins a checkpoint.
        So none is automatic, and this one runs on a second connection while the first shuts every writer out.
        """
        deadline.about_to_block()
        with cursor.connection, closing(self._open()) as second:
            _patiently(cursor, "BEGIN IMMEDIATE")
            _patiently(second.cursor(), "PRAGMA fullfsync=ON")
            _, written, copied = _patiently(second.cursor(), "PRAGMA wal_checkpoint(PASSIVE)").fetchone()
        if copied < written:
            # A reader still needs the log.
            self._disk.look_later(0.25)
        cursor.execute(f"PRAGMA journal_size_limit={self._disk.keep_reserve()}")

    def close(self) -> None:
        super().close()
        self._disconnect()

    def _disconnect(self) -> None:
        with self._lock:
            cursor, self._cursor = self._cursor, None
            if cursor:
                with suppress(sqlite3.Error):
                    cursor.connection.close()

    @contextmanager
    def while_forking(self) -> Iterator[None]:
        """A child would think that it holds the parent's file locks, and writes could then be lost."""
        with self._lock:
            self._disconnect()
            yield

    def _take_turn(self) -> None:
        """Even an event loop waits a moment, in which the threads get on. Otherwise it would slow them until each of
        its steps gave up and joined them, and that would last as long as the load did.
        """
        acquire = self._lock.acquire
        if not (acquire(False) or acquire(timeout=_MOMENT) or acquire(timeout=max(0, _ends() - monotonic()))):
            raise StoreUnavailable("the store stayed busy for too long")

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
        deadline.about_to_block()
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
        connection = self._open()
        connection.create_function("kernos_sum", 2, lambda a, b: str(plus(number(a), number(b))))
        connection.create_function("kernos_compare", 2, lambda a, b: side(number(a), number(b)))
        cursor = connection.cursor()

        def sql(statement: str, parameters: Sequence[Any] = ()) -> list[Any]:
            return _patiently(cursor, statement, parameters).fetchall()

        try:
            tables = {name for (name,) in sql("SELECT name FROM sqlite_master")}
            if "kernos_schema" not in tables and not first:
                raise sqlite3.DatabaseError("it has been emptied")
            if "kernos_schema" not in tables and tables:
                raise ConfigError(f"store: {path} is another program's database; name a file of Kernos's own")
            for pragma in _PRAGMAS if tables else ("auto_vacuum=INCREMENTAL", *_PRAGMAS):
                sql(f"PRAGMA {pragma}")
            if not tables or schema.version(sql) < schema.VERSION:
                with connection:
                    sql("BEGIN IMMEDIATE")
                    schema.migrate(sql, **_DIALECT)
            self._witness.recall(schema.identity(sql))
        except BaseException:
            connection.close()
            raise
        self._inode, self._durable = inode, True
        sql(f"PRAGMA journal_size_limit={self._disk.keep_reserve()}")
        return cursor

    def _open(self) -> sqlite3.Connection:
        name = f"{Path(self._path).as_uri()}?mode=rw"
        return sqlite3.connect(name, uri=True, timeout=0, isolation_level=None, check_same_thread=False)


def _check_fence(cursor: sqlite3.Cursor, change: Change, marks: Sequence[Mark]) -> None:
    for id, hash, at in marks or [(0, "", 0)]:
        behind, fenced_at, is_lost = cursor.execute(_FENCE, (at, id, hash)).fetchone() or (1, 0, 0)
        if behind or is_lost:
            raise Behind(0 if behind else at)
    if change.issued_at < fenced_at:
        raise Moved


def _apply(cursor: sqlite3.Cursor, change: Change) -> Appended:
    execute, id, hash = cursor.execute, 0, ""
    for condition in change.conditions:
        if execute(*condition).fetchall():
            raise Moved
    if change.time_left() <= 0:
        raise Moved
    for run, at, kind, reason, tree, body in change.events:
        seq, previous = execute(_HEAD, (run,)).fetchone() or (0, "")
        row = (run, seq + 1, at, kind, reason, tree, body)
        hash = link(previous, *row)
        id = execute(_APPEND, (*row, hash)).lastrowid or 0
    for write in change.writes:
        execute(*write)
    return id, hash


def _ends() -> float:
    if deadline.on_loop():
        raise deadline.Busy
    return deadline.ends(PATIENCE)


def _patiently(cursor: sqlite3.Cursor, statement: str, parameters: Sequence[Any] = ()) -> sqlite3.Cursor:
    """SQLite's own busy handler sleeps for up to 100 ms, which starves a process among busy neighbours."""
    ends, pause = None, 0.00005
    while True:
        try:
            return cursor.execute(statement, parameters)
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY:
                raise
            if monotonic() > (ends := ends or _ends()):
                raise
        sleep(pause * (0.5 + random()))
        pause = min(2 * pause, 0.002)
