"""When each run was last active, its events by kind, and counts of refusals, so that no page has to read the ledger.

Triggers keep them, in the commit of the event. They only guide people: no decision reads them.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

from kernos.store.database import Change, Database, Sql, marks

SPANS = FIVE_MINUTES, HOUR, DAY = 300, 3600, 86400
"""Refusals are counted in slots of these lengths. A slot is known by its end, so the open ones lie side by side."""
_STALE = 60_000_000
"""Microseconds by which a run's time may lag, so that a busy run is seldom written."""
BATCH = 32
"""A run's events enter `streams` this many at a time. An index would have every decision write one more page."""


class Trigger(NamedTuple):
    """Runs for each event that is appended, or else `on` another change."""

    name: str
    when: str
    body: str
    on: str = "{appended}"


def _end(span: int, at: str) -> str:
    return f"({at} / {span * 10**6} + 1) * {span}"


def _counting(table: str, column: str, value: str) -> str:
    rows = ", ".join(f"({_end(span, 'NEW.at')}, {span}, NEW.reason, {value}, 1)" for span in SPANS)
    return (
        f"INSERT INTO {table} VALUES {rows} ON CONFLICT (ends, span, reason, {column}) DO UPDATE SET n = {table}.n + 1"
    )


_SLOT = "ends BIGINT NOT NULL, span INTEGER NOT NULL, reason TEXT NOT NULL"
SCHEMA: tuple[str | Trigger, ...] = (
    # Part of store format 2: a different one belongs in a new format.
    """CREATE TABLE streams (
        run TEXT NOT NULL, kind TEXT NOT NULL, id BIGINT NOT NULL, PRIMARY KEY (run, kind, id)) {clustered}""",
    "INSERT INTO streams SELECT run, kind, id FROM events",
    Trigger(
        "kernos_batch_full",
        f"NEW.seq % {BATCH} = 0",
        f"""INSERT INTO streams SELECT run, kind, id FROM events WHERE run = NEW.run AND seq > NEW.seq - {BATCH}
            ON CONFLICT DO NOTHING""",
    ),
    Trigger(
        "kernos_dropped",
        "TRUE",
        "DELETE FROM streams WHERE run = OLD.run AND kind = OLD.kind AND id = OLD.id",
        "AFTER DELETE ON events",
    ),
    "CREATE INDEX events_revoking ON events (run, seq) WHERE kind = 'remit.revoked'",
    "CREATE TABLE runs (run TEXT PRIMARY KEY, folded TEXT {bytewise} NOT NULL, at BIGINT NOT NULL) {clustered}",
    "INSERT INTO runs SELECT run, lower(run), max(at) FROM events GROUP BY run",
    "CREATE INDEX runs_by_time ON runs (at, run, folded)",
    "CREATE INDEX runs_by_name ON runs (folded)",
    Trigger(
        "kernos_run_begun",
        "NEW.seq = 1",
        "INSERT INTO runs VALUES (NEW.run, lower(NEW.run), NEW.at) ON CONFLICT (run) DO UPDATE SET at = excluded.at",
    ),
    Trigger(
        "kernos_run_active",
        "NEW.seq > 1",
        f"UPDATE runs SET at = NEW.at WHERE run = NEW.run AND at / {_STALE} < NEW.at / {_STALE}",
    ),
    # Gateways write in different lanes, so that they seldom wait for each other's row.
    f"""CREATE TABLE refusals (
        {_SLOT}, lane INTEGER NOT NULL, n INTEGER NOT NULL, PRIMARY KEY (ends, span, reason, lane)) {{clustered}}""",
    f"""CREATE TABLE refused_runs (
        {_SLOT}, run TEXT NOT NULL, n INTEGER NOT NULL, PRIMARY KEY (run, span, reason, ends)) {{clustered}}""",
    *(
        f"""INSERT INTO refused_runs SELECT {_end(span, "at")}, {span}, reason, run, count(*)
            FROM events WHERE kind = 'tool.refused' GROUP BY 1, 3, 4"""
        for span in SPANS
    ),
    "INSERT INTO refusals SELECT ends, span, reason, 0, sum(n) FROM refused_runs GROUP BY 1, 2, 3",
    "CREATE INDEX refused_runs_by_count ON refused_runs (ends, span, reason, n)",
    Trigger(
        "kernos_refused",
        "NEW.kind = 'tool.refused'",
        f"{_counting('refused_runs', 'run', 'NEW.run')}; {_counting('refusals', 'lane', '{lane}')}",
    ),
)


def triggers_have_work(seq: int, at: int, kind: str, previous_at: int) -> bool:
    """On SQLite a trigger costs microseconds even where its `when` is false, so they are told only of these events."""
    return seq == 1 or seq % BATCH == 0 or kind == "tool.refused" or at // _STALE != previous_at // _STALE


class Run(NamedTuple):
    run: str
    listed_at: int
    """By which the list is paged."""
    at: int
    events: int
    refused: int


Place = tuple[int, str]
"""In the list of runs: the time and id of the last one that was looked at."""

_HEAD = "FROM events WHERE run = found.run ORDER BY seq DESC LIMIT 1"
_SUMMARY = f"""SELECT run, at, coalesce((SELECT at {_HEAD}), at), coalesce((SELECT seq {_HEAD}), 0),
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
        return found[:limit], (found[limit - 1].listed_at, found[limit - 1].run)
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
        by_slot = dict(sql(f"SELECT ends, sum(n) {within} AND reason = ? GROUP BY ends", (*values, reason)))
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
    for table in ("runs", "refused_runs"):
        change.write(f"DELETE FROM {table} WHERE run = ?", run)


def prune(database: Database, before: float, now: float) -> None:
    """A run's counts by day last as long as it does. Shorter slots are shown for one day."""
    change = Change("kernos:refusals", durable=False)
    change.write(f"DELETE FROM refused_runs WHERE ends <= ? AND span < {DAY}", int(now) - DAY)
    change.write("DELETE FROM refusals WHERE ends <= ?", int(min(before, now - 7 * DAY)))
    database.commit(change)
