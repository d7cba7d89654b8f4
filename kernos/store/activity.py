"""When each run was last active, its events by kind, and counts of refusals, so that no page has to read the ledger.

They only guide people, so no decision reads them or waits for them. `catch_up` adds the events since it last ran: in
the background now and then, before a page is shown, and before runs are pruned.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple, Self

from kernos import deadline
from kernos.store.database import Change, Database, Moved, Sql, StoreUnavailable, marks

SPANS = FIVE_MINUTES, HOUR, DAY = 300, 3600, 86400
"""Refusals are counted in slots of these lengths. A slot is known by its end, so the open ones lie side by side."""
BATCH = 32
"""A run's events enter `streams` this many at a time, so that they share a page."""
_LOCK, _EVENTS_A_CHANGE = "kernos:activity", 2048
_PATIENCE = 2.0
"""Seconds for each step, since a page may be waiting."""

_APART = f"LIMIT {2**62} OFFSET 0"
"""Has a subquery planned by itself, by its range of ids, and not through an index of the whole ledger."""
_SLOT = "ends BIGINT NOT NULL, span INTEGER NOT NULL, reason TEXT NOT NULL"
SCHEMA = (
    # Part of store format 2: a different one belongs in a new format.
    # One row: the id of the last event that these tables know.
    "CREATE TABLE caught_up (id BIGINT NOT NULL)",
    "INSERT INTO caught_up VALUES (0)",
    """CREATE TABLE streams (
        run TEXT NOT NULL, kind TEXT NOT NULL, id BIGINT NOT NULL, PRIMARY KEY (run, kind, id)) {clustered}""",
    "{on_delete} DELETE FROM streams WHERE run = OLD.run AND kind = OLD.kind AND id = OLD.id; {end_on_delete}",
    "CREATE INDEX events_revoking ON events (run, seq) WHERE kind = 'remit.revoked'",
    "CREATE TABLE runs (run TEXT PRIMARY KEY, folded TEXT {bytewise} NOT NULL, at BIGINT NOT NULL) {clustered}",
    "CREATE INDEX runs_by_time ON runs (at, run, folded)",
    "CREATE INDEX runs_by_name ON runs (folded)",
    f"CREATE TABLE refusals ({_SLOT}, n INTEGER NOT NULL, PRIMARY KEY (ends, span, reason)) {{clustered}}",
    f"""CREATE TABLE refused_runs (
        {_SLOT}, run TEXT NOT NULL, n INTEGER NOT NULL, PRIMARY KEY (run, span, reason, ends)) {{clustered}}""",
    "CREATE INDEX refused_runs_by_count ON refused_runs (ends, span, reason, n)",
)


def adding(after: int, last: int) -> list[str]:
    """The statements that take in the events between these ids."""
    new = f"(SELECT run, seq, at, kind, reason FROM events WHERE id > {after:d} AND id <= {last:d} {_APART}) fresh"
    spans = " UNION ALL ".join(f"SELECT {span} AS span" for span in SPANS)
    return [
        f"""INSERT INTO runs SELECT run, lower(run), max(at) FROM {new} WHERE TRUE GROUP BY run
            ON CONFLICT (run) DO UPDATE SET at = excluded.at""",
        f"""INSERT INTO streams SELECT events.run, events.kind, id FROM {new} CROSS JOIN events
            WHERE fresh.seq % {BATCH} = 0 AND events.run = fresh.run
                AND events.seq > fresh.seq - {BATCH} AND events.seq <= fresh.seq
            ON CONFLICT DO NOTHING""",
        *(
            f"""INSERT INTO {table} SELECT (at / 1000000 / span + 1) * span, span, {key}, count(*)
                FROM {new} CROSS JOIN ({spans}) spans WHERE kind = 'tool.refused' GROUP BY 1, span, {key}
                ON CONFLICT (ends, span, {key}) DO UPDATE SET n = {table}.n + excluded.n"""
            for table, key in (("refusals", "reason"), ("refused_runs", "reason, run"))
        ),
        f"UPDATE caught_up SET id = {last:d}",
    ]


def last_known(sql: Sql) -> int:
    """The id of the last event that has been taken in."""
    return int(sql("SELECT id FROM caught_up", ())[0][0])


def catch_up(database: Database) -> bool:
    """Whether it could. If the store is full, or a writer stalls, the tables stay as they are until the next time."""
    with suppress(StoreUnavailable):
        with deadline.within(_PATIENCE):
            settled = database.settled()
        while settled:
            with deadline.within(_PATIENCE), suppress(Moved):
                if (after := last_known(database.read)) >= settled[0]:
                    return True
                change = Change(_LOCK, durable=False)
                change.even_behind = True
                change.unless("SELECT 1 FROM caught_up WHERE id <> ?", after)
                change.writes += [(each, ()) for each in adding(after, min(after + _EVENTS_A_CHANGE, settled[0]))]
                database.commit(change)
    return False


