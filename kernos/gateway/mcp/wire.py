"""JSON-RPC messages, and MCP's framing of them on stdio.

The gateway relays messages as plain JSON. The SDK's sessions have no tasks, refuse a whole listing for one odd tool,
and cost several times what a decision does, so the SDK is used for its schemas and checks alone.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import IO, Any

import msgspec
from mcp import MCPError

from kernos.documents import to_json
from kernos.gateway.mending import mended_json
from kernos.gateway.wording import tell

MAX_MESSAGE = 64 * 1024 * 1024

Message = dict[str, Any]
Json = dict[str, Any]
decode = msgspec.json.Decoder(dict[str, Any]).decode


def request(id: int | str, method: str, params: Json) -> Message:
    return {"jsonrpc": "2.0", "id": id, "method": method, "params": params}


def notification(method: str, params: Json | None = None) -> Message:
    return {"jsonrpc": "2.0", "method": method, "params": params or {}}


def response(id: Any, outcome: Json | MCPError) -> Message:
    if isinstance(outcome, MCPError):
        return {"jsonrpc": "2.0", "id": id, "error": outcome.error.model_dump(exclude_none=True)}
    return {"jsonrpc": "2.0", "id": id, "result": outcome}


def result_of(answer: Message) -> Json:
    """A response's result, or its error as an `MCPError`."""
    match answer:
        case {"result": dict(result)}:
            return result
        case {"error": {"code": int(code), "message": str(text)} as error}:
            raise MCPError(code, text, error.get("data"))
    raise ValueError("neither a result nor an error")


def member(holder: Any, *path: str) -> Json:
    """The object at this path, or an empty one."""
    for key in path:
        holder = holder.get(key) if isinstance(holder, dict) else None
    return holder if isinstance(holder, dict) else {}


def mended(raw: bytes) -> Any:
    """None if it is no JSON at all."""
    with suppress(ValueError, RecursionError):
        return mended_json(raw)
    return None


class Wire(asyncio.Protocol):
    """One message a line, on a pair of pipes."""

    def __init__(self, receive: Callable[[bytes], None]) -> None:
        self.ended: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._receive, self._unfinished = receive, bytearray()

    async def open(self, source: IO[bytes], sink: IO[bytes]) -> None:
        loop = asyncio.get_running_loop()
        self._sink, writing = await loop.connect_write_pipe(lambda: Wire(lambda _: None), sink)
        self.flushed = writing.ended
        """Done once all that was written before `close` has gone out."""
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

    def connection_lost(self, exc: Exception | None) -> None:
        self._receive(bytes(self._unfinished))
        if not self.ended.done():
            self.ended.set_result(None)

    def write(self, message: Message) -> None:
        if not self._sink.is_closing():
            self._sink.write(to_json(message) + b"\n")

    def close(self) -> None:
        self._sink.close()
