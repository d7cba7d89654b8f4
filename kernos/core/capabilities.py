"""A capability is `kcap1.<decision_id>.<secret>`. The decision's event holds the secret's digest and what it is for."""

from collections.abc import Callable, Mapping
from hashlib import sha256
from hmac import compare_digest
from typing import Any, NamedTuple

from kernos.core.facts import call_digest, file_versions
from kernos.core.records import CapabilityRecord, DecisionRecord, decision_in
from kernos.core.request import read_arguments
from kernos.documents import digest
from kernos.errors import Refused
from kernos.remit.claims import Claims
from kernos.remit.token import Remit
from kernos.store import effects, ledger, remits, usage
from kernos.store.database import Database, Sql
from kernos.store.ledger import UNVERIFIED_RUN, Event
from kernos.tools.deriver import Reach
from kernos.tools.tool import Tool

LIFETIME = 30.0


def secret_for(remit: Remit, nonce: bytes) -> str:
    return sha256(remit.secret + nonce).hexdigest()[:40]


def capability_of(decision_id: str, secret: str) -> str:
    return f"kcap1.{decision_id}.{secret}"


class Held(NamedTuple):
    """The allow that a presented capability stands for."""

    event: Event
    record: DecisionRecord
    terms: CapabilityRecord
    secret: str

    def __repr__(self) -> str:
        return f"Held({self.event.name})"


class Intent(NamedTuple):
    """A consumed capability: the effect may now happen, once, on exactly this."""

    decision_id: str
    tool: str
    args: dict[str, Any]
    reach: Reach
    remit: Claims
    run_id: str | None
    writes: bool
    versions: str | None
    """For an approved call, the `file_versions` of `reach.places` that were approved."""

    def __repr__(self) -> str:
        return f"Intent({self.decision_id}, {self.tool})"


def look_up(database: Database, capability: object) -> Held:
    parts = capability.split(".") if isinstance(capability, str) and len(capability) < 100 else []
    if len(parts) == 3 and parts[0] == "kcap1" and parts[2].isascii():
        event = ledger.by_name(database.read, parts[1])
        record = decision_in(event) if event else None
        terms = record.capability if record else None
        if event and record and terms and compare_digest(terms.digest, digest(parts[2].encode())[:32]):
            return Held(event, record, terms, parts[2])
    refusal = Refused("capability_invalid", "this is not a capability that this store has issued")
    ledger.record(database, UNVERIFIED_RUN, "capability.refused", {"detail": refusal.detail}, refusal.reason)
    raise refusal


def consume(
    database: Database,
    held: Held,
    tool: Tool | None,
    args: Mapping[str, Any],
    mismatch: str | None,
    clock: Callable[[], float],
) -> Intent:
    """Commit the intent. `mismatch` is one that the caller has found already. A refusal does not use it up."""
    event, record = held.event, held.record
    claims = remits.by_digest(database.read, record.remit)
    if claims is None:
        raise Refused("capability_invalid", "the store no longer has this capability's remit")
    rids = [link.rid for link in claims.lineage()]
    intent = mismatch or _same_call(held, tool, args, claims)

    def commit(sql: Sql) -> Intent | Refused:
        body = {"decision_id": event.name, "tool": record.call.tool, "args_digest": record.args_digest}
        if usage.is_revoked(sql, rids):
            refusal = Refused("remit_revoked", "the capability's remit, or one of its ancestors, has been revoked")
        elif effects.read(sql, event.id):
            refusal = Refused("capability_used", "a capability is good once, and this one has been used")
        elif clock() >= held.terms.expires_at:
            how = ", under a new idempotency_key" * held.terms.retryable
            refusal = Refused("capability_expired", f"the capability has expired; decide the call again{how}")
        elif isinstance(intent, str):
            refusal = Refused("capability_mismatch", intent)
        else:
            effects.begin(sql, event.id, ledger.append(sql, event.run, "effect.intended", body, tree=event.tree).id)
            return intent
        ledger.append(
            sql, event.run, "capability.refused", body | {"detail": refusal.detail}, refusal.reason, event.tree
        )
        return refusal

    outcome = database.write(commit, (*rids, event.run), durable=record.call.writes)
    if isinstance(outcome, Refused):
        raise outcome
    return outcome


def _same_call(held: Held, tool: Tool | None, args: Mapping[str, Any], claims: Claims) -> Intent | str:
    """The intent, or how the call differs from the one that was allowed."""
    call, terms = held.record.call, held.terms
    if tool is None or tool.id != call.tool:
        return f"the capability is for the tool {call.tool}"
    try:
        arguments = read_arguments(args)
        if arguments.digest != held.record.args_digest:
            return "the arguments are not those that were allowed"
        reach = tool.reach(arguments.value, claims)
    except Refused as refusal:
        return f"the call is now refused as {refusal.reason}"
    if call_digest(tool.id, arguments.digest, reach) != terms.call:
        return "the arguments now lead to other targets than those that were allowed"
    if terms.versions and terms.versions != file_versions(reach.places):
        return "a file has changed since the call was approved; it needs a new approval"
    return Intent(held.event.name, tool.id, arguments.value, reach, claims, call.run_id, call.writes, terms.versions)
