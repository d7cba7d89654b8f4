"""The OpenID AuthZEN Authorization API 1.0. The subject holds a remit, the resource is a tool, the action is `call`.

The specification has receivers ignore keys that they do not know, so these shapes are not strict.
"""

from typing import Any, Literal

import msgspec
from starlette.responses import Response

from kernos.api import EffectFailed, Performed, spending
from kernos.documents import to_json
from kernos.errors import Refused
from kernos.gateway.http.endpoint import Endpoints, Incoming, schema_name, shaped
from kernos.gateway.http.wire import json_response, status_of
from kernos.masking import mask_text
from kernos.request import MAX_REQUEST

MAX_EVALUATIONS = 100

_PARTS = ("subject", "action", "resource", "context")
_OPTIONS = ("run_id", "idempotency_key", "unattended", "dry_run", "proof")
_UNSTATED = ("", "application/x-www-form-urlencoded")
"""What curl and urllib send when they are not told a type."""
_STOPS_AT = {"execute_all": None, "deny_on_first_deny": False, "permit_on_first_permit": True}

endpoints = Endpoints()


class Entity(msgspec.Struct):
    type: str
    id: str
    properties: dict[str, Any] | None = None


class Action(msgspec.Struct):
    name: str
    properties: dict[str, Any] | None = None


class Evaluation(msgspec.Struct):
    subject: Entity
    action: Action
    resource: Entity
    context: dict[str, Any] | None = None


class PartialEvaluation(msgspec.Struct):
    """Its parts are those of an evaluation. One that is faulty or missing makes only that evaluation false."""

    subject: dict[str, Any] | None = None
    action: dict[str, Any] | None = None
    resource: dict[str, Any] | None = None
    context: dict[str, Any] | None = None


class Options(msgspec.Struct):
    evaluations_semantic: Literal["execute_all", "deny_on_first_deny", "permit_on_first_permit"] = "execute_all"


class Batch(PartialEvaluation):
    evaluations: list[PartialEvaluation] | None = None
    options: Options | None = None


@schema_name("Outcome")
class Evaluated(msgspec.Struct):
    decision: bool
    context: dict[str, Any]


class Outcomes(msgspec.Struct, omit_defaults=True):
    """A request without `evaluations` is answered as a single evaluation."""

    evaluations: list[Evaluated] | None = None
    decision: bool | None = None
    context: dict[str, Any] | None = None


class Metadata(msgspec.Struct):
    policy_decision_point: str
    access_evaluation_endpoint: str
    access_evaluations_endpoint: str


def _error_string(refusal: Refused) -> Response:
    return json_response(f"{refusal.reason}: {mask_text(refusal.detail)}", status_of(refusal.reason))


_ERRORS = {400: str, 413: str}


@endpoints.add("POST", "/access/v1/evaluation", replies=_ERRORS, refuse=_error_string)
def evaluation(call: Incoming, body: Evaluation) -> Evaluated:
    """Decide one call. On `true` its capability is consumed, unless `context.dry_run` is true."""
    _require_json(call)
    return _evaluate(call, body)


@endpoints.add("POST", "/access/v1/evaluations", replies=_ERRORS, refuse=_error_string)
def evaluations(call: Incoming, body: Batch) -> Outcomes:
    """Decide several calls, in order."""
    _require_json(call)
    if not body.evaluations:
        only = _evaluate(call, shaped(_completed(body, body), Evaluation))
        return Outcomes(decision=only.decision, context=only.context)
    if len(body.evaluations) > MAX_EVALUATIONS:
        raise Refused("request_too_large", f"one request takes up to {MAX_EVALUATIONS} evaluations")
    asked, room = [_completed(item, body) for item in body.evaluations], MAX_REQUEST
    for item in asked:
        if (room := room - len(to_json(item))) < 0:
            raise Refused("request_too_large", "with their defaults filled in, the evaluations are larger than 8 MiB")

    outcomes, stop = [], _STOPS_AT[(body.options or Options()).evaluations_semantic]
    for item in asked:
        try:
            outcomes.append(_evaluate(call, shaped(item, Evaluation)))
        except Refused as refusal:
            outcomes.append(Evaluated(False, {"error": {"status": 400, "message": mask_text(refusal.detail)}}))
        if outcomes[-1].decision is stop:
            break
    return Outcomes(outcomes)


@endpoints.add("GET", "/.well-known/authzen-configuration")
def metadata(call: Incoming) -> Metadata:
    """Where this decision point's AuthZEN endpoints are."""
    base = call.service.origins.base_url(call.request)
    return Metadata(base, f"{base}/access/v1/evaluation", f"{base}/access/v1/evaluations")


def _require_json(call: Incoming) -> None:
    stated = call.request.headers.get("content-type", "").partition(";")[0].strip().lower()
    if stated not in ("application/json", *_UNSTATED):
        raise Refused("request_invalid", "the Content-Type must be application/json")


def _completed(item: PartialEvaluation, defaults: PartialEvaluation) -> dict[str, Any]:
    """A part replaces its default as a whole."""
    stated = ((name, getattr(source, name)) for source in (defaults, item) for name in _PARTS)
    return {name: value for name, value in stated if value is not None}


def _evaluate(call: Incoming, asked: Evaluation) -> Evaluated:
    service = call.service
    if (asked.action.name, asked.resource.type) != ("call", "tool"):
        service.metrics.refused("request_invalid")
        detail = 'Kernos decides the action "call" on a resource of type "tool"'
        return Evaluated(False, {"verdict": "deny", "reason": "request_invalid", "detail": detail})
    tool, args, context = asked.resource.id, asked.resource.properties or {}, asked.context or {}
    token = (asked.subject.properties or {}).get("remit_token", asked.subject.id)
    options = {name: context[name] for name in _OPTIONS if name in context}
    decision = service.decide({"remit_token": token, "tool": tool, "args": args, **options}, call.arrived)
    told = decision.to_dict()
    if told.pop("capability", None):
        try:
            with spending(service.kernel, decision) as capability:
                if isinstance(effect := service.kernel.begin(capability, tool, args), Performed):
                    raise Refused("capability_used", "this call has been carried out under its idempotency_key")
            call.if_unreceived.append(effect.abandon)
        except (Refused, EffectFailed) as error:
            refusal = error if isinstance(error, Refused) else Refused("capability_used", str(error))
            service.metrics.refused(refusal.reason)
            return Evaluated(False, told | {"verdict": "deny", "reason": refusal.reason, "detail": refusal.detail})
    return Evaluated(decision.allowed, told)
