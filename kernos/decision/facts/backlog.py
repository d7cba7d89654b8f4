"""Counting the calls that a series has missed: before it was declared or edited, or on a gateway without it.

They are found in the ledger, and in the other series that group calls alike. Only those have results, masked
arguments and pruned calls. No call is counted twice, and a series knows from which time it lacks none.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache
from time import time
from typing import Any

import msgspec

from kernos.api import Receipt
from kernos.config import Config
from kernos.decision.facts.series import Series
from kernos.decision.records import DecisionRecord, decode_record
from kernos.documents import to_json
from kernos.store import effects, history, ledger
from kernos.store.database import Change, Database, Moved, Sql, marks

UPKEEP = 60.0
"""Seconds between a gateway's looks at the ledger."""
_PAGE = 500
_KEPT_UP = "SELECT scanned, complete_since FROM series WHERE id = ?"
_ON_PAGE = "events.id > ? AND events.id <= ?"
_IN_LEDGER = f"""
    SELECT events.id, events.tree, events.body, CASE WHEN outcome IS NOT NULL THEN (
        SELECT reason FROM events ended WHERE ended.id = outcome) ELSE 'pending' END
    FROM events LEFT JOIN effects ON decision = events.id
    WHERE {_ON_PAGE} AND kind = 'tool.allowed' AND (outcome IS NULL OR NOT {effects.IS_VOID})
        AND NOT EXISTS (SELECT 1 FROM history WHERE event = events.id AND series = ?) AND ({{}})"""
_IN_OTHER_SERIES = """
    SELECT event, series, key, at, tool, amount, currency, tree, outcome, kept, result, size FROM history
    WHERE event > ? AND event <= ? AND series LIKE ? AND NOT EXISTS (
        SELECT 1 FROM history ours WHERE ours.event = history.event AND ours.series = ? AND ours.outcome <> ?)
    ORDER BY series LIKE ?, length(result)"""


class _Missed(msgspec.Struct):
    """What is known of one call."""

    key: str
    at: int
    tool: str
    amount: str
    currency: str
    tree: str
    outcome: str = "pending"
    args: dict[str, Any] = {}
    result: str = "{}"
    size: int | None = None
    """That of its row in a series which keeps the same fields, if there is one."""


def catch_up(database: Database, config: Config, now: float) -> None:
    for history_of in (fact.history for fact in config.facts.values() if fact.history):
        _catch_up(database, Series(history_of), now, UPKEEP + config.decision_deadline)


def complete_since(database: Database, series: Series) -> int:
    """The time from which the series has every call, in epoch seconds. 0 is for ever."""
    return int(database.read(_KEPT_UP, (series.id,))[0][1])


def _catch_up(database: Database, series: Series, now: float, settling: float) -> None:
    """An event that is younger than `settling` seconds is looked at again: one before it may yet be committed."""
    sql = database.read
    if not sql(_KEPT_UP, (series.id,)):
        _declare(database, series)
    ((scanned, since),) = sql(_KEPT_UP, (series.id,))
    ((last,),) = sql("SELECT coalesce(max(id), 0) FROM events")
    claims_of = lru_cache(256)(lambda digest: sql("SELECT claims FROM remits WHERE digest = ?", (digest,)))
    after, settled = scanned, int((time() - settling) * 1e6)
    while after < last:
        change, page = Change(series.id, durable=False), (after, after + _PAGE)
        missed, lacks_until = _missed(sql, series, page, now, claims_of)
        for event, call in sorted(missed.items()):
            _add(change, series, event, call)
        if series.settings.keep:
            _end_pending(sql, change, series, page)
        newest = sql(f"SELECT id FROM events WHERE {_ON_PAGE} AND at < ? ORDER BY id DESC LIMIT 1", (*page, settled))
        scanned, since = newest[0][0] if newest else scanned, max(since, lacks_until)
        change.write("UPDATE series SET scanned = ?, complete_since = ? WHERE id = ?", scanned, since, series.id)
        with suppress(Moved):
            database.commit(change)
            after += _PAGE
    change = Change(series.id, durable=False)
    change.write("UPDATE series SET seen_at = ? WHERE id = ?", int(time()), series.id)
    database.commit(change)


def _declare(database: Database, series: Series) -> None:
    """Calls that were pruned are gone, and the ledger has never held results."""
    pruned = next(ledger.events(database, run=ledger.SYSTEM_RUN, kinds=["store.pruned"], newest_first=True), None)
    since = pruned.at // 10**6 + 1 if pruned else 0
    if series.settings.kept_of("result") and database.read("SELECT 1 FROM effects LIMIT 1"):
        since = int(time())
    change = Change(series.id)
    change.write("INSERT INTO series VALUES (?, 0, ?, ?) ON CONFLICT DO NOTHING", series.id, since, int(time()))
    database.commit(change)


