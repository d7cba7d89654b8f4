"""Serving many clients on Streamable HTTP. There are no sessions: each request stands on its own bearer remit."""

import socket
from collections.abc import Sequence
from pathlib import Path

import uvicorn
from mcp.server.transport_security import TransportSecuritySettings
from starlette.datastructures import Headers
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from kernos.core.request import MAX_REQUEST
from kernos.errors import ConfigError, Refused
from kernos.gateway.gate import tell
from kernos.gateway.mcp.proxy import Context, Proxy
from kernos.network import is_loopback

_LOCAL = ("127.0.0.1", "localhost", "[::1]")


class Listener:
    """Bound before the server is started, so that a wrong address fails at once."""

    def __init__(self, address: str, names: Sequence[str], cert: Path | None, key: Path | None) -> None:
        host, _, port = address.rpartition(":")
        self.host, self.cert, self.key = host or "127.0.0.1", cert, key
        if not port.isdecimal() or int(port) > 65535:
            raise ConfigError("--listen: expected PORT or HOST:PORT, such as 127.0.0.1:8765")
        if (cert is None) != (key is None):
            raise ConfigError("--tls-cert and --tls-key go together")
        bare = self.host.strip("[]")
        if not is_loopback(bare) and cert is None:
            raise ConfigError("--listen: beyond this machine remits must be encrypted; pass --tls-cert and --tls-key")
        self.names = [*_LOCAL, self.host, *names]
        family = socket.AF_INET6 if ":" in bare else socket.AF_INET
        try:
            self.socket = socket.create_server((bare, int(port)), family=family)
        except OSError as error:
            raise ConfigError(f"--listen {address}: {error.strerror}") from None
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    @property
    def url(self) -> str:
        return f"{'https' if self.cert else 'http'}://{self.host}:{self.socket.getsockname()[1]}/mcp"


def _bearer(headers: Headers) -> str:
    given = headers.getlist("authorization")
    scheme, _, token = given[0].partition(" ") if len(given) == 1 else ("", "", "")
    if scheme.lower() != "bearer":
        raise Refused("token_malformed", "send the remit in one header, as `Authorization: Bearer krt1.…`")
    return token.strip()


def _remit_of(context: Context) -> str:
    assert context.request is not None
    return _bearer(context.request.headers)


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

    def answerer(scope: Scope) -> ASGIApp:
        try:
            proxy.gate.kernel.verify(_bearer(Headers(scope=scope)))
        except Refused as refusal:
            body = {"reason": refusal.reason, "detail": refusal.detail}
            return JSONResponse(body, 401, {"WWW-Authenticate": 'Bearer error="invalid_token"'})
        return inner if scope["method"] == "POST" else Response(status_code=405, headers={"Allow": "POST"})

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        await (inner if scope["type"] == "lifespan" else answerer(scope))(scope, receive, send)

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
    config.load()
    tell(f"serving MCP at {listener.url}")
    await uvicorn.Server(config).serve([listener.socket])
