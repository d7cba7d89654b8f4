"""Allowed calls as history facts count them.

A *series* is one history's definition, and a *key* is one of its groups, such as one requester's calls. Each row holds
the running count and total of its key, so any window is the difference of two rows, however many lie between.

A call's row is written in the commit that allows it, and goes only when the allow is voided or no fact can read it
any more. A commit that rests on a window requires the key's newest row to be unchanged, so racing calls see each other.
"""

from collections.abc import Sequence
from decimal import Decimal
from typing import NamedTuple

from kernos.store.counters import exact
from kernos.store.database import Change, Database, Statement

MAX_CALLS, MAX_BYTES = 10_000, 2**20
"""Of the kept calls that one fact gives."""
_SWEPT_AT_ONCE = 500
_UNDECLARED_FOR = 400 * 86400
"""A count without `within` is for ever, so it outlasts even a job that runs once a year."""

_IN_WINDOW = "FROM history WHERE key = ? AND at > ?"
_NEWEST, _OLDEST = "ORDER BY at DESC, event DESC LIMIT 1", "ORDER BY at, event LIMIT 1"
_HEAD = f"coalesce((SELECT n || ' ' || total || ' ' || event || ' ' || at FROM history WHERE key = ? {_NEWEST}), '')"
_CURRENCY = f"coalesce((SELECT currency {_IN_WINDOW} AND currency <> '' ORDER BY currency {{}} LIMIT 1), '')"
_COUNTING = f"""
    SELECT 'history', ?, {_HEAD}, coalesce((SELECT n || ' ' || total || ' ' || amount {_IN_WINDOW} {_OLDEST}), '')
    UNION ALL SELECT 'currencies', ?, {_CURRENCY.format("ASC")}, {_CURRENCY.format("DESC")}
    WHERE EXISTS (SELECT 1 FROM history WHERE key = ? AND currency <> '')"""
_SIZE = f"SELECT sum(size) FROM (SELECT size {_IN_WINDOW} LIMIT {MAX_CALLS + 1}) sizes"
_KEPT = f"""
    SELECT 'kept', key, at || ' ' || event || ' ' || outcome, '[' || kept || ',' || result || ']' FROM (
        SELECT * {_IN_WINDOW} AND ({_SIZE}) <= {MAX_BYTES} LIMIT {MAX_CALLS + 1}) calls"""
_UNDER_RETRY = f"SELECT 'retried', key, amount, '' {_IN_WINDOW} AND event = (SELECT event FROM retries WHERE key = ?)"
_BEFORE = f"FROM history WHERE key = ? AND at <= ? {_NEWEST}"


class Entry(NamedTuple):
    """One call's row in one series."""

    series: str
    key: str
    tool: str
    kept: str
    """JSON."""
    within: float | None
    tree: str
    """The delegation tree with which the row is pruned, or nothing. A tree that has only expired may be renewed."""


class Window:
    """What one key holds from some time on."""

    def __init__(self) -> None:
        self.head, self.count, self.total = "", 0, Decimal(0)
        self.currencies: set[str] = set()
        self.kept: list[tuple[int, int, str, str]] = []
        """Time, event, outcome, and the JSON of `[kept, result]`. They are left out if they are too large."""
        self.retried: Decimal | None = None
        """The amount of the row that was written under the call's own idempotency key, if it is in the window."""

    def ends_by(self, at: int) -> bool:
        return int(self.head.rpartition(" ")[2] or 0) <= at

    def take(self, part: str, one: str, other: str) -> None:
        """One row of `query`."""
        if part == "history":
            self.head = one
            if other:
                (last, last_total, *_), (first, first_total, amount) = one.split(), other.split()
                self.count = int(last) - int(first) + 1
                self.total = exact.add(exact.subtract(Decimal(last_total), Decimal(first_total)), Decimal(amount))
        elif part == "currencies":
            self.currencies = {one, other} - {""}
        elif part == "kept":
            at, event, outcome = one.split()
            self.kept.append((int(at), int(event), outcome, other))
        else:
            self.retried = Decimal(one)


