"""Serving many clients on Streamable HTTP. Every request brings its own credential, and is decided by that alone."""

import asyncio
import re
import signal
from collections import OrderedDict
from collections.abc import AsyncIterator, Callable, Sequence
from pathlib import Path
from secrets import token_hex
from socket import socket

import mcp_types as types
import uvicorn
from mcp import MCPError
from mcp.server.transport_security import (
    RequestBodyLimitMiddleware,
    TransportSecurityMiddleware,
    TransportSecuritySettings,
)
from mcp.shared.inbound import ERROR_CODE_HTTP_STATUS, find_duplicated_routing_header
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS, KNOWN_PROTOCOL_VERSIONS
from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from kernos.config.service import address
from kernos.documents import to_json
from kernos.errors import ConfigError, Refused
from kernos.gateway.listening import bearer, bind, check_certificate, release_if_idle
from kernos.gateway.mcp import results, wire
from kernos.gateway.mcp.callers import Bearers, Caller
from kernos.gateway.mcp.calls import is_outage
from kernos.gateway.mcp.exchange import Exchange
from kernos.gateway.mcp.gateway import Gateway
from kernos.gateway.mcp.session import Session, read
from kernos.gateway.mcp.wire import Message
from kernos.gateway.wording import tell, wording
from kernos.network import is_loopback
from kernos.request import MAX_REQUEST

MAX_SESSIONS, MAX_QUEUED = 10_000, 10_000
_KEEP_ALIVE = 15.0
_LOCAL = ("127.0.0.1", "localhost", "[::1]")
_METADATA = "/.well-known/oauth-protected-resource"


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


class _Stream:
    """The messages for one HTTP response. An answer is the last."""

    def __init__(self) -> None:
        self._queue: asyncio.Queue[Message | None] = asyncio.Queue()
        self.is_over = False

    def send(self, message: Message) -> None:
        if "id" in message or self._queue.qsize() < MAX_QUEUED:
            self._queue.put_nowait(message)

    def end(self, _: object = None) -> None:
        self._queue.put_nowait(None)

    async def next(self) -> Message | None:
        """None if there was nothing for a while, or will be nothing more."""
        try:
            async with asyncio.timeout(_KEEP_ALIVE):
                message = await self._queue.get()
        except TimeoutError:
            return None
        self.is_over = message is None or "method" not in message
        return message

    def events(self, first: Message | None) -> Response:
        async def lines() -> AsyncIterator[bytes]:
            message = first
            while True:
                yield b"event: message\ndata: %b\n\n" % to_json(message) if message else b": waiting\n\n"
                if self.is_over:
                    return
                message = await self.next()

        headers = {"Cache-Control": "no-cache, no-transform", "X-Accel-Buffering": "no"}
        return StreamingResponse(lines(), headers=headers, media_type="text/event-stream")


def _json(message: Message, status: int = 200) -> Response:
    return Response(to_json(message), status, media_type="application/json")


def _invalid(text: str, status: int = 400) -> Response:
    return _json(wire.response(None, MCPError(types.INVALID_REQUEST, text)), status)


