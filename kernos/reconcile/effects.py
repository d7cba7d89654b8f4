"""Which capabilities of one run are used up."""

from collections.abc import Iterator

from kernos.store import ledger
from kernos.store.database import Readable
from kernos.store.effects import COMPLETED, INTENDED, VOIDED
from kernos.store.ledger import Event

_ROWS = "SELECT decision, intent, outcome FROM effects JOIN events ON events.id = decision WHERE run = ?"


class Effects:
    def __init__(self, store: Readable, run: str, pruned_at: float) -> None:
        self._store, self._run, self._pruned_at = store, run, pruned_at
        self._expected: dict[int, tuple[int, int | None]] = {}

    def see(self, event: Event) -> None:
        if event.kind in (INTENDED, COMPLETED, VOIDED):
            decision = ledger.id_in(event.details()["decision_id"])
            intent = self._expected.get(decision, (0,))[0] if event.kind == COMPLETED else event.id
            self._expected[decision] = (intent, None if event.kind == INTENDED else event.id)

    def faults(self) -> Iterator[str]:
        stored = {decision: tuple(events) for decision, *events in self._store.read(_ROWS, (self._run,))}
        for decision in sorted(stored.keys() | self._expected.keys()):
            if stored.get(decision) != self._expected.get(decision):
                allowed = ledger.by_id(self._store.read, decision)
                if allowed and allowed.at > self._pruned_at * 1e6:
                    how = "edited" if decision in stored else "removed"
                    yield f"decision {allowed.name}: the record that its capability is used up was {how}"
