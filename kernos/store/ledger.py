"""Events: one hash chain for each run."""

import logging
import re
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple

import msgspec

from kernos.errors import KernosError
from kernos.remit.claims import RESERVED as RESERVED
from kernos.remit.token import Remit
from kernos.store.database import SYSTEM_RUN as SYSTEM_RUN
from kernos.store.database import Change, Database, Readable, Sql, StoreUnavailable, event_name, marks

UNVERIFIED_RUN = "kernos:unverified"
"""Refusals of callers who showed nothing valid."""
OVERFLOW_RUN = "kernos:overflow"
"""Digests of what delegation trees have sent past their quota."""
CAPPED_RUNS, CAP = (UNVERIFIED_RUN, OVERFLOW_RUN), 10_000
"""Only their newest events are kept, so that a flood cannot fill the disk."""

LATEST = "(SELECT id FROM events WHERE run = ? AND (kind = ?) IS TRUE ORDER BY seq DESC LIMIT 1)"
"""In a write, the id of an event that the same change has appended.

Without `IS TRUE`, SQLite compiles the statement anew each time, to see whether the index of refusals would serve.
"""

COLUMNS = "id, run, seq, at, kind, reason, tree, body, hash"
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
        return event_name(self.id, self.hash)

    def details(self) -> dict[str, Any]:
        try:
            return msgspec.json.decode(self.body, type=dict[str, Any])
        except msgspec.DecodeError:
            raise KernosError(f"event {self.seq} of run {self.run} is damaged; run `kernos events verify`") from None

    def document(self) -> dict[str, Any]:
        at = datetime.fromtimestamp(self.at / 1e6, UTC).isoformat(timespec="microseconds")
        head = {"id": self.name, "run": self.run, "seq": self.seq, "at": at, "kind": self.kind, "reason": self.reason}
        body = self.details()
        origin = {name: body.get(name) for name in ("gateway", "traceparent")}
        return {**head, "tree": self.tree, **origin, "body": body, "hash": self.hash}


def run_of(remit: Remit, bound_to: str | None, run_id: str | None = None) -> str:
    """The run whose chain gets the remit's events. A bound remit never writes into another."""
    run = bound_to or run_id or remit.rids[0]
    return f"remit:{run}" if run.startswith(RESERVED) else run


def append_capped(change: Change, run: str, kind: str, body: object, reason: str, tree: str = "") -> None:
    change.append(run, kind, body, reason, tree)
    change.witnessed = False
    newest = "(SELECT max(seq) FROM events WHERE run = ?)"
    change.write(f"DELETE FROM events WHERE run = ? AND seq <= {newest} - {CAP}", run, run)


def record(database: Database, run: str, kind: str, body: object, reason: str = "", tree: str = "") -> str:
    """Append an event that nothing else is committed with, and return its name."""
    change = Change(durable=False)
    (append_capped if run in CAPPED_RUNS else Change.append)(change, run, kind, body, reason, tree)
    return database.commit(change)


def report(database: Database, kind: str, body: object) -> None:
    """Note something about Kernos itself. That authorizes nothing, so a store that is down does not stop it."""
    try:
        record(database, SYSTEM_RUN, kind, body)
    except StoreUnavailable as fault:
        logging.getLogger("kernos").warning("%s was not recorded: %s", kind, fault)


def by_id(sql: Sql, id: int) -> Event | None:
    rows = sql(f"SELECT {COLUMNS} FROM events WHERE id = ?", (id,))
    return Event(*rows[0]) if rows else None


def id_in(name: str) -> int:
    """0, which no event has, if this is not the name of one."""
    match = re.fullmatch(r"ev_([0-9]{1,18})_[0-9a-f]{12}", name)
    return int(match[1]) if match else 0


def by_name(sql: Sql, name: str) -> Event | None:
    event = by_id(sql, id_in(name))
    return event if event and event.name == name else None


def events(
    database: Readable,
    *,
    run: str | None = None,
    reason: str | None = None,
    kinds: Sequence[str] = (),
    since: float | None = None,
    after: int = 0,
    ids: tuple[int, int] | None = None,
    newest_first: bool = False,
) -> Iterator[Event]:
    """Matching events in the order written, a page at a time. `after` is a `seq` with `run`, else an `id`.

    `ids` are the one after which to start, and the last.
    """
    filters = {"run = ?": run, "reason = ?": reason, "at >= ?": None if since is None else int(since * 1e6)}
    conditions = [condition for condition, value in filters.items() if value is not None]
    values = [value for value in filters.values() if value is not None]
    if any("\0" in str(value) for value in (*values, *kinds)):
        return
    if kinds:
        conditions.append(f"kind IN ({marks(len(kinds))})")
    key, before = "id" if run is None else "seq", 2**63 - 1
    if ids and run is None:
        after, before = ids[0], ids[1] + 1
    elif ids:
        # A run's events have their ids in order, so these are found from its end.
        newest = "SELECT seq FROM events WHERE run = ? AND id + 0 <= ? ORDER BY seq DESC LIMIT 1"
        after, end = (next((seq for (seq,) in database.read(newest, (run, id))), 0) if id else 0 for id in ids)
        before = end + 1
    where = " AND ".join([*conditions, f"{key} > ? AND {key} < ?"])
    query = f"SELECT {COLUMNS} FROM events WHERE {where} ORDER BY {key} {'DESC' if newest_first else ''} LIMIT {_PAGE}"
    while True:
        page = [Event(*row) for row in database.read(query, (*values, *kinds, after, before))]
        yield from page
        if len(page) < _PAGE:
            return
        last = getattr(page[-1], key)
        after, before = (after, last) if newest_first else (last, before)


def runs(database: Readable) -> Iterator[str]:
    """Every run, by name."""
    last = ""
    while page := database.read(f"SELECT DISTINCT run FROM events WHERE run > ? ORDER BY run LIMIT {_PAGE}", (last,)):
        yield from (run for (run,) in page)
        last = page[-1][0]


def head(sql: Sql, run: str) -> Event | None:
    rows = (
        sql(f"SELECT {COLUMNS} FROM events WHERE run = ? ORDER BY seq DESC LIMIT 1", (run,)) if "\0" not in run else []
    )
    return Event(*rows[0]) if rows else None