def _missed(
    sql: Sql, series: Series, page: tuple[int, int], now: float, claims_of: Callable[[str], Sequence[Any]]
) -> tuple[dict[int, _Missed], int]:
    """The page's calls that the series lacks, and the second up to which some of them cannot be known in full."""
    # Most events are of other tools, and this spares decoding them.
    tools = [f'%"call":{{"now":%,"tool":"{pattern.rstrip("*")}%' for pattern in series.settings.tools]
    allows = sql(_IN_LEDGER.format(" OR ".join(["events.body LIKE ?"] * len(tools))), (*page, series.id, *tools))
    # These are read last, so that they have the result of any call which the ledger says has ended.
    missed, lacks_until = _in_other_series(sql, series, page), 0
    for event, tree, body, outcome in allows:
        with suppress(msgspec.DecodeError):
            record = decode_record(body)
            if not record.capability or not series.counts(record.call.tool, (record.call.now + 1) * 10**6, now):
                continue
            if not _take_record(missed, series, event, tree, record, claims_of(record.remit)):
                lacks_until = max(lacks_until, record.call.now + 1)
            if (call := missed.get(event)) and call.outcome == "pending":
                call.outcome = outcome
    return {event: call for event, call in missed.items() if series.counts(call.tool, call.at, now)}, lacks_until


def _in_other_series(sql: Sql, series: Series, page: tuple[int, int], or_pending: bool = False) -> dict[int, _Missed]:
    """The calls that this series lacks. Where several have a result, one that keeps the same fields is believed."""
    found: dict[int, _Missed] = {}
    alike = series.grouping + series.keeping
    rows = sql(_IN_OTHER_SERIES, (*page, f"{series.grouping}%", series.id, "pending" * or_pending, f"{alike}%"))
    for event, other, key, *fields, outcome, kept, result, size in rows:
        call = found.setdefault(event, _Missed(series.id + key.removeprefix(other), *fields))
        call.args |= msgspec.json.decode(kept).get("args", {})
        if outcome != "pending":
            call.outcome = outcome
        if value := msgspec.json.decode(result):
            call.result = series.of_result(to_json(value["result"]))
        if other.startswith(alike):
            call.size = max(size, call.size or 0)
    return found


def _take_record(
    missed: dict[int, _Missed], series: Series, event: int, tree: str, record: DecisionRecord, claims: Sequence[Any]
) -> bool:
    """Add what an allow's event says. Returns whether its group and the arguments to keep are then known."""
    call, masked = record.call, {part.removeprefix("args.") for part in record.masked if part.startswith("args.")}
    if event not in missed:
        if not claims or any({"*", path[0]} & masked for path in series.same):
            return False
        if not (key := series.key(call.args, msgspec.json.decode(claims[0][0]), tree)):
            return True
        # The record has whole seconds. The id keeps the calls of one second in order.
        at = call.now * 10**6 + event % 10**6
        missed[event] = _Missed(key, at, call.tool, repr(call.amount or 0), call.currency or "", tree)
    known = missed[event]
    known.tree = tree
    known.args |= {name: value for name, value in call.args.items() if name not in masked}
    is_masked = any(masked and (not path or {"*", path[0]} & masked) for path in series.settings.kept_of("args"))
    return known.size is not None or not is_masked


def _add(change: Change, series: Series, event: int, call: _Missed) -> None:
    change.locks.append(call.tree)
    change.unless(f"SELECT 1 FROM effects WHERE decision = ? AND {effects.IS_VOID}", event)
    change.unless("SELECT 1 FROM history WHERE event = ? AND series = ?", event, series.id)
    entry = series.entry(call.key, call.tool, call.args, call.tree)
    history.add(change, entry, ("?", [event]), call.at, call.amount, call.currency)
    history.carry_forward(change, call.key, call.at, call.amount)
    _finish(change, series, event, call)


def _finish(change: Change, series: Series, event: int, call: _Missed) -> None:
    if call.outcome != "pending":
        history.finish(change, series.id, event, call.outcome, call.result)
    # What was too large to keep still is.
    if (call.size or 0) > history.MAX_BYTES:
        change.write("UPDATE history SET size = ? WHERE event = ? AND series = ?", call.size, event, series.id)


def _end_pending(sql: Sql, change: Change, series: Series, page: tuple[int, int]) -> None:
    """A receipt reaches only the series that its gateway had when the effect began."""
    ended = {}
    for (body,) in sql(f"SELECT body FROM events WHERE {_ON_PAGE} AND kind = '{effects.COMPLETED}'", page):
        with suppress(msgspec.DecodeError):
            receipt = msgspec.json.decode(body, type=Receipt)
            ended[ledger.id_in(receipt.decision_id)] = receipt.status
    pending = f"SELECT event FROM history WHERE event IN ({marks(len(ended))}) AND series = ? AND outcome = 'pending'"
    for (event,) in sql(pending, (*ended, series.id)) if ended else ():
        # Its own row is among them, unless that has been finished or dropped meanwhile.
        if call := _in_other_series(sql, series, (event - 1, event), or_pending=True).get(event):
            call.outcome = ended[event]
            _finish(change, series, event, call)
