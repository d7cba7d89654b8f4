"""Counting the calls that a series has missed: those before it was declared, or on a gateway without it."""

from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from time import time
from typing import Any

import msgspec

from kernos.config import Config
from kernos.decision.facts.series import Series
from kernos.decision.records import DecisionRecord, decode_record
from kernos.documents import to_json
from kernos.store import effects, history, ledger
from kernos.store.database import Change, Database, Moved

_PAGE = 500
_MISSING = f"""
    SELECT events.id, events.tree, events.body, CASE WHEN outcome IS NOT NULL THEN (
        SELECT reason FROM events ended WHERE ended.id = outcome) ELSE 'pending' END
    FROM events LEFT JOIN effects ON decision = events.id
    WHERE events.id > ? AND events.id <= ? AND kind = 'tool.allowed' AND (outcome IS NULL OR NOT {effects.IS_VOID})
        AND NOT EXISTS (SELECT 1 FROM history WHERE event = events.id AND series = ?) AND ({{}}) ORDER BY 1"""
_OF_ANOTHER = f"""
    SELECT key, history.at, event, tool, amount, currency, outcome, kept, result, size,
        coalesce(events.tree, history.tree)
    FROM history LEFT JOIN events ON events.id = event
    WHERE (key, history.at, event) > (?, ?, ?) AND series = ? AND (events.id IS NULL OR ? = 1)
        AND NOT EXISTS (SELECT 1 FROM history ours WHERE ours.event = history.event AND ours.series = ?)
    ORDER BY 1, 2, 3 LIMIT {_PAGE}"""
UPKEEP = 60.0
"""Seconds between a gateway's looks at the ledger."""
_KEPT_UP = "SELECT scanned, complete_since FROM series WHERE id = ?"


def catch_up(database: Database, config: Config, now: float) -> None:
    for history_of in (fact.history for fact in config.facts.values() if fact.history):
        _catch_up(database, Series(history_of), now, UPKEEP + config.decision_deadline)


def _catch_up(database: Database, series: Series, now: float, settling: float) -> None:
    """An event that is younger than `settling` seconds is looked at again: one before it may yet be committed."""
    if not database.read(_KEPT_UP, (series.id,)):
        for (other,) in database.read(
            "SELECT id FROM series WHERE id LIKE ? ORDER BY seen_at", (f"{series.grouping}%",)
        ):
            _take_over(database, series, other, now)
        _declare(database, series)
    ((scanned, complete_since),) = database.read(_KEPT_UP, (series.id,))
    ((last,),) = database.read("SELECT coalesce(max(id), 0) FROM events")
    claims_of = lru_cache(256)(lambda digest: database.read("SELECT claims FROM remits WHERE digest = ?", (digest,)))
    # Most events are of other tools, and this spares decoding them.
    starts = [f'"call":{{"now":%,"tool":"{pattern.rstrip("*")}' for pattern in series.settings.tools]
    query = _MISSING.format(" OR ".join(["events.body LIKE ?"] * len(starts)))
    after, settled = scanned, int((time() - settling) * 1e6)
    while after < last:
        change = Change(series.id, durable=False)
        for id, tree, body, outcome in database.read(
            query, (after, after + _PAGE, series.id, *(f"%{s}%" for s in starts))
        ):
            with suppress(msgspec.DecodeError):
                record = decode_record(body)
                is_counted = record.capability and series.settings.counts(record.call.tool)
                is_counted = is_counted and (record.call.now + 1) * 10**6 > series.starts(now)
                if is_counted and not _add(change, series, id, tree, record, claims_of(record.remit), outcome):
                    complete_since = max(complete_since, record.call.now + 1)
        newest = "SELECT id FROM events WHERE id > ? AND id <= ? AND at < ? ORDER BY id DESC LIMIT 1"
        scanned = next((id for (id,) in database.read(newest, (after, after + _PAGE, settled))), scanned)
        change.write(
            "UPDATE series SET scanned = ?, complete_since = ? WHERE id = ?", scanned, complete_since, series.id
        )
        with suppress(Moved):
            database.commit(change)
            after += _PAGE
    change = Change(series.id, durable=False)
    change.write("UPDATE series SET seen_at = ? WHERE id = ?", int(time()), series.id)
    database.commit(change)


def _take_over(database: Database, series: Series, other: str, now: float) -> None:
    """The calls of a series that groups them alike, as this one did before an edit. The ledger may have lost them."""
    keeps_alike, after = other.startswith(series.grouping + series.keeping), (other, 0, 0)
    while rows := database.read(_OF_ANOTHER, (*after, other, int(keeps_alike), series.id)):
        change = Change(series.id, durable=False)
        for key, at, event, tool, amount, currency, outcome, kept, result, size, tree in rows:
            if series.settings.counts(tool) and at > series.starts(now):
                args, results = msgspec.json.decode(kept).get("args", {}), msgspec.json.decode(result)
                entry = series.entry(series.id + key.removeprefix(other), tool, args, tree)
                _add_late(change, entry, event, at, amount, currency, outcome)
                if results:
                    history.finish(change, series.id, event, outcome, series.of_result(to_json(results["result"])))
                if keeps_alike:
                    # What was too large to keep still is.
                    change.write("UPDATE history SET size = ? WHERE event = ? AND series = ?", size, event, series.id)
        with suppress(Moved):
            database.commit(change)
            after = tuple(rows[-1][:3])


def _declare(database: Database, series: Series) -> None:
    """Calls that were pruned are gone, and the ledger has never held results."""
    pruned = next(ledger.events(database, run=ledger.SYSTEM_RUN, kinds=["store.pruned"], newest_first=True), None)
    since = pruned.at // 10**6 + 1 if pruned else 0
    if series.settings.kept_of("result") and database.read("SELECT 1 FROM effects LIMIT 1"):
        since = int(time())
    change = Change(series.id)
    change.write("INSERT INTO series VALUES (?, 0, ?, ?) ON CONFLICT DO NOTHING", series.id, since, int(time()))
    database.commit(change)


def _add(
    change: Change, series: Series, id: int, tree: str, record: DecisionRecord, claims: Sequence[Any], outcome: str
) -> bool:
    """Returns whether the record told all that the series needs."""
    call, masked = record.call, {part.removeprefix("args.") for part in record.masked if part.startswith("args.")}
    if not claims or any("*" in masked or name.partition(".")[0] in masked for name in series.settings.same):
        return False
    if key := series.key(call.args, msgspec.json.decode(claims[0][0]), tree):
        entry = series.entry(key, call.tool, {name: call.args[name] for name in call.args.keys() - masked}, tree)
        change.locks.append(tree)
        change.unless(f"SELECT 1 FROM effects WHERE decision = ? AND {effects.IS_VOID}", id)
        # The record has whole seconds. The id keeps the calls of one second in order.
        at = call.now * 10**6 + id % 10**6
        _add_late(change, entry, id, at, repr(call.amount or 0), call.currency or "", outcome)
    return not any(masked and (not path or {"*", path[0]} & masked) for path in series.settings.kept_of("args"))


def _add_late(
    change: Change, entry: history.Entry, event: int, at: int, amount: str, currency: str, outcome: str
) -> None:
    change.unless("SELECT 1 FROM history WHERE event = ? AND series = ?", event, entry.series)
    history.add(change, entry, ("?", [event]), at, amount, currency, outcome)
    history.carry_forward(change, entry.key, at, amount)


def complete_since(database: Database, series: Series) -> int:
    """The time from which the series has every call, in epoch seconds. 0 is for ever."""
    return int(database.read(_KEPT_UP, (series.id,))[0][1])
