"""What each remit and its descendants have used, and whether it is revoked. Money is summed as decimals."""

from collections.abc import Sequence
from decimal import Context, Decimal
from typing import NamedTuple

import msgspec

from kernos.documents import to_json
from kernos.store.database import Sql, marks

exact = Context(prec=400)
"""Enough digits that no sum of JSON numbers is rounded."""

_amounts = msgspec.json.Decoder(dict[str, Decimal]).decode

Row = tuple[int, int, int, str, str]
"""revoked, calls, tokens, usd, amounts"""
UNUSED: Row = (0, 0, 0, "0", "{}")


class Totals(NamedTuple):
    revoked: bool
    calls: int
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
    revoked, calls, tokens, usd, amounts = row
    return Totals(bool(revoked), calls, tokens, Decimal(usd), _amounts(amounts))


def read(sql: Sql, rids: Sequence[str]) -> dict[str, Row]:
    """The rows of those remits that have one."""
    query = f"SELECT rid, revoked, calls, tokens, usd, amounts FROM usage WHERE rid IN ({marks(rids)})"
    return {row[0]: row[1:] for row in sql(query, rids)}


def is_revoked(sql: Sql, rids: Sequence[str]) -> bool:
    return any(row[0] for row in read(sql, rids).values())


def charge(sql: Sql, rids: Sequence[str], rows: dict[str, Row], cost: Charge) -> dict[str, Row]:
    """Add to each of `rids`, whose `rows` were read in this transaction. Returns the new rows."""
    after = {}
    for rid in rids:
        if rid not in rows:
            sql("INSERT INTO usage (rid) VALUES (?)", (rid,))
        revoked, calls, tokens, usd, amounts = rows.get(rid, UNUSED)
        if cost.usd or cost.amount:
            usd, amounts = _add_money(usd, amounts, cost)
            sql("UPDATE usage SET usd = ?, amounts = ? WHERE rid = ?", (usd, amounts, rid))
        after[rid] = (revoked, calls + cost.calls, tokens + cost.tokens, usd, amounts)
    update = f"UPDATE usage SET calls = calls + ?, tokens = tokens + ? WHERE rid IN ({marks(rids)})"
    sql(update, (cost.calls, cost.tokens, *rids))
    return after


def _add_money(usd: str, amounts: str, cost: Charge) -> tuple[str, str]:
    if cost.kind and cost.amount:
        sums = _amounts(amounts)
        sums[cost.kind] = exact.add(sums.get(cost.kind, 0), cost.amount)
        amounts = to_json(sums).decode()
    return str(exact.add(Decimal(usd), cost.usd)), amounts


def revoke(sql: Sql, rid: str) -> None:
    sql("INSERT INTO usage (rid, revoked) VALUES (?, 1) ON CONFLICT (rid) DO UPDATE SET revoked = 1", (rid,))
