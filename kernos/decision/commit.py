"""Writing an outcome, with all that follows from it, as one change.

Whatever lets a call go ahead is written only if what it rested on still holds: nobody is revoked, each ceiling and
limit has room, the usage that the rules read, each history and the request for approval are the same, and nothing has
expired. Otherwise `Moved` is raised, and the call is evaluated again. A plain deny needs only that its proof is unused.
"""

import os
from collections.abc import Callable
from copy import deepcopy
from functools import lru_cache, partial
from math import ceil, inf

from msgspec.structs import replace

from kernos import deadline
from kernos.api import ApprovalRequest, Decision
from kernos.approvals.requests import new_request, revise
from kernos.config import ApprovalSettings
from kernos.decision import retries, voiding
from kernos.decision.call import Call, marks_of
from kernos.decision.evaluate import Outcome
from kernos.decision.records import KINDS, DecisionRecord, Terms, capability_of, cost_in, masked, secret_for
from kernos.decision.state import State
from kernos.decision.usage import request_size
from kernos.documents import digest
from kernos.masking import mask_args
from kernos.store import approvals, counters, history, proofs, quota, remits
from kernos.store.counters import AMOUNT, exact
from kernos.store.database import Change, Database, Moved
from kernos.store.ledger import LATEST
from kernos.tools.files.versions import written_files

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
    answer, earlier = outcome.answer, state.earlier
    waived = call.audit_only and answer.waivable
    approval = state.approval if answer.approvals else None
    # A dry run takes nothing and opens nothing, and neither does a call that runs in spite of its verdict.
    effective = None if call.request.dry_run or waived else answer.verdict

    # Whatever could authorize a write survives power loss.
    change = Change(
        *call.remit.rids, durable=not call.request.dry_run and (call.facts.writes or bool(answer.approvals))
    )
    if not state.proof_is_used:
        proofs.use(change, call.proof)
    if answer.verdict != "deny" or waived:
        _require_same_state(change, call, state, outcome, approval)
        change.issued_at = call.claims.get("iat", 0)
        change.time_left = _time_left(call, state, outcome, approval, clock)

    if earlier and outcome.repeats:
        retries.repeat(change, call, earlier)
        database.commit(change)
        return earlier.decision, None

    nonce, terms, opened = os.urandom(16), None, None
    secret = secret_for(call.remit, nonce)
    if effective == "allow":
        terms = _allow(change, call, state, outcome, approval, secret, clock())
        change.if_unanswered = partial(voiding.withdraw_unreceived, database)
    elif effective == "approval_required":
        approval, opened = _hold(database, change, call, state, outcome, settings.max_pending)
    takes_over = effective in ("allow", "approval_required")
    if state.lapsed and takes_over:
        voiding.void(change, state.lapsed, "it expired unused, and the call was decided again", call.plan.shared)

    record = _record(call, outcome, approval, terms, waived)
    decision = _decision(call, outcome, record)
    if earlier and not opened and earlier.is_refusal_like(decision):
        if call.proof:
            proofs.use(change := Change(call.remit.rids[0], durable=False), call.proof)
            database.commit(change)
        return earlier.decision, None
    if _append(change, call, state, record, answer.reason) and not state.proof_is_used:
        retries.keep(change, call, earlier, decision, nonce, takes_over)
    name = database.commit(change)

    if terms and clock() >= ceil(call.claims["exp"]):
        # The store stalled after it had judged the time.
        database.postpone(partial(voiding.withdraw_unreceived, database, name))
        raise Moved
    return replace(decision, decision_id=name, capability=capability_of(name, secret) if terms else None), opened


def _require_same_state(
    change: Change, call: Call, state: State, outcome: Outcome, approval: ApprovalRequest | None
) -> None:
    rids, limits = call.remit.rids, []
    if outcome.projection and outcome.answer.verdict != "deny":
        # The counters still hold a lapsed allow's charge, which this change gives back.
        returned = state.lapsed.charge if state.lapsed else {}
        for rid, name, ceiling in call.ceilings:
            most = exact.add(ceiling, returned[name]) if name in returned else ceiling
            limits.append((rid, name, most, call.charge.get(name, 0)))
        back = {(rid, name): cost for rid, name, cost in state.lapsed.terms.tallied} if state.lapsed else {}
        for tally in call.tallies:
            if tally.cost:
                most = exact.add(tally.ceiling, back.get((tally.rid, tally.counter), 0))
                limits.append((tally.rid, tally.counter, most, tally.cost))
    counters.require_room(change, rids, limits)
    if outcome.projection:
        fields = (*outcome.state.usage, "labels") if outcome.projection.usage is None else outcome.projection.usage
        for start in _counters_behind(fields, call.facts.kind):
            counters.require_unchanged(change, state.counters, rids[0], start)
        if "labels" in fields:
            counters.require_same_labels(change, state.counters, rids[0])
        for key, window in state.windows.items():
            history.require_unchanged(change, key, window)
    if approval:
        approvals.require_unchanged(change, approval.id, state.approval_as_stored)


