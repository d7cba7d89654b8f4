"""The requests for approval that one person sees: those that Rego lets them answer, or would have let them.

An operator sees them all, but answers only as Rego allows, like anybody else. Nobody else learns anything of a request,
not even whom it waits for.
"""

from typing import Any, NamedTuple

from kernos.api import ApprovalRequest
from kernos.errors import Refused
from kernos.gateway.http.wire import FAULTS
from kernos.kernel import Kernel
from kernos.operations import Person

LISTED_ARGS = 16 * 1024


class Entry(NamedTuple):
    request: ApprovalRequest
    args: dict[str, Any] | None
    """None where they are too long for a list."""
    obstacle: Refused | None
    """Why this person cannot answer now."""


class Inbox:
    def __init__(self, kernel: Kernel, person: Person) -> None:
        self._kernel, self._person, self._requests = kernel, person, kernel.operations.requests

    def page(self, *, pending: bool, run: str | None, after: str | None, limit: int) -> tuple[list[Entry], str | None]:
        """Oldest first, with the `after` of the next page."""
        requests = self._requests.oldest(self._person, pending=pending, run=run, after=after, limit=limit + 1)
        entries = [
            Entry(request, self._requests.short_args(request.id, LISTED_ARGS), self.obstacle(request))
            for request in requests[:limit]
            if self.may_look(request)
        ]
        return entries, requests[limit - 1].id if len(requests) > limit else None

    def open(self, approval_id: str) -> Entry:
        request = self._kernel.approval(approval_id)
        if not self.may_look(request):
            own = ", who asked for this run" if request.requested_by.get("id") == self._person.id else ""
            raise Refused("not_the_approver", f"this request is not for {self._person.id}{own}")
        return Entry(request, request.args, self.obstacle(request))

    def answer(self, approval_id: str, approved: bool, reason: str) -> ApprovalRequest:
        person, give = self._person, self._kernel.approve if approved else self._kernel.reject
        try:
            return give(approval_id, actor={"id": person.id, "roles": person.roles}, reason=reason, via=person.via)
        except Refused as refusal:
            if refusal.reason not in (*FAULTS, "request_invalid"):
                # The ledger has the attempt. Why it failed is only for those who may see the request.
                self.open(approval_id)
            raise

    def may_look(self, request: ApprovalRequest) -> bool:
        if self._person.operator or any(reply.actor == self._person.id for reply in request.replies):
            return True
        return _unless_fault(self._requests.not_asked(request, self._person)) is None

    def obstacle(self, request: ApprovalRequest) -> Refused | None:
        return _unless_fault(self._requests.obstacle(request, self._person))


def _unless_fault(obstacle: Refused | None) -> Refused | None:
    if obstacle and obstacle.reason in FAULTS:
        raise obstacle
    return obstacle
