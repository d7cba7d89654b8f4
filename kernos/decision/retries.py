"""What was last decided under each idempotency key. The store has the key only as a digest that takes the token."""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from kernos.api import Decision
from kernos.decision.call import Call
from kernos.decision.records import KINDS, Allow, capability_of, decode_record, secret_for
from kernos.documents import digest, to_json
from kernos.store import effects
from kernos.store.database import Change
from kernos.store.ledger import LATEST, id_in
from kernos.store.sealed import seal, unseal

QUERIES = (
    "SELECT 'retry', call, nonce, decision FROM retries WHERE key = ?",
    f"""SELECT 'event', 'ev_' || events.id || '_' || substr(hash, 1, 12),
            CASE WHEN intent IS NULL THEN 'unused' WHEN {effects.IS_VOID} THEN 'voided' ELSE 'consumed' END, body
        FROM retries JOIN events ON events.id = event LEFT JOIN effects ON effects.decision = event WHERE key = ?""",
)


class Earlier(NamedTuple):
    is_same_call: bool
    decision: Decision
    """With its capability, if it had one."""
    allow: Allow | None
    """None unless it was an allow that has not been voided."""
    use: str
    """What became of its capability: `unused`, `consumed` or `voided`."""

    def lapsed_by(self, now: float) -> Allow | None:
        unused = self.allow and self.is_same_call and self.use == "unused"
        return self.allow if unused and self.allow and now >= self.allow.terms.expires_at else None

    def is_refusal_like(self, decision: Decision) -> bool:
        """A call that is not allowed gets the same decision again, for as long as it would come out the same."""
        parts = ("verdict", "reason", "approvals", "approval_id", "waived")
        alike = all(getattr(self.decision, part) == getattr(decision, part) for part in parts)
        return alike and self.is_same_call and not decision.allowed


def key_of(call: Call) -> str | None:
    request = call.request
    if request.idempotency_key is None or request.dry_run:
        return None
    return digest(call.remit.origin.secret + to_json((request.run_id, request.idempotency_key)))


def _what(call: Call) -> str:
    return digest(to_json((call.request.tool, call.arguments.digest)))


def read(call: Call, retry: Sequence[str], event: Sequence[str]) -> Earlier:
    """From the rows of `QUERIES`. The nonce gives the capability again, with the remit's token and only with it."""
    (what, nonce, text), (name, use, body) = retry, event
    decision, allow = (
        msgspec.structs.replace(
            msgspec.json.decode(unseal(call.remit.origin.secret, text), type=Decision), decision_id=name
        ),
        None,
    )
    if decision.allowed and use != "voided":
        allow = Allow(name, call.run, decision.reason, call.remit.rids, decode_record(body)).costing(call.charge)
        capability = capability_of(name, secret_for(call.remit, bytes.fromhex(nonce)))
        decision = msgspec.structs.replace(decision, capability=capability)
    return Earlier(what == _what(call), decision, allow, use)


def keep(
    change: Change, call: Call, earlier: Earlier | None, decision: Decision, nonce: bytes, takes_over: bool
) -> None:
    """Keep the change's decision under the call's key, unless another has been made under it since `earlier`.

    A key stays with the first call that was made under it, and with an allow until a decision `takes_over` from it.
    """
    if (key := key_of(call)) is None or (earlier and (not earlier.is_same_call or (earlier.allow and not takes_over))):
        return
    _unless_replaced(change, key, earlier)
    replace = "nonce = excluded.nonce, decision = excluded.decision, event = excluded.event, repeated = 0"
    change.write(
        f"INSERT INTO retries VALUES (?,?,?,?,?,{LATEST},0) ON CONFLICT (key) DO UPDATE SET {replace}",
        *(
            key,
            call.run,
            _what(call),
            nonce.hex(),
            seal(call.remit.origin.secret, to_json(decision)),
            call.run,
            KINDS[decision.verdict],
        ),
    )


def repeat(change: Change, call: Call, earlier: Earlier) -> None:
    """Count that an allow was given again, so that it is withdrawn only if none of its callers received it."""
    _unless_replaced(change, key := key_of(call) or "", earlier)
    voided = f"SELECT 1 FROM effects WHERE decision = ? AND {effects.IS_VOID}"
    change.unless(voided, id_in(earlier.decision.decision_id))
    change.write("UPDATE retries SET repeated = repeated + 1 WHERE key = ?", key)


def unless_repeated(change: Change, allow: Allow) -> None:
    change.unless("SELECT 1 FROM retries WHERE run = ? AND event = ? AND repeated > 0", allow.run, allow.id)


def forget_a_repeat(change: Change, allow: Allow) -> None:
    change.unless("SELECT 1 FROM retries WHERE run = ? AND event = ? AND repeated = 0", allow.run, allow.id)
    change.write("UPDATE retries SET repeated = repeated - 1 WHERE run = ? AND event = ?", allow.run, allow.id)


def _unless_replaced(change: Change, key: str, earlier: Earlier | None) -> None:
    seen = id_in(earlier.decision.decision_id) if earlier else 0
    change.unless("SELECT 1 FROM retries JOIN events ON id = event WHERE key = ? AND event <> ?", key, seen)
