"""The events of several runs as one list, a page at a time, however long the runs are.

Each run and kind is a stream in the table `streams`, which lacks only a run's last few events. A page merges those few
with the streams that reach into it.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from kernos.store.activity import BATCH, last_known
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
    """The events just after the id `edge`, or else just before it, as far as the streams have caught up."""
    end = last_known(sql)
    newest = f"SELECT id, kind FROM events WHERE run = ? AND id + 0 <= {end} ORDER BY seq DESC LIMIT {BATCH - 1}"
    last = f"SELECT * FROM ({newest}) latest"
    latest = sql(" UNION ALL ".join([last] * len(runs)), runs)
    beyond = f"id > {edge:d} AND id <= {end}" if forwards else f"id < {min(edge, end + 1):d}"
    order = "ASC" if forwards else "DESC"
    next_kind = "SELECT kind FROM streams WHERE run = known.run AND kind > known.kind ORDER BY kind LIMIT 1"
    head = (
        f"SELECT id FROM streams WHERE run = known.run AND kind = known.kind AND {beyond} ORDER BY id {order} LIMIT 1"
    )
    heads = sql(
        f"""WITH RECURSIVE known (run, kind) AS (
            SELECT run, CAST('' AS TEXT) FROM runs WHERE run IN ({marks(len(runs))})
            UNION ALL SELECT run, ({next_kind}) FROM known WHERE kind IS NOT NULL)
        SELECT ({head}), run, kind FROM known WHERE kind <> ''""",
        runs,
    )
    found = {id for id, of in latest if kind in (None, of) and (id > edge if forwards else id < edge)}
    near = sorted((each for each in heads if each[0] and kind in (None, each[2])), reverse=not forwards)[: limit + 1]
    if near:
        # Nothing past the head of the last of these can be on the page.
        within = f"AND id {'<=' if forwards else '>='} {near[-1][0]:d}" if len(near) > limit else ""
        first = f"ORDER BY id {order} LIMIT {limit + 1}"
        stream = f"SELECT * FROM (SELECT id FROM streams WHERE run = ? AND kind = ? AND {beyond} {within} {first}) one"
        merged = f"{' UNION ALL '.join([stream] * len(near))} {first}"
        found |= {id for (id,) in sql(merged, [part for _, run, of in near for part in (run, of)])}
    ids = sorted(found, reverse=not forwards)
    return Page(by_ids(sql, ids[:limit]), sorted({row[-1] for row in latest + heads}), len(ids) > limit)


def named(sql: Sql, names: Collection[str]) -> list[Event]:
    return [event for event in by_ids(sql, [id_in(name) for name in names]) if event.name in names]


def by_ids(sql: Sql, ids: Sequence[int]) -> list[Event]:
    rows = sql(f"SELECT {COLUMNS} FROM events WHERE id IN ({marks(len(ids))}) ORDER BY id", ids) if ids else []
    return [Event(*row) for row in rows]
