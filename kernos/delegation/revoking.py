"""Revoking a remit, as an operator or as its holder.

A revocation is durable before it is reported, needs no engine, and is never dropped. Every commit under the remit or a
descendant checks for it. A holder reaches only its own remit and its descendants.
"""

from functools import partial

from kernos.account import os_user
from kernos.errors import Refused
from kernos.masking import MAX_TEXT, mask_comment, mask_text
from kernos.remit.claims import is_name
from kernos.remit.token import Remit, Trust, verify
from kernos.store import approvals, counters, ledger, remits
from kernos.store.database import Change, Database, StoreUnavailable


def identify(text: object, trusted: Trust) -> tuple[str, Remit | None]:
    """Read a token or a rid, with no engine. A child that was made offline may widen, so it counts only as its rid."""
    if isinstance(text, str) and "krt1." in text:
        chain = verify(text, trusted)
        return chain[-1].rids[-1], chain[0] if len(chain) == 1 else None
    if not is_name(text):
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
    close_requests = partial(approvals.close_revoked, database, now, lambda request: rid in request.rids)
    try:
        close_requests()
    except StoreUnavailable:
        database.postpone(close_requests)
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
