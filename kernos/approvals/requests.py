"""Opening a request for approval, and keeping it in step with what the policy asks for."""

from collections.abc import Sequence
from contextlib import suppress
from secrets import token_hex
from typing import Any

from kernos.api import Approval, ApprovalRequest, Need
from kernos.remit.token import Remit
from kernos.settings import seconds

DEFAULT_SLA = 24 * 3600.0


def new_request(
    remit: Remit, run: str, tool: str, args: dict[str, Any], scopes: tuple[str, ...], targets: tuple[str, ...]
) -> ApprovalRequest:
    """It asks for nothing until it is revised."""
    claims = remit.document
    return ApprovalRequest(
        id=f"apr_{token_hex(12)}",
        state="pending",
        run=run,
        rids=remit.rids,
        remit_expires_at=claims["exp"],
        requested_by=claims.get("requested_by", {}),
        tool=tool,
        args=args,
        scopes=scopes,
        targets=targets,
        needs=[],
        opened_at=0,
        expires_at=0,
    )


def revise(request: ApprovalRequest, needed: Sequence[Approval], now: float) -> bool:
    """Make the request list what the policy asks for now, keeping each yes. Returns whether that changed it.

    Results with one reason and approver are one need, which tells the approver of them all.
    """
    listed: dict[tuple[object, ...], Need] = {(need.reason, *need.approver.items()): need for need in request.needs}
    asked: dict[tuple[object, ...], list[Approval]] = {}
    for each in needed:
        asked.setdefault((each.reason, *each.approver.items()), []).append(each)
    before = request.needs
    request.needs = [_merged(alike, listed.get(key)) for key, alike in asked.items()]
    if listed.keys() == asked.keys() and request.state == "pending":
        return request.needs != before
    request.state, request.opened_at = "pending", now
    request.expires_at = now + min(map(_sla, needed))
    return True


def _merged(alike: Sequence[Approval], listed: Need | None) -> Need:
    first, count = alike[0], max(each.count for each in alike)
    if listed and listed.given and listed.count >= count:
        return listed
    detail = "; ".join(dict.fromkeys(each.detail for each in alike if each.detail)) or None
    escalate_to = first.escalate_to if all(each.escalate_to == first.escalate_to for each in alike) else None
    given_by = listed.given_by if listed else []
    return Need(first.reason, first.approver, detail, escalate_to, len(given_by) >= count, count, given_by)


def _sla(need: Approval) -> float:
    with suppress(ValueError):
        return seconds(need.sla)
    return DEFAULT_SLA
