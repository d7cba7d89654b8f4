"""What Rego is told about the state: usage, the room under each ceiling, revocation and approvals."""

from bisect import insort
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from kernos.decision.call import Call, CallFacts, marks_of
from kernos.decision.records import StateFacts
from kernos.decision.state import State
from kernos.documents import whole
from kernos.masking import mask_text
from kernos.store import counters, quota
from kernos.store.counters import LABEL, TOOL, Counters, Number, exact, number, plus, value
from kernos.tools.money import MAX_AMOUNT

_CEILINGS = ("calls", "tokens", "usd")


def state_facts(call: Call, state: State, max_pending: int) -> StateFacts:
    used, tree, charge = _less_lapsed(state), call.remit.rids[0], call.charge
    usage: dict[str, Any] = {"calls": 0, "tokens": 0, "usd": 0, "tools": {}}
    for (rid, name), text in used.items():
        if rid == tree and name in _CEILINGS:
            usage[name] = whole(number(text))
        elif rid == tree and name.startswith(TOOL) and (count := int(text)) > 0:
            usage["tools"][name.removeprefix(TOOL)] = count
        elif rid == tree and name.startswith(LABEL) and int(text) > 0:
            insort(usage.setdefault("labels", []), name.removeprefix(LABEL))
    usage |= _money(call.facts, counters.amounts(used, tree))

    tightest: dict[str, tuple[Number, str, Number, Number]] = {}
    for rid, name, ceiling in call.ceilings:
        spent = value(used, rid, name)
        room = ceiling - spent
        if name not in tightest or room < tightest[name][0]:
            tightest[name] = (room, rid, ceiling, spent)
    budgets = [
        {"name": name, "rid": rid, "ceiling": ceiling, "used": whole(spent), "after": _sum(spent, charge.get(name, 0))}
        for name, (_, rid, ceiling, spent) in sorted(tightest.items())
    ]
    known = StateFacts(usage, budgets, counters.any_revoked(used), _approval(call, state, max_pending))
    for tally in call.tallies:
        spent = value(used, tally.rid, tally.counter)
        after = None if tally.cost is None else _sum(spent, tally.cost)
        named = {"position": tally.position, "name": tally.name, "rid": tally.rid}
        known.tallies.append({**named, "ceiling": whole(tally.ceiling), "used": whole(spent), "after": after})
    return known


def request_size(args_size: int) -> int:
    """What a request for approval counts against its tree's quota, until it is used."""
    return args_size + 4 * quota.OVERHEAD


def _money(call: CallFacts, paid: dict[str, dict[str, Decimal]]) -> dict[str, Any]:
    if not paid and call.amount is None:
        return {"amounts": {}, "running_total": 0}
    with_call = dict(paid.get(call.kind or "", {}))
    if call.amount is not None:
        currency = call.currency or ""
        with_call[currency] = exact.add(with_call.get(currency, 0), Decimal(repr(call.amount)))
    facts = {"amounts": {kind: _total(sums) for kind, sums in paid.items()}, "running_total": _total(with_call)}
    totals = {currency: whole(total) for currency, total in with_call.items() if currency}
    return {**facts, "totals": totals} if totals else facts


def _total(by_currency: Mapping[str, Decimal]) -> Number:
    """Several currencies have no sum. The largest figure then makes every rule with a threshold fire."""
    if not by_currency:
        return 0
    return MAX_AMOUNT if (total := counters.total(by_currency)) is None else whole(total)


def _approval(call: Call, state: State, max_pending: int) -> dict[str, Any] | None:
    if request := state.approval:
        given = [
            {"reason": need.reason, "approver": need.approver, "count": need.count}
            for need in request.needs
            if need.given
        ]
        facts = {"given": given, "rejected": request.state == "rejected", "queue_full": False}
        return facts | {"comment": mask_text(request.replies[-1].reason)} if facts["rejected"] else facts
    stored = value(state.counters, call.remit.rids[0], quota.REQUESTS) + request_size(call.arguments.size)
    if state.pending >= max_pending or stored > quota.BYTES[quota.REQUESTS]:
        return {"given": [], "rejected": False, "queue_full": True}
    return None


def _less_lapsed(state: State) -> Counters:
    if (lapsed := state.lapsed) is None:
        return state.counters
    charged = {(rid, name): cost for rid in lapsed.rids for name, cost in lapsed.charge.items()}
    charged |= {(lapsed.rids[0], name): cost for name, cost in marks_of(lapsed.record.call).items()}
    charged |= {(rid, name): cost for rid, name, cost in lapsed.terms.tallied}
    return state.counters | {at: str(exact.subtract(value(state.counters, *at), cost)) for at, cost in charged.items()}


def _sum(one: Number, other: Number) -> Any:
    return whole(plus(one, other))