class Endpoint:
    def __init__(self, gateway: Gateway, bearers: Bearers, names: Sequence[str]) -> None:
        self._gateway, self._bearers = gateway, bearers
        hosts = [form for name in names for form in (name, f"{name}:*")]
        origins = [f"{scheme}://{host}" for scheme in ("http", "https") for host in hosts]
        self._guard = TransportSecurityMiddleware(
            TransportSecuritySettings(allowed_hosts=hosts, allowed_origins=origins)
        )
        self._sessions: OrderedDict[tuple[str, str], Session | None] = OrderedDict()
        """By owner and id. None is one that its client has ended."""
        self._standing: set[Callable[[], None]] = set()
        """How to end each stream that would never end by itself."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        answer = await self._guard.validate_request(request, request.method == "POST") or await self._route(request)
        await answer(scope, receive, send)

    async def _route(self, request: Request) -> ASGIApp:
        # Beyond this machine it is reached by TLS, even if that ends in front of it.
        scheme = request.url.scheme if is_loopback(request.url.hostname or "") else "https"
        origin, issuer = f"{scheme}://{request.url.netloc}", self._bearers.issuer
        if issuer and request.url.path in (_METADATA, f"{_METADATA}/mcp"):
            about = {"resource": f"{origin}/mcp", "authorization_servers": [issuer]}
            return JSONResponse(about | {"bearer_methods_supported": ["header"]})
        if request.url.path.rstrip("/") != "/mcp":
            return Response(status_code=404)
        try:
            caller = await self._bearers.identify(token := bearer(request.headers))
        except Refused as refusal:
            if is_outage(refusal) and request.method == "POST":
                match read(await request.body()):
                    case {"method": "tools/call", "id": id}:  # A status would reach the client, but not its model.
                        return _json(wire.response(id, results.error(wording(refusal)) | {"resultType": "complete"}))
            body = {"reason": refusal.reason, "detail": refusal.detail}
            if not refusal.reason.startswith(("token_", "signature_", "credential_", "key_")):
                may_pass = is_outage(refusal) or refusal.reason.endswith("_unavailable")
                return JSONResponse(body, 503 if may_pass else 403)
            hints = ['error="invalid_token"'] * bool(token or not issuer)
            hints += [f'resource_metadata="{origin}{_METADATA}/mcp"'] * bool(issuer)
            return JSONResponse(body, 401, {"WWW-Authenticate": f"Bearer {', '.join(hints)}"})
        id = request.headers.get("mcp-session-id", "")
        if request.method not in (("POST", "GET", "DELETE") if id else ("POST",)):
            return Response(status_code=405, headers={"Allow": "POST"})
        if not re.fullmatch("([0-9a-f]{32})?", id) or (session := self._session(caller, id)) is None:
            return _invalid("this session has ended", 404)
        if request.method == "DELETE":
            self._sessions[caller.requester, id] = None
            await session.end()
            return Response(status_code=204)
        return self._listen(session) if request.method == "GET" else await self._post(request, session, caller)

    def _session(self, caller: Caller, id: str) -> Session | None:
        """An id that is not known starts afresh, so a restart of the gateway costs a client nothing."""
        key = (caller.requester, id) if id else (caller.rid, "")
        if key not in self._sessions:
            if len(self._sessions) >= MAX_SESSIONS:
                idle = (old for old, session in self._sessions.items() if not (session and session.is_busy))
                self._sessions.pop(next(idle, key), None)
            self._sessions[key] = session = Session(self._gateway, caller)
            session.version = HANDSHAKE_PROTOCOL_VERSIONS[-1]
        self._sessions.move_to_end(key)
        return self._sessions[key]

    def _listen(self, session: Session) -> ASGIApp:
        async def answer(scope: Scope, receive: Receive, send: Send) -> None:
            stream = _Stream()
            session.send = own = stream.send
            self._gateway.servers.listeners.add(session)
            self._standing.add(stream.end)
            if "roots" in session.capabilities:
                self._gateway.servers.roots_changed(session)
            try:
                await stream.events(None)(scope, receive, send)
            finally:
                self._standing.discard(stream.end)
                session.send = None if session.send is own else session.send

        return answer

    async def _post(self, request: Request, session: Session, caller: Caller) -> ASGIApp:
        if isinstance(message := read(await request.body()), list):
            return _json(message[0], 400) if message else _invalid("the body is not one JSON-RPC message")
        if find_duplicated_routing_header(request.headers.items()):
            return _invalid("a header of the protocol is given twice")
        stated = request.headers.get("mcp-protocol-version", KNOWN_PROTOCOL_VERSIONS[0])
        if stated not in KNOWN_PROTOCOL_VERSIONS and not wire.member(message, "params", "_meta"):
            return _invalid(f"the versions of the protocol are {', '.join(KNOWN_PROTOCOL_VERSIONS)}")
        if caller.needs_proof and "id" not in message and not request.headers.get("mcp-session-id"):
            # A notification has no proof, and without a session's id it could cancel a call of the real holder.
            return Response(status_code=202)
        id, stream = token_hex(16) if message.get("method") == "initialize" else None, _Stream()
        session = (self._session(caller, id) if id else None) or session
        streams = "text/event-stream" in request.headers.get("accept", "")

        def send(message: Message) -> None:
            if streams or "method" not in message:
                stream.send(message)
            elif "id" in message:
                refusal = MCPError(types.INVALID_REQUEST, "the client accepts no stream, so it cannot be asked")
                session.receive(wire.response(message["id"], refusal), caller, send)

        if exchange := session.receive(message, caller, send, request.headers):
            return self._answer(exchange, stream, streams, {"Mcp-Session-Id": id} if id else {})
        stream.end()
        if (error := await stream.next()) is None:
            return Response(status_code=202)
        is_old = stated in HANDSHAKE_PROTOCOL_VERSIONS
        return _json(error, 200 if is_old else ERROR_CODE_HTTP_STATUS.get(error["error"]["code"], 200))

    def _answer(self, exchange: Exchange, stream: _Stream, streams: bool, headers: dict[str, str]) -> ASGIApp:
        """JSON if the answer is all there is to say, and otherwise a stream of events."""
        exchange.running.add_done_callback(stream.end)

        async def watch(receive: Receive) -> None:
            while (await receive())["type"] != "http.disconnect":
                pass
            stream.end()

        async def answer(scope: Scope, receive: Receive, send: Send) -> None:
            watching, own = asyncio.create_task(watch(receive)), exchange.send
            if exchange.method == "subscriptions/listen":
                self._standing.add(stream.end)
            try:
                while (first := await stream.next()) is None and not (streams or stream.is_over):
                    pass
                watching.cancel()
                if stream.is_over:
                    response = _json(first) if first else stream.events(None) if streams else Response(status_code=202)
                else:
                    response = stream.events(first)
                response.headers.update(headers)
                await response(scope, receive, send)
            finally:
                watching.cancel()
                self._standing.discard(stream.end)
                # Older versions do not cancel by hanging up, but nobody is left to wait for an approval.
                if own and exchange.send is own and exchange.task is None:
                    exchange.is_gone = True
                    if exchange.is_modern or exchange.method == "tasks/result":
                        exchange.cancel()

        return answer

    def hang_up(self) -> None:
        for end in self._standing:
            end()

    async def end(self) -> None:
        await asyncio.gather(*(session.end() for session in self._sessions.values() if session))


async def serve(gateway: Gateway, bearers: Bearers, listener: Listener) -> None:
    endpoint = Endpoint(gateway, bearers, listener.names)

    class Server(uvicorn.Server):
        async def shutdown(self, sockets: list[socket] | None = None) -> None:
            endpoint.hang_up()
            for connection in self.server_state.connections:
                release_if_idle(connection)
            await super().shutdown(sockets)
            await endpoint.end()

    config = uvicorn.Config(
        RequestBodyLimitMiddleware(endpoint, MAX_REQUEST),
        ssl_certfile=listener.cert,
        ssl_keyfile=listener.key,
        ws="none",
        lifespan="off",
        log_level="warning",
        server_header=False,
        timeout_graceful_shutdown=30,
    )
    server = Server(config)

    def drain(*_: object) -> None:
        server.should_exit = True

    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, drain)
    tell(f"serving MCP at {listener.url}")
    await server.serve([listener.socket])
