"""MCP's stdio framing on the event loop, with a shortcut.

The SDK runs the session. Its way through threads, queues and models costs several times what a decision does, so
either end may take a plain `tools/call` off the wire before the SDK sees it.
"""

import asyncio
import json
from collections.abc import Callable
from contextlib import suppress
from math import inf
from typing import IO, Any, Self

import anyio
import mcp_types as types
import msgspec
from mcp.shared.message import SessionMessage

from kernos.documents import to_json
from kernos.gateway.gate import tell

MAX_MESSAGE = 64 * 1024 * 1024
LINGER = 5.0
"""Seconds for which requests are still answered after the input has ended."""

Message = dict[str, Any]
_decode = msgspec.json.Decoder(dict[str, Any]).decode


class Wire(asyncio.Protocol):
    """To the SDK, `incoming` is the read stream and the wire itself the write stream."""

    def __init__(self) -> None:
        self.shortcut: Callable[[Message], bool] = lambda _: False
        """Returns whether it has taken the message."""
        self.ended: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._to_sdk, self.incoming = anyio.create_memory_object_stream[SessionMessage | Exception](inf)
        self._unfinished = bytearray()
        self._unanswered: set[int | str] = set()

    async def open(self, source: IO[bytes], sink: IO[bytes]) -> None:
        loop = asyncio.get_running_loop()
        self._sink, _ = await loop.connect_write_pipe(asyncio.Protocol, sink)
        self._source, _ = await loop.connect_read_pipe(lambda: self, source)

    def data_received(self, data: bytes) -> None:
        *lines, rest = data.split(b"\n")
        if lines and self._unfinished:
            lines[0], self._unfinished = bytes(self._unfinished + lines[0]), bytearray()
        self._unfinished += rest
        for line in lines:
            self._receive(line)
        if len(self._unfinished) > MAX_MESSAGE:
            tell("a message is larger than the limit of 64 MiB; the connection is closed")
            self._unfinished.clear()
            self._source.close()

    def _receive(self, line: bytes) -> None:
        try:
            self._deliver(_decode(line))
        except (ValueError, RecursionError):
            # Whoever waits for it should not wait in vain. The standard parser is the more forgiving.
            with suppress(ValueError, RecursionError, LookupError, TypeError):
                unread = json.loads(line.decode(errors="replace"))
                error = {"code": types.PARSE_ERROR, "message": "the message is not valid JSON-RPC in UTF-8"}
                if isinstance(unread, list):
                    error = {"code": types.INVALID_REQUEST, "message": "send one message a line, and no batch"}
                for item in unread if isinstance(unread, list) else [unread]:
                    if "id" in item:
                        answer = {"jsonrpc": "2.0", "id": item["id"], "error": error}
                        self.write(answer) if "method" in item else self._deliver(answer)

    def _deliver(self, message: Message) -> None:
        match message:
            case {"method": _, "id": int(id) | str(id)}:
                self._unanswered.add(id)
            case {"method": "notifications/cancelled", "params": {"requestId": int(id) | str(id)}}:
                self._unanswered.discard(id)
        if not self.shortcut(message):
            parsed = types.jsonrpc_message_adapter.validate_python(message, by_name=False)
            with suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
                self._to_sdk.send_nowait(SessionMessage(parsed))

    def connection_lost(self, exc: Exception | None) -> None:
        self._receive(bytes(self._unfinished))
        if not self.ended.done():
            self.ended.set_result(None)
        asyncio.get_running_loop().call_later(LINGER if self._unanswered else 0, self._to_sdk.close)

    def write(self, message: Message) -> None:
        if not self._sink.is_closing():
            self._sink.write(to_json(message) + b"\n")
        if "method" not in message and isinstance(id := message.get("id"), int | str):
            self._unanswered.discard(id)
        if self.ended.done() and not self._unanswered:
            self._to_sdk.close()

    async def send(self, item: SessionMessage, /) -> None:
        self.write(item.message.model_dump(mode="json", by_alias=True, exclude_unset=True))

    async def aclose(self) -> None:
        self._sink.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()
