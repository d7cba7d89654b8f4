"""What the service lists for people. Each query reads a bounded part of the store, however large that is."""

from typing import NamedTuple

from kernos.remit.claims import Claims
from kernos.store import ledger
from kernos.store.database import Sql
from kernos.store.ledger import Event

RECENT_EVENTS = 20_000
COUNTED_REFUSALS = 100_000

_REFUSED = "FROM events WHERE kind = 'tool.refused' AND at >= ?"
"""Spelt as the partial index is."""


class RunSummary(NamedTuple):
    run: str
    events: int
    refused: int
    """Among the store's recent events."""
    at: int


def recent_runs(sql: Sql, limit: int) -> list[RunSummary]:
    recent = f"SELECT run, seq, kind, at FROM events ORDER BY id DESC LIMIT {RECENT_EVENTS}"
    columns = "run, max(seq), count(*) FILTER (WHERE kind = 'tool.refused'), max(at)"
    query = f"SELECT {columns} FROM ({recent}) recent GROUP BY run ORDER BY 4 DESC LIMIT {limit}"
    return [RunSummary(*row) for row in sql(query, ())]


def refusals_by_reason(sql: Sql, since: float) -> list[tuple[str, int]]:
    """Most frequent first."""
    newest = f"SELECT reason {_REFUSED} ORDER BY at DESC LIMIT {COUNTED_REFUSALS}"
    return sql(
        f"SELECT reason, count(*) FROM ({newest}) newest GROUP BY reason ORDER BY 2 DESC, 1", (int(since * 1e6),)
    )


def latest_refusals(sql: Sql, since: float, reason: str | None, limit: int) -> list[Event]:
    if reason and "\0" in reason:
        return []
    query = f"SELECT id {_REFUSED} {'AND reason = ?' if reason else ''} ORDER BY at DESC LIMIT {limit}"
    ids = sql(query, (int(since * 1e6), *filter(None, [reason])))
    return [event for (id,) in ids if (event := ledger.by_id(sql, id))]


def some_remits(sql: Sql, tree: str, limit: int) -> list[Claims]:
    rows = sql(f"SELECT claims FROM remits WHERE tree = ? LIMIT {limit}", (tree,))
    return [Claims.model_validate_json(claims) for (claims,) in rows]