@lru_cache
def _counters_behind(fields: frozenset[str] | tuple[str, ...], kind: str | None) -> frozenset[str]:
    """How the names start of the counters that these fields of `usage` are made from."""
    of_kind = kind and counters.amount_name(kind)
    names = {"amounts": AMOUNT, "running_total": of_kind, "totals": of_kind, "tools": counters.TOOL, "labels": None}
    return frozenset(filter(None, (names.get(field, field) for field in fields)))


def _time_left(
    call: Call, state: State, outcome: Outcome, approval: ApprovalRequest | None, clock: Callable[[], float]
) -> Callable[[], float]:
    """Rego is told whole seconds. An answer by rules that read the time is good for one more."""
    ends = min(
        ceil(call.claims["exp"]),
        outcome.policy_ends or inf,
        approval.expires_at if approval else inf,
        state.now + 1 if outcome.projection and outcome.projection.reads_time else inf,
    )
    return lambda: min(ends - clock(), deadline.left())


def _allow(
    change: Change,
    call: Call,
    state: State,
    outcome: Outcome,
    approval: ApprovalRequest | None,
    secret: str,
    now: float,
) -> Terms:
    counters.add(change, call.remit.rids, call.charge, marks_of(outcome.call), tallied := call.tallied)
    for entry in call.plan.entries:
        event, amount = (LATEST, (call.run, KINDS["allow"])), repr(call.facts.amount or 0)
        history.add(change, entry, event, at := int(now * 1e6), amount, call.facts.currency or "")
        # A window that was read is required to be unchanged.
        if entry.key not in state.windows or not state.windows[entry.key].ends_by(at):
            history.carry_forward(change, entry.key, at, amount)
    terms = Terms(
        digest=digest(secret.encode())[:32],
        call=call.digest,
        expires_at=min(now + CAPABILITY_LIFETIME, call.claims["exp"]),
        retryable=call.request.idempotency_key is not None,
        cost=cost_in(call.charge),
        tallied=tallied,
    )
    if approval:
        terms.expires_at = min(terms.expires_at, approval.expires_at)
        terms.versions, terms.approved_by = call.versions, approval.replies
        terms.freed = request_size(call.arguments.size)
        approvals.note_use(change, approval, KINDS["allow"])
        if approval.state != "used":
            approvals.update(change, replace(approval, state="used"))
            counters.add(change, call.remit.rids[:1], {quota.REQUESTS: -terms.freed})
    return terms


def _hold(
    database: Database, change: Change, call: Call, state: State, outcome: Outcome, max_pending: int
) -> tuple[ApprovalRequest, ApprovalRequest | None]:
    """The request that the call waits for, and the same again if it is new or asks for something else now."""
    approval, facts, tree = state.approval, call.facts, call.remit.rids[:1]
    if approval is None:
        approval = new_request(call.remit, call.run, facts.tool, facts.args, facts.scopes, facts.targets)
        revise(approval, outcome.answer.approvals, state.now)
        _describe(approval, call, outcome)
        if facts.places:
            approvals.close_replaced(change, database.read, approval)
        size = request_size(call.arguments.size)
        counters.require_room(change, tree, [(tree[0], quota.REQUESTS, quota.BYTES[quota.REQUESTS], size)])
        counters.add(change, tree, {quota.REQUESTS: size})
        approvals.insert(change, call.approval_key, approval, max_pending)
    elif revise(approval, outcome.answer.approvals, state.now):
        approval = replace(approval, args=facts.args, scopes=facts.scopes, targets=facts.targets)
        _describe(approval, call, outcome)
        approvals.update(change, approval, with_args=True)
    else:
        return approval, None
    return approval, approval


def _describe(approval: ApprovalRequest, call: Call, outcome: Outcome) -> None:
    """Add what an approver is shown besides the arguments."""
    approval.kind, approval.amount, approval.currency = call.facts.kind, call.facts.amount, call.facts.currency
    approval.args_digest, approval.files = call.arguments.digest, written_files(call.facts.places)
    approval.facts = mask_args(outcome.state.facts)


def _record(
    call: Call, outcome: Outcome, approval: ApprovalRequest | None, terms: Terms | None, waived: bool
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
        approval_id=approval.id if approval else None,
        approval_key=call.approval_key if approval and not terms else None,
        capability=terms,
        warnings=answer.warnings,
        controls=answer.controls,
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
        warnings=record.warnings,
    )


def _append(change: Change, call: Call, state: State, record: DecisionRecord, reason: str) -> bool:
    """Returns whether the event is kept whole. That of a call which may run always is."""
    if not state.remit_is_stored:
        remits.remember(change, call.remit)
    event = (call.run, KINDS[record.verdict], record, reason, call.remit.rids[0])
    if record.capability or (record.waived and not record.dry_run):
        change.append(*event)
        return True
    return quota.append(change, state.counters, *event, quota.DRY_RUNS if record.dry_run else quota.REFUSALS)
