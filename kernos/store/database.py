"""The little that differs between SQLite and PostgreSQL. All else in this package is written once, on top of it.

There is one way to write: a `Change`, which is made whole beforehand and committed only if its conditions still hold.
No engine is asked and no reply is awaited while a lock is held.
"""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from hashlib import sha256
from math import inf
from pathlib import Path
from time import sleep, time_ns
from typing import Any, NamedTuple, Protocol

from kernos.background import Background
from kernos.documents import to_json
from kernos.errors import Refused
from kernos.store.witness import Mark, Witness
from kernos.tracing import with_origin

Sql = Callable[[str, Sequence[Any]], list[Any]]
"""Runs one statement, whose parameters are `?`, and returns its rows."""
Statement = tuple[str, Sequence[str | int | float | None]]
Appended = tuple[int, str]
"""The id and hash of a change's last event. The id is 0 if it has none."""

PATIENCE = 10.0
"""Seconds to wait for a lock, a connection or an answer, unless the deadline comes first."""
_MOST_POSTPONED = 10_000
_EVENTS_UNSEEN = 1024
"""After so many, the tables of `kernos.store.activity` catch up."""
SYSTEM_RUN = "kernos:system"
BEHIND = "store.behind"
_LOST_COMMITS = (
    "the store has lost commits, as after a restore or a failover, so spent approvals and revoked remits could work "
    "again; `kernos store fence` voids them and resumes service"
)
_ANOTHER_STORE = (
    "the store was deleted or replaced, or is a copy that lacks what was last committed from here. If it takes the "
    "other's place, run `kernos store fence`, which voids all remits so far. If both stay in use, give each a "
    "`state_folder` of its own, delete `committed` in the present one (.kernos by default), and restart"
)


class StoreUnavailable(Refused):
    def __init__(self, detail: str) -> None:
        super().__init__("store_unavailable", detail)


class Moved(Exception):
    """A condition of the change no longer held, or its time had run out. Nothing was written."""


class Behind(Exception):
    """The store lacks the event of a mark, whose time is the argument. That is 0 if it was known to be behind."""


class Readable(Protocol):
    def read(self, statement: str, parameters: Sequence[Any], /) -> list[Any]: ...


class Snapshot(NamedTuple):
    read: Sql


class NewEvent(NamedTuple):
    run: str
    at: int
    kind: str
    reason: str
    tree: str
    body: str


def link(previous: str, run: str, seq: int, at: int, kind: str, reason: str, tree: str, body: str) -> str:
    """An event's hash. Only the last field can hold a line break, so no two events have the same text."""
    return sha256(f"{previous}\n{run}\n{seq}\n{at}\n{kind}\n{reason}\n{tree}\n{body}".encode()).hexdigest()


def event_name(id: int | str, hash: str) -> str:
    return f"ev_{id}_{hash[:12]}"


