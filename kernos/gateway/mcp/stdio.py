"""Serving one client on stdin and stdout, under the remit in `KERNOS_REMIT`."""

import asyncio
import ctypes
import os
import shutil
import stat
import threading
from contextlib import suppress
from typing import IO, Any

import mcp_types as types
from mcp_types.methods import serialize_server_result
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from kernos.errors import ConfigError
from kernos.gateway.gate import tell
from kernos.gateway.mcp.proxy import IDEMPOTENCY_KEY, Context, Proxy
from kernos.gateway.mcp.wire import LINGER, Message, Wire


def take_remit() -> str:
    """Read the remit, and wipe it from where `ps` and /proc would show it to the server."""
    token = os.environ.get("KERNOS_REMIT", "")
    if not token.strip():
        raise ConfigError("KERNOS_REMIT is not set; put a token from `kernos remit issue` in it, or pass --listen")
    getenv = ctypes.CDLL(None).getenv
    getenv.restype = ctypes.c_void_p
    ctypes.memset(getenv(b"KERNOS_REMIT"), 0, len(os.fsencode(token)))
    del os.environ["KERNOS_REMIT"]
    return token.strip()


class _Session:
    """Once the SDK has accepted a request, plain calls in the same protocol version take the shortcut."""

    def __init__(self, proxy: Proxy, remit_token: str) -> None:
        self._proxy, self._remit_token = proxy, remit_token
        self.server, self.wire = proxy.server(self._accepted), Wire()
        self.calls: dict[int | str, asyncio.Task[None]] = {}
        self._version = ""
        self._stamp: dict[str, Any] = {}
        self.wire.shortcut = self._take

    def _accepted(self, context: Context) -> str:
        self._version = context.protocol_version
        if self._version in MODERN_PROTOCOL_VERSIONS:
            self._stamp = {"_meta": {types.SERVER_INFO_META_KEY: self.server.server_info_stamp}}
        return self._remit_token

    def _take(self, message: Message) -> bool:
        match message:
            case {"method": "tools/call", "id": int(id) | str(id), "params": {"name": str(name)} as params}:
                args, meta = params.get("arguments", {}), params.get("_meta", {})
                plain = self._version and isinstance(args, dict) and isinstance(meta, dict) and id not in self.calls
                if plain and meta.get(types.PROTOCOL_VERSION_META_KEY) == (self._version if self._stamp else None):
                    self.calls[id] = asyncio.create_task(self._answer(id, name, args, meta.get(IDEMPOTENCY_KEY)))
                    self.calls[id].add_done_callback(lambda _: self.calls.pop(id))
                    return True
            case {"method": "notifications/cancelled", "params": {"requestId": int(id) | str(id)}} if id in self.calls:
                self.calls[id].cancel()
                return True
        return False

    async def _answer(self, id: int | str, name: str, args: dict[str, Any], key: Any) -> None:
        try:
            result = await self._proxy.call_tool(self._remit_token, name, args, key)
            answer = {"result": serialize_server_result("tools/call", self._version, result) | self._stamp}
        except Exception as error:  # noqa: BLE001 - the client must get an answer
            tell(f"a call ended in {type(error).__name__}")
            answer = {"error": {"code": types.INTERNAL_ERROR, "message": "Internal server error"}}
        self.wire.write({"jsonrpc": "2.0", "id": id, **answer})


def _as_pipe(number: int) -> tuple[IO[bytes], threading.Thread | None]:
    """The event loop cannot watch a file, and must not unblock a terminal, so a thread copies from or to those."""
    given = os.fdopen(os.dup(number), "wb" if number else "rb", 0)
    if stat.S_IFMT(os.fstat(number).st_mode) in (stat.S_IFIFO, stat.S_IFSOCK):
        return given, None
    out, into = os.pipe()
    reading, writing = os.fdopen(out, "rb", 0), os.fdopen(into, "wb", 0)

    def copy(source: IO[bytes], sink: IO[bytes]) -> None:
        with suppress(OSError), source, sink:
            shutil.copyfileobj(source, sink)

    copier = threading.Thread(target=copy, args=(reading, given) if number else (given, writing), daemon=True)
    copier.start()
    return writing if number else reading, copier


async def serve(proxy: Proxy, remit_token: str) -> None:
    session = _Session(proxy, remit_token)
    (source, _), (sink, copier) = _as_pipe(0), _as_pipe(1)
    await session.wire.open(source, sink)
    os.dup2(2, 1)  # A stray print must not reach the client.
    try:
        await session.server.run(session.wire.incoming, session.wire, session.server.create_initialization_options())
    finally:
        for call in session.calls.values():
            call.cancel()
    if copier:
        await asyncio.to_thread(copier.join, LINGER)
