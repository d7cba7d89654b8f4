"""The protocol towards one client: versions, the handshake, cancellation, and which method goes where."""

import asyncio
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import mcp_types as types
from mcp import MCPError
from mcp.shared.inbound import InboundLadderRejection, classify_inbound_request
from mcp_types.methods import CLIENT_REQUESTS, validate_client_request
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS, LATEST_HANDSHAKE_VERSION, MODERN_PROTOCOL_VERSIONS
from pydantic import ValidationError

from kernos.errors import Refused
from kernos.gateway.mcp import results, wire
from kernos.gateway.mcp.callers import Caller
from kernos.gateway.mcp.exchange import Client, Exchange, Send
from kernos.gateway.mcp.wire import Json, Message, member
from kernos.gateway.wording import tell, wording

if TYPE_CHECKING:
    from kernos.gateway.mcp.gateway import Gateway

REFUSED = -31403
"""The code of a refusal where the protocol has no error for the model. It is outside JSON-RPC's own range."""


def read(raw: bytes) -> Message | list[Message]:
    """A client's message, which is never mended. For one that cannot be read, the errors that answer it."""
    try:
        return wire.decode(raw)
    except (ValueError, RecursionError):
        unread = wire.mended(raw)
    error = MCPError(types.PARSE_ERROR, "the message is not valid JSON-RPC in UTF-8")
    if isinstance(unread, list):
        error = MCPError(types.INVALID_REQUEST, "send one message at a time, and no batch")
    items = unread if isinstance(unread, list) else [unread]
    return [wire.response(item["id"], error) for item in items if member(item).keys() >= {"id", "method"}]


