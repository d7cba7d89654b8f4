"""Capabilities that are used up. A row ties the event of a decision to those of its intent and its outcome."""

from typing import NamedTuple

from kernos.store.database import Change, Sql
from kernos.store.ledger import LATEST

INTENDED, COMPLETED, VOIDED = "effect.intended", "effect.completed", "capability.voided"
IS_VOID = "intent = outcome"
"""A capability that was withdrawn has one event for both."""
_NOT_UNDERWAY = "SELECT 1 WHERE NOT EXISTS (SELECT 1 FROM effects WHERE decision = ? AND outcome IS NULL)"


class EffectRow(NamedTuple):
    intent: int
    outcome: int | None
    result: str | None
    """JSON, kept only when a retry must get it back."""

    @property
    def voided(self) -> bool:
        return self.intent == self.outcome


def read(sql: Sql, decision: int) -> EffectRow | None:
    rows = sql("SELECT intent, outcome, result FROM effects WHERE decision = ?", (decision,))
    return EffectRow(*rows[0]) if rows else None


def begin(change: Change, decision: int, run: str, kind: str = INTENDED) -> None:
    """Use the capability up, unless it is already, with the change's event of this kind."""
    change.unless("SELECT 1 FROM effects WHERE decision = ?", decision)
    change.write(f"INSERT INTO effects (decision, intent) VALUES (?, {LATEST})", decision, run, kind)


def void(change: Change, decision: int, run: str, consumed: bool) -> None:
    if consumed:
        change.unless(_NOT_UNDERWAY, decision)
        change.write(f"UPDATE effects SET intent = {LATEST} WHERE decision = ?", run, VOIDED, decision)
    else:
        begin(change, decision, run, VOIDED)
    change.write("UPDATE effects SET outcome = intent WHERE decision = ?", decision)


def finish(change: Change, decision: int, run: str, result: str | None) -> None:
    """Unless the capability is not consumed, or has an outcome."""
    change.unless(_NOT_UNDERWAY, decision)
    change.write(
        f"UPDATE effects SET outcome = {LATEST}, result = ? WHERE decision = ?", run, COMPLETED, result, decision
    )
