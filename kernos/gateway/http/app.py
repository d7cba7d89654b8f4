"""The ASGI application. `/v1/decide` is answered ahead of routing, since gateways ask on every call."""

from collections.abc import AsyncIterator
from contextlib import AbstractContextManager, asynccontextmanager, nullcontext
from functools import cache

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from kernos.errors import Refused
from kernos.gateway.console import not_found
from kernos.gateway.console.pages import console_routes
from kernos.gateway.http import authzen, calls, export, holders, openapi, oversight, remits, status
from kernos.gateway.http.service import Service
from kernos.gateway.http.wire import Bodies, json_response, refusal_response
from kernos.kernel import Kernel
from kernos.tracing import traced

ENDPOINTS = [
    endpoint for part in (calls, remits, holders, oversight, export, authzen, status) for endpoint in part.endpoints
]


class Application:
    """Serves the Kernel, and closes it at shutdown. `local` says that only this machine can connect."""

    def __init__(self, kernel: Kernel, *, local: bool = True) -> None:
        self.service = service = Service(kernel, local)
        self._bodies = Bodies()
        document = cache(lambda: openapi.document(ENDPOINTS))
        routes = [
            *(endpoint.route(service) for endpoint in ENDPOINTS),
            Route("/openapi.json", lambda _: json_response(document())),
            Route("/", lambda _: RedirectResponse("/console")),
            *console_routes(service),
        ]
        self._routed = Starlette(
            routes=routes, exception_handlers={HTTPException: _no_route, ClientDisconnect: _gone}, lifespan=self._life
        )
        # Its redirect would name the scheme and host that a proxy uses, not those that the caller does.
        self._routed.router.redirect_slashes = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._routed(scope, receive, send)
        elif refusal := self.service.origins.refusal(scope):
            refusal, path = self.service.refusing(refusal), scope["path"]
            response = (
                not_found.refusal_page(path, refusal) if not_found.is_console(path) else refusal_response(refusal)
            )
            await response(scope, receive, send)
        else:
            with self._bodies.counting(receive) as counted, _in_the_callers_trace(scope):
                if scope["path"] == "/v1/decide" and scope["method"] == "POST":
                    await calls.decide(self.service, scope, counted, send)
                else:
                    await self._routed(scope, counted, send)

    @asynccontextmanager
    async def _life(self, _: Starlette) -> AsyncIterator[None]:
        yield
        await self.service.async_kernel.close()


def _in_the_callers_trace(scope: Scope) -> AbstractContextManager[None]:
    stated = [value for name, value in scope["headers"] if name == b"traceparent"]
    return traced(stated[0].decode("latin-1")) if len(stated) == 1 else nullcontext()


def _no_route(request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    if not_found.is_console(request.scope["path"]):
        page = not_found.no_page(request, error.status_code)
        page.headers.update(error.headers or {})
        return page
    reason, missing = ("method_not_allowed", "method here") if error.status_code == 405 else ("not_found", "endpoint")
    response = refusal_response(Refused(reason, f"there is no such {missing}; /openapi.json lists them"))
    response.headers.update(error.headers or {})
    return response


def _gone(*_: object) -> Response:
    return Response(status_code=400)
