"""People's answers to a request for approval. Who may answer is Rego's to say.

Every answer to a request is recorded, also one that is refused. A no stands for good, and a yes for `unused_ttl`.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import msgspec

from kernos.account import os_user
from kernos.api import ApprovalRequest, Reply
from kernos.documents import to_json, whole
from kernos.engine.interface import Engine
from kernos.errors import Refused
from kernos.masking import MAX_TEXT, mask_comment
from kernos.policy.input import Actor, ApprovalInput
from kernos.remit.claims import folded_id, is_name
from kernos.store import approvals, counters, ledger
from kernos.store.database import Change, Database, Moved, Sql

NEVER = 2.0**35


def read_reply(actor: Mapping[str, Any], approved: bool, reason: str, via: str | None, now: float) -> Reply:
    roles = actor.get("roles") or [] if isinstance(actor, Mapping) else None
    if not isinstance(roles, list | tuple | set):
        raise Refused("request_invalid", 'the actor is {"id": …} with a "role" or a list of "roles"')
    names = [actor.get("id"), *roles, *filter(None, [actor.get("role")])]
    if not all(map(is_name, names)):
        raise Refused("request_invalid", "the actor's id and roles must be texts of 1 to 256 printable characters")
    if not isinstance(reason, str) or not reason.strip() or len(reason) > MAX_TEXT:
        raise Refused("request_invalid", f"an answer needs a reason, of at most {MAX_TEXT} characters")
    reason, via = mask_comment(reason.strip()), str(via or os_user())
    return Reply(actor["id"], [str(role) for role in names[1:]], approved, reason, now, [], via)


def find(sql: Sql, approval_id: str, now: float) -> ApprovalRequest:
    return _find(sql, approval_id, now)[0]


def as_told_to(sql: Sql, rids: tuple[str, ...], approval_id: str, now: float) -> ApprovalRequest:
    """For the agent whose remit has these rids. Facts and files were looked at for the rules and approvers alone."""
    request = find(sql, approval_id, now)
    if request.rids[: len(rids)] != rids:
        raise _not_found()
    if request.state in ("pending", "approved") and counters.is_revoked(sql, request.rids, request.opened_at):
        request.state = "revoked"
    replies = [msgspec.structs.replace(reply, roles=[], via="") for reply in request.replies]
    return msgspec.structs.replace(approvals.as_kept(request), facts={}, files=(), replies=replies)


def _not_found() -> Refused:
    return Refused("approval_not_found", "no request for approval has this id")


def _find(sql: Sql, approval_id: str, now: float) -> tuple[ApprovalRequest, str]:
    if (found := approvals.with_body(sql, str(approval_id), now)) is None:
        raise _not_found()
    return found


def answer(
    database: Database, engine: Engine, approval_id: str, reply: Reply, unused_ttl: float, clock: Callable[[], float]
) -> ApprovalRequest:
    """It counts only if the request is still as Rego saw it, and has not expired or been revoked meanwhile."""
    while True:
        given = msgspec.structs.replace(reply, at=clock(), needs=[])
        request, as_stored = _find(database.read, approval_id, given.at)
        is_open = request.state in ("pending", "approved")
        if is_open and counters.is_revoked(database.read, request.rids, request.opened_at):
            request.state = "revoked"
        change, open_until, tree = Change(*request.rids), request.expires_at, request.rids[0]
        body = {"approval_id": request.id, "tool": request.tool, "reply": given}
        if refusal := _apply(engine, request, given, unused_ttl):
            ledger.record(database, request.run, "approval.refused", body, refusal.reason, tree)
            raise refusal
        body["expires_at"] = request.expires_at
        change.append(request.run, "approval.given" if given.approved else "approval.rejected", body, tree=tree)
        counters.require_room(change, request.rids)
        change.issued_at = request.opened_at
        approvals.require_unchanged(change, request.id, as_stored)
        approvals.update(change, request, with_args=request.state != "pending")
        change.time_left = lambda ends=open_until: ends - clock()  # type: ignore[misc]
        with suppress(Moved):
            database.commit(change)
            database.postpone(partial(approvals.close_expired, database, given.at))
            return approvals.as_kept(request)


def ruling(engine: Engine, request: ApprovalRequest, actor: Actor, now: float) -> tuple[int, ...] | Refused:
    """The positions of the needs that this person may answer now, or why there are none."""
    if request.state == "revoked":
        return Refused("remit_revoked", "the remit that asked has been revoked")
    requester, person = request.requested_by.get("id"), folded_id(actor["id"])
    facts = ApprovalInput(
        now=whole(now),
        actor=actor,
        requester=actor["id"] if requester and person == folded_id(requester) else requester,
        confirmer=actor["id"] if requester and _but_for_case(requester, actor["id"]) else requester,
        opened_at=whole(request.opened_at),
        expires_at=whole(request.expires_at),
        closed=request.state in ("rejected", "used", "replaced") or all(need.given for need in request.needs),
        answered_by=[earlier.actor for earlier in request.replies],
        needs=[
            {
                "reason": need.reason,
                "approver": need.approver,
                "escalate_to": need.escalate_to,
                "given": need.given or person in map(folded_id, need.given_by),
            }
            for need in request.needs
        ],
    )
    said = engine.ask("approval", to_json(facts))
    return said.satisfies if said.verdict == "allow" else Refused(said.reason, said.detail)


def asked_of(engine: Engine, request: ApprovalRequest, actor: Actor, now: float) -> Refused | None:
    """Why this person could not have answered the request had nobody else. Whoever could may see what became of it."""
    needs = [msgspec.structs.replace(need, given=False, given_by=[]) for need in request.needs]
    fresh = msgspec.structs.replace(request, state="pending", needs=needs, replies=[])
    if request.state != "pending":
        # As near its end, when it was open to `escalate_to` too.
        fresh.opened_at, fresh.expires_at = now - 60, now + 10
    said = ruling(engine, fresh, actor, now)
    return said if isinstance(said, Refused) else None


def _but_for_case(one: str, other: str) -> bool:
    """Narrower than `folded_id`, since it gives a right: an id that only looks alike may be somebody else's."""
    return one.strip().encode().lower() == other.encode().lower()


def _apply(engine: Engine, request: ApprovalRequest, reply: Reply, unused_ttl: float) -> Refused | None:
    positions = ruling(engine, request, Actor(id=reply.actor, roles=reply.roles), reply.at)
    if isinstance(positions, Refused):
        return positions
    for position in positions:
        need = request.needs[position]
        need.given_by += [reply.actor] * reply.approved
        need.given = len(need.given_by) >= need.count
        reply.needs.append(need.reason)
    request.replies.append(reply)
    if not reply.approved:
        # A no stands however often the remit is renewed; otherwise an agent could just ask again.
        request.state, request.expires_at = "rejected", NEVER
    elif all(need.given for need in request.needs):
        request.state, request.expires_at = "approved", reply.at + unused_ttl
    return None
