"""The requests for approval that one person sees: those that Rego lets them answer, and those they have answered.

An operator sees them all, but answers only as Rego allows, like anybody else.
"""

from typing import Any, NamedTuple

from kernos.api import ApprovalRequest
from kernos.errors import Refused
from kernos.gateway.http.wire import FAULTS
from kernos.kernel import Kernel
from kernos.operations import Person

MAX_EXAMINED = 500
"""For one page, which may therefore be short and still have a next."""
LISTED_ARGS = 16 * 1024


class Entry(NamedTuple):
    request: ApprovalRequest
    args: dict[str, Any] | None
    """None where they are too long for a list."""
    obstacle: Refused | None
    """Why this person cannot answer now."""


class Inbox:
    def __init__(self, kernel: Kernel, person: Person) -> None:
        self._kernel, self._person = kernel, person

    def page(self, *, pending: bool, run: str | None, after: str | None, limit: int) -> tuple[list[Entry], str | None]:
        """Oldest first, with the `after` of the next page."""
        store, now = self._kernel.operations, self._kernel.clock()
        requests = store.approvals_after(now, pending=pending, run=run, after=after, limit=MAX_EXAMINED + 1)
        entries: list[Entry] = []
        for examined, request in enumerate(requests):
            if len(entries) == limit or examined == MAX_EXAMINED:
                return entries, requests[examined - 1].id
            obstacle = self._obstacle(request)
            if obstacle is None or self._may_look(request):
                entries.append(Entry(request, store.short_args(request.id, LISTED_ARGS), obstacle))
        return entries, None

    def open(self, approval_id: str) -> Entry:
        request = self._kernel.approval(approval_id)
        obstacle = self._obstacle(request)
        if obstacle and not self._may_look(request):
            raise obstacle
        return Entry(request, request.args, obstacle)

    def answer(self, approval_id: str, approved: bool, reason: str) -> ApprovalRequest:
        person, give = self._person, self._kernel.approve if approved else self._kernel.reject
        return give(approval_id, actor={"id": person.id, "roles": person.roles}, reason=reason, via=person.via)

    def _may_look(self, request: ApprovalRequest) -> bool:
        return self._person.operator or any(reply.actor == self._person.id for reply in request.replies)

    def _obstacle(self, request: ApprovalRequest) -> Refused | None:
        obstacle = self._kernel.operations.obstacle(request, self._person)
        if obstacle and obstacle.reason in FAULTS:
            raise obstacle
        return obstacle
