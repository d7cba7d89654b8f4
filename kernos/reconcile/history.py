"""The rows of the declared histories: each allowed call that a fact can still read has one, and the sums add up."""

from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal

from kernos.config import Config
from kernos.decision.facts.series import Series
from kernos.decision.records import Allow
from kernos.reconcile.damage import DAMAGE
from kernos.remit.claims import Claims
from kernos.remit.token import rego_claims
from kernos.store.counters import exact
from kernos.store.database import Readable

_LIVE_ROWS = """
    SELECT key, at, event, n, total, amount FROM history
    WHERE (key, at, event) > (?, ?, ?) AND (until IS NULL OR until > ?) ORDER BY 1, 2, 3 LIMIT 500"""


class Histories:
    def __init__(self, store: Readable, config: Config, now: float) -> None:
        self._store, self._now = store, now
        rows = store.read("SELECT id, scanned, complete_since FROM series", ())
        kept_up = {id: (scanned, complete_since) for id, scanned, complete_since in rows}
        declared = ((name, Series(fact.history)) for name, fact in config.facts.items() if fact.history)
        self._series = [(name, series, *kept_up[series.id]) for name, series in declared if series.id in kept_up]
        self._faults: dict[int, str] = {}

    def allowed(self, allow: Allow, claims: Claims) -> None:
        """A row that is missing past `scanned` is no fault: the gateways have yet to look, and will then add it."""
        call = allow.record.call
        for name, series, scanned, complete_since in self._series:
            if not series.counts(call.tool, call.now * 10**6, self._now):
                continue
            key = series.key(call.args, rego_claims(claims), allow.rids[0])
            rows = self._store.read(
                "SELECT key, amount FROM history WHERE event = ? AND series = ?", (allow.id, series.id)
            )
            if not rows and key and allow.id <= scanned and call.now >= complete_since:
                self._faults[allow.id] = f"decision {allow.name}: it was removed from the history {name}"
            for stored, amount in rows:
                if amount != repr(call.amount or 0) or (stored != key and not allow.record.masked):
                    self._faults[allow.id] = f"decision {allow.name}: its row in the history {name} was edited"

    def voided(self, allow: Allow) -> None:
        self._faults.pop(allow.id, None)

    def faults(self, whole: bool) -> Iterator[str]:
        yield from self._faults.values()
        last = ("", 0, 0, 0, "", "")
        while whole and (rows := self._store.read(_LIVE_ROWS, (*last[:3], int(self._now * 1e6)))):
            for row in rows:
                if row[0] == last[0] and not _follows(*last[3:5], *row[3:]):
                    yield f"the sums of a history were edited, at the call of event id {row[2]}"
                last = row


def _follows(count: int, total: str, next_count: int, next_total: str, amount: str) -> bool:
    with suppress(*DAMAGE):
        return next_count == count + 1 and Decimal(next_total) == exact.add(Decimal(total), Decimal(amount))
    return False
