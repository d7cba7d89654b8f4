"""One conversation with a server, in whichever version of the protocol it speaks."""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine, Mapping
from contextlib import asynccontextmanager, suppress
from importlib.metadata import version
from itertools import count
from typing import Any

import mcp_types as types
from mcp import MCPError
from mcp.shared.inbound import NAME_BEARING_METHODS, encode_header_value
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS, LATEST_MODERN_VERSION, MODERN_PROTOCOL_VERSIONS

from kernos.gateway.mcp import credentials, wire
from kernos.gateway.mcp.exchange import ASKS, Client, Exchange
from kernos.gateway.mcp.upstream import NoAnswer, Server, Upstream, reached, started
from kernos.gateway.mcp.wire import Json, Message, member
from kernos.masking import MASK

MAX_LISTED, MAX_ROUNDS = 10_000, 32
STARTUP = 120.0
"""Launchers such as npx download the server first."""
LISTS = {
    "tools/list": "tools",
    "prompts/list": "prompts",
    "resources/list": "resources",
    "resources/templates/list": "resourceTemplates",
}
_OFFERED: dict[str, Json] = {"sampling": {}, "elicitation": {}, "roots": {"listChanged": True}}
_KEPT_BACK = ("_meta", "task", "includeContext")
"""To the client all servers are one, so the context of this one would be that of all."""
_CHANGES = {"toolsListChanged": True, "promptsListChanged": True, "resourcesListChanged": True}


