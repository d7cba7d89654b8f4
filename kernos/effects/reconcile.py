"""Checking the working tables against the events, for edits that would let more through than the events account for.

Pruning and quotas drop events and keep what they counted. So a counter may be higher than its events, but never lower.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from decimal import Decimal
from functools import lru_cache
from math import inf
from typing import Any

import msgspec

from kernos.api import ApprovalRequest, Reply
from kernos.decision.call import marks_of
from kernos.decision.records import KINDS, Allow, DecisionRecord, decision_in
from kernos.documents import digest, to_sorted_json
from kernos.errors import KernosError
from kernos.store import approvals, audit, counters, effects, ledger, remits, users
from kernos.store.counters import Charge, exact
from kernos.store.database import BEHIND, Database, Readable
from kernos.store.fence import FENCED
from kernos.store.ledger import CAPPED_RUNS, SYSTEM_RUN, Event

_UNREADABLE = (msgspec.DecodeError, ValueError, LookupError, TypeError, AttributeError, ArithmeticError)
_EFFECTS = "SELECT decision, intent, outcome FROM effects JOIN events ON events.id = decision WHERE run = ?"


def faults(database: Database, run: str | None = None) -> Iterator[str]:
    with database.snapshot() as store:
        usage = _Usage(store)
        pruned_at = {name: claim.at for claim in audit.prunings(store) for name in claim.heads}
        of_requests = [] if run else store.read("SELECT DISTINCT run FROM approvals", ())
        for name in [run] if run else sorted({*ledger.runs(store), *(name for (name,) in of_requests)}):
            yield from _Run(store, name, usage, pruned_at.get(name, 0)).faults()
        yield from usage.faults()
        if not run or run == SYSTEM_RUN:
            yield from _of_the_system(store)


class _Usage:
    """The least that each counter must be."""

    def __init__(self, store: Readable) -> None:
        self._store = store
        self._least: dict[str, dict[str, Decimal]] = defaultdict(lambda: defaultdict(Decimal))
        self.claims = lru_cache(256)(lambda digest: remits.by_digest(store.read, digest))

    def add(self, rids: Sequence[str], charge: Charge, sign: int = 1) -> None:
        for rid in rids:
            for name, cost in charge.items():
                self._least[rid][name] = exact.fma(sign, cost, self._least[rid][name])

    def reported(self, body: dict[str, Any]) -> None:
        """A ceiling may have kept part of a report from the ancestors above it."""
        claims = remits.by_rid(self._store.read, body["rid"])
        for name in ("tokens", "usd"):
            for link in reversed(claims.lineage() if claims else []):
                self.add([link.rid], {name: Decimal(str(body[name]))})
                if getattr(link.spend, name, None) is not None:
                    break

    def faults(self) -> Iterator[str]:
        for rid, least in self._least.items():
            stored = dict(self._store.read("SELECT name, value FROM counters WHERE rid = ?", (rid,)))
            for name, expected in least.items():
                if name == counters.REVOKED:
                    if name not in stored:
                        yield f"remit {rid}: its revocation was undone"
                elif not _reaches(found := stored.get(name, "0"), expected):
                    yield f"remit {rid}: its usage was edited: {name} is {found}, and its events add up to {expected}"


def _reaches(stored: str, least: Decimal) -> bool:
    try:
        return Decimal(stored) >= least
    except _UNREADABLE:
        return False


class _Run:
    """One run's events, replayed. Those up to `pruned_at` may be half gone, and so say nothing."""

    def __init__(self, store: Readable, name: str, usage: _Usage, pruned_at: float) -> None:
        self._store, self._name, self._usage, self._pruned_at = store, name, usage, pruned_at
        self._effects: dict[int, tuple[int, int | None]] = {}
        self._held: dict[str, tuple[str | None, str]] = {}
        """For each request for approval, its key and the digest of its arguments."""
        self._replies: dict[str, list[Reply]] = defaultdict(list)
        self._ends: dict[str, float] = {}
        self._spent_by: dict[str, set[int]] = defaultdict(set)
        self._is_past_quota = False

    def faults(self) -> Iterator[str]:
        for event in () if self._name in CAPPED_RUNS else ledger.events(self._store, run=self._name):
            try:
                if event.kind == "remit.revoked":
                    self._usage.add([event.details()["rid"]], {counters.REVOKED: 1})
                elif event.at > self._pruned_at * 1e6:
                    self._replay(event)
            except (*_UNREADABLE, KernosError):
                yield f"run {self._name}: event {event.seq}, or the claims or decision that it names, cannot be read"
        yield from self._of_effects()
        for id, *row in self._store.read(
            "SELECT id, call, state, expires_at, body FROM approvals WHERE run = ?", (self._name,)
        ):
            try:
                if fault := self._of_request(id, *row):
                    yield f"approval {id}: {fault}"
            except _UNREADABLE:
                yield f"approval {id}: its row cannot be read"
            self._replies.pop(id, None)
        yield from (f"approval {id}: it was answered, and its row was removed" for id in self._replies)

    def _replay(self, event: Event) -> None:
        if record := decision_in(event):
            self._decided(event, record)
        elif event.kind in ("approval.given", "approval.rejected"):
            body = event.details()
            self._replies[body["approval_id"]].append(msgspec.convert(body["reply"], Reply))
            self._ends[body["approval_id"]] = body.get("expires_at", inf)
        elif event.kind in (effects.INTENDED, effects.COMPLETED, effects.VOIDED):
            self._ended(event, ledger.id_in(event.details()["decision_id"]))
        elif event.kind == "usage.charged":
            self._usage.reported(event.details())
        elif event.kind == "quota.exceeded":
            self._is_past_quota = True

    def _decided(self, event: Event, record: DecisionRecord) -> None:
        if record.approval_id and event.kind == KINDS["approval_required"]:
            self._held[record.approval_id] = (record.approval_key, record.args_digest)
            self._ends.pop(record.approval_id, None)
        if record.capability:
            allow = self._allow(event, record)
            self._usage.add(allow.rids, allow.charge)
            # Store format 1 counted neither tools nor labels.
            if record.capability.cost is not None:
                self._usage.add(allow.rids[:1], marks_of(record.call))
            if record.approval_id:
                self._spent_by[record.approval_id].add(event.id)

    def _ended(self, event: Event, decision: int) -> None:
        if event.kind == effects.INTENDED:
            self._effects[decision] = (event.id, None)
        elif event.kind == effects.COMPLETED:
            self._effects[decision] = (self._effects.get(decision, (0,))[0], event.id)
        else:
            self._effects[decision] = (event.id, event.id)
            allowed = ledger.by_id(self._store.read, decision)
            allow = self._allow(allowed, decision_in(allowed) if allowed else None)
            self._usage.add(allow.rids, allow.charge, -1)
            self._usage.add(allow.rids[:1], marks_of(allow.record.call), -1)
            self._spent_by[allow.record.approval_id or ""].discard(decision)

    def _allow(self, event: Event | None, record: DecisionRecord | None) -> Allow:
        claims = self._usage.claims(record.remit) if record else None
        if not (event and record and claims):
            raise LookupError
        return Allow.of(event, record, claims)

    def _of_effects(self) -> Iterator[str]:
        rows = self._store.read(_EFFECTS, (self._name,))
        stored = {decision: (intent, outcome) for decision, intent, outcome in rows}
        for decision in sorted(stored.keys() | self._effects.keys()):
            if stored.get(decision) != self._effects.get(decision):
                allowed = ledger.by_id(self._store.read, decision)
                if allowed and allowed.at > self._pruned_at * 1e6:
                    how = "edited" if decision in stored else "removed, so it could be used again"
                    yield f"decision {allowed.name}: the record of its capability's use was {how}"

    def _of_request(self, id: str, call: str, state: str, expires_at: float, body: str) -> str | None:
        request, replies = approvals.decode(body), self._replies.get(id, [])
        if expires_at <= self._pruned_at:
            return None
        if id not in self._held and not self._is_past_quota:
            return "no event says that a call was held for it"
        key, args_digest = self._held.get(id, (None, None))
        if (request.id, request.run, request.state, request.expires_at) != (id, self._name, state, expires_at):
            return "its row was edited"
        if key not in (None, call) or (state == "pending" and args_digest not in (None, self._args_digest(id))):
            return "it is for another call than was held"
        return _of_answers(request, replies, bool(self._spent_by.get(id)), self._ends.get(id, inf))

    def _args_digest(self, id: str) -> str:
        ((args,),) = self._store.read("SELECT args FROM approvals WHERE id = ?", (id,))
        return digest(to_sorted_json(msgspec.json.decode(args)))


