"""What each remit and its descendants have used, and whether it is revoked. Money is summed as decimals."""

from collections.abc import Mapping, Sequence
from decimal import Context, Decimal
from functools import cache
from typing import NamedTuple

import msgspec

from kernos.documents import to_json
from kernos.store.database import Sql, marks

exact = Context(prec=400)
"""Enough digits that no sum of JSON numbers is rounded."""

_amounts = msgspec.json.Decoder(dict[str, Decimal]).decode

Row = tuple[int, int, int, str, str]
"""calls, revoked, tokens, usd, amounts"""
UNUSED: Row = (0, 0, 0, "0", "{}")


class Totals(NamedTuple):
    calls: int
    revoked: bool
    tokens: int
    usd: Decimal
    amounts: dict[str, Decimal]


class Charge(NamedTuple):
    calls: int = 0
    tokens: int = 0
    usd: Decimal = Decimal(0)
    kind: str | None = None
    amount: Decimal | None = None


def totals(row: Row) -> Totals:
    calls, revoked, tokens, usd, amounts = row
    return Totals(calls, bool(revoked), tokens, Decimal(usd), _amounts(amounts))


@cache
def _statements(count: int) -> tuple[str, str]:
    among = f"WHERE rid IN ({marks(range(count))})"
    return (
        f"SELECT rid, calls, revoked, tokens, usd, amounts FROM usage {among}",
        f"UPDATE usage SET calls = calls + ?, tokens = tokens + ? {among}",
    )


def read(sql: Sql, rids: Sequence[str]) -> dict[str, Row]:
    """The rows of those remits that have one."""
    return {row[0]: row[1:] for row in sql(_statements(len(rids))[0], rids)}


def any_revoked(rows: Mapping[str, Row]) -> bool:
    return any(row[1] for row in rows.values())


def is_revoked(sql: Sql, rids: Sequence[str]) -> bool:
    return any_revoked(read(sql, rids))


def charge(sql: Sql, rids: Sequence[str], rows: dict[str, Row], cost: Charge) -> dict[str, Row]:
    """Add to each of `rids`, whose `rows` were read in this transaction. Returns the new rows."""
    more_calls, more_tokens, more_usd, _, amount = cost
    after = {}
    for rid in rids:
        if rid not in rows:
            sql("INSERT INTO usage (rid) VALUES (?)", (rid,))
        calls, revoked, tokens, usd, amounts = rows.get(rid, UNUSED)
        if more_usd or amount:
            usd, amounts = _add_money(usd, amounts, cost)
            sql("UPDATE usage SET usd = ?, amounts = ? WHERE rid = ?", (usd, amounts, rid))
        after[rid] = (calls + more_calls, revoked, tokens + more_tokens, usd, amounts)
    sql(_statements(len(rids))[1], (more_calls, more_tokens, *rids))
    return after


def _add_money(usd: str, amounts: str, cost: Charge) -> tuple[str, str]:
    if cost.kind and cost.amount:
        sums = _amounts(amounts)
        sums[cost.kind] = exact.add(sums.get(cost.kind, 0), cost.amount)
        amounts = to_json(sums).decode()
    return str(exact.add(Decimal(usd), cost.usd)), amounts


def revoke(sql: Sql, rid: str) -> None:
    sql("INSERT INTO usage (rid, revoked) VALUES (?, 1) ON CONFLICT (rid) DO UPDATE SET revoked = 1", (rid,))
