"""What became of an allowed call. A receipt is read from the events of its decision, intent and outcome."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple, get_args

import msgspec

from kernos.api import Done, Ending, Receipt
from kernos.decision.call import CallFacts
from kernos.decision.facts.series import Series
from kernos.decision.records import Allow, decision_in
from kernos.documents import digest
from kernos.effects.underway import encoded
from kernos.errors import Refused
from kernos.masking import mask_text
from kernos.remit.claims import Claims
from kernos.store import approvals, effects, history, ledger
from kernos.store.database import Change, Database, Moved, Sql, StoreUnavailable
from kernos.store.ledger import Event
from kernos.store.sealed import seal, unseal

_ENDINGS = get_args(Ending)


class Held(NamedTuple):
    """The allow that a presented capability stands for."""

    allow: Allow
    claims: Claims
    secret: str

    @property
    def result_secret(self) -> bytes:
        return b"result:" + self.secret.encode()

    def without_arguments(self) -> "Held":
        """All that a receipt needs, at a size that can be kept."""
        call = CallFacts(0, self.allow.record.call.tool, {}, writes=self.allow.record.call.writes)
        return self._replace(allow=self.allow._replace(record=msgspec.structs.replace(self.allow.record, call=call)))

    def __repr__(self) -> str:
        return f"Held({self.allow.name})"


class Report(NamedTuple):
    """How an effect ended, as it is stored."""

    receipt: Receipt
    kept: str | None
    """The result, encrypted, where a retry must get it back."""
    for_history: Mapping[str, str]
    """What each series keeps of the result."""


def _note(text: object) -> str | None:
    return None if text is None else mask_text(str(text))


def report(
    held: Held,
    done: Done,
    outcome: Ending,
    error: str | None,
    recording: Iterable[Series],
    result_digest: str | None = None,
) -> Report:
    """`result_digest` is a client's own. It may come without the result."""
    if outcome not in _ENDINGS:
        raise Refused("request_invalid", f"an outcome is one of {', '.join(_ENDINGS)}")
    result = encoded(done.result)
    receipt = held.allow.receipt(
        outcome,
        result_digest=result_digest or digest(result),
        error=_note(error),
        rollback=_note(done.rollback),
        blocked=[*done.blocked],
    )
    keeping = [series for series in recording if series.settings.keep]
    original = encoded(done.original) if keeping and done.original is not None else result
    is_given = done.result is not None or receipt.result_digest == digest(result)
    kept = seal(held.result_secret, result) if held.allow.terms.retryable and is_given else None
    return Report(receipt, kept, {series.id: series.of_result(original) for series in keeping})


def complete(database: Database, held: Held, ended: Report) -> Receipt:
    """If the store is down, this raises, and the report is written when the store is back."""
    try:
        return _write(database, held.allow, ended)
    except StoreUnavailable as fault:
        database.postpone(partial(_write_late, database, held.allow, ended))
        raise StoreUnavailable(f"{fault.detail}; the outcome will be written when the store is back") from None


def _write_late(database: Database, allow: Allow, ended: Report) -> None:
    try:
        _write(database, allow, ended)
    except Refused as refusal:
        # Any other refusal means that an earlier attempt has got through.
        if isinstance(refusal, StoreUnavailable):
            raise


def _write(database: Database, allow: Allow, ended: Report) -> Receipt:
    receipt = _with_approvers(database.read, allow, ended.receipt)
    change = Change(allow.rids[0], durable=allow.record.call.writes)
    change.append(allow.run, effects.COMPLETED, receipt, receipt.status, allow.rids[0])
    effects.finish(change, allow.id, allow.run, ended.kept)
    for series, result in ended.for_history.items():
        history.finish(change, series, allow.id, receipt.status, result)
    with suppress(Moved):
        database.commit(change)
        return receipt
    if (effect := effects.read(database.read, allow.id)) is None or effect.voided:
        raise Refused("capability_invalid", "the capability has not been consumed, so it can have no outcome")
    raise Refused("capability_used", "this capability's outcome is already recorded")


def receipt_of(sql: Sql, event: Event) -> Receipt | None:
    """None unless the event is an allow that carried a capability."""
    record = decision_in(event)
    if record is None or record.capability is None:
        return None
    effect = effects.read(sql, event.id)
    ended = ledger.by_id(sql, effect.outcome) if effect and effect.outcome else None
    if ended:
        return msgspec.json.decode(ended.body, type=Receipt)
    allow = Allow(event.name, event.run, event.reason, (), record)
    return _with_approvers(sql, allow, allow.receipt("interrupted" if effect else "unused"))


def kept_result(sql: Sql, held: Held) -> tuple[Any, Receipt] | None:
    """How a call with an idempotency key ended, if it has."""
    effect = effects.read(sql, held.allow.id)
    if not (effect and effect.result and effect.outcome and (ended := ledger.by_id(sql, effect.outcome))):
        return None
    return msgspec.json.decode(unseal(held.result_secret, effect.result)), msgspec.json.decode(ended.body, type=Receipt)


def _with_approvers(sql: Sql, allow: Allow, receipt: Receipt) -> Receipt:
    """An allow that was recorded in store format 1 names only its request."""
    approval_id = allow.record.approval_id
    request = approvals.by_id(sql, approval_id, 0) if approval_id and not receipt.approved_by else None
    return msgspec.structs.replace(receipt, approved_by=request.replies) if request else receipt