class Session(Client):
    def __init__(self, gateway: "Gateway", caller: Caller, send: Send | None = None) -> None:
        super().__init__(caller, gateway.questions, send)
        self.gateway = gateway
        self.exchanges: set[Exchange] = set()

    def receive(
        self, message: Message, caller: Caller, send: Send, headers: Mapping[str, str] | None = None
    ) -> Exchange | None:
        """For a request, the exchange that will answer through `send`. None if there is nothing to wait for."""
        match message:
            case {"method": str(), "id": id}:
                exchange = Exchange(self, message, caller, send)
                try:
                    self._admit(exchange, message, headers)
                    if "requestState" in exchange.params:
                        return self._resume(exchange)
                except MCPError as error:
                    send(wire.response(id, error))
                    return None
                exchange.running = asyncio.create_task(self._answer(exchange))
                self._track(exchange)
                return exchange
            case {"method": "notifications/cancelled", "params": {"requestId": id}}:
                for exchange in [each for each in self.exchanges if each.id == id and each.send]:
                    exchange.cancel()
            case {"method": "notifications/initialized" | "notifications/roots/list_changed"}:
                if "roots" in self.capabilities:
                    self.gateway.servers.roots_changed(self)
            case {"id": str(id)} if id in self.questions:
                asked, answer = self.questions[id]
                if asked.caller.requester == caller.requester and not answer.done():
                    answer.set_result(message)
        return None

    @property
    def is_busy(self) -> bool:
        return bool(self.exchanges or self.send)

    async def end(self) -> None:
        """Cancel what is under way, and wait for its receipts."""
        running = [exchange.running for exchange in self.exchanges]
        for task in running:
            task.cancel()
        await asyncio.gather(*running, return_exceptions=True)
        self.gateway.servers.unwatch(self)
        self.gateway.servers.listeners.discard(self)

    def _track(self, exchange: Exchange) -> None:
        self.exchanges.add(exchange)
        exchange.running.add_done_callback(lambda _: self.exchanges.discard(exchange))

    def _admit(self, exchange: Exchange, message: Message, headers: Mapping[str, str] | None) -> None:
        method, meta = exchange.method, exchange.meta
        if type(exchange.id) not in (int, str):
            raise MCPError(types.INVALID_REQUEST, "a request's id is a text or a whole number")
        stated = headers.get("mcp-protocol-version") if headers else None
        if method == "initialize" or (method == "ping" and not self.version):
            exchange.version = LATEST_HANDSHAKE_VERSION
        elif types.PROTOCOL_VERSION_META_KEY in meta or not self.version or stated in MODERN_PROTOCOL_VERSIONS:
            route = classify_inbound_request(message, headers=headers)
            if isinstance(route, InboundLadderRejection):
                raise MCPError(route.code, route.message, route.data)
            exchange.version, exchange.capabilities = route.protocol_version, member(route.client_capabilities)
            exchange.name, exchange.level = (
                member(route.client_info).get("name", ""),
                meta.get(types.LOG_LEVEL_META_KEY),
            )
        is_known = (method, exchange.version) in CLIENT_REQUESTS
        if not (method in self.gateway.methods or method in _OWN) or not (is_known or method.startswith("tasks/")):
            raise MCPError(types.METHOD_NOT_FOUND, "Method not found")
        try:
            if is_known:
                validate_client_request(method, exchange.version, message.get("params"))
        except (ValidationError, TypeError, ValueError):
            raise MCPError(types.INVALID_PARAMS, "Invalid request parameters") from None

    def _resume(self, retry: Exchange) -> Exchange:
        """The client is back with the input that a call is waiting for."""
        id = str(retry.params["requestState"])
        paused, answer = self.questions.get(id, (None, None))
        if not (isinstance(paused, Exchange) and answer and paused.caller.rid == retry.caller.rid) or answer.done():
            raise MCPError(types.INVALID_PARAMS, "no call is waiting for this input any longer")
        paused.attach(retry)
        self._track(paused)
        answer.set_result({"result": member(retry.params, "inputResponses").get(id)})
        return paused

    async def _answer(self, exchange: Exchange) -> None:
        outcome: Json | MCPError
        try:
            handlers = {} if exchange.method in _GREETINGS else await self.gateway.admit(exchange)
            if own := _OWN.get(exchange.method):
                outcome = own(self, exchange)
            elif handler := handlers.get(exchange.method):
                outcome = await handler(exchange)
            else:
                outcome = MCPError(types.METHOD_NOT_FOUND, "Method not found")
        except MCPError as error:
            outcome = error
        except Refused as refusal:
            outcome = MCPError(REFUSED, wording(refusal), {"reason": refusal.reason})
            if exchange.method == "tools/call" and "task" not in exchange.params:
                outcome = results.error(wording(refusal))
        except Exception as error:  # noqa: BLE001 - the client must get an answer
            tell(f"{exchange.method} ended in {type(error).__name__}")
            outcome = MCPError(types.INTERNAL_ERROR, "Internal server error")
        exchange.finish(outcome)

    def _initialize(self, exchange: Exchange) -> Json:
        asked = exchange.params["protocolVersion"]
        self.version = asked if asked in HANDSHAKE_PROTOCOL_VERSIONS else LATEST_HANDSHAKE_VERSION
        self.capabilities, self.name = exchange.params["capabilities"], exchange.params["clientInfo"]["name"]
        self.gateway.servers.listeners.add(self)
        offered = self.gateway.capabilities(with_tasks=self.version == LATEST_HANDSHAKE_VERSION)
        return {"protocolVersion": self.version, "capabilities": offered, "serverInfo": self.gateway.about}

    def _discover(self, _: Exchange) -> Json:
        return {"supportedVersions": list(MODERN_PROTOCOL_VERSIONS), "capabilities": self.gateway.capabilities(False)}

    def _set_level(self, exchange: Exchange) -> Json:
        self.level = exchange.params["level"]
        return {}


_GREETINGS = ("initialize", "server/discover", "ping")
"""They tell nothing about a remit or a server, so they need no proof."""
_OWN: dict[str, Any] = {
    "initialize": Session._initialize,
    "server/discover": Session._discover,
    "logging/setLevel": Session._set_level,
    "ping": lambda *_: {},
}
