"""All that the store knows which bears on one call, read in one query."""

from collections.abc import Callable
from functools import lru_cache
from time import time_ns
from typing import Any

import msgspec

from kernos.api import ApprovalRequest
from kernos.decision import retries
from kernos.decision.call import Call
from kernos.decision.records import Allow
from kernos.decision.retries import Earlier
from kernos.store import approvals, counters, history, proofs
from kernos.store.counters import Counters
from kernos.store.database import Sql, marks
from kernos.store.history import Window


class State(msgspec.Struct):
    now: float
    counters: Counters = {}
    """Of the remit and its ancestors."""
    remit_is_stored: bool = False
    proof_is_used: bool = False
    pending: int = 0
    """How many requests for approval the tree has open."""
    approval: ApprovalRequest | None = None
    """The request for approval that bears on this call, without its arguments."""
    approval_as_stored: str = ""
    earlier: Earlier | None = None
    """What was decided before under the call's idempotency key."""
    lapsed: Allow | None = None
    """That decision, if it was an allow whose capability expired unused. Its charge and approval count for this one."""
    windows: dict[str, Window] = {}
    """For the call's history facts, by key."""
    ahead: int = 0
    """How many older calls, of this tree or with one of those keys, have asked to go first."""


def load(sql: Sql, call: Call, clock: Callable[[], float], ticket: int = 0) -> State:
    rids, key, now = call.remit.rids, retries.key_of(call), clock()
    shared = contested(call)
    parameters: list[Any] = [
        *(*rids, call.claims.get("iat", 0)),
        call.remit.digest,
        *(rids[0], now),  # pending requests
        *(*shared, ticket, time_ns() // 1000),  # older tickets
        *(call.approval_key, now),
        *((key, key) if key else ()),
        *(call.proof or ()),
    ]
    query, windows = _query(len(rids), key is not None, len(shared), call.proof is not None), {}
    for series, group in call.plan.windows.values():
        if group and group not in windows:
            windows[group] = Window()
            for part, values in history.query(group, series.starts(now), bool(series.settings.keep), key):
                query, parameters = f"{query} UNION ALL {part}", [*parameters, *values]
    rows = sql(query, parameters)

    state, requests, parts = State(clock(), {}, windows=windows), [], {}
    for row in rows:
        match row:
            case "counter", rid, name, value:
                state.counters[rid, name] = value
            case "counts", remits, pending, ahead:
                state.remit_is_stored, state.pending, state.ahead = remits != "0", int(pending), int(ahead)
            case "request", body, _, _:
                requests.append((approvals.decode(body), body))
            case part, group, one, other if part in history.PARTS:
                windows[group].take(part, one, other)
            case part, *columns:
                parts[part] = columns
    state.proof_is_used = "proof" in parts
    if "retry" in parts and "event" in parts and not state.proof_is_used:
        state.earlier = retries.read(call, parts["retry"], parts["event"])
        state.lapsed = state.earlier.lapsed_by(state.now)
    if requests:
        _take_latest(state, requests)
    return state


def _take_latest(state: State, requests: list[tuple[ApprovalRequest, str]]) -> None:
    for request, text in sorted(requests, key=lambda found: found[0].opened_at):
        if request.state != "used" or (state.lapsed and state.lapsed.record.approval_id == request.id):
            state.approval, state.approval_as_stored = request, text


def contested(call: Call) -> list[str]:
    """The names of all that other calls may change under this one: its tree, and the keys of its histories."""
    return [call.remit.rids[0], *call.plan.shared]


@lru_cache
def _query(depth: int, keyed: bool, shared: int, proven: bool) -> str:
    """Each row is the name of its part, and three texts. `+` and `IS TRUE` keep SQLite to the index by call."""
    counts = (
        "FROM remits WHERE digest = ?",
        approvals.PENDING_IN_TREE,
        f"FROM turns WHERE tree IN ({marks(shared)}) AND ticket < ? AND until > ?",
    )
    states = "state NOT IN ('revoked', 'expired', 'replaced')" if keyed else approvals.STANDING
    parts = [
        counters.query(depth),
        "SELECT 'counts', " + ", ".join(f"(SELECT CAST(count(*) AS TEXT) {rows})" for rows in counts),
        f"SELECT 'request', body, '', '' FROM approvals WHERE call = ? AND +expires_at > ? AND ({states}) IS TRUE",
    ]
    parts += retries.QUERIES if keyed else ()
    parts += [f"SELECT 'proof', '', '', '' {proofs.USED}"] if proven else []
    return " UNION ALL ".join(parts)