class Change:
    """One transaction: it checks its conditions, then appends its events, then runs its writes.

    It overlaps no other change that names one of the same `locks`. It always survives the death of this process, and
    a `durable` one survives power loss too.
    """

    issued_at = inf
    """When the remit that it rests on was issued. It is `Moved` if the store has been fenced since."""
    even_behind = False
    """It is committed even to a store that has lost commits."""
    witnessed = True
    """Whether a store that lacks its last event has lost it."""

    def __init__(self, *locks: str, durable: bool = True) -> None:
        self.locks, self.durable = list(locks), durable
        self.conditions: list[Statement] = []
        self.events: list[NewEvent] = []
        self.writes: list[Statement] = []
        self.time_left: Callable[[], float] = lambda: inf
        """For how many more seconds it may be committed. This is judged once the locks are held."""
        self.if_unanswered: Callable[[str], object] | None = None
        """Called with the last event's name if the change was committed although its caller was told otherwise."""

    def unless(self, query: str, *parameters: str | int | float) -> None:
        """Commit only if the query finds no row."""
        self.conditions.append((query, parameters))

    def append(self, run: str, kind: str, body: object, reason: str = "", tree: str = "") -> None:
        self.locks.append(run)
        self.events.append(NewEvent(run, time_ns() // 1000, kind, reason, tree, with_origin(to_json(body)).decode()))

    def write(self, statement: str, *parameters: str | int | float | None) -> None:
        self.writes.append((statement, parameters))


class Database(ABC):
    """Safe across threads and fork. Connects on demand, so service resumes by itself when a fault passes.

    Statements may call `kernos_sum(a, b)` and `kernos_compare(a, b)`, which are exact for decimals kept as text.
    """

    own_files: tuple[Path, ...] = ()
    _syncs_all = True
    """Whether a change survives power loss even if it is not `durable`."""

    def __init__(self, witness: Witness) -> None:
        self._closed, self._witness = False, witness
        self._postponed = Background("kernos-store", self._keep_trying, _MOST_POSTPONED)
        # Apart, so that it neither waits for a record nor holds one up.
        self._catching_up = Background("kernos-activity", _catch_up, 1)

    def commit(self, change: Change) -> str:
        """Returns the name of the last event, if there is one. Raises `Moved` or `StoreUnavailable`."""
        marks: list[Mark] = []
        try:
            id, hash = self._commit(change, marks)
        except Behind as behind:
            if self._witness.is_foreign(lost_at := behind.args[0]):
                raise StoreUnavailable(_ANOTHER_STORE) from None
            if lost_at:
                self._tell_every_gateway(lost_at, max(at for _, _, at in marks))
            raise StoreUnavailable(_LOST_COMMITS) from None
        if not id:
            return ""
        if change.witnessed:
            self._witness.committed((id, hash[:12], change.events[-1].at), marks, change.durable or self._syncs_all)
        if id % _EVENTS_UNSEEN < len(change.events):
            self._catching_up.submit(self)
        return event_name(id, hash)

    def _tell_every_gateway(self, lost_at: int, newest: int) -> None:
        """Unless one has already, or a fence has come in between."""
        change = Change()
        change.even_behind, change.witnessed = True, False
        change.unless("SELECT 1 FROM fence WHERE behind <> 0 OR forgotten >= ?", lost_at)
        lost = datetime.fromtimestamp(lost_at / 1e6, UTC).isoformat(timespec="microseconds")
        change.append(SYSTEM_RUN, BEHIND, {"detail": f"an event of {lost} was committed, and is gone"})
        change.write("UPDATE fence SET behind = ?", newest)
        with suppress(Moved):
            self.commit(change)
            logging.getLogger("kernos").error("the store has lost commits; all is denied until `kernos store fence`")

    @abstractmethod
    def _commit(self, change: Change, marks: list[Mark]) -> Appended:
        """Once connected, fills `marks` from the witness. Raises `Behind` if one that is not forgotten is missing."""

    @abstractmethod
    def settled(self) -> tuple[int, int] | None:
        """The id and time of the newest event, once no lower id can still be committed. Zeros if there is none.

        None from a standby, which cannot tell.
        """

    @abstractmethod
    @contextmanager
    def snapshot(self) -> Iterator[Readable]:
        """The store as it is now, for any number of queries. It holds up no writer."""

    @abstractmethod
    def read(self, statement: str, parameters: Sequence[Any] = ()) -> list[Any]:
        """Run one query outside any transaction."""

    @abstractmethod
    @contextmanager
    def reclaiming(self) -> Iterator[None]:
        """Rows can be deleted in this block even on a full disk, and their space is freed after it."""

    def check_room(self) -> None:  # noqa: B027 - a server's disk is not ours to see
        """Raise `StoreUnavailable` if the disk is as good as full."""

    def connect(self) -> None:
        """Find out now if this is the wrong database. One that is only down is tried again with each call."""
        with suppress(StoreUnavailable):
            self.read("SELECT 1")

    def postpone(self, work: Callable[[], object]) -> None:
        """Do this in the background, and again until the store is back."""
        if not self._postponed.submit(work):
            logging.getLogger("kernos").error("too much is waiting for the store, so a record is dropped")

    def close(self) -> None:
        self._postponed.finish(PATIENCE)
        self._catching_up.finish(PATIENCE)
        self._closed = True
        self._witness.close()

    def _keep_trying(self, work: Callable[[], object]) -> None:
        for _ in range(75):
            if self._closed:
                logging.getLogger("kernos").error("the store was not back before Kernos closed, so a record is dropped")
                return
            with suppress(StoreUnavailable):
                work()
                return
            sleep(0.2)
        # To the back, in case it is this piece that the store will not take.
        self.postpone(work)


def _catch_up(database: Database) -> None:
    from kernos.store.activity import catch_up

    catch_up(database)


def open_database(location: Path | str, state_folder: Path | None = None) -> Database:
    """Whoever commits to it gives `state_folder`, in which this machine remembers that."""
    witness = Witness(state_folder, location)
    if isinstance(location, Path):
        from kernos.store.sqlite import SqliteDatabase

        return SqliteDatabase(location, witness)
    from kernos.store.postgres import PostgresDatabase

    return PostgresDatabase(location, witness)


def marks(count: int, each: str = "?") -> str:
    """`?,?,?` for an IN list."""
    return (f"{each}," * count)[:-1]
