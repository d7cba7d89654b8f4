"""The OpenAPI document, made from the endpoints' own declarations."""

import re
from collections.abc import Sequence
from http import HTTPStatus
from importlib.metadata import version
from typing import Any

import msgspec
from starlette.responses import Response

from kernos.gateway.http.endpoint import Endpoint
from kernos.gateway.http.remits import CLAIMS_SCHEMA
from kernos.gateway.http.wire import Refusal

_BEARERS = {
    "remit": "A remit token",
    "person": "A token from `kernos users add`, or a JWT from the identity provider",
    "operator": "The credential of a person who is an operator",
}


def document(endpoints: Sequence[Endpoint]) -> dict[str, Any]:
    shapes = {Refusal, *(shape for e in endpoints for shape in (_body(e), *_replies(e).values()))} - {None, bytes}
    ordered = sorted(shapes, key=repr)
    references, components = msgspec.json.schema_components(ordered, ref_template="#/components/schemas/{name}")
    components = _decimals_as_numbers(components)
    content = {shape: {"application/json": {"schema": ref}} for shape, ref in zip(ordered, references, strict=True)}
    content[bytes] = {"text/plain": {"schema": {"type": "string"}}}

    paths: dict[str, dict[str, Any]] = {}
    for endpoint in endpoints:
        responses = {
            str(status): {"description": HTTPStatus(status).phrase, "content": content[shape]}
            for status, shape in _replies(endpoint).items()
        }
        summary, _, description = " ".join((endpoint.handler.__doc__ or "").split()).partition(". ")
        operation = {
            "operationId": endpoint.handler.__name__,
            "summary": summary.removesuffix("."),
            "description": description,
            "tags": [endpoint.handler.__module__.rpartition(".")[2]],
            "security": [{endpoint.access: []}] if endpoint.access in _BEARERS else [],
            "parameters": _parameters(endpoint),
            "responses": responses | {"default": {"description": "Refused", "content": content[Refusal]}},
        }
        if body := _body(endpoint):
            operation["requestBody"] = {"required": True, "content": content[body]}
        paths.setdefault(endpoint.path.replace(":path}", "}"), {})[endpoint.method.lower()] = operation

    bearers = {name: {"type": "http", "scheme": "bearer", "description": text} for name, text in _BEARERS.items()}
    return {
        "openapi": "3.1.0",
        "info": {"title": "Kernos", "version": version("kernos")},
        "paths": paths,
        "components": {"schemas": CLAIMS_SCHEMA["$defs"] | components, "securitySchemes": bearers},
    }


def _body(endpoint: Endpoint) -> Any:
    return endpoint.takes or endpoint.types.get("body")


def _replies(endpoint: Endpoint) -> dict[int, Any]:
    returned = endpoint.types["return"]
    return ({} if returned in (Response, None) else {endpoint.status: returned}) | dict(endpoint.replies or {})


def _parameters(endpoint: Endpoint) -> list[dict[str, Any]]:
    parameters: list[dict[str, Any]] = [
        {"name": name, "in": "path", "required": True, "schema": {"type": "string"}}
        for name in re.findall(r"\{(\w+)", endpoint.path)
    ]
    if query := endpoint.types.get("query"):
        for name, schema in msgspec.json.schema(query)["$defs"][query.__name__]["properties"].items():
            # In a query, null is said by leaving the parameter out.
            parameters.append({"name": name, "in": "query", "schema": schema.get("anyOf", [schema])[0]})
    return parameters


def _decimals_as_numbers(schema: Any) -> Any:
    """As `to_json` writes them."""
    if not isinstance(schema, dict):
        return schema
    if schema.get("format") == "decimal":
        return {"type": "number"}
    return {key: _decimals_as_numbers(value) for key, value in schema.items()}
