"""Writing an outcome, with all that follows from it, as one change.

Whatever lets a call go ahead is written only if what it rested on still holds: nobody is revoked, each ceiling has
room, the usage that the rules read is the same, the request for approval is the same, and nothing has expired.
Otherwise `Moved` is raised, and the call is evaluated again. A plain deny needs no such condition.
"""

import os
from collections.abc import Callable
from copy import deepcopy
from decimal import Decimal
from functools import partial
from math import ceil, inf

from msgspec.structs import replace

from kernos import deadline
from kernos.api import ApprovalRequest, Decision
from kernos.approvals.requests import new_request, revise
from kernos.config import ApprovalSettings
from kernos.decision import retries, voiding
from kernos.decision.call import Call
from kernos.decision.evaluate import Outcome
from kernos.decision.facts import ceilings, request_size
from kernos.decision.records import KINDS, DecisionRecord, Terms, capability_of, masked, secret_for
from kernos.decision.state import State
from kernos.documents import digest
from kernos.store import approvals, counters, quota, remits
from kernos.store.counters import AMOUNT, exact
from kernos.store.database import Change, Database, Moved

CAPABILITY_LIFETIME = 30.0


def commit(
    database: Database,
    call: Call,
    state: State,
    outcome: Outcome,
    clock: Callable[[], float],
    settings: ApprovalSettings,
) -> tuple[Decision, ApprovalRequest | None]:
    """Returns the decision, and any request that approvers have yet to hear of."""
    answer, earlier, key = outcome.answer, state.earlier, retries.key_of(call)
    dry_run, waived = bool(call.request.dry_run), call.audit_only and answer.waivable
    request = state.request if answer.approvals else None
    allows = answer.verdict == "allow" and not dry_run
    holds = answer.verdict == "approval_required" and not dry_run and not waived

    # Whatever could authorize a write survives power loss.
    change = Change(*call.remit.rids, durable=not dry_run and (call.facts.writes or bool(answer.approvals)))
    if answer.verdict != "deny" or waived:
        _require_same_state(change, call, state, outcome, request)
        change.time_left = _time_left(call, outcome, request, clock)
    if key and earlier and earlier.allow and allows and not state.lapsed:
        retries.repeat(change, key, earlier)
        database.commit(change)
        return earlier.decision, None
    if state.lapsed and (allows or holds):
        voiding.void(change, state.lapsed, "it expired unused, and the call was decided again")

    nonce, terms, opened = os.urandom(16), None, None
    if allows:
        terms = _allow(change, call, request, secret_for(call.remit, nonce), clock())
        change.if_unanswered = partial(voiding.withdraw_unreceived, database)
    elif holds:
        request, opened = _hold(change, call, state, outcome, settings.max_pending)
    record = _record(call, outcome, request, terms, waived)
    decision = _decision(call, outcome, record)
    if (
        earlier
        and earlier.is_same_call
        and not (allows or opened or earlier.allow)
        and _alike(earlier.decision, decision)
    ):
        return earlier.decision, None

    is_kept = _append(change, call, state, record, answer.reason)
    # An allow keeps its key, and so does the first call that was made under it.
    if key and is_kept and (earlier is None or (earlier.is_same_call and (allows or holds or not earlier.allow))):
        retries.write(change, key, call, earlier, decision, nonce)
    name = database.commit(change)

    if allows and clock() >= ceil(call.claims["exp"]):
        # The store stalled after it had judged the time.
        database.postpone(partial(voiding.withdraw_unreceived, database, name))
        raise Moved
    capability = capability_of(name, secret_for(call.remit, nonce)) if allows else None
    return replace(decision, decision_id=name, capability=capability), opened


def _require_same_state(
    change: Change, call: Call, state: State, outcome: Outcome, request: ApprovalRequest | None
) -> None:
    rids, limits = call.remit.rids, []
    if outcome.read and outcome.answer.verdict != "deny":
        # The counters still hold a lapsed allow's charge, which this change gives back.
        returned = state.lapsed.charge if state.lapsed else {}
        for rid, name, ceiling in ceilings(call.claims):
            most = exact.add(ceiling, returned[name]) if name in returned else ceiling
            limits.append((rid, name, most, call.charge.get(name, 0)))
    counters.require_room(change, rids, limits)
    if outcome.read:
        of_kind = call.facts.kind and counters.amount_name(call.facts.kind)
        names = {"amounts": AMOUNT, "running_total": of_kind, "totals": of_kind}
        fields = outcome.state.usage if outcome.read.usage is None else outcome.read.usage
        for start in {names.get(field, field) for field in fields}:
            if start:
                counters.require_unchanged(change, state.counters, rids[0], start)
    if request:
        approvals.require_unchanged(change, request.id, state.request_as_stored)