def _of_answers(request: ApprovalRequest, replies: list[Reply], is_spent: bool, ends: float) -> str | None:
    if request.replies != replies:
        return "its answers are not those that the events have"
    for need in request.needs:
        said_yes = {reply.actor for reply in replies if reply.approved and need.reason in reply.needs}
        if not said_yes.issuperset(need.given_by) or (need.given and len(said_yes) < max(1, need.count)):
            return f"no event says that {need.reason} was approved"
    if not all(reply.approved for reply in replies):
        return None if request.state == "rejected" and ends in (inf, request.expires_at) else "its rejection was undone"
    if request.state in ("pending", "approved") and is_spent:
        return "it was used, and has been made usable again"
    if request.state == "approved" and request.expires_at > ends:
        return "it has been made to last longer"
    return None


def _of_the_system(store: Readable) -> Iterator[str]:
    people: dict[str, users.Person] = {}
    fenced_at, is_behind = 0, False
    try:
        for event in ledger.events(store, run=SYSTEM_RUN, kinds=["user.added", "user.removed", FENCED, BEHIND]):
            body = event.details()
            if event.kind == "user.added":
                people[body["id"]] = msgspec.convert({**body, "via": "token"}, users.Person)
            elif event.kind == "user.removed":
                people.pop(body["id"], None)
            elif not (is_behind := event.kind == BEHIND):
                fenced_at = max(fenced_at, body["before"])
                for person in body["users"]:
                    people.pop(person["id"], None)
        for person in users.listed(store.read):
            if people.get(person.id) != person:
                yield f"user {person.id}: no event gave this credential, with these roles and this end"
    except (*_UNREADABLE, KernosError):
        yield "the users, or the events about them, cannot be read"
    if store.read("SELECT at, behind FROM fence", ()) != [(fenced_at, is_behind)]:
        yield "the fence was edited"
