"""The connection to the upstream server, which is offered no roots, sampling or elicitation."""

import asyncio
import os
import signal
import subprocess
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from importlib.metadata import version
from itertools import count
from typing import Any

import mcp_types as types
from mcp import ClientSession, MCPError
from mcp.client.stdio import get_default_environment
from mcp_types.methods import validate_server_result
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from pydantic import ValidationError

from kernos.errors import ConfigError, KernosError
from kernos.gateway.mcp.wire import Message, Wire
from kernos.masking import mask_text

MAX_TOOLS = 10_000
STARTUP = 120.0
"""Launchers such as npx download the server first."""
_GRACE = 1.0

Definition = dict[str, Any]


class NoAnswer(KernosError):
    """The server stopped, ran out of time or answered nonsense."""


def passed_environment(entries: Sequence[str]) -> dict[str, str]:
    """Read `NAME=VALUE`, or `NAME` for this process's value."""
    passed = {}
    for entry in entries:
        name, stated, value = entry.partition("=")
        if not name or (not stated and name not in os.environ):
            raise ConfigError(f"--env {mask_text(name)}: no such variable is set; set it, or write NAME=VALUE")
        passed[name] = value if stated else os.environ[name]
        if name == "KERNOS_REMIT" or "krt1." in passed[name]:
            raise ConfigError(f"--env {name}: a remit is never given to the server")
    return passed


class Link:
    """The SDK's session greets the server and turns its requests down. Listings and calls take the shortcut."""

    def __init__(self, wire: Wire, session: ClientSession, timeout: float) -> None:
        self.name = session.server_info.name if session.server_info else ""
        self.on_change: Callable[[], None] = lambda: None
        self.ended = wire.ended
        self._wire, self._timeout, self._version = wire, timeout, session.protocol_version or ""
        envelope = {types.PROTOCOL_VERSION_META_KEY: self._version, types.CLIENT_CAPABILITIES_META_KEY: {}}
        self._envelope = {"_meta": envelope} if self._version in MODERN_PROTOCOL_VERSIONS else {}
        self._waiting: dict[int, asyncio.Future[Message]] = {}
        self._ids = count(1000)  # Clear of the session's.
        wire.shortcut = self._take
        wire.ended.add_done_callback(self._give_up)

    async def definitions(self) -> list[Definition]:
        found: list[Definition] = []
        params: dict[str, Any] = {}
        for _ in range(MAX_TOOLS):
            if "result" not in (answer := await self._ask("tools/list", params)):
                raise NoAnswer("the server does not list its tools")
            found += answer["result"]["tools"]
            if len(found) > MAX_TOOLS:
                break
            if not (cursor := answer["result"].get("nextCursor")):
                return found
            params = {"cursor": cursor}
        raise NoAnswer(f"the server lists more than {MAX_TOOLS} tools or pages")

    async def call(self, name: str, args: dict[str, Any]) -> dict[str, Any]:
        """The result as the server sent it. An error of the protocol becomes an error of the tool."""
        match await self._ask("tools/call", {"name": name, "arguments": args}):
            case {"result": {"content": list()} as result}:
                return dict(result)
            case {"error": {"message": str(text)}}:
                return {"content": [{"type": "text", "text": text}], "isError": True}
        raise NoAnswer("the server gave no result; if it asked for further input, the proxy does not pass that on")

    async def _ask(self, method: str, params: dict[str, Any]) -> Message:
        if self.ended.done():
            raise NoAnswer("the server has stopped")
        id = next(self._ids)
        self._wire.write({"jsonrpc": "2.0", "id": id, "method": method, "params": params | self._envelope})
        self._waiting[id] = asyncio.get_running_loop().create_future()
        try:
            async with asyncio.timeout(self._timeout):
                answer = await self._waiting[id]
            if "result" in answer:
                validate_server_result(method, self._version, answer["result"])
        except TimeoutError:
            raise NoAnswer(f"the server did not answer within {self._timeout:g} s") from None
        except ValidationError:
            raise NoAnswer("the server's answer is not valid MCP") from None
        finally:
            if self._waiting.pop(id).cancelled():
                self._wire.write({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": id}})
        return answer

    def _take(self, message: Message) -> bool:
        if "method" not in message:
            id = message.get("id")
            waiting = self._waiting.get(id) if isinstance(id, int) else None
            if waiting and not waiting.done():
                waiting.set_result(message)
            return True
        if message["method"] == "notifications/tools/list_changed":
            self.on_change()
        return "id" not in message

    def _give_up(self, _: object) -> None:
        for waiting in self._waiting.values():
            if not waiting.done():
                waiting.set_exception(NoAnswer("the server has stopped"))


@asynccontextmanager
async def connect(command: Sequence[str], environment: Mapping[str, str], timeout: float) -> AsyncIterator[Link]:
    """Start the server with HOME, LOGNAME, PATH, SHELL, TERM, USER and `environment`, and end it afterwards."""
    # Handed to the stack, an error would come out of the SDK's task group wrapped in an exception group.
    stack, wire = AsyncExitStack(), Wire()
    try:
        try:
            pipe, variables = subprocess.PIPE, {**get_default_environment(), **environment}
            process = subprocess.Popen(command, stdin=pipe, stdout=pipe, env=variables, start_new_session=True)
            stack.push_async_callback(asyncio.to_thread, _end, process)
            assert process.stdin and process.stdout
            await wire.open(process.stdout, process.stdin)
            client = types.Implementation(name="kernos", version=version("kernos"))
            session = await stack.enter_async_context(ClientSession(wire.incoming, wire, STARTUP, client_info=client))
            await _greet(session)
        except (OSError, MCPError, RuntimeError, ValidationError) as error:
            cause = error.strerror if isinstance(error, OSError) else str(error)[:200]
            raise ConfigError(f"{command[0]} did not start as an MCP server on stdio: {cause}") from None
        yield Link(wire, session, timeout)
    finally:
        await stack.aclose()


async def _greet(session: ClientSession) -> None:
    """The handshake comes first: after it, a server announces changed tools without being asked."""
    try:
        await session.initialize()
    except MCPError as error:
        if error.code not in (types.UNSUPPORTED_PROTOCOL_VERSION, types.METHOD_NOT_FOUND):
            raise
        await session.discover()


def _end(process: "subprocess.Popen[bytes]") -> None:
    """Its stdin is closed by now. A launcher's children are in its process group."""
    for ending in (signal.SIGTERM, signal.SIGKILL):
        with suppress(subprocess.TimeoutExpired):
            process.wait(_GRACE)
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, ending)
    process.wait()
