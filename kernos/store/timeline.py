"""The events of several runs as one list, a page at a time, however long the runs are.

Each run and kind is a stream in the index `events_by_kind`, and a page merges the streams that reach into it. Queries
order by `-id`, as the index does: PostgreSQL would serve `ORDER BY id` by walking back through every run's events.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from kernos.store.database import Sql, marks
from kernos.store.ledger import COLUMNS, Event, id_in


class Page(NamedTuple):
    events: list[Event]
    """Oldest first."""
    kinds: list[str]
    """All that the runs hold."""
    has_more: bool
    """In the direction in which it was read."""


def page(sql: Sql, runs: Sequence[str], kind: str | None, edge: int, forwards: bool, limit: int) -> Page:
    """The events just after the id `edge`, or else just before it."""
    beyond, order = ("-id < ?", "DESC") if forwards else ("-id > ?", "ASC")
    first_kind = "SELECT kind FROM events WHERE run = streams.run AND kind > streams.kind ORDER BY kind LIMIT 1"
    head = f"SELECT -id FROM events WHERE run = streams.run AND kind = streams.kind AND {beyond} ORDER BY -id {order}"
    streams = sql(
        f"""WITH RECURSIVE streams (run, kind) AS (
            SELECT run, CAST('' AS TEXT) FROM runs WHERE run IN ({marks(len(runs))})
            UNION ALL SELECT run, ({first_kind}) FROM streams WHERE kind IS NOT NULL)
        SELECT ({head} LIMIT 1), run, kind FROM streams WHERE kind <> ''""",
        (*runs, -edge),
    )
    kinds = sorted({of for _, _, of in streams})
    near = sorted((each for each in streams if each[0] and kind in (None, each[2])), reverse=forwards)[: limit + 1]
    if not near:
        return Page([], kinds, False)
    # Nothing past the head of the last of these can be on the page.
    far = near[-1][0] if len(near) > limit else -(2**62) if forwards else 0
    low, high = (far, -edge - 1) if forwards else (-edge + 1, far)
    stream = f"""SELECT * FROM (SELECT -id AS place FROM events WHERE run = ? AND kind = ?
        AND -id BETWEEN {low:d} AND {high:d} ORDER BY -id {order} LIMIT {limit + 1}) stream"""
    merged = f"{' UNION ALL '.join([stream] * len(near))} ORDER BY 1 {order} LIMIT {limit + 1}"
    ids = [-place for (place,) in sql(merged, [part for _, run, of in near for part in (run, of)])]
    return Page(by_ids(sql, ids[:limit]), kinds, len(ids) > limit)


def named(sql: Sql, names: Collection[str]) -> list[Event]:
    return [event for event in by_ids(sql, [id_in(name) for name in names]) if event.name in names]


def by_ids(sql: Sql, ids: Sequence[int]) -> list[Event]:
    rows = sql(f"SELECT {COLUMNS} FROM events WHERE id IN ({marks(len(ids))}) ORDER BY id", ids) if ids else []
    return [Event(*row) for row in rows]
