"""Events as lines of a timeline."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from kernos.operations import Event, Operations

_TONES = {
    **dict.fromkeys(("allowed", "given", "succeeded"), "good"),
    **dict.fromkeys(("held", "partial", "rolled_back"), "wait"),
    **dict.fromkeys(("refused", "rejected", "revoked", "failed"), "bad"),
}


class Line(NamedTuple):
    event: Event
    tone: str
    subject: str
    detail: str
    approval_id: str | None
    rid: str | None
    amount: float | None
    currency: str | None
    targets: Sequence[str]


def lines_of(store: Operations, events: Sequence[Event]) -> list[Line]:
    """An effect or an answer shows the call of the decision that it follows from."""
    bodies = {event.name: event.details() for event in events}
    earlier = {name for body in bodies.values() if (name := body.get("decision_id")) and name not in bodies}
    bodies |= {event.name: event.details() for event in store.events_named(earlier)}
    causes = bodies | {
        body["approval_id"]: body for body in bodies.values() if "call" in body and "approval_id" in body
    }
    return [_line(event, bodies[event.name], causes) for event in events]


def _line(event: Event, body: dict[str, Any], causes: Mapping[str, dict[str, Any]]) -> Line:
    cause = body if "call" in body else causes.get(body.get("decision_id") or body.get("approval_id", ""), body)
    call = cause.get("call") or cause
    detail = "" if event.kind == "tool.allowed" else body.get("detail") or body.get("error") or ""
    if reply := body.get("reply"):
        detail = f"{reply['actor']}: {reply['reason']}"
    elif via := body.get("via"):
        detail = f"{via}: {detail}" if detail else via
    elif event.kind == "usage.charged" and "tokens" in body:
        detail = f"{body['tokens']:,} tokens, {body['usd']} USD"
    if body.get("dry_run") or body.get("waived"):
        detail = f"{'A dry run' if body.get('dry_run') else 'Let through: audit only'}. {detail}"
    return Line(
        event,
        _TONES.get(event.kind.rpartition(".")[2]) or _TONES.get(event.reason, ""),
        call.get("tool") or body.get("id") or "",
        detail,
        body.get("approval_id"),
        cause.get("rid"),
        call.get("amount"),
        call.get("currency"),
        call.get("targets") or call.get("scopes") or (),
    )
