"""The decision last given under each idempotency key."""

from typing import NamedTuple

from kernos.store.database import Sql


class Earlier(NamedTuple):
    call: str
    nonce: str
    """With the remit's token, and only with it, this gives the capability again."""
    decision: str


def read(sql: Sql, key: str) -> Earlier | None:
    rows = sql("SELECT call, nonce, decision FROM retries WHERE key = ?", (key,))
    return Earlier(*rows[0]) if rows else None


def write(sql: Sql, key: str, run: str, earlier: Earlier) -> None:
    replace = "ON CONFLICT (key) DO UPDATE SET nonce = excluded.nonce, decision = excluded.decision"
    sql(f"INSERT INTO retries VALUES (?,?,?,?,?) {replace}", (key, run, *earlier))
