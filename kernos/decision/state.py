"""All that the store knows which bears on one call, read in one query."""

from collections.abc import Callable
from functools import lru_cache
from time import time_ns

import msgspec

from kernos.api import ApprovalRequest
from kernos.decision import retries
from kernos.decision.call import Call
from kernos.decision.records import Allow
from kernos.decision.retries import Earlier
from kernos.store import approvals
from kernos.store.counters import Counters
from kernos.store.database import Sql, marks


class State(msgspec.Struct):
    now: float
    counters: Counters = {}
    """Of the remit and its ancestors."""
    remit_is_stored: bool = False
    pending: int = 0
    """How many requests for approval the tree has open."""
    approval: ApprovalRequest | None = None
    """The request for approval that bears on this call, without its arguments."""
    approval_as_stored: str = ""
    earlier: Earlier | None = None
    """What was decided before under the call's idempotency key."""
    lapsed: Allow | None = None
    """That decision, if it was an allow whose capability expired unused. Its charge and approval count for this one."""
    ahead: int = 0
    """How many older calls of this tree have asked to go first."""


def load(sql: Sql, call: Call, clock: Callable[[], float], ticket: int = 0) -> State:
    rids, key, now = call.remit.rids, retries.key_of(call), clock()
    parameters = [
        *rids,
        call.remit.digest,
        *(rids[0], now),  # pending requests
        *(rids[0], ticket, time_ns() // 1000),  # older tickets
        *(call.approval_key, now),
        *((key, key) if key else ()),
    ]
    rows = sql(_query(len(rids), key is not None), parameters)

    state, requests, parts = State(clock(), {}), [], {}
    for row in rows:
        match row:
            case "counter", rid, name, value:
                state.counters[rid, name] = value
            case "counts", remits, pending, ahead:
                state.remit_is_stored, state.pending, state.ahead = remits != "0", int(pending), int(ahead)
            case "request", body, _, _:
                requests.append((approvals.decode(body), body))
            case part, *columns:
                parts[part] = columns
    if "retry" in parts and "event" in parts:
        state.earlier = retries.read(call, parts["retry"], parts["event"])
        state.lapsed = state.earlier.lapsed_by(state.now)
    for request, text in sorted(requests, key=lambda found: found[0].opened_at):
        if request.state != "used" or (state.lapsed and state.lapsed.record.approval_id == request.id):
            state.approval, state.approval_as_stored = request, text
    return state


@lru_cache
def _query(depth: int, keyed: bool) -> str:
    """Each row is the name of its part, and three texts. `+` and `IS TRUE` keep SQLite to the index by call."""
    counts = (
        "FROM remits WHERE digest = ?",
        approvals.PENDING_IN_TREE,
        "FROM turns WHERE tree = ? AND ticket < ? AND until > ?",
    )
    states = "state NOT IN ('revoked', 'expired')" if keyed else approvals.STANDING
    parts = [
        f"SELECT 'counter', rid, name, value FROM counters WHERE rid IN ({marks(depth)})",
        "SELECT 'counts', " + ", ".join(f"(SELECT CAST(count(*) AS TEXT) {rows})" for rows in counts),
        f"SELECT 'request', body, '', '' FROM approvals WHERE call = ? AND +expires_at > ? AND ({states}) IS TRUE",
    ]
    return " UNION ALL ".join([*parts, *retries.QUERIES] if keyed else parts)
