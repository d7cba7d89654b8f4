"""The methods that the gateway answers. Every other is closed, since it has no handler."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from importlib.metadata import version
from typing import NamedTuple

from kernos.api import ToolView
from kernos.documents import to_json
from kernos.effects.awaiting import soon
from kernos.errors import ConfigError, Refused
from kernos.gateway.gate import AUDIT_ONLY
from kernos.gateway.mcp import proofs
from kernos.gateway.mcp.callers import Caller
from kernos.gateway.mcp.calls import Calls, is_outage
from kernos.gateway.mcp.catalogue import Catalogue
from kernos.gateway.mcp.content import Content
from kernos.gateway.mcp.exchange import Exchange, Questions
from kernos.gateway.mcp.tasks import Tasks
from kernos.gateway.mcp.tools import Tools
from kernos.gateway.mcp.wire import Json
from kernos.gateway.wording import tell
from kernos.holder import holding
from kernos.recent import Recent

Handlers = dict[str, Callable[[Exchange], Awaitable[Json]]]


class _Serving(NamedTuple):
    catalogue: Catalogue
    handlers: Handlers


async def known_tools(calls: Calls, only: Caller | None) -> Mapping[str, ToolView] | None:
    """The tools at the start. None if a service shows none yet, which each request will then be told the cause of."""
    if only is None:
        return None
    holding.set(only.key)
    try:
        await calls.check_key(only)
        tools = await calls.views(only.token())
    except Refused as refusal:
        if refusal.reason == "protected_target":
            raise ConfigError(refusal.detail) from None
        tell(f"the tools are not known yet: {refusal}")
        return None
    return None if calls.gate.kernel.is_remote and not tools else tools


class Gateway:
    def __init__(self, calls: Calls, catalogue: Catalogue, only: Caller | None) -> None:
        """`only` is a caller whose tools are everybody's. Without one, a service shows each remit its own."""
        self.gate, self.servers = calls.gate, calls.servers
        self.about = {"name": "kernos", "version": version("kernos")} | (
            {"title": AUDIT_ONLY} if self.gate.audit_only else {}
        )
        self.questions: Questions = {}
        self._calls, self._tasks, self._only, self._followed = calls, Tasks(), only, catalogue.tools
        self._by_tools = Recent[_Serving](20_000, lambda kept: 20 + len(kept.catalogue.tools))
        self._serve(catalogue)
        if only:
            self._following = asyncio.create_task(self._keep_following(only))

    @property
    def methods(self) -> Mapping[str, object]:
        return self._serving.handlers

    async def admit(self, request: Exchange) -> Handlers:
        """Every request comes through here before it reaches a tool or a server. Raises `Refused` if it may not."""
        holding.set(request.caller.key)
        await self._calls.check_key(request.caller)
        serving = await (self._follow(request.caller) if self._only else self._for_remit(request.caller))
        if request.is_unproven:
            await proofs.accept(self._calls, serving.catalogue, request)
        return serving.handlers

    async def _follow(self, caller: Caller) -> _Serving:
        """Take up a reloaded configuration. Requests that are under way keep the catalogue that they began with."""
        # What keeps the tools from being read also refuses the request, in its decision.
        with suppress(Refused):
            tools = await self._calls.views(await soon(caller.token))
            before, self._followed = self._followed, tools
            if tools is before or tools == before:
                return self._serving
            try:
                self._serve(self._serving.catalogue.with_tools(tools))
            except ConfigError as fault:
                tell(f"after the reload, new and changed tools are refused: {fault}")
            for listener in self.servers.listeners:
                for kind in self.servers.kinds:
                    listener.notify(f"notifications/{kind}/list_changed")
        return self._serving

    async def _keep_following(self, caller: Caller) -> None:
        holding.set(caller.key)
        while True:
            await asyncio.sleep(1)
            await self._follow(caller)

    async def _for_remit(self, caller: Caller) -> _Serving:
        try:
            tools = await self._calls.views(caller.token())
        except Refused as refusal:
            if is_outage(refusal):
                raise
            return self._serving
        kept = self._by_tools.get(key := to_json(list(tools)))
        if kept is None or kept.catalogue.tools != tools:
            try:
                self._by_tools.put(key, kept := self._handling(self._serving.catalogue.with_tools(tools)))
            except ConfigError as fault:
                raise Refused("tool_unknown", str(fault)) from None
        return kept

    def _serve(self, catalogue: Catalogue) -> None:
        self.servers.kinds, self.servers.discreet = {"tools"}, set()
        # A client asks only once what there is, so while the tools are not known it is promised every kind.
        self.servers.kinds |= {kind for kind, entries in catalogue.content.items() if entries or not catalogue.tools}
        self._serving = self._handling(catalogue)

    def _handling(self, catalogue: Catalogue) -> _Serving:
        calls, tasks, servers = self._calls, self._tasks, self.servers
        servers.discreet |= {name for name in servers.named for tool in catalogue.entries(name) if tool.redact}
        tools, content = Tools(calls, catalogue, servers, tasks), Content(calls, catalogue, servers)
        handlers: Handlers = {
            "tools/list": tools.list,
            "tools/call": tools.call,
            "tasks/get": tasks.get,
            "tasks/list": tasks.list,
            "tasks/cancel": tasks.cancel,
            "tasks/result": tasks.result,
            "subscriptions/listen": content.listen,
        }
        if "resources" in servers.kinds:
            handlers |= {
                "resources/list": content.list,
                "resources/templates/list": content.list,
                "resources/read": content.read,
                "resources/subscribe": content.subscribe,
                "resources/unsubscribe": content.unsubscribe,
                "completion/complete": content.complete,
            }
        if "prompts" in servers.kinds:
            handlers |= {
                "prompts/list": content.list,
                "prompts/get": content.get,
                "completion/complete": content.complete,
            }
        return _Serving(catalogue, handlers)

    def capabilities(self, with_tasks: bool) -> Json:
        """They follow from the configuration, so that no client waits for a server to start."""
        offered: Json = {kind: {"listChanged": True} for kind in self.servers.kinds} | {"logging": {}}
        if "resources" in offered:
            offered["resources"]["subscribe"] = True
        if "completion/complete" in self.methods:
            offered["completions"] = {}
        if with_tasks:
            offered["tasks"] = {"list": {}, "cancel": {}, "requests": {"tools": {"call": {}}}}
        return offered
