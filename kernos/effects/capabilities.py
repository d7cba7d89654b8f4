"""Consuming a capability: it is good once, for exactly the call that was allowed, while the policy still allows it."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from hmac import compare_digest
from typing import Any

import msgspec

from kernos import deadline
from kernos.api import Intent
from kernos.config import Config
from kernos.decision import voiding
from kernos.decision.call import call_digest
from kernos.decision.evaluate import judge
from kernos.decision.records import Allow, DecisionRecord, decision_in
from kernos.documents import digest
from kernos.effects.receipts import Held
from kernos.engine.evaluator import Evaluator
from kernos.engine.interface import Answer
from kernos.errors import Refused
from kernos.masking import mask_text
from kernos.remit.claims import Claims
from kernos.remit.token import rego_claims
from kernos.request import read_arguments
from kernos.store import counters, effects, ledger, quota
from kernos.store.database import Change, Database, Moved
from kernos.tools.files.versions import file_versions
from kernos.tools.tool import Tool

# In one query, the event and the claims that it names. A quote inside a text is escaped, so the first match is the key.
_CLAIMS = """SELECT claims FROM remits WHERE digest = substr(body, instr(body, ',"remit":"') + 10, 32)"""
_LOOK_UP = f"SELECT {ledger.COLUMNS}, ({_CLAIMS}) FROM events WHERE id = ?"


def look_up(database: Database, capability: object) -> Held:
    parts = capability.split(".") if isinstance(capability, str) and len(capability) < 100 else []
    if len(parts) == 3 and parts[0] == "kcap1" and parts[2].isascii():
        for *row, claims in database.read(_LOOK_UP, (ledger.id_in(parts[1]),)):
            record = decision_in(event := ledger.Event(*row))
            terms = record.capability if record and claims and event.name == parts[1] else None
            if record and terms and compare_digest(terms.digest, digest(parts[2].encode())[:32]):
                claims = Claims.model_validate_json(claims)
                return Held(Allow.of(event, record, claims), claims, parts[2])
    refusal = Refused("capability_invalid", "this is not a capability that this store has issued")
    ledger.record(database, ledger.UNVERIFIED_RUN, "capability.refused", {"detail": refusal.detail}, refusal.reason)
    raise refusal


def same_call(held: Held, tool: Tool | None, args: Mapping[str, Any], audience: str | None) -> Intent | Refused:
    """The intent, or how the call differs from the one that was allowed."""
    call, terms = held.allow.record.call, held.allow.terms
    if audience not in (None, connector := call.tool.partition(".")[0]):
        return _mismatch(f"the capability is for the connector {connector}")
    if tool is None or tool.id != call.tool:
        return _mismatch(f"the capability is for the tool {call.tool}")
    held.allow.costing(tool.cost)
    try:
        arguments = read_arguments(args)
        if arguments.digest != held.allow.record.args_digest:
            return _mismatch("the arguments are not those that were allowed")
        reach = tool.reach(arguments.value, held.claims)
    except Refused as refusal:
        return _mismatch(f"the call is now refused as {refusal.reason}")
    if call_digest(tool.id, arguments.digest, reach) != terms.call:
        return _mismatch("the arguments now lead to other targets than those that were allowed")
    if terms.versions and terms.versions != file_versions(reach.places):
        return _mismatch("a file has changed since the call was approved; it needs a new approval")
    return Intent(
        held.allow.name, tool.id, arguments.value, reach, held.claims, call.run_id, call.writes, terms.versions
    )


def under_policy(
    database: Database, held: Held, intent: Intent, evaluator: Evaluator, config: Config, now: float
) -> Intent | Refused:
    """Judge the call again, on the state that it was allowed on, if another policy is in force than allowed it.

    If that policy does not allow it, the allow is withdrawn. If it gives no answer, the capability stays as it is.
    """
    record = held.allow.record
    if record.policy_revision == evaluator.revision or now >= held.allow.terms.expires_at:
        return intent
    try:
        answer = _judged_again(record, intent, evaluator, config, now=int(now))
    except Refused as refusal:
        return refusal
    if answer.verdict == "allow":
        return intent
    reasons = " and ".join(need.reason for need in answer.approvals) or answer.reason
    why = f"the policy has changed since the call was allowed, and now gives {reasons}"
    with suppress(Moved):
        database.commit(voiding.withdrawal(database.read, held.allow, why))
    return _mismatch(why)


def with_labels(
    database: Database, intent: Intent, labels: Sequence[str], evaluator: Evaluator, config: Config
) -> None:
    """For a call that turns out to have these labels too: `Refused` unless the rules allow it with them."""
    event = ledger.by_name(database.read, intent.decision_id)
    record = decision_in(event) if event else None
    if record is None:
        raise Refused("capability_invalid", "the call's decision is no longer in the store")
    if more := [label for label in labels if label not in record.call.labels]:
        answer = _judged_again(record, intent, evaluator, config, labels=(*record.call.labels, *more))
        if answer.verdict != "allow":
            detail = f"the call turns out to reach {', '.join(more)}, and then {answer.detail}"
            raise Refused(answer.reason, mask_text(detail))


def _judged_again(
    record: DecisionRecord, intent: Intent, evaluator: Evaluator, config: Config, **changes: Any
) -> Answer:
    call = msgspec.structs.replace(record.call, args=intent.args, **intent.reach._asdict(), **changes)
    # The record also has the names under which links lead to these places.
    call.places = tuple(dict.fromkeys([*call.places, *record.call.places]))
    # A fact that was masked in the record is not as it was, and so counts as missing.
    facts = {name: fact for name, fact in record.situation.facts.items() if f"facts.{name}" not in record.masked}
    state = msgspec.structs.replace(record.situation, facts=facts)
    return judge(rego_claims(intent.remit), call, state, evaluator, config).answer


def consume(database: Database, held: Held, intent: Intent | Refused, clock: Callable[[], float]) -> Intent:
    """Commit the intent, or record and raise the refusal, which does not use the capability up."""
    allow, record = held.allow, held.allow.record
    body = {"decision_id": allow.name, "tool": record.call.tool, "args_digest": record.args_digest}
    if isinstance(intent, Intent):
        change = Change(*allow.rids, durable=record.call.writes)
        counters.require_room(change, allow.rids)
        change.issued_at = held.claims.iat or 0
        change.append(allow.run, effects.INTENDED, body, tree=allow.rids[0])
        effects.begin(change, allow.id, allow.run)
        change.time_left = lambda: min(allow.terms.expires_at - clock(), deadline.left())
        change.if_unanswered = lambda _: voiding.withdraw_unstarted(database, allow)
        with suppress(Moved):
            database.commit(change)
            return intent

    seen, used = counters.read(database.read, allow.rids, held.claims.iat or 0), effects.read(database.read, allow.id)
    if counters.any_revoked(seen):
        why = counters.fence_detail(seen) or "the capability's remit, or one of its ancestors, has been revoked"
        refusal = Refused("remit_revoked", why)
    elif used and not used.voided:
        refusal = Refused("capability_used", "a capability is good once, and this one has been used")
    elif clock() >= allow.terms.expires_at:
        refusal = Refused("capability_expired", "the capability has expired; decide the call again")
    elif used:
        why = intent.detail if isinstance(intent, Refused) else "the allow was withdrawn"
        refusal = _mismatch(f"{why}; its charge and any approval are given back, so decide the call again")
    else:
        refusal = intent if isinstance(intent, Refused) else deadline.exceeded()
    change = Change(*allow.rids[:1], durable=False)
    body["detail"] = refusal.detail
    quota.append(change, seen, allow.run, "capability.refused", body, refusal.reason, allow.rids[0])
    database.commit(change)
    raise refusal


def _mismatch(detail: str) -> Refused:
    return Refused("capability_mismatch", detail)
