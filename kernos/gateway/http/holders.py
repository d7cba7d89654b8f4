"""Endpoints for an agent that has only its remit, and its key if the remit names a holder."""

from typing import Annotated, Any

import msgspec

from kernos.api import ApprovalRequest, Note, Request, ToolView
from kernos.errors import Refused
from kernos.gateway.http.endpoint import Endpoints, Incoming, Strict
from kernos.tools.deriver import MAX_VALUES

endpoints = Endpoints()


class Proven(Strict, kw_only=True):
    remit_token: str
    proof: str | None = None


class Shown(Strict):
    remit_token: str


class Verified(msgspec.Struct):
    rid: str
    claims: dict[str, Any]


class Viewing(Proven):
    audit_only: bool = False


class Anchoring(Viewing, kw_only=True):
    tool: str
    args: dict[str, Any]


class Wanted(Proven):
    scopes: list[str]


class Candidates(Proven):
    tool: str
    calls: Annotated[list[dict[str, Any]], msgspec.Meta(max_length=MAX_VALUES)]


class OwnRequest(Proven):
    approval_id: str


class Noting(Proven):
    """With `note`, that takes the place of `was`, unless another is there by now."""

    call_id: str
    run_id: str | None = None
    was: Note | None = None
    note: Note | None = None


@endpoints.add("POST", "/v1/remits/verify")
def verify(call: Incoming, body: Shown) -> Verified:
    """Check a token's signatures, and that each link narrows."""
    remit = call.service.kernel.verify(body.remit_token)
    return Verified(remit.rids[-1], remit.document)


@endpoints.add("POST", "/v1/tools/offer")
def offer(call: Incoming, body: Proven) -> list[str]:
    """The tools that a remit names, while it holds."""
    call.service.kernel.authenticate(body.remit_token, "kernos:offer", {}, body.proof)
    return call.service.kernel.offer(body.remit_token)


@endpoints.add("POST", "/v1/tools/views")
def tool_views(call: Incoming, body: Viewing) -> list[ToolView]:
    """What an adapter must know of the tools that a remit names, while it holds."""
    return list(_views(call, body, "kernos:tools").values())


@endpoints.add("POST", "/v1/tools/anchor")
def anchor(call: Incoming, body: Anchoring) -> dict[str, Any]:
    """The arguments with each path absolute and resolved, to be decided and handed to the tool in that form."""
    if body.tool not in _views(call, body, "kernos:anchor", tool=body.tool, args=body.args):
        raise Refused("tool_not_in_remit", "the remit does not name this tool")
    return call.service.kernel.anchor(body.remit_token, body.tool, body.args)


def _views(call: Incoming, body: Viewing, action: str, **asked: Any) -> dict[str, ToolView]:
    kernel = call.service.kernel
    kernel.authenticate(body.remit_token, action, {**asked, "audit_only": body.audit_only}, body.proof)
    views, named = kernel.tool_views(body.remit_token), kernel.offer(body.remit_token)
    runs_any = body.audit_only and call.service.settings.audit_only
    return {id: views[id] for id in (views if runs_any else named)}


@endpoints.add("POST", "/v1/scopes/covered")
def covered(call: Incoming, body: Wanted) -> list[str]:
    """Those of these scopes that a remit covers."""
    call.service.kernel.authenticate(body.remit_token, "kernos:covered", {"scopes": body.scopes}, body.proof)
    return call.service.kernel.covered(body.remit_token, body.scopes)


@endpoints.add("POST", "/v1/tools/reachable")
def reachable(call: Incoming, body: Candidates) -> list[bool]:
    """For each set of arguments, whether the remit has the scopes of that call."""
    kernel = call.service.kernel
    kernel.authenticate(body.remit_token, "kernos:reachable", {"tool": body.tool, "calls": body.calls}, body.proof)
    if body.tool not in kernel.offer(body.remit_token):
        raise Refused("tool_not_in_remit", "the remit does not name this tool")
    return kernel.reachable(body.remit_token, body.tool, body.calls)


@endpoints.add("POST", "/v1/own-approval")
def own_approval(call: Incoming, body: OwnRequest) -> ApprovalRequest:
    """A request for approval of this remit or a descendant. Looking is not recorded."""
    return call.service.kernel.own_approval(body.remit_token, body.approval_id, proof=body.proof)


@endpoints.add("POST", "/v1/notes")
def note(call: Incoming, body: Noting) -> Note:
    """Read or replace what an adapter keeps about one tool call."""
    context, new = Request(body.remit_token, "", {}, body.run_id, proof=body.proof), body.note
    return call.service.kernel.note(
        context, body.call_id, (lambda now: new if now == body.was else now) if new else None
    )
