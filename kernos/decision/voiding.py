"""Taking back an allow that has led to no effect. Its capability dies, and what it took is given back."""

from collections.abc import Sequence
from contextlib import suppress

from msgspec.structs import replace

from kernos.decision import retries
from kernos.decision.call import marks_of
from kernos.decision.records import Allow, decision_in
from kernos.store import approvals, counters, effects, history, ledger, quota, remits
from kernos.store.database import Change, Database, Moved, Sql


def void(change: Change, allow: Allow, why: str, keys: Sequence[str], consumed: bool = False) -> None:
    """Give the charge back, unless the capability is used up by then. Only who has `consumed` it knows nothing ran.

    `keys` are those of its rows in histories.
    """
    change.append(allow.run, effects.VOIDED, allow.receipt("voided", error=why), "voided", allow.rids[0])
    effects.void(change, allow.id, allow.run, consumed)
    charges = (allow.charge, marks_of(allow.record.call))
    of_each, of_root = ({name: counters.exact.minus(cost) for name, cost in each.items()} for each in charges)
    tallied = ((rid, name, counters.exact.minus(cost)) for rid, name, cost in allow.terms.tallied)
    counters.add(change, allow.rids, of_each, of_root, tallied)
    history.remove(change, allow.id, keys)


def withdrawal(sql: Sql, allow: Allow, why: str, consumed: bool = False) -> Change:
    """`void`, and the approval can be used again for the time that it has left."""
    change = Change(*allow.rids)
    keys = [key for (key,) in sql("SELECT key FROM history WHERE event = ?", (allow.id,))]
    void(change, allow, why, keys, consumed)
    if allow.record.approval_id and (request := approvals.by_id(sql, allow.record.approval_id, 0)):
        approvals.update(change, replace(request, state="approved"))
        counters.add(change, allow.rids[:1], {quota.REQUESTS: allow.terms.freed})
    return change


def withdraw_unreceived(database: Database, decision_id: str) -> None:
    """For an allow that did not reach its caller. It stands while a retry under its key may have got it."""
    event = ledger.by_name(database.read, decision_id)
    record = event and decision_in(event)
    if event and record and record.capability and (claims := remits.by_digest(database.read, record.remit)):
        allow = Allow.of(event, record, claims)
        change = withdrawal(database.read, allow, "the allow did not reach its caller")
        retries.unless_repeated(change, allow)
        try:
            database.commit(change)
        except Moved:
            retries.forget_a_repeat(change := Change(*allow.rids, durable=False), allow)
            with suppress(Moved):
                database.commit(change)


def withdraw_unstarted(database: Database, allow: Allow) -> None:
    """For an allow that this process has consumed, and whose effect it knows that nobody will start."""
    with suppress(Moved):
        database.commit(withdrawal(database.read, allow, "its effect was never started", consumed=True))
