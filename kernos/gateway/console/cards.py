"""One request for approval: reading it, and answering it."""

import json

from starlette.responses import Response

from kernos.api import ApprovalRequest
from kernos.errors import Refused
from kernos.gateway.console import sessions
from kernos.gateway.console.changes import FileChange, changes_of
from kernos.gateway.console.previews import EXCERPT, previews_of
from kernos.gateway.console.rendering import HEADERS
from kernos.gateway.console.visits import Visit
from kernos.gateway.http.wire import status_of
from kernos.masking import mask_comment

_TOO_LATE = ("already_decided", "approval_expired", "remit_revoked")


def card(visit: Visit, status: int = 200, *, comment: str = "", trouble: str = "") -> Response:
    """`comment` is one that was sent and not saved, and `trouble` says why: `late`, `masked` or `invalid`."""
    entry, requests = visit.inbox.open(visit.request.path_params["id"]), visit.service.kernel.operations.requests
    request = entry.request
    precedents = requests.precedents(request) if request.state == "pending" else []
    response = visit.show(
        "approval",
        request=request,
        obstacle=entry.obstacle,
        previews=previews_of(request),
        excerpt=EXCERPT,
        changes=_changes(visit, request),
        precedents=[(each, visit.inbox.may_look(each.request)) for each in precedents],
        outcome=requests.outcome(request),
        totals=requests.tree_total(request),
        comment=comment or visit.draft(),
        trouble=trouble,
    )
    response.status_code = status
    return response


def value(visit: Visit) -> Response:
    request = _request(visit)
    previews, index, part = previews_of(request).all(), visit.number("index", 0), visit.number("part", 1)
    if index >= len(previews) or not 1 <= part <= previews[index].parts:
        raise Refused("not_found", "the request has no such part")
    return visit.show("value", request=request, preview=previews[index], index=index, part=part)


def changes(visit: Visit) -> Response:
    request = _request(visit)
    if not (found := _changes(visit, request)):
        return _see_card(visit, request)
    return visit.show("changes", request=request, changes=found)


def download(visit: Visit) -> Response:
    """In ASCII, so that nothing hides in an editor either."""
    request = _request(visit)
    saved_as = {"content-disposition": f'attachment; filename="{request.id}.json"'}
    return Response(json.dumps(request.args), 200, HEADERS | saved_as, "application/json")


def answer(visit: Visit) -> Response:
    if (choice := visit.form.get("answer")) not in ("approve", "reject"):
        raise Refused("request_invalid", "choose Approve or Reject")
    comment, approved = visit.form.get("reason", "").strip(), choice == "approve"
    if (kept := mask_comment(comment)) != comment:
        return card(visit, 422, comment=kept, trouble="masked")
    try:
        return _see_card(visit, visit.inbox.answer(visit.request.path_params["id"], approved, comment))
    except Refused as refusal:
        if refusal.reason == "request_invalid":
            return card(visit, 400, comment=comment, trouble="invalid")
        if refusal.reason not in _TOO_LATE:
            raise
        request, same = _request(visit), (visit.session.person.id, approved, comment)
        if any((reply.actor, reply.approved, reply.reason) == same for reply in request.replies):
            return _see_card(visit, request)
        return card(visit, status_of("already_decided"), comment=comment, trouble="late")


def _request(visit: Visit) -> ApprovalRequest:
    return visit.inbox.open(visit.request.path_params["id"]).request


def _changes(visit: Visit, request: ApprovalRequest) -> list[FileChange]:
    return changes_of(request, visit.service.kernel.tools.get(request.tool))


def _see_card(visit: Visit, request: ApprovalRequest) -> Response:
    return sessions.see(f"{visit.session.base}/approvals/{request.id}")
