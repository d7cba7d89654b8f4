"""Events as people read them, joined with the claims and receipts that they refer to."""

from collections.abc import Callable
from functools import lru_cache, partial, wraps
from typing import Any, TypeVar

import msgspec

from kernos.decision.records import decision_in
from kernos.documents import to_json
from kernos.effects.receipts import receipt_of
from kernos.errors import KernosError
from kernos.store import ledger, remits
from kernos.store.database import Database
from kernos.store.export import Cursor
from kernos.store.ledger import Event

Told = TypeVar("Told")


def _naming_damage(read: Callable[["History", Event], Told]) -> Callable[["History", Event], Told]:
    """Whoever has edited the store may have left anything in it."""

    @wraps(read)
    def checked(history: "History", event: Event) -> Told:
        try:
            return read(history, event)
        except (msgspec.DecodeError, ValueError, LookupError, TypeError, AttributeError, OverflowError):
            damaged = f"event {event.seq} of run {event.run}, or what it refers to, is damaged"
            raise KernosError(f"{damaged}; run `kernos events verify`") from None

    return checked


class History:
    def __init__(self, database: Database) -> None:
        self._read = database.read
        self._claims = lru_cache(maxsize=256)(partial(_claims, database))

    @_naming_damage
    def document(self, event: Event) -> dict[str, Any]:
        """The event, with `claims` if it names a remit, and `receipt` if it is an allow or an intent."""
        document = event.document()
        body = document["body"]
        if isinstance(body.get("remit"), str):
            document["claims"] = self._claims(body["remit"])
        decision = ledger.by_name(self._read, body["decision_id"]) if event.kind == "effect.intended" else event
        if decision and decision.kind == "tool.allowed":
            document["receipt"] = receipt_of(self._read, decision)
        return document

    def exported(self, event: Event, cursor: Cursor | None) -> dict[str, Any]:
        return {**self.document(event), "cursor": cursor and str(cursor)}

    @_naming_damage
    def row(self, event: Event) -> tuple[str, ...]:
        """Time, id, run, kind, reason and summary."""
        document = self.document(event)
        return document["at"][:19].replace("T", " "), event.name, event.run, event.kind, event.reason, summary(document)

    @_naming_damage
    def story(self, event: Event) -> dict[str, Any]:
        """Who allowed this call, why, and what came of it."""
        document, record = self.document(event), decision_in(event)
        told = {name: document[name] for name in ("id", "at", "run", "kind", "reason", "gateway", "traceparent")}
        if record is None:
            return told | dict(document["body"])
        claims, receipt = document["claims"] or {}, document.get("receipt")
        told |= {"detail": record.detail, "tool": record.call.tool, "args": record.call.args}
        told |= {"scopes": record.call.scopes, "remit": record.rid, "signed by": claims.get("iss")}
        told |= {"requested by": claims.get("requested_by"), "policy revision": record.policy_revision}
        told |= {"approval": record.approval_id, "facts": record.situation.facts, "controls": record.controls}
        told |= {f"warning {nth}": f"{each.reason}: {each.detail}" for nth, each in enumerate(record.warnings, 1)}
        if receipt:
            for number, reply in enumerate(receipt.approved_by, 1):
                told[f"approver {number}"] = (
                    f"{reply.actor} ({reply.via}), for {', '.join(reply.needs)}: {reply.reason}"
                )
            told |= {"outcome": receipt.status, "error": receipt.error, "rollback": receipt.rollback}
            told |= {f"blocked {nth}": attempt for nth, attempt in enumerate(receipt.blocked, 1)}
        return told


def summary(document: dict[str, Any]) -> str:
    """One line about an event's `History.document`."""
    body, receipt = document["body"], document.get("receipt")
    if call := body.get("call"):
        args = to_json(call.get("args", {})).decode()
        parts = [call["tool"], args if len(args) <= 120 else args[:119] + "…"]
        parts += ["(dry run)"] * body.get("dry_run", False) + ["(let through: audit only)"] * body.get("waived", False)
    elif reply := body.get("reply"):
        parts = [body["tool"], f"{reply['actor']} ({reply['via']}): {reply['reason']}"]
    elif document["kind"] == "store.pruned":
        parts = [f"{len(body['heads'])} runs"]
    elif document["kind"] == "store.fenced":
        parts = [f"by {body['via']}"]
    else:
        telling = [
            name for name in ("tool", "rid", "tokens", "usd", "name", "version", "decision_id") if body.get(name)
        ]
        parts = [f"{name}={body[name]}" for name in telling] + [body.get("error") or body.get("detail") or ""]
    if receipt and receipt.status != "unused":
        parts.append(f"[{receipt.status}{', in part blocked by the sandbox' if receipt.blocked else ''}]")
    if receipt and receipt.approved_by:
        parts.append("approved by " + ", ".join(f"{reply.actor} ({reply.reason})" for reply in receipt.approved_by))
    return " ".join(filter(None, parts))


def _claims(database: Database, digest: str) -> dict[str, Any] | None:
    claims = remits.by_digest(database.read, digest)
    return claims.model_dump(exclude_none=True) if claims else None
