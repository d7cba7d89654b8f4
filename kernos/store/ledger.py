"""Events: one hash chain for each run."""

import logging
import re
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from hashlib import sha256
from time import time_ns
from typing import Any, NamedTuple

import msgspec

from kernos.documents import to_json
from kernos.errors import KernosError
from kernos.store.database import Database, Sql, StoreUnavailable, marks

RESERVED = "kernos:"
"""No remit or request can name a run that starts like this."""
SYSTEM_RUN = "kernos:system"
UNVERIFIED_RUN = "kernos:unverified"
"""Refusals of callers who showed nothing valid. Only the newest are kept, so that a flood cannot fill the disk."""
MAX_UNVERIFIED = 10_000

_COLUMNS = "id, run, seq, at, kind, reason, tree, body, hash"
_PAGE = 500


class Event(NamedTuple):
    id: int
    run: str
    seq: int
    at: int
    """Epoch microseconds."""
    kind: str
    reason: str
    tree: str
    """The root of the delegation tree that acted, if any did."""
    body: str
    hash: str

    @property
    def name(self) -> str:
        """The id that people see. For a decision it is the `decision_id`."""
        return f"ev_{self.id}_{self.hash[:12]}"

    def details(self) -> dict[str, Any]:
        try:
            return msgspec.json.decode(self.body, type=dict[str, Any])
        except msgspec.DecodeError:
            raise KernosError(f"event {self.seq} of run {self.run} is damaged; run `kernos events verify`") from None

    def document(self) -> dict[str, Any]:
        at = datetime.fromtimestamp(self.at / 1e6, UTC).isoformat(timespec="microseconds")
        head = {"id": self.name, "run": self.run, "seq": self.seq, "at": at, "kind": self.kind, "reason": self.reason}
        return {**head, "tree": self.tree, "body": self.details(), "hash": self.hash}


def link(previous: str, run: str, seq: int, at: int, kind: str, reason: str, tree: str, body: str) -> str:
    """An event's hash. Only the last field can hold a line break, so no two events have the same text."""
    return sha256(f"{previous}\n{run}\n{seq}\n{at}\n{kind}\n{reason}\n{tree}\n{body}".encode()).hexdigest()


def append(sql: Sql, run: str, kind: str, body: object, reason: str = "", tree: str = "") -> Event:
    """The transaction must hold the run's lock."""
    head = sql("SELECT seq, hash FROM events WHERE run = ? ORDER BY seq DESC LIMIT 1", (run,))
    seq, previous = head[0] if head else (0, "")
    fields = (run, seq + 1, time_ns() // 1000, kind, reason, tree, to_json(body).decode())
    row = (*fields, link(previous, *fields))
    inserted = sql(
        "INSERT INTO events (run, seq, at, kind, reason, tree, body, hash) VALUES (?,?,?,?,?,?,?,?) RETURNING id", row
    )
    if run == UNVERIFIED_RUN:
        sql("DELETE FROM events WHERE run = ? AND seq <= ?", (run, seq + 1 - MAX_UNVERIFIED))
    return Event(inserted[0][0], *row)


def record(database: Database, run: str, kind: str, body: object, reason: str = "", tree: str = "") -> Event:
    """Append an event that nothing else is committed with."""
    return database.write(lambda sql: append(sql, run, kind, body, reason, tree), (run,), durable=False)


def report(database: Database, kind: str, body: object) -> None:
    """Note something about Kernos itself. That authorizes nothing, so a store that is down does not stop it."""
    try:
        record(database, SYSTEM_RUN, kind, body)
    except StoreUnavailable as fault:
        logging.getLogger("kernos").warning("%s was not recorded: %s", kind, fault)


def by_id(sql: Sql, id: int) -> Event | None:
    rows = sql(f"SELECT {_COLUMNS} FROM events WHERE id = ?", (id,))
    return Event(*rows[0]) if rows else None


def by_name(sql: Sql, name: str) -> Event | None:
    match = re.fullmatch(r"ev_([0-9]{1,18})_[0-9a-f]{12}", name)
    event = by_id(sql, int(match[1])) if match else None
    return event if event and event.name == name else None


def used_by_another_tree(sql: Sql, run: str, tree: str) -> bool:
    return run.startswith(RESERVED) or bool(
        sql("SELECT 1 FROM events WHERE run = ? AND tree NOT IN (?, '') LIMIT 1", (run, tree))
    )


def events(
    database: Database,
    *,
    run: str | None = None,
    reason: str | None = None,
    kinds: Sequence[str] = (),
    since: float | None = None,
    after: int = 0,
    newest_first: bool = False,
) -> Iterator[Event]:
    """Matching events in the order written, a page at a time. `after` is a `seq` with `run`, else an `id`."""
    filters = {"run = ?": run, "reason = ?": reason, "at >= ?": None if since is None else int(since * 1e6)}
    conditions = [condition for condition, value in filters.items() if value is not None]
    values = [value for value in filters.values() if value is not None]
    if any("\0" in str(value) for value in (*values, *kinds)):
        return
    if kinds:
        conditions.append(f"kind IN ({marks(kinds)})")
    key = "id" if run is None else "seq"
    where = " AND ".join([*conditions, f"{key} > ? AND {key} < ?"])
    query = f"SELECT {_COLUMNS} FROM events WHERE {where} ORDER BY {key} {'DESC' if newest_first else ''} LIMIT {_PAGE}"
    before = 2**63 - 1
    while True:
        page = [Event(*row) for row in database.read(query, (*values, *kinds, after, before))]
        yield from page
        if len(page) < _PAGE:
            return
        last = getattr(page[-1], key)
        after, before = (after, last) if newest_first else (last, before)


def runs(database: Database) -> Iterator[str]:
    """Every run, by name."""
    last = ""
    while page := database.read(f"SELECT DISTINCT run FROM events WHERE run > ? ORDER BY run LIMIT {_PAGE}", (last,)):
        yield from (run for (run,) in page)
        last = page[-1][0]


def head(sql: Sql, run: str) -> Event | None:
    rows = sql(f"SELECT {_COLUMNS} FROM events WHERE run = ? ORDER BY seq DESC LIMIT 1", (run,))
    return Event(*rows[0]) if rows else None
