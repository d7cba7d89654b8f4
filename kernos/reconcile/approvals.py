"""One run's requests for approval: each was held for its very call, has only recorded answers, and is spent once."""

from collections import defaultdict
from collections.abc import Iterator
from math import inf

import msgspec

from kernos.api import ApprovalRequest, Reply
from kernos.decision.records import KINDS, Allow, DecisionRecord
from kernos.documents import digest, to_sorted_json
from kernos.reconcile.damage import DAMAGE
from kernos.store import approvals, counters, quota
from kernos.store.database import Readable
from kernos.store.ledger import Event


class _Told(msgspec.Struct):
    """What the events say of one request."""

    is_held: bool = False
    key: str | None = None
    args_digest: str | None = None
    replies: list[Reply] = []
    ends: float = inf
    """When the last answer had it expire. Store format 1 kept neither this nor the key."""
    spent_by: set[int] = set()


class Approvals:
    def __init__(self, store: Readable, run: str, pruned_at: float) -> None:
        self._store, self._run, self._pruned_at = store, run, pruned_at
        self._told: dict[str, _Told] = defaultdict(_Told)

    def see(self, event: Event, record: DecisionRecord | None) -> None:
        if record and record.approval_id:
            told = self._told[record.approval_id]
            if record.capability:
                told.spent_by.add(event.id)
            elif event.kind == KINDS["approval_required"]:
                told.is_held, told.key, told.args_digest, told.ends = True, record.approval_key, record.args_digest, inf
        elif event.kind in ("approval.given", "approval.rejected"):
            body = event.details()
            told = self._told[body["approval_id"]]
            told.replies.append(msgspec.convert(body["reply"], Reply))
            told.ends = body.get("expires_at", inf)

    def voided(self, allow: Allow) -> None:
        if allow.record.approval_id:
            self._told[allow.record.approval_id].spent_by.discard(allow.id)

    def faults(self) -> Iterator[str]:
        rows = self._store.read("SELECT id, call, state, expires_at, body FROM approvals WHERE run = ?", (self._run,))
        for id, *row in rows:
            try:
                fault = self._fault(id, self._told.pop(id, _Told()), *row)
            except DAMAGE:
                fault = "its row cannot be read"
            if fault:
                yield f"approval {id}: {fault}"
        yield from (f"approval {id}: it was answered, and is gone" for id, told in self._told.items() if told.replies)

    def _fault(self, id: str, told: _Told, key: str, state: str, expires_at: float, body: str) -> str | None:
        request = approvals.decode(body)
        if self._pruned_at and request.opened_at <= self._pruned_at:
            return None
        if counters.value(counters.read(self._store.read, request.rids[:1]), request.rids[0], quota.DIGESTED):
            # Past its tree's quota a call is held, or held again for longer, with no event on its run.
            told.ends = inf if state == "pending" else told.ends
        elif not told.is_held:
            return "no event says that a call was held for it"
        if (request.id, request.run, request.state, request.expires_at) != (id, self._run, state, expires_at):
            return "its row was edited"
        # Once it is answered, its arguments are masked.
        if told.key not in (None, key) or (state == "pending" and told.args_digest not in (None, self._digest(id))):
            return "it is for another call than was held"
        return _fault_in_answers(request, told)

    def _digest(self, id: str) -> str:
        ((args,),) = self._store.read("SELECT args FROM approvals WHERE id = ?", (id,))
        return digest(to_sorted_json(msgspec.json.decode(args)))


def _fault_in_answers(request: ApprovalRequest, told: _Told) -> str | None:
    if request.replies != told.replies:
        return "its answers are not those that the events have"
    for need in request.needs:
        said_yes = {reply.actor for reply in told.replies if reply.approved and need.reason in reply.needs}
        if not said_yes.issuperset(need.given_by) or (need.given and len(said_yes) < max(1, need.count)):
            return f"no event says that {need.reason} was approved"
    if not all(reply.approved for reply in told.replies):
        stands = request.state == "rejected" and told.ends in (inf, request.expires_at)
        return None if stands else "its rejection was undone"
    if request.state in ("pending", "approved") and told.spent_by:
        return "it was used, and has been made usable again"
    if request.state in ("pending", "approved") and request.expires_at > told.ends:
        return "it has been made to last longer"
    return None
