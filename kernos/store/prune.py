"""Dropping old runs, whole. Revocations are kept for ever, and usage until its remit is known to have expired."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from time import time

import msgspec

from kernos.remit.keys import PrivateKey
from kernos.store import activity, approvals, history, ledger
from kernos.store.checkpoint import PRUNED, Checkpoint
from kernos.store.counters import REVOKED
from kernos.store.database import Change, Database, Moved, Sql
from kernos.store.ledger import RESERVED, SYSTEM_RUN, Event

_RUNS_A_CLAIM = 100
_EVENTS_A_CHANGE = 250
"""Deleting takes room in the log, of which a full disk has little."""


class Pruned(msgspec.Struct):
    runs: int = 0
    events: int = 0


def prune(database: Database, now: float, older_than: float, key: PrivateKey | None, dry_run: bool = False) -> Pruned:
    before = now - older_than
    due = (head for run in ledger.runs(database) if (head := _finished(database.read, run, before, now)))
    if dry_run:
        return _counted([head.seq for head in due])
    dropped: list[int] = []
    # Refusals stay counted for a week, even if their runs go.
    activity.catch_up(database)
    with database.reclaiming():
        while heads := list(islice(due, _RUNS_A_CLAIM)):
            # If one of these runs has come back to life, the others are left for the next time.
            with suppress(Moved):
                _claim(database, heads, max(now, time()), key)
                for head in heads:
                    _drop(database, head)
                    dropped.append(head.seq)
        _forget_remits(database, before, now)
        approvals.close_expired(database, now)
        activity.prune(database, before, now)
        history.prune(database, before, now)
    return _counted(dropped)


def _counted(lengths: Sequence[int]) -> Pruned:
    return Pruned(len(lengths), sum(lengths))


def _finished(sql: Sql, run: str, before: float, now: float) -> Event | None:
    """The run's last event, if it is old and no remit in any tree that acted in the run is still live."""
    head = None if run.startswith(RESERVED) else ledger.head(sql, run)
    if head is None or head.at > before * 1e6:
        return None
    live = "SELECT 1 FROM remits WHERE exp > ? AND tree IN (SELECT tree FROM events WHERE run = ?) LIMIT 1"
    return None if sql(live, (now, run)) else head


def _unless_longer(change: Change, run: str, seq: int) -> Change:
    change.locks.append(run)
    change.unless("SELECT 1 FROM events WHERE run = ? AND seq > ?", run, seq)
    return change


def _claim(database: Database, heads: Sequence[Event], now: float, key: PrivateKey | None) -> None:
    """Written first: SQLite would otherwise hand out the ids of the newest dropped events again."""
    change = Change()
    for head in heads:
        _unless_longer(change, head.run, head.seq)
    claim = Checkpoint("pruned", now, {head.run: (head.seq, head.hash) for head in heads})
    change.append(SYSTEM_RUN, PRUNED, claim.signed(key))
    database.commit(change)


def _drop(database: Database, head: Event) -> None:
    """From the end, so that what an interruption leaves is still a chain."""
    for last in range(head.seq, 0, -_EVENTS_A_CHANGE):
        change, tail = _unless_longer(Change(durable=False), head.run, last), "FROM events WHERE run = ? AND seq > ?"
        change.write("DELETE FROM inboxes WHERE id IN (SELECT id FROM approvals WHERE run = ?)", head.run)
        for table in ("approvals", "retries", "notes"):
            change.write(f"DELETE FROM {table} WHERE run = ?", head.run)
        # No gateway is to take these for lost.
        newest, kept = f"(SELECT max(at) {tail})", (head.run, last - _EVENTS_A_CHANGE)
        change.write(f"UPDATE fence SET forgotten = {newest} WHERE forgotten < {newest}", *kept, *kept)
        for deletion in (f"DELETE FROM effects WHERE decision IN (SELECT id {tail})", f"DELETE {tail}"):
            change.write(deletion, *kept)
        if last <= _EVENTS_A_CHANGE:
            activity.forget(change, head.run)
        database.commit(change)


def _forget_remits(database: Database, before: float, now: float) -> None:
    """A descendant never outlives its ancestor, so nothing live is charged to a remit that has expired."""
    for (tree,) in database.read("SELECT tree FROM remits WHERE exp <= ? EXCEPT SELECT tree FROM events", (before,)):
        change, its_remits = Change(tree, durable=False), "FROM remits WHERE tree = ?"
        change.unless(f"SELECT 1 {its_remits} AND exp > ?", tree, now)
        change.write(f"DELETE FROM counters WHERE name <> '{REVOKED}' AND rid IN (SELECT rid {its_remits})", tree)
        change.write(f"DELETE {its_remits}", tree)
        with suppress(Moved):
            database.commit(change)
