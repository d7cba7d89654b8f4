"""Signing a remit again for a later time. It keeps its rid and its origin, and so all that the store has for it.

Rego judges a renewal as it does a child. The parent is the same remit, with the latest end that it may have.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from itertools import count
from math import inf
from typing import Any

from kernos.delegation.issuing import announcing, require_narrower
from kernos.documents import digest, to_json
from kernos.engine.interface import Engine
from kernos.errors import Refused
from kernos.remit.claims import Claims
from kernos.remit.drafting import DEFAULT_TTL, draft_root, lasting
from kernos.remit.keys import PrivateKey
from kernos.remit.templates import Template
from kernos.remit.token import Remit, sign
from kernos.store import counters, quota, remits, users
from kernos.store.database import Database, Moved, Sql


def renew(database: Database, engine: Engine, key: PrivateKey, old: Remit, ttl: Any, now: int, via: str | None) -> str:
    """`via` names the issuer's operator. Without one it is the holder who asks."""
    claims = old.claims
    # A child that took its end from its parent goes on doing so, however little time was left when it was made.
    usual = inf if len(old.rids) > 1 and claims.renewable_until else int(old.origin.ttl) or DEFAULT_TTL
    latest = min(_end_of_parent(database.read, claims, now), inf if via else _end_for_holder(claims, usual, now))
    ends = min(now + usual, latest) if ttl is None else now + lasting(ttl)
    token, fresh = sign(claims.model_copy(update={"exp": ends, "iss": key.key_id}), key, old.origin)
    while True:
        seen = counters.read(database.read, old.rids, old.issued_at)
        bound = fresh.document | {"exp": min(latest, ends), "nbf": None}
        try:
            require_narrower(database, engine, seen, old, bound, fresh, now)
        except Refused as refusal:
            if refusal.field != "exp":
                raise
            raise Refused(
                refusal.reason, f"the remit can be renewed for {int(latest - now)} s at most", "exp"
            ) from None
        change = announcing("remit.renewed", fresh, claims, via)
        if via is None:
            if (person := claims.requested_by and claims.requested_by.id) and users.is_removed(database.read, person):
                raise Refused("remit_not_renewable", "the person that it acts for has been removed")
            # The root has an account of its own, which a runaway child cannot use up.
            account = quota.RENEWALS if len(old.rids) == 1 else quota.REMITS
            quota.take(change, seen, old.rids[0], account, len(fresh.text) + quota.OVERHEAD)
        counters.require_room(change, old.rids)
        change.issued_at = old.issued_at
        if now >= claims.exp:
            # `prune` forgets the usage of expired remits, and a renewal must not start a budget afresh.
            if remits.by_rid(database.read, claims.rid) is None:
                raise Refused("remit_expired", "the remit has expired, and the store does not have it; issue a new one")
            change.unless("SELECT 1 WHERE NOT EXISTS (SELECT 1 FROM remits WHERE rid = ?)", claims.rid)
        with suppress(Moved):
            database.commit(change)
            return token


def resume(
    database: Database,
    engine: Engine,
    key: PrivateKey,
    named: tuple[str, Template],
    person: Mapping[str, Any],
    now: int,
    via: str,
    issue: Callable[..., str],
) -> str:
    """The remit that this person has from this template, on whichever gateway they got it, or else their next one.

    No token is stored. A person's rids are numbered under one stem, and the same claims, signed again as of the same
    time, give the same first token.
    """
    name, template = named
    claims, stem = template.claims(now, person), f"rem_{digest(to_json((via, person['id'], name)))[:24]}-"
    last = remits.last_under(database.read, stem)
    if last and last.iat and now < (ends := template.claims(began := int(last.iat)).get("renewable_until", inf)):
        token, first = sign(draft_root(template.claims(began, person) | {"rid": last.rid}, key.key_id, began), key)
        if not counters.is_revoked(database.read, first.rids, first.issued_at):
            return renew(database, engine, key, first, min(claims["ttl"], ends - now), now, via)
        if now < last.exp:
            return token
    # `prune` forgets an expired remit, but not that it was revoked.
    rids = (f"{stem}{number:08}" for number in count(int(last.rid.removeprefix(stem)) + 1 if last else 0))
    return issue(via=via, rid=next(rid for rid in rids if not counters.is_revoked(database.read, [rid], now)), **claims)


def restated(key: PrivateKey, old: Claims, template: Template, now: int) -> Remit:
    """The remit as it would have been issued from the template that there is now. It is for `renew`."""
    began = int(old.iat or now)
    asked = {"holder": old.holder} | template.claims(began) | {"rid": old.rid, "run": old.run}
    return sign(draft_root(asked, key.key_id, began), key)[1]


def _end_of_parent(sql: Sql, claims: Claims, now: int) -> float:
    if len(lineage := claims.lineage()) == 1:
        return inf
    parent = remits.by_rid(sql, lineage[-2].rid)
    if parent is None or parent.exp <= now:
        raise Refused("remit_expired", "a child cannot outlive its parent; renew the parent first")
    return parent.exp


def _end_for_holder(claims: Claims, usual: float, now: int) -> float:
    if claims.renewable_until is None:
        raise Refused("remit_not_renewable", "only its issuer can renew this remit, since it has no `lifetime`")
    if now >= claims.renewable_until:
        raise Refused("remit_not_renewable", "the remit's lifetime is over; obtain a new one")
    # Or an old token in a log would be as good as a current one.
    if now >= claims.exp and claims.holder is None:
        raise Refused("remit_expired", "a remit without a holder's key must be renewed before it expires")
    return min(claims.renewable_until, now + usual)
