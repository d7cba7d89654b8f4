"""What became of an allowed call. A receipt is read from the events of its decision, intent and outcome."""

from contextlib import suppress
from hashlib import sha256
from typing import Any, Literal, get_args

import msgspec
from nacl.secret import SecretBox

from kernos.core.capabilities import Held
from kernos.core.records import DecisionRecord, decision_in
from kernos.documents import digest
from kernos.errors import Refused
from kernos.masking import mask_text
from kernos.remit.keys import decode, encode
from kernos.store import approvals, effects, ledger
from kernos.store.approvals import Reply
from kernos.store.database import Database, Sql
from kernos.store.ledger import Event

Outcome = Literal["succeeded", "failed", "rolled_back", "partial"]


class Receipt(msgspec.Struct, kw_only=True):
    decision_id: str
    status: Outcome | Literal["interrupted", "unused"]
    """`interrupted` is an intent with no outcome, or none yet. `unused` is a capability that was not consumed."""
    run: str
    rid: str
    tool: str
    reason: str
    capability_digest: str
    args_digest: str
    policy_revision: str | None
    approved_by: list[Reply]
    result_digest: str | None = None
    error: str | None = None
    rollback: str | None = None


def _plain(value: object) -> Any:
    return value.model_dump(mode="json") if hasattr(value, "model_dump") else repr(value)


def _encoded(result: Any) -> bytes:
    """Any result at all must get its receipt, since its effect has happened."""
    with suppress(Exception):
        return msgspec.json.encode(result, enc_hook=_plain, order="deterministic")
    with suppress(Exception):
        return msgspec.json.encode(ascii(result))
    return msgspec.json.encode(f"<{type(result).__name__}>")


def _note(text: object) -> str | None:
    return None if text is None else mask_text(str(text))


def _box(held: Held) -> SecretBox:
    """A kept result can be read only with the capability, which the store does not have."""
    return SecretBox(sha256(b"result:" + held.secret.encode()).digest())


def complete(
    database: Database, held: Held, result: Any, outcome: Outcome, error: str | None, rollback: str | None
) -> Receipt:
    if outcome not in get_args(Outcome):
        raise Refused("request_invalid", f"an outcome is one of {', '.join(get_args(Outcome))}")
    event, encoded = held.event, _encoded(result)
    kept = encode(_box(held).encrypt(encoded)) if held.terms.retryable else None
    ending = {"status": outcome, "result_digest": digest(encoded), "error": _note(error), "rollback": _note(rollback)}

    def commit(sql: Sql) -> Receipt:
        effect = effects.read(sql, event.id)
        if effect is None:
            raise Refused("capability_invalid", "the capability has not been consumed, so it can have no outcome")
        if effect.outcome is not None:
            raise Refused("capability_used", "this capability's outcome is already recorded")
        receipt = _receipt(sql, event, held.record, ending)
        ended = ledger.append(sql, event.run, "effect.completed", receipt, outcome, event.tree)
        effects.finish(sql, event.id, ended.id, kept)
        return receipt

    return database.write(commit, (event.run,), durable=held.record.call.writes)


def receipt_of(sql: Sql, event: Event) -> Receipt | None:
    """None unless the event is an allow that carried a capability."""
    record = decision_in(event)
    if record is None or record.capability is None:
        return None
    effect = effects.read(sql, event.id)
    ended = ledger.by_id(sql, effect.outcome) if effect and effect.outcome else None
    if ended:
        return msgspec.json.decode(ended.body, type=Receipt)
    return _receipt(sql, event, record, {"status": "interrupted" if effect else "unused"})


def kept_result(sql: Sql, held: Held) -> tuple[Any, Receipt] | None:
    """How a call with an idempotency key ended, if it has."""
    effect, receipt = effects.read(sql, held.event.id), receipt_of(sql, held.event)
    if effect is None or effect.result is None or receipt is None:
        return None
    return msgspec.json.decode(_box(held).decrypt(decode(effect.result))), receipt


def _receipt(sql: Sql, event: Event, record: DecisionRecord, ending: dict[str, Any]) -> Receipt:
    request = approvals.by_id(sql, record.approval_id, 0) if record.approval_id else None
    return Receipt(
        decision_id=event.name,
        run=event.run,
        rid=record.rid,
        tool=record.call.tool,
        reason=event.reason,
        capability_digest=record.capability.digest if record.capability else "",
        args_digest=record.args_digest,
        policy_revision=record.policy_revision,
        approved_by=request.replies if request else [],
        **ending,
    )