class Link:
    upstream: Upstream

    def __init__(self, server: Server) -> None:
        self.server, self.name, self.version = server, "", ""
        self.capabilities: Json = {}
        self.is_greeted = False
        self.on_notification: Callable[[str, Json, Exchange | None], None] = lambda *_: None
        self.bystander: Callable[[], Client | None] = lambda: None
        """Whom to put a question to that belongs to no call."""
        self._secrets = credentials.spellings(server.credentials)
        self._offered = {kind: _OFFERED[kind] for kind in server.settings.may_ask}
        self._waiting: dict[int, asyncio.Future[Message]] = {}
        self._serving: dict[int, Exchange] = {}
        self._background: dict[object, asyncio.Task[None]] = {}
        self._ids = count(1)

    async def ask(
        self,
        method: str,
        params: Json,
        exchange: Exchange | None = None,
        headers: Mapping[str, str] | None = None,
        patience: float | None = None,
    ) -> Json:
        """The result, after any input that the server asks for. Its error is an `MCPError`."""
        more: Json = {}
        for _ in range(MAX_ROUNDS):
            result = await self._once(method, params | more, exchange, headers or {}, patience or self.server.timeout)
            if result.get("resultType") != "input_required":
                return result
            more = {"requestState": result["requestState"]} if "requestState" in result else {}
            try:
                async with asyncio.timeout(self.server.timeout):
                    if wanted := member(result, "inputRequests"):
                        more["inputResponses"] = {key: await self._put(each, exchange) for key, each in wanted.items()}
                    else:
                        await asyncio.sleep(0.1)
            except TimeoutError:
                raise NoAnswer(f"the client did not answer the server within {self.server.timeout:g} s") from None
        raise NoAnswer(f"the server asked for further input {MAX_ROUNDS} times")

    async def _once(
        self, method: str, params: Json, exchange: Exchange | None, headers: Mapping[str, str], patience: float
    ) -> Json:
        if self.upstream.ended.done():
            raise NoAnswer("the server has stopped")
        id, meta = next(self._ids), dict[str, Any]()
        if exchange and exchange.progress_token is not None:
            meta["progressToken"] = exchange.upstream_token = id
        if self.version in MODERN_PROTOCOL_VERSIONS:
            meta |= {types.PROTOCOL_VERSION_META_KEY: self.version, types.CLIENT_CAPABILITIES_META_KEY: self._offered}
            meta |= {types.LOG_LEVEL_META_KEY: exchange.level} if exchange and exchange.level else {}
            headers = {**headers, "mcp-method": method}
            if named := NAME_BEARING_METHODS.get(method):
                headers["mcp-name"] = encode_header_value(params[named])
        self._waiting[id] = asyncio.get_running_loop().create_future()
        if exchange:
            self._serving[id] = exchange
        try:
            self.send(wire.request(id, method, {**params, "_meta": meta} if meta else params), headers)
            async with asyncio.timeout(patience):
                return wire.result_of(await self._waiting[id])
        except TimeoutError:
            raise NoAnswer(f"the server did not answer within {patience:g} s") from None
        except ValueError:
            raise NoAnswer("the server's answer is not valid MCP") from None
        finally:
            self._serving.pop(id, None)
            if self._waiting.pop(id).cancelled() and method != "initialize":
                self.send(wire.notification("notifications/cancelled", {"requestId": id}))

    def send(self, message: Message, headers: Mapping[str, str] | None = None) -> None:
        stated = {"mcp-protocol-version": self.version} if self.version else {}
        self.upstream.send(message, stated | dict(headers or {}))

    async def listed(self, method: str) -> list[Json]:
        """Every page. What has no name is passed over."""
        found: list[Json] = []
        params: Json = {}
        cursors: set[str] = set()
        while len(found) <= MAX_LISTED and len(cursors) <= MAX_LISTED:
            try:
                page = await self.ask(method, params)
            except MCPError as error:
                # Some servers end a list with an empty cursor, which they do not take back.
                has_none = error.code == types.METHOD_NOT_FOUND or method.partition("/")[0] not in self.capabilities
                if params.get("cursor") == "" or (has_none and not params):
                    return found
                raise NoAnswer(f"the server answered {method} with an error") from None
            items = page.get(LISTS[method])
            items = [each for each in items if isinstance(member(each).get("name"), str)] if type(items) is list else []
            # Others take it for the start.
            if params.get("cursor") == "" and items == found[: len(items)] and items:
                return found
            found += items
            if not isinstance(cursor := page.get("nextCursor"), str) or cursor in cursors:
                return found
            cursors.add(cursor)
            params = {"cursor": cursor}
        raise NoAnswer(f"the server lists more than {MAX_LISTED} items or pages")

    async def watch(self, uri: str) -> None:
        if self.version not in MODERN_PROTOCOL_VERSIONS:
            await self.ask("resources/subscribe", {"uri": uri})
        elif uri not in self._background:
            self.meanwhile(self._listen({"resourceSubscriptions": [uri]}), uri)

    def unwatch(self, uri: str) -> None:
        if self.version not in MODERN_PROTOCOL_VERSIONS:
            self.meanwhile(self.ask("resources/unsubscribe", {"uri": uri}))
        elif listening := self._background.pop(uri, None):
            listening.cancel()

    async def _listen(self, wanted: Json) -> None:
        while not self.upstream.ended.done():
            with suppress(NoAnswer):
                await self.ask("subscriptions/listen", {"notifications": wanted}, patience=86400)
            await asyncio.sleep(1)

    def meanwhile(self, work: Coroutine[Any, Any, Any], key: object = None) -> None:
        """Do this in the background, for as long as the link lasts. Nobody waits for its outcome."""

        def forget(task: asyncio.Task[Any]) -> None:
            if self._background.get(key) is task:
                del self._background[key]
            if not task.cancelled():
                task.exception()

        key = key or work
        self._background[key] = asyncio.create_task(work)
        self._background[key].add_done_callback(forget)

    # What the server sends

    def receive(self, raw: bytes, related: int | None = None) -> None:
        for secret in self._secrets:
            raw = raw.replace(secret, MASK.encode())
        match message := wire.mended(raw):
            case {"method": str(), "id": int(id) | str(id)}:
                self.meanwhile(self._answer(id, message, self._concerned(related)), ("asked", id))
            case {"method": "notifications/cancelled", "params": {"requestId": int(id) | str(id)}}:
                if asking := self._background.get(("asked", id)):
                    asking.cancel()
            case {"method": "notifications/progress", "params": {"progressToken": int(token)} as params}:
                for exchange in {each for each in self._serving.values() if each.upstream_token == token}:
                    exchange.relay_progress(params)
            case {"method": str(method)}:
                self.on_notification(method, member(message, "params"), self._concerned(related))
            case {"id": int(id)} if self.awaits(id):
                self._waiting[id].set_result(message)

    def awaits(self, id: int) -> bool:
        return id in self._waiting and not self._waiting[id].done()

    def give_up(self, id: int, why: str) -> None:
        if self.awaits(id):
            self._waiting[id].set_exception(NoAnswer(why))

    def _concerned(self, related: int | None) -> Exchange | None:
        """The call that a message is about. Stdio does not say, so it is the latest, if all are one remit's."""
        if related is not None:
            return self._serving.get(related)
        calls = list(self._serving.values())
        is_certain = len({call.caller.rid for call in calls}) == 1 and not self.server.settings.shared
        return calls[-1] if is_certain else None

    async def _answer(self, id: int | str, asked: Message, exchange: Exchange | None) -> None:
        if exchange:
            exchange.running.add_done_callback(lambda _: self._drop_question(id))
        try:
            self.send(wire.response(id, {} if asked["method"] == "ping" else await self._put(asked, exchange)))
        except MCPError as error:
            self.send(wire.response(id, error))

    def _drop_question(self, id: int | str) -> None:
        if (asking := self._background.get(("asked", id))) and asking.cancel():
            self.send(wire.response(id, MCPError(types.INVALID_REQUEST, "the call has ended")))

    async def _put(self, asked: Any, exchange: Exchange | None) -> Json:
        """Put the server's question to the client, if the server may ask it."""
        method = str(member(asked).get("method"))
        if ASKS.get(method) not in self._offered:
            raise MCPError(types.METHOD_NOT_FOUND, f"Kernos does not pass on {method[:80]}; see the server's `may_ask`")
        # Outside a call nothing was decided, so the server gets neither the model nor the person.
        client = exchange or (self.bystander() if method == "roots/list" else None)
        if client is None:
            raise MCPError(types.INVALID_REQUEST, "Kernos cannot tell which call this request belongs to")
        params = {key: value for key, value in member(asked, "params").items() if key not in _KEPT_BACK}
        return {key: value for key, value in (await client.ask(method, params)).items() if key != "_meta"}

    # Beginning and end

    async def greet(self) -> None:
        """The handshake comes first. Servers turn a version down with all sorts of errors, so each is tried."""
        me = {"name": "kernos", "version": version("kernos")}
        refusal: Exception | None = None
        for offer in (*reversed(HANDSHAKE_PROTOCOL_VERSIONS), None):
            try:
                if offer:
                    hello = {"protocolVersion": offer, "capabilities": self._offered, "clientInfo": me}
                    said = await self.ask("initialize", hello, patience=STARTUP)
                    self.version, about = str(said.get("protocolVersion")), member(said, "serverInfo")
                else:
                    self.version = LATEST_MODERN_VERSION
                    said = await self.ask("server/discover", {}, patience=STARTUP)
                    about = member(said, "_meta", types.SERVER_INFO_META_KEY)
                break
            except (MCPError, NoAnswer) as error:
                refusal = refusal or error
                if isinstance(error, NoAnswer) and "HTTP 400" not in str(error):
                    raise
        else:
            raise NoAnswer(str(refusal)[:200])
        if offer and self.version not in HANDSHAKE_PROTOCOL_VERSIONS:
            raise NoAnswer(f"it speaks version {self.version[:40]} of the protocol, which Kernos does not")
        self.name, self.capabilities = str(about.get("name", "")), member(said, "capabilities")
        if not offer:
            self.meanwhile(self._listen(_CHANGES))
            return
        self.send(wire.notification("notifications/initialized"))

    def end(self, _: object = None) -> None:
        for id in self._waiting:
            self.give_up(id, "the server has stopped")
        for task in self._background.values():
            task.cancel()


@asynccontextmanager
async def connected(link: Link) -> AsyncIterator[Link]:
    """Raises `NoAnswer` if the server does not start."""
    async with (reached if link.server.settings.url else started)(link.server, link) as link.upstream:
        link.upstream.ended.add_done_callback(link.end)
        try:
            await link.greet()
            link.is_greeted = True
            yield link
        finally:
            if not link.upstream.ended.done():
                link.upstream.ended.set_result(None)
