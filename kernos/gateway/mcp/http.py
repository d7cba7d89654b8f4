"""Serving many clients on Streamable HTTP. There are no sessions: each request stands on its own bearer remit."""

import asyncio
import signal
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import uvicorn
from mcp.server.transport_security import TransportSecuritySettings
from starlette.datastructures import Headers
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from kernos.config.service import address
from kernos.effects.awaiting import soon
from kernos.errors import ConfigError, Refused
from kernos.gateway.gate import tell
from kernos.gateway.listening import bearer, bind, check_certificate
from kernos.gateway.mcp.link import NoAnswer
from kernos.gateway.mcp.proxy import Context, Proxy
from kernos.network import is_loopback
from kernos.request import MAX_REQUEST

_LOCAL = ("127.0.0.1", "localhost", "[::1]")


class Listener:
    """Bound before the server is started, so that a wrong address fails at once."""

    def __init__(self, listen: str, names: Sequence[str], cert: Path | None, key: Path | None) -> None:
        if (cert is None) != (key is None):
            raise ConfigError("--tls-cert and --tls-key go together")
        try:
            wanted = address(listen)
            if not is_loopback(wanted.host) and cert is None:
                raise ValueError("beyond this machine remits must be encrypted; pass --tls-cert and --tls-key")
        except ValueError as error:
            raise ConfigError(f"--listen {listen}: {error}") from None
        if cert and key:
            check_certificate("--tls-cert and --tls-key", cert, key)
        self.socket, bound = bind(wanted)
        self.cert, self.key, self.names = cert, key, [*_LOCAL, str(bound).rpartition(":")[0], *names]
        self.url = f"{'https' if cert else 'http'}://{bound}/mcp"


def _remit_of(context: Context) -> str:
    assert context.request is not None
    return bearer(context.request.headers)


def application(proxy: Proxy, names: Sequence[str]) -> ASGIApp:
    hosts = [form for name in names for form in (name, f"{name}:*")]
    origins = [f"{scheme}://{host}" for scheme in ("http", "https") for host in hosts]
    inner = proxy.server(_remit_of).streamable_http_app(
        stateless_http=True,
        json_response=True,
        json_cancel_on_disconnect=True,
        max_request_body_size=MAX_REQUEST,
        transport_security=TransportSecuritySettings(allowed_hosts=hosts, allowed_origins=origins),
    )

    async def answerer(scope: Scope) -> ASGIApp:
        try:
            if not (token := bearer(Headers(scope=scope))):
                raise Refused("token_malformed", "send the remit in one header, as `Authorization: Bearer krt1.…`")
            await soon(partial(proxy.gate.kernel.verify, token))
        except Refused as refusal:
            body = {"reason": refusal.reason, "detail": refusal.detail}
            return JSONResponse(body, 401, {"WWW-Authenticate": 'Bearer error="invalid_token"'})
        return inner if scope["method"] == "POST" else Response(status_code=405, headers={"Allow": "POST"})

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        await (inner if scope["type"] == "lifespan" else await answerer(scope))(scope, receive, send)

    return guarded


async def serve(proxy: Proxy, listener: Listener) -> None:
    config = uvicorn.Config(
        application(proxy, listener.names),
        ssl_certfile=listener.cert,
        ssl_keyfile=listener.key,
        ws="none",
        log_level="warning",
        server_header=False,
        timeout_graceful_shutdown=30,
    )
    server = uvicorn.Server(config)

    def drain(*_: object) -> None:
        server.should_exit = True

    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, drain)
    if proxy.link:
        # No client can restart the server here, so the proxy ends, and whatever supervises it can.
        proxy.link.ended.add_done_callback(drain)
    tell(f"serving MCP at {listener.url}")
    await server.serve([listener.socket])
    if proxy.link and proxy.link.ended.done():
        raise NoAnswer("the server has stopped, and so has the proxy")