def _time_left(
    call: Call, outcome: Outcome, request: ApprovalRequest | None, clock: Callable[[], float]
) -> Callable[[], float]:
    """Rego is told whole seconds. An answer by rules that read the time is good for one more."""
    ends = min(
        ceil(call.claims["exp"]),
        outcome.policy_ends or inf,
        request.expires_at if request else inf,
        clock() + 1 if outcome.read and outcome.read.reads_time else inf,
    )
    return lambda: min(ends - clock(), deadline.left())


def _allow(change: Change, call: Call, request: ApprovalRequest | None, secret: str, now: float) -> Terms:
    counters.add(change, call.remit.rids, call.charge)
    terms = Terms(
        digest=digest(secret.encode())[:32],
        call=call.digest,
        expires_at=min(now + CAPABILITY_LIFETIME, call.claims["exp"]),
        retryable=call.request.idempotency_key is not None,
        cost={name: Decimal(call.charge[name]) for name in ("tokens", "usd") if name in call.charge},
    )
    if request:
        terms.expires_at = min(terms.expires_at, request.expires_at)
        terms.versions, terms.approved_by = call.versions, request.replies
        terms.freed = request_size(call.arguments.size)
        if request.state != "used":
            approvals.update(change, replace(request, state="used"))
            counters.add(change, call.remit.rids[:1], {quota.REQUESTS: -terms.freed})
    return terms


def _hold(
    change: Change, call: Call, state: State, outcome: Outcome, max_pending: int
) -> tuple[ApprovalRequest, ApprovalRequest | None]:
    """The request that the call waits for, and the same again if it is new or asks for something else now."""
    request, facts, tree = state.request, call.facts, call.remit.rids[:1]
    if request is None:
        request = new_request(call.remit, call.run, facts.tool, facts.args, facts.scopes, facts.targets)
        revise(request, outcome.answer.approvals, state.now)
        size = request_size(call.arguments.size)
        counters.require_room(change, tree, [(tree[0], quota.REQUESTS, quota.BYTES[quota.REQUESTS], size)])
        counters.add(change, tree, {quota.REQUESTS: size})
        approvals.insert(change, call.approval_key, request, max_pending)
    elif revise(request, outcome.answer.approvals, state.now):
        request = replace(request, args=facts.args, scopes=facts.scopes, targets=facts.targets)
        approvals.update(change, request, with_args=True)
    else:
        return request, None
    return request, request


def _record(
    call: Call, outcome: Outcome, request: ApprovalRequest | None, terms: Terms | None, waived: bool
) -> DecisionRecord:
    answer = outcome.answer
    record = DecisionRecord(
        verdict=answer.verdict,
        detail=answer.detail,
        rid=call.remit.rids[-1],
        remit=call.remit.digest,
        call=outcome.call,
        args_digest=call.arguments.digest,
        situation=outcome.state,
        policy_revision=answer.revision or None,
        approvals=answer.approvals,
        approval_id=request.id if request else None,
        capability=terms,
        dry_run=bool(call.request.dry_run),
        waived=waived,
    )
    return masked(record, call.arguments.harmless)


def _decision(call: Call, outcome: Outcome, record: DecisionRecord) -> Decision:
    """Without its id and capability, which come with the commit."""
    return Decision(
        verdict=record.verdict,
        reason=outcome.answer.reason,
        detail=record.detail,
        scopes=[scope for scope in call.facts.scopes if scope not in call.facts.link_scopes],
        writes=call.facts.writes,
        approvals=[deepcopy(need) for need in outcome.answer.approvals],
        policy_revision=record.policy_revision,
        decision_id="",
        approval_id=record.approval_id,
        waived=record.waived,
    )


def _alike(one: Decision, other: Decision) -> bool:
    """Under one key, a call that is not allowed gets the same decision for as long as it would come out the same."""
    return all(getattr(one, name) == getattr(other, name) for name in ("reason", "approvals", "approval_id", "waived"))


def _append(change: Change, call: Call, state: State, record: DecisionRecord, reason: str) -> bool:
    """Returns whether the event is kept whole. That of a call which may run always is."""
    if not state.remit_is_stored:
        remits.remember(change, call.remit)
    event = (call.run, KINDS[record.verdict], record, reason, call.remit.rids[0])
    if record.capability or (record.waived and not record.dry_run):
        change.append(*event)
        return True
    return quota.append(change, state.counters, *event, quota.DRY_RUNS if record.dry_run else quota.REFUSALS)
