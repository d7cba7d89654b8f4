"""Limits on one connection, which uvicorn's fast parser lacks."""

import asyncio

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

MAX_HEAD = 128 * 1024
"""Room for the largest remit as a bearer token."""
IDLE_LIMIT = 75
"""Seconds of silence, before or within a request. Load balancers commonly keep a connection for 60."""


class Connection(HttpToolsProtocol):
    _head = 0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._await_more()

    def data_received(self, data: bytes) -> None:
        begun = self.scope
        super().data_received(data)
        cycle = self.cycle
        if cycle is None or cycle.scope is not self.scope:
            self._head = self._head + len(data) if self.scope is begun else 0
            if self._head > MAX_HEAD:
                self.send_400_response("The request's line and headers are larger than the limit of 128 KiB.")
            self._await_more()
        elif cycle.more_body or cycle.response_complete:
            self._await_more()

    def _await_more(self) -> None:
        self.timeout_keep_alive_task = self.loop.call_later(self.timeout_keep_alive, self.timeout_keep_alive_handler)
