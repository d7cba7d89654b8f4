"""Consumed capabilities. A row ties the event of a decision to those of its intent and its outcome."""

from typing import NamedTuple

from kernos.store.database import Sql


class Effect(NamedTuple):
    intent: int
    outcome: int | None
    result: str | None
    """JSON, kept only when a retry must get it back."""


def read(sql: Sql, decision: int) -> Effect | None:
    rows = sql("SELECT intent, outcome, result FROM effects WHERE decision = ?", (decision,))
    return Effect(*rows[0]) if rows else None


def begin(sql: Sql, decision: int, intent: int) -> None:
    sql("INSERT INTO effects (decision, intent) VALUES (?,?)", (decision, intent))


def finish(sql: Sql, decision: int, outcome: int, result: str | None) -> None:
    sql("UPDATE effects SET outcome = ?, result = ? WHERE decision = ?", (outcome, result, decision))
