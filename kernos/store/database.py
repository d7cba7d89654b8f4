"""The little that differs between SQLite and PostgreSQL. All else in this package is written once, on top of it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from kernos.errors import Refused

Result = TypeVar("Result")
Sql = Callable[[str, Sequence[Any]], list[Any]]
"""Runs one statement, whose parameters are `?`, and returns its rows."""

PATIENCE = 10.0
"""Seconds to wait for a lock or a connection."""


class WouldWait(Exception):
    """The work was asked not to wait, and would have had to. Nothing was written."""


class StoreUnavailable(Refused):
    def __init__(self, detail: str) -> None:
        super().__init__("store_unavailable", detail)


class Database(ABC):
    """Safe across threads and fork. Connects on demand, so service resumes by itself when a fault passes."""

    own_files: tuple[Path, ...] = ()
    may_wait = True
    """Whether work inside a transaction may block, too."""

    @abstractmethod
    def write(
        self, work: Callable[[Sql], Result], locks: Sequence[str], *, durable: bool = True, wait: bool = True
    ) -> Result:
        """Run `work` in one transaction, which no other that names one of the same `locks` overlaps.

        A commit always survives the death of this process; a `durable` one survives power loss too.
        """

    @abstractmethod
    def read(self, statement: str, parameters: Sequence[Any] = (), *, wait: bool = True) -> list[Any]:
        """Run one query outside any transaction."""

    @abstractmethod
    def close(self) -> None: ...

    def connect(self) -> None:
        """Find out now if this is the wrong database. One that is only down is tried again with each call."""
        with suppress(StoreUnavailable):
            self.read("SELECT 1")


class Impatient(Database):
    """The same store, raising `WouldWait` wherever it would have to wait. For use on an event loop."""

    may_wait = False

    def __init__(self, database: Database) -> None:
        self._database = database

    def write(
        self, work: Callable[[Sql], Result], locks: Sequence[str], *, durable: bool = True, wait: bool = True
    ) -> Result:
        return self._database.write(work, locks, durable=durable, wait=False)

    def read(self, statement: str, parameters: Sequence[Any] = (), *, wait: bool = True) -> list[Any]:
        return self._database.read(statement, parameters, wait=False)

    def close(self) -> None:
        self._database.close()


def open_database(location: Path | str) -> Database:
    if isinstance(location, Path):
        from kernos.store.sqlite import SqliteDatabase

        return SqliteDatabase(location)
    from kernos.store.postgres import PostgresDatabase

    return PostgresDatabase(location)


def marks(values: Sequence[object]) -> str:
    """`?,?,?` for an IN list."""
    return ("?," * len(values))[:-1]