class Run(NamedTuple):
    run: str
    at: int
    events: int
    refused: int


Place = tuple[int, str]
"""In the list of runs: the time and id of the last one that was looked at."""

_SUMMARY = f"""SELECT run, at, coalesce((SELECT seq FROM events WHERE run = found.run ORDER BY seq DESC LIMIT 1), 0),
    (SELECT coalesce(sum(n), 0) FROM refused_runs WHERE run = found.run AND span = {DAY})"""


def runs(sql: Sql, text: str, after: Place, limit: int, examined: int) -> tuple[list[Run], Place | None]:
    """Those whose id holds the text, among the next `examined`, most recently active first; and where to go on."""
    if "\0" in text + after[1]:
        return [], None
    older, order = "FROM runs WHERE (at, run) < (?, ?)", "ORDER BY at DESC, run DESC"
    some = f"SELECT run, at, folded {older} {order} LIMIT {examined}"
    matching = f"SELECT run, at FROM ({some}) next WHERE instr(folded, lower(?)) > 0 {order} LIMIT {limit + 1}"
    found = [Run(*row) for row in sql(f"{_SUMMARY} FROM ({matching}) found ORDER BY 2 DESC, 1 DESC", (*after, text))]
    if len(found) > limit:
        return found[:limit], (found[limit - 1].at, found[limit - 1].run)
    edge = sql(f"SELECT at, run {older} {order} LIMIT 2 OFFSET {examined - 1}", after)
    return found, edge[0] if len(edge) == 2 else None


def runs_starting(sql: Sql, text: str, limit: int) -> list[Run]:
    """However old they are."""
    matching = f"SELECT run, at FROM runs WHERE folded >= lower(?) AND folded < lower(?) ORDER BY folded LIMIT {limit}"
    query = f"{_SUMMARY} FROM ({matching}) found"
    return [] if "\0" in text else [Run(*row) for row in sql(query, (text, f"{text}\U0010ffff"))]


class Period(NamedTuple):
    """Slots that follow each other."""

    span: int
    ends: Sequence[int]

    @classmethod
    def until(cls, now: float, span: int, slots: int) -> Self:
        last = (int(now) // span + 1) * span
        return cls(span, range(last - (slots - 1) * span, last + 1, span))


def refusals(sql: Sql, period: Period, reason: str | None) -> tuple[dict[str, int], list[int]]:
    """The count for each reason, most frequent first, and the count in each slot for `reason` or for all."""
    within = f"FROM refusals WHERE span = ? AND ends IN ({marks(len(period.ends))})"
    values = (period.span, *period.ends)
    by_reason = dict(sql(f"SELECT reason, sum(n) {within} GROUP BY reason ORDER BY 2 DESC, 1", values))
    by_slot = {}
    if reason is None:
        by_slot = dict(sql(f"SELECT ends, sum(n) {within} GROUP BY ends", values))
    elif reason in by_reason:
        by_slot = dict(sql(f"SELECT ends, n {within} AND reason = ?", (*values, reason)))
    return by_reason, [by_slot.get(end, 0) for end in period.ends]


def most_refused(sql: Sql, period: Period, reason: str, limit: int) -> dict[str, list[int]]:
    """Runs, most refused first, with their count in each slot. Each is among the first `limit` of some slot."""
    slots = "FROM refused_runs WHERE span = ? AND reason = ? AND ends"
    leaders = " UNION ".join(
        f"SELECT run FROM (SELECT run {slots} = {end:d} ORDER BY n DESC LIMIT {limit}) slot" for end in period.ends
    )
    # With `+ 0`, only the run's own rows can be used to find them.
    within, key = f"{slots} + 0 BETWEEN {period.ends[0]:d} AND {period.ends[-1]:d}", (period.span, reason)
    total = f"(SELECT sum(n) {within} AND run = leader.run)"
    query = f"SELECT run FROM ({leaders}) leader ORDER BY {total} DESC, run LIMIT {limit}"
    counts = {run: [0] * len(period.ends) for (run,) in sql(query, key * (len(period.ends) + 1))}
    if counts:
        for run, end, n in sql(f"SELECT run, ends, n {within} AND run IN ({marks(len(counts))})", (*key, *counts)):
            counts[run][period.ends.index(end)] = n
    return counts


def forget(change: Change, run: str) -> None:
    change.locks.append(_LOCK)
    for table in ("runs", "refused_runs"):
        change.write(f"DELETE FROM {table} WHERE run = ?", run)


def prune(database: Database, before: float, now: float) -> None:
    """A run's counts by day last as long as it does. Shorter slots are shown for one day."""
    change = Change(_LOCK, durable=False)
    change.write(f"DELETE FROM refused_runs WHERE ends <= ? AND span < {DAY}", int(now) - DAY)
    change.write("DELETE FROM refusals WHERE ends <= ?", int(min(before, now - 7 * DAY)))
    database.commit(change)
