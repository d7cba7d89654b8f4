"""A run as the console shows it: a line for each event, and the delegation trees that acted in it."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, NamedTuple

from kernos.api import Usage
from kernos.documents import to_json
from kernos.errors import Refused
from kernos.operations import Event, Operations
from kernos.remit.claims import Claims, Spend

MAX_REMITS, MAX_TREES = 100, 3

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


def line_of(event: Event) -> Line:
    body = event.details()
    reply = body.get("reply")
    subject = (body.get("call") or body).get("tool") or body.get("rid") or body.get("id") or ""
    detail = f"{reply['actor']}: {reply['reason']}" if reply else body.get("detail") or body.get("error") or ""
    if event.kind == "usage.charged":
        detail = f"{body['tokens']} tokens, {body['usd']} USD"
    tone = _TONES.get(event.kind.rpartition(".")[2]) or _TONES.get(event.reason, "")
    return Line(event, tone, subject, detail, body.get("approval_id"))


@dataclass
class Branch:
    usage: Usage
    spend: Spend | None
    claims: Claims | None
    """None for an ancestor that the store knows only by its descendants."""
    children: dict[str, "Branch"] = field(default_factory=dict)

    def budgets(self) -> list[tuple[str, Any, Any]]:
        """Name, use and ceiling."""
        return [
            (name, getattr(self.usage, name), getattr(self.spend, name, None)) for name in ("calls", "tokens", "usd")
        ]

    def requester(self) -> str:
        person = self.claims and self.claims.requested_by
        return (person.id or to_json(person.model_dump(exclude_none=True)).decode()) if person else ""


class Forest(NamedTuple):
    roots: list[Branch]
    whole: bool


def forest_of(store: Operations, events: Iterable[Event]) -> Forest:
    trees = list({event.tree: None for event in events if event.tree})
    known = [claims for tree in trees[:MAX_TREES] for claims in store.remits_of_tree(tree, MAX_REMITS + 1)]
    roots: dict[str, Branch] = {}
    for claims in sorted(known[:MAX_REMITS], key=lambda claims: claims.iat or 0):
        level = roots
        for link in claims.lineage():
            if link.rid not in level:
                level[link.rid] = Branch(_usage(store, link.rid), link.spend, store.claims(link.rid))
            level = level[link.rid].children
    return Forest(list(roots.values()), len(trees) <= MAX_TREES and len(known) <= MAX_REMITS)


def _usage(store: Operations, rid: str) -> Usage:
    try:
        return store.usage(rid)
    except Refused as refusal:
        if refusal.reason == "store_unavailable":
            raise
        # An ancestor that was issued elsewhere, and that nothing has been charged to yet.
        return Usage(rid, False, 0, 0, Decimal(0), {}, {})
