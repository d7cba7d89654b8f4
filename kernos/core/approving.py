"""The life of a request for approval. Who may answer it is Rego's to say."""

import os
import pwd
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from secrets import token_hex
from typing import Any

from kernos.core.facts import CallFacts
from kernos.documents import to_json
from kernos.engine.interface import Approval, Engine
from kernos.errors import Refused
from kernos.masking import MAX_TEXT, mask_text
from kernos.policy.input import Actor, ApprovalInput
from kernos.remit.claims import ID_PATTERN
from kernos.remit.token import Remit
from kernos.settings import seconds
from kernos.store import approvals, ledger
from kernos.store.approvals import ApprovalRequest, Need, Reply
from kernos.store.database import Database, Sql

DEFAULT_SLA = 24 * 3600.0


def approval_facts(request: ApprovalRequest | None, queue_full: bool) -> dict[str, Any]:
    needs = request.needs if request else []
    return {
        "given": [{"reason": need.reason, "approver": need.approver} for need in needs if need.given],
        "rejected": request is not None and request.state == "rejected",
        "queue_full": queue_full,
    }


def new_request(remit: Remit, run: str, call: CallFacts, needed: Sequence[Approval], now: float) -> ApprovalRequest:
    request = ApprovalRequest(
        id=f"apr_{token_hex(12)}",
        state="pending",
        run=run,
        rids=remit.rids,
        remit_expires_at=remit.claims.exp,
        requested_by=remit.document.get("requested_by", {}),
        tool=call.tool,
        args=call.args,
        scopes=call.scopes,
        targets=call.targets,
        needs=[],
        opened_at=now,
        expires_at=now,
    )
    revise(request, needed, now)
    return request


def revise(request: ApprovalRequest, needed: Sequence[Approval], now: float) -> bool:
    """Make the request list what the policy asks for now, keeping each yes. Returns whether that changed it."""
    listed = {(need.reason, *need.approver.items()): need for need in request.needs}
    asked = {(need.reason, *need.approver.items()): need for need in needed}
    if listed.keys() == asked.keys():
        return False
    request.needs = [
        listed.get(key) or Need(need.reason, need.approver, need.detail, need.escalate_to)
        for key, need in asked.items()
    ]
    request.state, request.opened_at = "pending", now
    request.expires_at = min(now + min(map(_sla, needed)), request.remit_expires_at)
    return True


def _sla(need: Approval) -> float:
    with suppress(ValueError):
        return seconds(need.sla)
    return DEFAULT_SLA


def os_user() -> str:
    """Direct access to the store is operator access, so this is recorded beside whoever the operator names."""
    with suppress(KeyError):
        return f"os:{pwd.getpwuid(os.getuid()).pw_name}"
    return f"os:{os.getuid()}"


def read_reply(actor: Mapping[str, Any], approved: bool, reason: str, via: str | None, now: float) -> Reply:
    roles = actor.get("roles") or [] if isinstance(actor, Mapping) else None
    if not isinstance(roles, list | tuple | set):
        raise Refused("request_invalid", 'the actor is {"id": …} with a "role" or a list of "roles"')
    names = [actor.get("id"), *roles, *filter(None, [actor.get("role")])]
    if not all(isinstance(name, str) and re.fullmatch(ID_PATTERN, name) and name.isprintable() for name in names):
        raise Refused("request_invalid", "the actor's id and roles must be texts of 1 to 256 printable characters")
    if not isinstance(reason, str) or not reason.strip() or len(reason) > MAX_TEXT:
        raise Refused("request_invalid", f"an answer needs a reason, of at most {MAX_TEXT} characters")
    reason, via = mask_text(reason.strip()), str(via or os_user())
    return Reply(actor["id"], [str(role) for role in names[1:]], approved, reason, now, [], via)


def find(sql: Sql, approval_id: str, now: float) -> ApprovalRequest:
    request = approvals.by_id(sql, str(approval_id), now)
    if request is None:
        raise Refused("approval_not_found", "no request for approval has this id")
    return request


def answer(database: Database, engine: Engine, approval_id: str, reply: Reply, unused_ttl: float) -> ApprovalRequest:
    def apply(sql: Sql) -> ApprovalRequest | Refused:
        request = find(sql, approval_id, reply.at)
        refusal = _apply(engine, request, reply, unused_ttl)
        body = {"approval_id": request.id, "tool": request.tool, "reply": reply}
        if refusal:
            ledger.append(sql, request.run, "approval.refused", body, refusal.reason, request.rids[0])
            return refusal
        approvals.update(sql, request)
        kind = "approval.given" if reply.approved else "approval.rejected"
        ledger.append(sql, request.run, kind, body, tree=request.rids[0])
        return request

    seen = find(database.read, approval_id, reply.at)
    outcome = database.write(apply, (*seen.rids, seen.run))
    if isinstance(outcome, Refused):
        raise outcome
    return outcome


def ruling(engine: Engine, request: ApprovalRequest, actor: Actor, now: float) -> tuple[int, ...] | Refused:
    """The positions of the needs that this person may answer now, or why there are none."""
    if request.state == "revoked":
        return Refused("remit_revoked", "the remit that asked has been revoked")
    facts = ApprovalInput(
        now=now,
        actor=actor,
        requester=request.requested_by.get("id"),
        opened_at=request.opened_at,
        expires_at=request.expires_at,
        closed=request.state in ("rejected", "used") or all(need.given for need in request.needs),
        answered_by=[earlier.actor for earlier in request.replies],
        needs=[
            {"reason": need.reason, "approver": need.approver, "escalate_to": need.escalate_to, "given": need.given}
            for need in request.needs
        ],
    )
    said = engine.ask("approval", to_json(facts))
    return said.satisfies if said.verdict == "allow" else Refused(said.reason, said.detail)


def _apply(engine: Engine, request: ApprovalRequest, reply: Reply, unused_ttl: float) -> Refused | None:
    positions = ruling(engine, request, Actor(id=reply.actor, roles=reply.roles), reply.at)
    if isinstance(positions, Refused):
        return positions
    for position in positions:
        request.needs[position].given = reply.approved
        reply.needs.append(request.needs[position].reason)
    request.replies.append(reply)
    if not reply.approved:
        # A no stands for as long as the remit does; otherwise an agent could just ask again.
        request.state, request.expires_at = "rejected", request.remit_expires_at
    elif all(need.given for need in request.needs):
        request.state, request.expires_at = "approved", min(reply.at + unused_ttl, request.remit_expires_at)
    return None
