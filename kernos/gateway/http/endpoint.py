"""An endpoint is declared once. Its route, its checks and its part of the OpenAPI document follow from that."""

import inspect
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from time import monotonic
from typing import Any, Literal, TypeVar, cast

import msgspec
from anyio import CapacityLimiter, to_thread
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from kernos.effects.awaiting import soon
from kernos.errors import Refused
from kernos.gateway.http.bulk import require_credential
from kernos.gateway.http.people import require_operator
from kernos.gateway.http.service import Service
from kernos.gateway.http.wire import has_left, json_response, read_body, refusal_response
from kernos.gateway.listening import bearer
from kernos.operations import Person
from kernos.request import LARGE, MAX_REQUEST, parse_json

Handler = TypeVar("Handler", bound=Callable[..., Any])
Shape = TypeVar("Shape")
Access = Literal["anybody", "remit", "person", "operator"]
"""What `Authorization` must hold. An endpoint for `anybody` may still need a remit or capability in its body."""


class Strict(msgspec.Struct, forbid_unknown_fields=True):
    """An unknown key may be a limit that the caller believes in, so it is refused."""


def schema_name(name: str) -> Callable[[type[Shape]], type[Shape]]:
    """The OpenAPI document's name for a shape, where that word means something else in the code."""

    def rename(shape: type[Shape]) -> type[Shape]:
        shape.__name__ = name
        return shape

    return rename


@dataclass(repr=False)
class Incoming:
    """A handler's first parameter. It may also take `body`, `query` and the parts of its path."""

    service: Service
    request: Request
    raw: bytes
    identified: Person | None
    arrived: float = field(default_factory=monotonic)
    if_unreceived: list[Callable[[], None]] = field(default_factory=list)
    """Called if the client has gone before its answer."""

    @property
    def person(self) -> Person:
        assert self.identified
        return self.identified


def shaped(value: object, shape: type[Shape], *, strict: bool = True) -> Shape:
    try:
        return msgspec.convert(value, shape, strict=strict)
    except msgspec.ValidationError as error:
        raise Refused("request_invalid", f"the request does not fit this endpoint: {str(error)[:200]}") from None


@dataclass
class Endpoint:
    handler: Callable[..., Any]
    method: str
    path: str
    access: Access = "anybody"
    status: int = 200
    takes: Any = None
    """The body's type, for the document, where the handler reads `raw` itself."""
    replies: Mapping[int, Any] | None = None
    """Types by status, where the handler makes its own response."""
    threads: int | None = None
    """Threads of its own, for an endpoint that may be slow enough to starve the others."""
    quick: bool = False
    """The handler makes one step of a call, and so can be tried on the event loop."""
    refuse: Callable[[Refused], Response] = refusal_response

    @property
    def types(self) -> dict[str, Any]:
        return inspect.get_annotations(self.handler)

    def route(self, service: Service) -> Route:
        types, limiter = self.types, CapacityLimiter(self.threads) if self.threads else None

        is_async, handle = inspect.iscoroutinefunction(self.handler), partial(self._handle, types)

        def answer(call: Incoming) -> Awaitable[Response]:
            if is_async:
                return cast("Awaitable[Response]", self.handler(call))
            if len(call.raw) > LARGE and "body" in types:
                return to_thread.run_sync(handle, call, limiter=service.parsing)
            return soon(partial(handle, call)) if self.quick else to_thread.run_sync(handle, call, limiter=limiter)

        async def respond(request: Request) -> Response:
            response: Response
            try:
                person = await self._identify(service, request)
                call = Incoming(
                    service, request, await read_body(request.receive) if self.method == "POST" else b"", person
                )
                response = await answer(call)
                if call.if_unreceived and await has_left(request, call.arrived):
                    for undo in call.if_unreceived:
                        undo()
            except ClientDisconnect:
                raise
            except Exception as error:  # noqa: BLE001 - every failure becomes a refusal
                response = self.refuse(service.refusing(error))
            if (request_id := request.headers.get("x-request-id")) is not None:
                response.headers["x-request-id"] = request_id
            return response

        return Route(self.path, respond, methods=[self.method])

    def _handle(self, types: dict[str, Any], call: Incoming) -> Response:
        given = dict(call.request.path_params)
        if "body" in types:
            if LARGE < len(call.raw) <= MAX_REQUEST and call.identified is None:
                require_credential(call.service.kernel, call.raw)
            given["body"] = shaped(parse_json(call.raw), types["body"])
        if "query" in types:
            given["query"] = shaped(dict(call.request.query_params), types["query"], strict=False)
        reply = self.handler(call, **given)
        return reply if isinstance(reply, Response) else json_response(reply, self.status)

    async def _identify(self, service: Service, request: Request) -> Person | None:
        if self.access not in ("person", "operator"):
            return None
        person = await to_thread.run_sync(service.people.identify, bearer(request.headers))
        if self.access == "operator":
            require_operator(person)
        return person


class Endpoints(list[Endpoint]):
    def add(self, method: str, path: str, access: Access = "anybody", **options: Any) -> Callable[[Handler], Handler]:
        """The handler's docstring describes the endpoint, and its annotations give the schemas."""

        def declare(handler: Handler) -> Handler:
            self.append(Endpoint(handler, method, path, access, **options))
            return handler

        return declare
