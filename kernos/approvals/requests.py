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
    """Make the request list what the policy asks for now, keeping each yes. Returns whether that changed it."""
    listed = {(need.reason, *need.approver.items()): need for need in request.needs}
    asked = {(need.reason, *need.approver.items()): need for need in needed}
    if listed.keys() == asked.keys():
        return False
    request.needs = [
        listed.get(key) or Need(need.reason, need.approver, need.detail, need.escalate_to)
        for key, need in asked.items()
    ]
    request.state, request.opened_at = "pending", now
    request.expires_at = min(now + min(map(_sla, needed)), request.remit_expires_at)
    return True


def _sla(need: Approval) -> float:
    with suppress(ValueError):
        return seconds(need.sla)
    return DEFAULT_SLA
