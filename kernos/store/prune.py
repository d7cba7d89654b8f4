"""Dropping old runs, whole. Revocations are kept for ever, and usage until its remit is known to have expired."""

from collections.abc import Sequence
from functools import partial
from itertools import islice

import msgspec

from kernos.remit.keys import PrivateKey
from kernos.store import ledger
from kernos.store.checkpoint import Checkpoint
from kernos.store.database import Database, Sql
from kernos.store.ledger import RESERVED, SYSTEM_RUN, Event

_BATCH = 100


class Pruned(msgspec.Struct):
    runs: int = 0
    events: int = 0


def prune(database: Database, now: float, older_than: float, key: PrivateKey | None, dry_run: bool = False) -> Pruned:
    pruned, before = Pruned(), now - older_than
    due = (run for run in ledger.runs(database) if _finished(database.read, run, before, now))
    while batch := list(islice(due, _BATCH)):
        if dry_run:
            heads = [head for run in batch if (head := ledger.head(database.read, run))]
        else:
            heads = database.write(partial(_drop, batch, before, now, key), (*batch, SYSTEM_RUN))
        pruned.runs += len(heads)
        pruned.events += sum(head.seq for head in heads)
    if not dry_run:
        _forget_remits(database, before, now)
    return pruned


def _finished(sql: Sql, run: str, before: float, now: float) -> Event | None:
    """The run's last event, if it is old and no remit in any tree that acted in the run is still live."""
    head = None if run.startswith(RESERVED) else ledger.head(sql, run)
    if head is None or head.at > before * 1e6:
        return None
    live = "SELECT 1 FROM remits WHERE exp > ? AND tree IN (SELECT tree FROM events WHERE run = ?) LIMIT 1"
    return None if sql(live, (now, run)) else head


def _drop(runs: Sequence[str], before: float, now: float, key: PrivateKey | None, sql: Sql) -> list[Event]:
    heads = [head for run in runs if (head := _finished(sql, run, before, now))]
    # Written first: SQLite would otherwise hand out the ids of the newest dropped events again.
    claim = Checkpoint("pruned", now, {head.run: (head.seq, head.hash) for head in heads})
    ledger.append(sql, SYSTEM_RUN, "store.pruned", claim.signed(key))
    for head in heads:
        sql("DELETE FROM effects WHERE decision IN (SELECT id FROM events WHERE run = ?)", (head.run,))
        for table in ("approvals", "retries", "events"):
            sql(f"DELETE FROM {table} WHERE run = ?", (head.run,))
    return heads


def _forget_remits(database: Database, before: float, now: float) -> None:
    """A descendant never outlives its ancestor, so nothing live is charged to a remit that has expired."""

    def forget(trees: Sequence[str], sql: Sql) -> None:
        for tree in trees:
            if not sql("SELECT 1 FROM remits WHERE tree = ? AND exp > ? LIMIT 1", (tree, now)):
                sql("DELETE FROM usage WHERE revoked = 0 AND rid IN (SELECT rid FROM remits WHERE tree = ?)", (tree,))
                sql("DELETE FROM remits WHERE tree = ?", (tree,))

    unused = database.read("SELECT tree FROM remits WHERE exp <= ? EXCEPT SELECT tree FROM events", (before,))
    for start in range(0, len(unused), _BATCH):
        trees = [tree for (tree,) in unused[start : start + _BATCH]]
        database.write(partial(forget, trees), trees)
