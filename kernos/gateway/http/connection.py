"""What uvicorn's connection lacks: limits, one write for a response, and declining an upgrade with the body kept."""

import asyncio
import sys
from typing import Any, cast

from httptools import HttpParserUpgrade, HttpRequestParser
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from kernos.gateway.listening import release_if_idle

MAX_HEAD = 128 * 1024
"""Room for the largest remit as a bearer token."""
IDLE_LIMIT = 75
"""Seconds of silence, before or within a request. Load balancers commonly keep a connection for 60."""


class _Pairing:
    """A transport on which a response's head waits for its body, until the loop's next turn at most.

    Apart, they take two system calls and wake the client twice, which is an eighth of a small request.
    """

    def __init__(self, transport: asyncio.Transport, loop: asyncio.AbstractEventLoop) -> None:
        self._transport, self._loop, self._head = transport, loop, b""

    def write(self, data: bytes) -> None:
        if self._head or not data.startswith(b"HTTP/1.1 2"):
            self._send(data)
        else:
            self._head = data
            self._loop.call_soon(self._send)

    def _send(self, data: bytes = b"") -> None:
        data, self._head = self._head + data, b""
        if data and not self._transport.is_closing():
            self._transport.write(data)

    def close(self) -> None:
        self._send()
        self._transport.close()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)


class Connection(HttpToolsProtocol):
    _head = 0
    _upgrade_at: int | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.transport = cast(asyncio.Transport, _Pairing(transport, self.loop))
        self._await_more()

    def data_received(self, data: bytes) -> None:
        begun = self.scope
        super().data_received(data)
        while self._upgrade_at is not None:
            data, self._upgrade_at = self._plain_head() + data[self._upgrade_at :], None
            self.parser = HttpRequestParser(self)
            super().data_received(data)
        cycle = self.cycle
        if cycle is None or cycle.scope is not self.scope:
            self._head = self._head + len(data) if self.scope is begun else 0
            if self._head > MAX_HEAD:
                self.send_400_response("The request's line and headers are larger than the limit of 128 KiB.")
            self._await_more()
        elif cycle.more_body or cycle.response_complete:
            self._await_more()

    def shutdown(self) -> None:
        release_if_idle(self)
        super().shutdown()

    def _await_more(self) -> None:
        self.timeout_keep_alive_task = self.loop.call_later(self.timeout_keep_alive, self.timeout_keep_alive_handler)

    # Java's HttpClient offers HTTP/2 in an Upgrade header by default, and the parser then stops before the body.
    # Such a request is taken through the hook for WebSockets, and parsed again without the offer.

    def _should_upgrade(self) -> bool:
        return self.parser.get_method() != b"CONNECT"

    def handle_websocket_upgrade(self) -> None:
        stop = sys.exception()
        assert isinstance(stop, HttpParserUpgrade)
        self._upgrade_at = stop.args[0]

    def _plain_head(self) -> bytes:
        line = b"%b %b HTTP/%b" % (self.parser.get_method(), self.url, self.parser.get_http_version().encode())
        return b"\r\n".join(
            [line, *(b"%b: %b" % header for header in self.headers if header[0] != b"upgrade"), b"\r\n"]
        )
