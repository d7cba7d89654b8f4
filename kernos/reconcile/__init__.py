"""Checking the working tables against the events, for edits that would let more through than the events account for.

All is read from one snapshot. Each run's events are replayed, and each module here holds one table to them.
"""

from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from time import time

from kernos.config import Config
from kernos.decision.records import Allow, decision_in
from kernos.reconcile import system
from kernos.reconcile.approvals import Approvals
from kernos.reconcile.damage import DAMAGE
from kernos.reconcile.effects import Effects
from kernos.reconcile.history import Histories
from kernos.reconcile.usage import Usage
from kernos.remit.claims import Claims
from kernos.store import audit, effects, ledger, remits
from kernos.store.database import Database, Readable
from kernos.store.ledger import CAPPED_RUNS, SYSTEM_RUN, Event

_BEGAN_BY = "SELECT 1 FROM events WHERE run = ? AND seq = 1 AND at <= ?"


def faults(database: Database, config: Config, run: str | None = None) -> Iterator[str]:
    with database.snapshot() as store:
        replay = _Replay(store, config)
        with_requests = [] if run else store.read("SELECT DISTINCT run FROM approvals", ())
        for name in [run] if run else sorted({*ledger.runs(store), *(name for (name,) in with_requests)}):
            yield from replay.faults(name)
        yield from replay.usage.faults()
        yield from replay.histories.faults(whole=not run)
        if not run or run == SYSTEM_RUN:
            yield from system.faults(store)


class _Replay:
    def __init__(self, store: Readable, config: Config) -> None:
        self._store, self.usage, self.histories = store, Usage(store), Histories(store, config, time())
        self._claims: Callable[[str], Claims | None] = lru_cache(256)(partial(remits.by_digest, store.read))
        self._pruned_at = {run: claim.at for claim in audit.prunings(store) for run in claim.heads}

    def faults(self, run: str) -> Iterator[str]:
        """What a run held when it was claimed for pruning may be half gone, and so says nothing."""
        pruned_at = self._pruned_at.get(run, 0)
        if pruned_at and not self._store.read(_BEGAN_BY, (run, int(pruned_at * 1e6))):
            pruned_at = 0
        requests, uses = Approvals(self._store, run, pruned_at), Effects(self._store, run, pruned_at)
        for event in () if run in CAPPED_RUNS else ledger.events(self._store, run=run):
            try:
                if event.kind == "remit.revoked":
                    self.usage.revoked(event.details()["rid"])
                elif event.at > pruned_at * 1e6:
                    self._replay(event, requests)
                    uses.see(event)
            except DAMAGE:
                yield f"run {run}: event {event.seq}, or the claims or decision that it names, cannot be read"
        yield from uses.faults()
        yield from requests.faults()

    def _replay(self, event: Event, requests: Approvals) -> None:
        record = decision_in(event)
        requests.see(event, record)
        if record and record.capability:
            allow, claims = self._allow(event)
            self.usage.allowed(allow)
            self.histories.allowed(allow, claims)
        elif event.kind == effects.VOIDED:
            allow, _ = self._allow(ledger.by_name(self._store.read, event.details()["decision_id"]))
            self.usage.voided(allow)
            self.histories.voided(allow)
            requests.voided(allow)
        elif event.kind == "usage.charged":
            self.usage.reported(event.body)

    def _allow(self, event: Event | None) -> tuple[Allow, Claims]:
        if event and (record := decision_in(event)) and record.capability and (claims := self._claims(record.remit)):
            return Allow.of(event, record, claims), claims
        raise LookupError
