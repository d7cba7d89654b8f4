"""Issuing, deriving and revoking remits, and charging them."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from functools import partial
from itertools import pairwise
from math import inf
from typing import Any, NamedTuple

import msgspec

from kernos.api import Usage
from kernos.approvals.answers import os_user
from kernos.config import Config
from kernos.decision.usage import ceilings
from kernos.documents import to_json, whole
from kernos.engine.interface import Engine
from kernos.errors import Refused
from kernos.masking import MAX_TEXT, mask_comment, mask_text
from kernos.policy.bundle.contents import Bundle
from kernos.policy.check.spelling import suggestion
from kernos.policy.input import NarrowingInput
from kernos.remit.claims import ID_PATTERN, Claims, Requester
from kernos.remit.drafting import draft_child, draft_root, stamp
from kernos.remit.keys import PrivateKey
from kernos.remit.limits import Limit
from kernos.remit.token import Remit, Trust, sign, verify
from kernos.request import check_id
from kernos.store import approvals, counters, ledger, notes, quota, remits
from kernos.store.counters import Number
from kernos.store.database import Change, Database, Moved, Sql, StoreUnavailable
from kernos.store.ledger import run_of
from kernos.tools.names import Names, check_slip
from kernos.tools.tool import Tool, covers

MAX_CHARGE = 10**12
_IN_USE = "SELECT 1 FROM events WHERE run = ? AND tree NOT IN (?, '') LIMIT 1"


class Known(NamedTuple):
    """What an issuer knows of the names in a remit. The gateways that honour the remit may know more."""

    tools: Mapping[str, Tool]
    bundle: Bundle | None
    config: Config

    def refuse_mistakes(self, claims: Claims, parent: Claims | None = None) -> None:
        """What a child has from its parent passes, whoever issued that."""
        names = Names(self.tools)
        for claim, check in (
            ("tools", names.check_tool),
            ("scopes", names.check_scope),
            ("scopes", names.check_granted_table),
            ("grants", partial(check_slip, known=self.config.data_classes, otherwise="add it to `data_classes`")),
            ("policy_set", self._check_policy),
        ):
            inherited = set(getattr(parent, claim, ()))
            _check_each(claim, [name for name in getattr(claims, claim) if name not in inherited], check)
        self.refuse_idle_limits(claims)
        if claims.requested_by and claims.requested_by != (parent and parent.requested_by):
            _check_requester(claims.requested_by)

    def refuse_idle_limits(self, claims: Claims) -> None:
        """A limit on a tool or an argument that does not exist would limit nothing. Other slips only grant less."""
        for limit in claims.limits or ():
            if limit.set_by is None:
                self._check_limit(limit, claims.tools)

    def _check_limit(self, limit: Limit, granted: list[str]) -> None:
        names = Names(self.tools)
        # A tool that the remit grants by this very name may be known only to another gateway.
        _check_each("limits", [name for name in limit.tools if name not in granted], names.check_tool)
        _check_each("limits", limit.scopes or (), names.check_scope)
        tools = [tool for id, tool in self.tools.items() if covers(limit.tools, id)]
        described = {name for tool in tools for name in (tool.spec.args or {}).get("properties", ())}
        described |= {tool.spec.amount for tool in tools if tool.spec.amount}
        slip = partial(check_slip, known=described, otherwise="describe it in the tool's `args`")
        _check_each("limits", [name.partition(".")[0] for name in limit.args or ()], slip)
        if limit.total is not None and tools and not any(tool.money for tool in tools):
            detail = f"limits: `total` would count nothing, since {tools[0].id} names no `amount` under `tools`"
            raise Refused("request_invalid", detail, "limits")

    def _check_policy(self, name: str) -> None:
        known = self.bundle.label.policies if self.bundle else {}
        if name not in known and (self.config.policies or self.config.bundle):
            raise ValueError(f"no policy has this name; {suggestion(name, known, '`kernos policy check` lists them')}")
        check_slip(name, known, "name its folder under `policies`")


def _check_each(claim: str, names: Iterable[str], check: Callable[[str], None]) -> None:
    for name in names:
        try:
            check(name)
        except ValueError as error:
            raise Refused("request_invalid", mask_text(f"{claim}: {name[:200]!r}: {error}"), claim) from None


def _check_requester(person: Requester) -> None:
    """Without an id nobody is barred from approving the run's calls."""
    for name, value in person:
        try:
            check_slip(name, ["manager"], "give the key another name")
            if name == "id" and name in person.model_fields_set and not (value or "").strip():
                raise ValueError("it is empty; give the person's id, or leave it out")
        except ValueError as error:
            raise Refused("request_invalid", mask_text(f"requested_by.{name[:80]}: {error}"), "requested_by") from None


