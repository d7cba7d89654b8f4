"""Resources, prompts and their completions. Each is a call to the entry that `serves` them for its server."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from itertools import compress
from typing import Any

import mcp_types as types
from mcp import MCPError
from mcp_types.methods import serialize_server_result
from mcp_types.version import LATEST_HANDSHAKE_VERSION
from pydantic import ValidationError

from kernos.api import Done, Doubt, EffectFailed, ToolView
from kernos.errors import Refused
from kernos.gateway.gate import ToolFailed
from kernos.gateway.mcp import results
from kernos.gateway.mcp.calls import Absence, Calls
from kernos.gateway.mcp.catalogue import Catalogue
from kernos.gateway.mcp.exchange import Client, Exchange
from kernos.gateway.mcp.link import LISTS, Link
from kernos.gateway.mcp.servers import Instance, Servers
from kernos.gateway.mcp.upstream import NoAnswer
from kernos.gateway.mcp.wire import Json, member
from kernos.gateway.outputs import WITHHELD, text_of
from kernos.gateway.wording import wording

MAX_WATCHED = 1000
_NOT_FOUND = -32002


def _uri(item: Json) -> str:
    return str(item.get("uri") or item.get("uriTemplate"))


def _closeness(uri: str, item: Json) -> int:
    """How well a listed resource or template accounts for a URI. Zero is not at all."""
    start, is_template, _ = _uri(item).partition("{")
    if uri == _uri(item):
        return len(uri) + 3
    if is_template and uri.startswith(start):
        return len(start) + 2
    return int(uri.partition(":")[0] == start.partition(":")[0])


class Content:
    def __init__(self, calls: Calls, catalogue: Catalogue, servers: Servers) -> None:
        self._calls, self._servers = calls, servers
        self._resources, self._prompts = catalogue.content["resources"], catalogue.content["prompts"]

    async def list(self, asking: Exchange) -> Json:
        """What the remit's scopes cover."""
        method, is_prompts = asking.method, asking.method == "prompts/list"
        entries, offered = self._prompts if is_prompts else self._resources, await self._calls.to_list(asking)

        async def of_server(instance: Instance) -> Sequence[Json]:
            name, link = instance.server.name, await instance.link()
            items = await asyncio.to_thread(self._covered, asking, entries[name], await link.listed(method))
            prefix = f"{name}_" if is_prompts and len(entries) > 1 else ""
            return [{**item, "name": prefix + item["name"]} for item in items]

        names = [] if offered is None else self._named(entries, offered)
        listed: dict[str, Json] = {}
        for item in await self._servers.each(names, asking, of_server):
            listed.setdefault(item["name"] if is_prompts else _uri(item), item)  # A read goes to the first, too.
        return {LISTS[method]: [*listed.values()]}

    def _named(self, entries: dict[str, ToolView], offered: set[str]) -> Sequence[str]:
        return [name for name, tool in entries.items() if tool.id in offered or self._calls.gate.audit_only]

    def _covered(self, asking: Exchange, tool: ToolView, items: Sequence[Json]) -> Sequence[Json]:
        kernel, token, method = self._calls.gate.kernel, asking.caller.token(), asking.method
        valid, calls = [], []
        for item in items:
            with suppress(ValidationError):
                page = serialize_server_result(method, LATEST_HANDSHAKE_VERSION, {LISTS[method]: [item]})
                args = {"name": item["name"]} if method == "prompts/list" else {"uri": _uri(item)}
                shown = {key: value for key, value in page[LISTS[method]][0].items() if key not in ("_meta", "icons")}
                valid.append(shown)
                calls.append(args)
        if self._calls.gate.audit_only:
            return valid
        return [*compress(valid, kernel.reachable(token, tool.id, calls))]

    async def read(self, call: Exchange) -> Json:
        uri = call.params["uri"]

        async def action(link: Link, args: Json, masking: bool) -> Done:
            contents = _items(await link.ask("resources/read", {"uri": args["uri"]}, call), "contents")
            blocks = [{"type": "resource", "resource": each} for each in contents]
            data = text_of([{**each, "type": "text"} for each in contents])
            return Done(results.texts(blocks) if masking else contents, original=data)

        kept = await self._perform(call, await self._holder(call, uri), {"uri": uri, "action": "read"}, action)
        return {"contents": [{"uri": uri, "text": each} if isinstance(each, str) else each for each in kept]}

    async def get(self, call: Exchange) -> Json:
        holder, name = self._author(call.params["name"])

        async def action(link: Link, args: Json, masking: bool) -> Done:
            said = await link.ask("prompts/get", {"name": args["name"], "arguments": args["arguments"]}, call)
            messages = _items(said, "messages")
            if masking:
                texts = results.texts([member(each, "content") for each in messages])
                return Done([[each.get("role"), text] for each, text in zip(messages, texts, strict=True)])
            return Done({"messages": messages} | {key: said[key] for key in said.keys() & {"description"}})

        args = {"name": name, "action": "get", "arguments": member(call.params, "arguments")}
        if isinstance(kept := await self._perform(call, holder, args, action), dict):
            return kept
        return {"messages": [{"role": role, "content": {"type": "text", "text": text}} for role, text in kept]}

    async def complete(self, call: Exchange) -> Json:
        """Decided as a use of the prompt or template that is being filled in."""
        reference = call.params["ref"]
        if reference["type"] == "ref/prompt":
            key, (holder, target) = "name", self._author(reference["name"])
        else:
            key, holder, target = "uri", await self._holder(call, reference["uri"]), reference["uri"]

        async def action(link: Link, args: Json, masking: bool) -> Done:
            if masking or "completions" not in link.capabilities:
                return Done([])
            asked = {"ref": {"type": reference["type"], key: args[key]}, "argument": args["argument"]}
            asked |= {"context": {"arguments": args["arguments"]}} if args["arguments"] else {}
            return Done(member(await link.ask("completion/complete", asked, call), "completion"))

        args = {key: target, "action": "complete", "argument": call.params["argument"]}
        args["arguments"] = member(call.params, "context", "arguments")
        return {"completion": await self._perform(call, holder, args, action) or {"values": []}}

    async def subscribe(self, call: Exchange) -> Json:
        await self._watch(call, call.session, call.params["uri"])
        return {}

    async def _watch(self, call: Exchange, listener: Client, uri: str) -> None:
        if len(listener.watching) >= MAX_WATCHED:
            raise MCPError(types.INVALID_REQUEST, f"a client may watch {MAX_WATCHED} resources at a time")

        async def action(link: Link, args: Json, _: bool) -> Done:
            await link.watch(args["uri"])
            return Done(None)

        holder = await self._holder(call, uri)
        await self._perform(call, holder, {"uri": uri, "action": "subscribe"}, action)
        listener.watching.add((holder[0], uri))

    async def unsubscribe(self, call: Exchange) -> Json:
        self._servers.unwatch(call.session, call.params["uri"])
        return {}

    async def listen(self, call: Exchange) -> Json:
        """The newer protocol's one request for all notifications. It lasts until the client cancels it."""
        wanted = call.params["notifications"]
        honoured: Json = {f"{kind}ListChanged": True for kind in self._servers.kinds}
        honoured = {key: True for key in honoured if wanted.get(key)}
        try:
            for uri in (wanted.get("resourceSubscriptions") or ())[:MAX_WATCHED] if self._resources else ():
                with suppress(Refused, MCPError):
                    await self._watch(call, call, uri)
                    honoured.setdefault("resourceSubscriptions", []).append(uri)
            call.notify("notifications/subscriptions/acknowledged", {"notifications": honoured})
            self._servers.listeners.add(call)
            return await asyncio.Future[Json]()
        finally:
            self._servers.listeners.discard(call)
            self._servers.unwatch(call)

    def _author(self, name: str) -> tuple[tuple[str, ToolView], str]:
        """The server that has this prompt, with its entry, and its own name for the prompt."""
        for server in sorted(self._prompts, key=len, reverse=True):
            prefix = f"{server}_" if len(self._prompts) > 1 else ""
            if name.startswith(prefix):
                return (server, self._prompts[server]), name.removeprefix(prefix)
        raise MCPError(types.INVALID_PARAMS, "no server has this prompt")

    async def _holder(self, call: Exchange, uri: str) -> tuple[str, ToolView]:
        """The server that has this resource, with its entry. Among several, their listings tell."""

        async def of_server(instance: Instance) -> Sequence[tuple[int, str]]:
            name, link = instance.server.name, await instance.link()
            if not any(_closeness(uri, item) > 1 for item in instance.resources or ()):
                instance.resources = await link.listed("resources/list") + await link.listed("resources/templates/list")
            return [(max((_closeness(uri, item) for item in instance.resources or ()), default=0), name)]

        names = [*self._resources]
        if len(names) > 1:
            names = [*self._named(self._resources, await self._calls.to_list(call) or set())] or names[:1]
        if len(names) > 1:
            closeness, name = max(
                await self._servers.each(names, call, of_server), key=lambda it: it[0], default=(0, "")
            )
            names = [name] if closeness else []
        if not names:
            raise MCPError(types.INVALID_PARAMS if call.is_modern else _NOT_FOUND, "no server has this resource")
        return names[0], self._resources[names[0]]

    async def _perform(
        self,
        call: Exchange,
        holder: tuple[str, ToolView],
        args: Json,
        action: Callable[[Link, Json, bool], Awaitable[Done]],
    ) -> Any:
        (server, tool), instance = holder, list[Instance]()

        async def look(_: bool) -> Sequence[Doubt]:
            try:
                instance[:] = [await self._calls.instance(call, tool, server)]
                await instance[0].link()
            except NoAnswer as fault:
                return [Absence("tool_unknown", str(fault))]
            return ()

        async def act(link: Link, args: Json) -> Done:
            try:
                return await action(link, args, masking)
            except MCPError as error:
                raise ToolFailed(MCPError(error.code, WITHHELD) if masking else error) from None

        try:
            request, decision = await self._calls.decide(call, tool, args, look)
            masking = bool(await self._calls.hidden(request))
            return await self._calls.forward(call, request, decision, instance[0], act)
        except ToolFailed as failure:
            raise failure.answer from None
        except EffectFailed as failure:
            raise MCPError(types.INTERNAL_ERROR, wording(failure)) from None


def _items(result: Json, key: str) -> Sequence[Json]:
    if not isinstance(items := result.get(key), list):
        raise NoAnswer("the server's answer is not valid MCP")
    return [{name: value for name, value in member(each).items() if name != "_meta"} for each in items]
