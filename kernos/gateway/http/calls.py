"""Endpoints along the path of one call: decide, consume, receipt."""

from time import monotonic
from typing import Annotated, Any

import msgspec
from starlette.requests import ClientDisconnect
from starlette.requests import Request as HttpRequest
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from kernos.api import Begun, Called, Decision, EffectFailed, Ending, Performed, Receipt, Request
from kernos.documents import to_json
from kernos.errors import Refused
from kernos.executors import invoke
from kernos.gateway.http.endpoint import Endpoints, Incoming, Strict, schema_name
from kernos.gateway.http.service import Service
from kernos.gateway.http.wire import has_left, json_response, read_body, refusal_response

endpoints = Endpoints()


class Consumption(Strict):
    capability: str
    tool: str
    args: dict[str, Any]
    audience: str | None = None


@schema_name("Intent")
class Consumed(msgspec.Struct):
    """The effect may now happen, once, on exactly these arguments."""

    decision_id: str
    tool: str
    args: dict[str, Any]
    scopes: tuple[str, ...]
    targets: tuple[str, ...]
    run_id: str | None
    writes: bool


class Completion(Strict):
    capability: str
    result: Any = None
    outcome: Ending | None = None
    error: str | None = None
    rollback: str | None = None
    original: Any = None
    """What the tool itself gave, where `result` is masked or packed. A history keeps fields of that."""
    result_digest: Annotated[str, msgspec.Meta(pattern="^[0-9a-f]{64}$")] | None = None


class Withdrawal(Strict):
    capability: str


@endpoints.add("POST", "/v1/decide", takes=Request, replies={200: Decision})
async def decide(service: Service, scope: Scope, receive: Receive, send: Send) -> None:
    """Decide one call. The status is 200 whatever the verdict."""
    # Plain ASGI, which the application calls ahead of routing: gateways ask on every call.
    try:
        raw = await read_body(receive)
        began = monotonic()
        decision = await service.async_kernel.decide_request(raw)
        service.metrics.decided(decision, monotonic() - began)
        if await has_left(HttpRequest(scope, receive), began):
            service.kernel.withdraw(decision)
            return
        body = to_json(decision)
    except ClientDisconnect:
        return
    except Exception as error:  # noqa: BLE001 - every failure becomes a refusal
        await refusal_response(service.refusing(error))(scope, receive, send)
        return
    headers = ((b"content-type", b"application/json"), (b"content-length", b"%d" % len(body)))
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    await send({"type": "http.response.body", "body": body})


@endpoints.add("POST", "/v1/decide/audit", takes=Request)
def audit(call: Incoming) -> Decision:
    """Decide one call for a caller that does not enforce yet. Some refusals come back `waived`."""
    if not call.service.settings.audit_only:
        raise Refused("request_invalid", "this service has no audit-only callers; set service.audit_only to allow them")
    decision = call.service.kernel.decide_request(call.raw, audit_only=True, since=call.arrived)
    call.service.metrics.decided(decision, monotonic() - call.arrived)
    return decision


@endpoints.add("POST", "/v1/tools/call", takes=Request, replies={200: Called, 403: Called, 422: Called}, threads=64)
def call_tool(call: Incoming) -> Response:
    """Decide a call and carry it out. The status is 403 if it was refused or held, and 422 if the tool failed."""
    invocation = invoke(call.service.kernel, call.raw, since=call.arrived)
    call.service.metrics.decided(invocation.decision, None)
    told = invocation.to_dict()
    if refusal := invocation.refusal:
        call.service.metrics.refused(refusal.reason)
        told |= {"verdict": "deny", "reason": refusal.reason, "detail": refusal.detail}
    return json_response(told, 200 if invocation.succeeded else 422 if told["verdict"] == "allow" else 403)


@endpoints.add("POST", "/v1/capabilities/consume")
def consume(call: Incoming, body: Consumption) -> Consumed:
    """Use up a capability, just before the effect."""
    used = call.service.kernel.consume(body.capability, body.tool, body.args, audience=body.audience)
    return Consumed(
        used.decision_id, used.tool, used.args, used.reach.scopes, used.reach.targets, used.run_id, used.writes
    )


@endpoints.add("POST", "/v1/capabilities/begin", quick=True)
def begin(call: Incoming, body: Consumption) -> Begun:
    """Use up a capability, as a guarded function does. A retry under an idempotency key gets the stored result."""
    kernel = call.service.kernel
    try:
        effect = kernel.begin(body.capability, body.tool, body.args, audience=body.audience)
    except EffectFailed as failure:
        effect = Performed(None, failure.receipt)
    if isinstance(effect, Performed):
        assert effect.receipt
        return Begun(effect.receipt.decision_id, body.tool, result=effect.result, receipt=effect.receipt)
    kernel.expect_receipt(body.capability, effect.held)
    call.if_unreceived.append(effect.abandon)
    it = effect.intent
    claims = it.remit.model_dump(exclude_none=True)
    return Begun(
        it.decision_id, it.tool, it.reach, claims, it.run_id, it.writes, it.versions, effect.hidden, effect.keeps_result
    )


@endpoints.add("POST", "/v1/capabilities/withdraw")
def withdraw(call: Incoming, body: Withdrawal) -> dict[str, Any]:
    """Give back a capability that will not be used, and with it the call's charge and approval."""
    call.service.kernel.operations.give_back(body.capability)
    return {}


@endpoints.add("POST", "/v1/receipts", status=201, quick=True)
def complete(call: Incoming, body: Completion) -> Receipt:
    """Record how a consumed capability's effect ended."""
    return call.service.kernel.complete(**msgspec.structs.asdict(body))


@endpoints.add("GET", "/v1/receipts/{decision_id}", "operator")
def receipt(call: Incoming, decision_id: str) -> Receipt:
    """What became of an allowed call."""
    if found := call.service.kernel.receipt(decision_id):
        return found
    raise Refused("not_found", "no decision with this id carried a capability")
