"""Counting the ledger's calls that a series has missed: those before it was declared, or on a gateway without it."""

from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from time import time
from typing import Any

import msgspec

from kernos.decision.facts.series import Series
from kernos.decision.records import DecisionRecord, decode_record
from kernos.store import effects, history, ledger
from kernos.store.database import Change, Database, Moved

_PAGE = 500
_MISSING = f"""
    SELECT events.id, events.tree, events.body, CASE WHEN outcome IS NOT NULL THEN (
        SELECT reason FROM events ended WHERE ended.id = outcome) ELSE 'pending' END
    FROM events LEFT JOIN effects ON decision = events.id
    WHERE events.id > ? AND events.id <= ? AND kind = 'tool.allowed' AND (outcome IS NULL OR NOT {effects.IS_VOID})
        AND NOT EXISTS (SELECT 1 FROM history WHERE event = events.id AND series = ?) AND ({{}}) ORDER BY 1"""
_KEPT_UP = "SELECT scanned, complete_since FROM series WHERE id = ?"


def catch_up(database: Database, series: Series, now: float, settling: float) -> None:
    """An event that is younger than `settling` seconds is looked at again: one before it may yet be committed."""
    if not database.read(_KEPT_UP, (series.id,)):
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
        change.unless("SELECT 1 FROM history WHERE event = ? AND series = ?", id, series.id)
        change.unless(f"SELECT 1 FROM effects WHERE decision = ? AND {effects.IS_VOID}", id)
        # The record has whole seconds. The id keeps the calls of one second in order.
        at = call.now * 10**6 + id % 10**6
        history.add(change, entry, ("?", [id]), at, repr(call.amount or 0), call.currency or "", outcome)
    return not any(masked and (not path or {"*", path[0]} & masked) for path in series.settings.kept_of("args"))


def complete_since(database: Database, series: Series) -> int:
    """The time from which the series has every call, in epoch seconds. 0 is for ever."""
    return int(database.read(_KEPT_UP, (series.id,))[0][1])