def issue(
    database: Database, key: PrivateKey, asked: Mapping[str, Any], now: int, via: str | None, known: Known
) -> str:
    token, remit = sign(claims := draft_root(asked, key.key_id, now), key)
    known.refuse_mistakes(claims)
    if (claims.run or "").startswith(ledger.RESERVED):
        raise Refused("request_invalid", f"a run's id cannot start with {ledger.RESERVED}")
    database.commit(announcing("remit.issued", remit, claims, via or os_user()))
    return token


def derive(
    database: Database, engine: Engine, key: PrivateKey, parent: Remit, asked: Mapping[str, Any], now: int, known: Known
) -> str:
    inherited = parent.claims
    token, child = sign(claims := draft_child(inherited, asked, stamp(key.key_id, now), now), key)
    check = partial(known.refuse_mistakes, claims, inherited)
    _adopt(database, engine, parent, parent.document, child, now, None, check)
    return token


def admit(database: Database, engine: Engine, chain: Sequence[Remit], now: int, known: Known) -> None:
    """Take in the children that holders have made offline. One that the store has was admitted before."""
    stored = remits.stored(database.read, chain[1:])
    for parent, child in pairwise(chain):
        if child.digest not in stored:
            inherited, claims = parent.document, child.claims
            # A child that expired unused can do nothing until it is renewed, which a renewed parent must allow.
            if claims.exp <= inherited["exp"] <= now and (renewed := remits.by_rid(database.read, parent.rids[-1])):
                inherited["exp"] = renewed.exp
            check = partial(known.refuse_idle_limits, claims)
            _adopt(database, engine, parent, inherited, child, now, "offline", check)


def _adopt(
    database: Database,
    engine: Engine,
    parent: Remit,
    inherited: dict[str, Any],
    child: Remit,
    now: int,
    via: str | None,
    check: Callable[[], None],
) -> None:
    """The one way into the store for a child, so that minting them without end runs into the tree's quota."""
    claims, tree = child.claims, parent.rids[0]
    new_run = claims.run if claims.run != inherited.get("run") else None
    while True:
        seen = counters.read(database.read, child.rids, parent.issued_at)
        taken = bool(new_run and (new_run.startswith(ledger.RESERVED) or database.read(_IN_USE, (new_run, tree))))
        require_narrower(database, engine, seen, parent, inherited, child, now, taken)
        check()
        change = announcing("remit.derived", child, claims, via)
        quota.take(change, seen, tree, quota.REMITS, len(child.text) + 2 * quota.OVERHEAD)
        remits.remember(change, parent)
        remits.require_new(change, child)
        counters.require_room(change, parent.rids)
        change.issued_at = parent.issued_at
        if new_run:
            change.unless(_IN_USE, new_run, tree)
        try:
            database.commit(change)
        except Moved:
            if not remits.stored(database.read, [child]):
                continue
        return


def require_narrower(
    database: Database,
    engine: Engine,
    seen: counters.Counters,
    asker: Remit,
    parent: dict[str, Any],
    child: Remit,
    now: int,
    run_taken: bool = False,
) -> None:
    """Unless Rego lets `child` follow from these claims, record the refusal in the asker's run and raise it."""
    facts = NarrowingInput(
        now=now, parent=parent, child=child.document, revoked=counters.any_revoked(seen), run_taken=run_taken
    )
    answer, tree = engine.ask("narrowing", to_json(facts)), asker.rids[0]
    if answer.verdict != "allow":
        change = Change(tree, durable=False)
        body = {"rid": asker.rids[-1], "detail": mask_text(answer.detail), "field": answer.field}
        remits.remember(change, asker)
        quota.append(change, seen, run_of(asker, parent.get("run")), "remit.refused", body, answer.reason, tree)
        database.commit(change)
        raise Refused(answer.reason, answer.detail, answer.field)


