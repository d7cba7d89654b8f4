"""Issuing, deriving and revoking remits, and charging them."""

import re
from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Any

import msgspec

from kernos.core.approving import os_user
from kernos.core.trial import run_of
from kernos.documents import to_json
from kernos.engine.interface import Engine
from kernos.errors import Refused
from kernos.masking import mask_text
from kernos.policy.input import NarrowingInput
from kernos.remit.claims import ID_PATTERN
from kernos.remit.drafting import draft_child, draft_root
from kernos.remit.keys import PrivateKey
from kernos.remit.token import Remit, sign
from kernos.store import approvals, ledger, remits, usage
from kernos.store.database import Database, Sql
from kernos.store.usage import UNUSED, Charge

MAX_CHARGE = 10**12


class Usage(msgspec.Struct):
    """What a remit and all its descendants have used."""

    rid: str
    revoked: bool
    """Itself, or through an ancestor."""
    calls: int
    tokens: int
    usd: Decimal
    amounts: dict[str, Decimal]
    spend: dict[str, Any]
    """Its ceilings, if the store has seen the remit."""


def issue(database: Database, key: PrivateKey, asked: Mapping[str, Any], now: int, via: str | None) -> str:
    token, remit = sign(draft_root(asked, key.key_id, now), key)
    if (remit.claims.run or "").startswith(ledger.RESERVED):
        raise Refused("request_invalid", f"a run's id cannot start with {ledger.RESERVED}")
    database.write(lambda sql: _announce(sql, "remit.issued", remit, via or os_user()), (run_of(remit),))
    return token


def derive(
    database: Database, engine: Engine, key: PrivateKey, parent: Remit, asked: Mapping[str, Any], now: int
) -> str:
    token, child = sign(draft_child(parent.claims, asked, key.key_id, now), key)
    run, tree = child.claims.run, parent.rids[0]

    def commit(sql: Sql) -> Refused | None:
        taken = run is not None and run != parent.claims.run and ledger.used_by_another_tree(sql, run, tree)
        revoked = usage.is_revoked(sql, parent.rids)
        facts = NarrowingInput(now=now, parent=parent.document, child=child.document, revoked=revoked, run_taken=taken)
        answer = engine.ask("narrowing", to_json(facts))
        remits.remember(sql, parent)
        if answer.verdict == "allow":
            _announce(sql, "remit.derived", child, None)
            return None
        body = {"rid": parent.claims.rid, "detail": mask_text(answer.detail), "field": answer.field}
        ledger.append(sql, run_of(parent), "remit.refused", body, answer.reason, tree)
        return Refused(answer.reason, answer.detail, answer.field)

    if refusal := database.write(commit, (*parent.rids, run_of(parent), run_of(child))):
        raise refusal
    return token


def _announce(sql: Sql, kind: str, remit: Remit, via: str | None) -> None:
    remits.remember(sql, remit)
    body = {"rid": remit.claims.rid, "parent": remit.claims.parent, "remit": remit.digest, "via": via}
    ledger.append(sql, run_of(remit), kind, body, tree=remit.rids[0])


def identify(text: object, verify: Callable[[str], Remit]) -> tuple[str, Remit | None]:
    """Read a token or a rid."""
    if isinstance(text, str) and "krt1." in text:
        remit = verify(text)
        return remit.claims.rid, remit
    if not isinstance(text, str) or not re.fullmatch(ID_PATTERN, text) or not text.isprintable():
        raise Refused("request_invalid", "expected a remit's token or its rid")
    if text.startswith(("kcap1.", "kusr1.")):
        raise Refused("request_invalid", "this is a capability or a person's token; give a remit's token or its rid")
    return text, None


def revoke(database: Database, rid: str, remit: Remit | None, reason: str, via: str | None, now: float) -> bool:
    """Returns whether the store knows the remit. One that it does not know may have been issued elsewhere."""
    claims = remit.claims if remit else remits.by_rid(database.read, rid)
    tree = claims.lineage()[0].rid if claims else ""
    run = (claims.run or tree) if claims else ledger.SYSTEM_RUN
    body = {"rid": rid, "detail": mask_text(str(reason or "")), "via": via or os_user()}

    def commit(sql: Sql) -> bool:
        known = claims is not None or bool(usage.read(sql, (rid,)))
        if remit:
            remits.remember(sql, remit)
        usage.revoke(sql, rid)
        for request in approvals.unfinished(sql, now):
            if rid in request.rids:
                request.state = "revoked"
                approvals.update(sql, request)
        ledger.append(sql, run, "remit.revoked", body, tree=tree)
        return known

    return database.write(commit, (rid, run))


def charge(database: Database, remit: Remit, tokens: object, usd: object) -> Usage:
    """What has been spent is recorded even past a ceiling or an expiry. It is the next call that is refused."""
    if type(tokens) is not int or not 0 <= tokens < MAX_CHARGE:
        raise Refused("request_invalid", "tokens must be a whole number, zero or more and under 10^12")
    cost = Charge(tokens=tokens, usd=_money(usd))
    run, body = run_of(remit), {"rid": remit.claims.rid, "tokens": cost.tokens, "usd": cost.usd}

    def commit(sql: Sql) -> Usage:
        remits.remember(sql, remit)
        usage.charge(sql, remit.rids, usage.read(sql, remit.rids), cost)
        ledger.append(sql, run, "usage.charged", body, tree=remit.rids[0])
        return usage_of(sql, remit.claims.rid, remit)

    return database.write(commit, (*remit.rids, run))


def _money(usd: object) -> Decimal:
    text = str(usd) if isinstance(usd, int | float | Decimal | str) else ""
    if not re.fullmatch(r"[0-9]{1,12}(\.[0-9]{1,40})?([eE][-+]?[0-9]{1,2})?", text) or Decimal(text) >= MAX_CHARGE:
        raise Refused("request_invalid", "usd must be a finite number, zero or more and under 10^12")
    return Decimal(text)


def usage_of(sql: Sql, rid: str, remit: Remit | None = None) -> Usage:
    claims = remit.claims if remit else remits.by_rid(sql, rid)
    rows = usage.read(sql, [link.rid for link in claims.lineage()] if claims else [rid])
    if claims is None and not rows:
        raise Refused("request_invalid", "the store has never seen a remit with this rid")
    calls, _, tokens, usd, amounts = usage.totals(rows.get(rid, UNUSED))
    spend = claims.spend.model_dump(exclude_none=True) if claims and claims.spend else {}
    return Usage(rid, usage.any_revoked(rows), calls, tokens, usd, amounts, spend)
