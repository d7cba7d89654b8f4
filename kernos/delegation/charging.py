"""Reports of a remit's model usage, and what it has used in all.

A report is never negative or rounded. It is added to the remit and its ancestors in one commit, and once for each key.
"""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from decimal import Decimal
from math import inf
from typing import Any

from kernos.api import Usage
from kernos.decision.limits import ceilings
from kernos.documents import whole
from kernos.errors import Refused
from kernos.remit.claims import Claims
from kernos.remit.token import Remit
from kernos.request import check_id
from kernos.store import counters, notes, quota, remits
from kernos.store.counters import Number
from kernos.store.database import Change, Database, Moved, Sql
from kernos.store.ledger import run_of

MAX_CHARGE = 10**12


def charge(
    database: Database, remit: Remit, tokens: object, usd: object, trusted: bool, key: str | None = None
) -> Usage:
    """What has been spent is recorded even past a ceiling or an expiry. It is the next call that is refused.

    A report that is not `trusted` needs a remit that is not revoked, and passes up no more than each ceiling has left.
    """
    if type(tokens) is not int or not 0 <= tokens < MAX_CHARGE:
        raise Refused("request_invalid", "tokens must be a whole number, zero or more and under 10^12")
    spent: dict[str, Number] = {"tokens": tokens, "usd": _money(usd)}
    if key is not None:
        check_id("idempotency_key", key)
    claims, rids = remit.document, remit.rids
    limits = {} if trusted else {(rid, name): most for rid, name, most in ceilings(claims) if rid != rids[0]}
    while True:
        seen, change, passed = counters.read(database.read, rids, remit.issued_at), Change(*rids), dict(spent)
        if not trusted and counters.any_revoked(seen):
            why = counters.fence_detail(seen) or "the remit, or one that it was derived from, was revoked"
            raise Refused("remit_revoked", why)
        run = run_of(remit, claims.get("run"))
        if key is not None and not notes.claim_charge(database, change, remit, run, key, spent):
            return usage_of(database.read, rids[-1], remit)
        within = []
        for rid in reversed(rids):
            counters.add(change, [rid], passed)
            for name, more in passed.items():
                if more and (most := limits.get((rid, name))) is not None:
                    room = counters.exact.subtract(most, counters.value(seen, rid, name))
                    passed[name] = min(Decimal(more), max(Decimal(0), room))
                    within += [(rid, name, most, passed[name])] if passed[name] else []
        event = (run, "usage.charged", {"rid": rids[-1], **spent}, "", rids[0])
        if trusted:
            change.append(*event)
        else:
            counters.require_room(change, rids, within)
            if key is not None:
                quota.take(change, seen, rids[0], quota.REPORTS, quota.OVERHEAD)
            quota.append(change, seen, *event, quota.REPORTS)
        remits.remember(change, remit)
        with suppress(Moved):
            database.commit(change)
            # Not read again: an error now would invite the caller to report the same cost twice.
            for name, more in spent.items():
                seen[rids[-1], name] = str(counters.exact.add(counters.value(seen, rids[-1], name), more))
            return _usage(rids[-1], remit.claims, seen)


def _money(usd: object) -> Decimal:
    text = str(usd) if isinstance(usd, int | float | Decimal | str) else ""
    if not re.fullmatch(r"[0-9]{1,12}(\.[0-9]{1,100})?([eE][-+]?[0-9]{1,2})?", text) or Decimal(text) >= MAX_CHARGE:
        raise Refused("request_invalid", "usd must be a finite number, zero or more and under 10^12")
    return Decimal(text)


def usage_of(sql: Sql, rid: str, remit: Remit | None = None) -> Usage:
    claims = remit.claims if remit else remits.by_rid(sql, rid)
    rids, issued_at = ([link.rid for link in claims.lineage()], claims.iat or 0) if claims else ([rid], inf)
    seen = counters.read(sql, rids, issued_at)
    if claims is None and not seen:
        raise Refused("request_invalid", "the store has never seen a remit with this rid")
    return _usage(rid, claims, seen)


def _usage(rid: str, claims: Claims | None, seen: counters.Counters) -> Usage:
    calls, tokens, usd, digested = (
        counters.value(seen, rid, name) for name in ("calls", "tokens", "usd", quota.DIGESTED)
    )
    return Usage(
        rid=rid,
        revoked=counters.any_revoked(seen),
        calls=int(calls),
        tokens=int(tokens),
        usd=Decimal(usd),
        amounts=dict(_sums(counters.amounts(seen, rid))),
        limits=_counted_limits(claims, seen) if claims else [],
        spend=claims.spend.model_dump(exclude_none=True) if claims and claims.spend else {},
        digested=int(digested),
    )


def _counted_limits(claims: Claims, seen: counters.Counters) -> list[dict[str, Any]]:
    return [
        {
            "tools": limit.tools,
            "name": name,
            "ceiling": whole(most),
            "used": whole(
                float(counters.value(seen, limit.set_by or claims.rid, counters.limit_name(limit.tools, name)))
            ),
        }
        for limit in claims.limits or ()
        for name in ("calls", "total")
        if (most := getattr(limit, name)) is not None
    ]


def _sums(paid: Mapping[str, Mapping[str, Decimal]]) -> Iterator[tuple[str, Decimal]]:
    for kind, by_currency in paid.items():
        if (total := counters.total(by_currency)) is not None:
            yield kind, total
        else:
            yield from ((f"{kind} {currency}".rstrip(), part) for currency, part in by_currency.items())