PARTS = ("history", "currencies", "kept", "retried")


def query(key: str, after: int, with_calls: bool, retry: str | None) -> list[Statement]:
    """Parts of a UNION. Each row is one of `PARTS`, the key, and two texts."""
    window = (key, after)
    parts: list[Statement] = [(_COUNTING, (key, key, *window, key, *window, *window, key))]
    return parts + [(_KEPT, window * 2)] * with_calls + [(_UNDER_RETRY, (*window, retry))] * bool(retry)


def require_unchanged(change: Change, key: str, window: Window) -> None:
    change.locks.append(key)
    change.unless(f"SELECT 1 WHERE {_HEAD} <> ?", key, window.head)


def add(change: Change, entry: Entry, event: Statement, at: int, amount: str, currency: str) -> None:
    """`event` gives the id of the call's event. Unless no later row can be there, `carry_forward` must follow."""
    key = entry.key
    tree, until = ("", at + int(entry.within * 1e6)) if entry.within else (entry.tree, None)
    change.locks.append(key)
    change.write(
        f"""INSERT INTO history VALUES (
            ?, ?, {event[0]}, ?, ?, coalesce((SELECT n {_BEFORE}), 0) + 1,
            kernos_sum(coalesce((SELECT total {_BEFORE}), '0'), ?), ?, ?, 'pending', ?, '{{}}', ?, ?, ?)""",
        *(key, at, *event[1], entry.series, entry.tool, key, at, key, at, amount),
        *(amount, currency, _bounded(entry.kept), len(entry.kept), tree, until),
    )


def carry_forward(change: Change, key: str, at: int, amount: str) -> None:
    """Rows come in order, but for skewed clocks and backlogs."""
    change.write("UPDATE history SET n = n + 1, total = kernos_sum(total, ?) WHERE key = ? AND at > ?", amount, key, at)


def finish(change: Change, series: str, event: int, outcome: str, result: str) -> None:
    ending = "outcome = ?, result = ?, size = size + ?"
    statement = f"UPDATE history SET {ending} WHERE event = ? AND series = ? AND outcome = 'pending'"
    change.write(statement, outcome, _bounded(result), len(result), event, series)


def _bounded(kept: str) -> str:
    """What is too large is not stored. Its size is, which makes the fact unavailable."""
    return kept if len(kept) <= MAX_BYTES else "{}"


def remove(change: Change, event: int, keys: Sequence[str]) -> None:
    """Take a call out of every series. `keys` are those of its rows."""
    change.locks += keys
    later = "history.key = gone.key AND (history.at, history.event) > (gone.at, gone.event)"
    less = "n = history.n - 1, total = kernos_sum(history.total, '-' || gone.amount)"
    change.write(f"UPDATE history SET {less} FROM history gone WHERE gone.event = ? AND {later}", event)
    change.write("DELETE FROM history WHERE event = ?", event)


def sweep(database: Database, now: float) -> None:
    """Drop the rows that have left their window."""
    _drop(database, "until <= ?", int(now * 1e6))


def prune(database: Database, before: float, now: float) -> None:
    """Also drop the rows of trees that are forgotten, and the series that no gateway has declared since `before`."""
    sweep(database, now)
    _drop(database, "tree <> '' AND NOT EXISTS (SELECT 1 FROM remits WHERE remits.tree = history.tree)")
    for (series,) in database.read("SELECT id FROM series WHERE seen_at < ?", (min(before, now - _UNDECLARED_FOR),)):
        change = Change(series)
        change.write("DELETE FROM series WHERE id = ?", series)
        database.commit(change)
        _drop(database, "series = ?", series)


def _drop(database: Database, condition: str, *parameters: str | int | float) -> None:
    """A few at a time, so that no decision waits long."""
    rows = f"SELECT key, at, event FROM history WHERE {condition} LIMIT {_SWEPT_AT_ONCE}"
    while database.read(rows, parameters):
        change = Change("kernos:history", durable=False)
        change.write(f"DELETE FROM history WHERE (key, at, event) IN ({rows})", *parameters)
        database.commit(change)
