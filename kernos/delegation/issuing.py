"""Issuing remits, and taking in their children: those that are derived here, and those that holders make offline.

No token is given out before its event is durable. A child enters the store only if Rego finds it no wider than its
parent, and only while no ancestor is revoked or fenced off. So a child that the store has needs no second look.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

from kernos.account import os_user
from kernos.decision.evaluate import naming_fence
from kernos.delegation.mistakes import Known
from kernos.documents import to_json
from kernos.engine.interface import Engine
from kernos.errors import Refused
from kernos.masking import mask_text
from kernos.policy.input import NarrowingInput
from kernos.remit.claims import Claims
from kernos.remit.drafting import draft_child, draft_root, stamp
from kernos.remit.keys import PrivateKey
from kernos.remit.token import Remit, sign
from kernos.store import counters, ledger, quota, remits
from kernos.store.database import Change, Database, Moved
from kernos.store.ledger import run_of

_IN_USE = "SELECT 1 FROM events WHERE run = ? AND tree NOT IN (?, '') LIMIT 1"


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
    answer, tree = naming_fence(engine.ask("narrowing", to_json(facts)), seen), asker.rids[0]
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