def announcing(kind: str, remit: Remit, claims: Claims, via: str | None) -> Change:
    change, body = Change(*remit.rids), {"rid": claims.rid, "parent": claims.parent, "remit": remit.digest, "via": via}
    change.append(run_of(remit, claims.run), kind, body, tree=remit.rids[0])
    remits.remember(change, remit)
    return change


def identify(text: object, trusted: Trust) -> tuple[str, Remit | None]:
    """Read a token or a rid, with no engine. A child that was made offline may widen, so it counts only as its rid."""
    if isinstance(text, str) and "krt1." in text:
        chain = verify(text, trusted)
        return chain[-1].rids[-1], chain[0] if len(chain) == 1 else None
    if not isinstance(text, str) or not re.fullmatch(ID_PATTERN, text) or not text.isprintable():
        raise Refused("request_invalid", "expected a remit's token or its rid")
    if text.startswith(("kcap1.", "kusr1.", "kprf1.")):
        raise Refused(
            "request_invalid", "this is a capability, a proof or a person's token; give a remit's token or its rid"
        )
    return text, None


def revoke(database: Database, rid: str, remit: Remit | None, reason: str, via: str | None, now: float) -> bool:
    """Returns whether the store knows the remit. One that it does not know may have been issued elsewhere."""
    claims = remit.claims if remit else remits.by_rid(database.read, rid)
    tree = claims.lineage()[0].rid if claims else ""
    run = (claims.run or tree) if claims else ledger.SYSTEM_RUN
    body = {"rid": rid, "detail": mask_comment(str(reason or "")), "via": via or os_user()}
    known = claims is not None or bool(counters.read(database.read, (rid,)))
    change = Change(rid)
    change.append(run, "remit.revoked", body, tree=tree)
    counters.add(change, [rid], {counters.REVOKED: 1})
    if remit:
        remits.remember(change, remit)
    database.commit(change)
    try:
        _close_requests(database, rid, now)
    except StoreUnavailable:
        database.postpone(partial(_close_requests, database, rid, now))
    return known


def revoke_as_holder(database: Database, holder: Remit, rid: str, remit: Remit | None, reason: str, now: float) -> None:
    """Each remit is revoked once at most, so that a holder cannot fill the ledger this way."""
    claims = holder.claims if rid == holder.rids[-1] else remit.claims if remit else remits.by_rid(database.read, rid)
    rids = [link.rid for link in claims.lineage()] if claims else []
    if tuple(rids[: len(holder.rids)]) != holder.rids:
        hint = "" if claims else "; for a child that no gateway has seen yet, give its token"
        raise Refused("not_a_descendant", f"a holder can revoke only its own remit and its descendants{hint}")
    if not counters.is_revoked(database.read, rids, holder.issued_at):
        target = holder if rid == holder.rids[-1] else remit
        revoke(database, rid, target, mask_text(str(reason)[:MAX_TEXT]), f"the holder of {holder.rids[-1]}", now)


def _close_requests(database: Database, rid: str, now: float) -> None:
    """This only tidies the inbox. Once the remit is revoked, none of its requests can be opened, answered or used."""
    change = Change(rid, durable=False)
    for request in approvals.unfinished(database.read, now):
        if rid in request.rids and (whole := approvals.by_id(database.read, request.id, now)):
            approvals.update(change, msgspec.structs.replace(whole, state="revoked"), with_args=True)
    if change.writes:
        database.commit(change)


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
            raise Refused("remit_revoked", "the remit, or one that it was derived from, was revoked")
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
    if not re.fullmatch(r"[0-9]{1,12}(\.[0-9]{1,40})?([eE][-+]?[0-9]{1,2})?", text) or Decimal(text) >= MAX_CHARGE:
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
            "used": _used(seen, limit.set_by or claims.rid, at, name),
        }
        for at, limit in enumerate(claims.limits or ())
        for name in ("calls", "total")
        if (most := getattr(limit, name)) is not None
    ]


def _used(seen: counters.Counters, rid: str, position: int, name: str) -> float:
    return whole(float(counters.value(seen, rid, counters.limit_name(position, name))))


def _sums(paid: Mapping[str, Mapping[str, Decimal]]) -> Iterator[tuple[str, Decimal]]:
    for kind, by_currency in paid.items():
        if (total := counters.total(by_currency)) is not None:
            yield kind, total
        else:
            yield from ((f"{kind} {currency}".rstrip(), part) for currency, part in by_currency.items())
