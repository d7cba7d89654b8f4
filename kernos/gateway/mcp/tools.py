"""Listing and calling tools."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from mcp import MCPError
from mcp.shared.inbound import mcp_param_headers, x_mcp_header_map

from kernos.api import Done, Doubt, EffectFailed, ToolView
from kernos.effects.awaiting import soon
from kernos.effects.redaction import redacted
from kernos.errors import Refused
from kernos.gateway.gate import ToolFailed
from kernos.gateway.mcp import results
from kernos.gateway.mcp.calls import Absence, Calls
from kernos.gateway.mcp.catalogue import Catalogue
from kernos.gateway.mcp.exchange import Exchange
from kernos.gateway.mcp.link import Link
from kernos.gateway.mcp.lookalikes import lookalikes
from kernos.gateway.mcp.schemas import Offer
from kernos.gateway.mcp.servers import FRESH, Instance, Servers
from kernos.gateway.mcp.tasks import LONGEST_TTL, Tasks
from kernos.gateway.mcp.upstream import NoAnswer
from kernos.gateway.mcp.wire import Json, member
from kernos.gateway.wording import tell, wording
from kernos.masking import mask_text

RUN_ID = "kernos/run_id"


class Tools:
    def __init__(self, calls: Calls, catalogue: Catalogue, servers: Servers, tasks: Tasks) -> None:
        self._calls, self._catalogue, self._servers, self._tasks = calls, catalogue, servers, tasks
        self._gate = calls.gate
        self._hinted: set[str] = set()

    async def list(self, asking: Exchange) -> Json:
        if (offered := await self._calls.to_list(asking)) is None:
            return {"tools": []}

        def is_listed(tool: ToolView) -> bool:
            return tool.id in offered or self._gate.audit_only

        async def of_server(instance: Instance) -> Sequence[tuple[ToolView, Offer | None]]:
            name = instance.server.name
            await self._catalogue.refresh(instance, 0)
            found = [(tool, instance.tools[tool.id]) for tool in filter(is_listed, self._catalogue.served[name])]
            return [(tool, offer) for tool, offer in found if isinstance(offer, Offer)]

        names = [name for name, tools in self._catalogue.served.items() if any(map(is_listed, tools))]
        found = await self._servers.each(names, asking, of_server)
        found += [(tool, None) for tool in self._catalogue.executed if tool.id in offered]
        token, listed = await soon(asking.caller.token), []
        for tool, offer in found:
            shown = self._catalogue.shown(tool, offer)
            try:
                if await soon(partial(self._gate.hidden, token, tool.id)):
                    shown.pop("outputSchema", None)  # A masked result need not fit it.
            except Refused:
                continue  # A reload has just removed it.
            if asking.is_modern:
                shown.pop("execution", None)
            if run := self._calls.run_of(asking):
                shown["_meta"][RUN_ID] = run
            listed.append(shown)
        await self._hint(token, [tool for tool, _ in found if tool.needs is None])
        return {"tools": listed}

    async def _hint(self, token: str, unscoped: Sequence[ToolView]) -> None:
        wanted = {tool.id.replace(".", ":tool:", 1) for tool in unscoped} - self._hinted
        self._hinted |= wanted
        with suppress(Refused):
            if wanted and (missing := wanted - set(await soon(partial(self._gate.kernel.covered, token, wanted)))):
                tell(
                    f"a tool with `scopes: none` needs its own scope, and the remit lacks {', '.join(sorted(missing))}"
                )

    async def call(self, call: Exchange) -> Json:
        if "task" in call.params and not call.is_modern:
            self._tasks.begin(call)
        name, args = call.params["name"], member(call.params, "arguments")
        tool, server = self._catalogue.find(name)
        try:
            if tool and server is not None:
                return await self._of_server(call, tool, server, args)
            return results.of_executor(await self._calls.invoke(call, tool.id if tool else name, args))
        except (Refused, EffectFailed) as error:
            if tool is None and isinstance(error, Refused) and error.reason in ("tool_unknown", "tool_not_in_remit"):
                error = Refused(error.reason, f"no tool is listed as {mask_text(name)[:80]!r}; use a listed name")
            return results.error(wording(error))

    async def _of_server(self, call: Exchange, tool: ToolView, server: str, args: Json) -> Json:
        instance: Instance
        offer: Offer | None = None

        async def look(again: bool) -> Sequence[Doubt]:
            nonlocal instance, offer
            try:
                instance = await self._calls.instance(call, tool, server)
            except NoAnswer as fault:
                return [Absence("tool_unknown", str(fault))]
            await self._catalogue.refresh(instance, 0 if again or tool.writes else FRESH)
            if not isinstance(found := instance.tools[tool.id], Offer):
                return [(Doubt if isinstance(found, str) else Absence)("tool_unknown", str(found))]
            offer = found
            return ()

        def check(args: Json) -> tuple[Json, Sequence[Doubt]]:
            if tool.paths:
                args = self._gate.kernel.anchor(call.caller.token(), tool.id, args, audit_only=self._gate.audit_only)
            return args, [*offer.arguments.doubts(args), *lookalikes(tool, args)] if offer else ()

        request, decision = await self._calls.decide(call, tool, args, look, check)
        hidden = await self._calls.hidden(request)

        async def action(link: Link, args: Json) -> Done:
            assert offer, "a call with a doubt about its tool is never allowed"
            result = await _call(link, call, offer.definition, args)
            kept = results.screened(result, bool(hidden))
            if result.get("isError"):
                raise ToolFailed(kept)
            return Done(kept, original=results.as_data(result))

        try:
            kept = await self._calls.forward(call, request, decision, instance, action)
            return results.delivered(kept, call.is_modern)
        except ToolFailed as failure:
            return results.delivered(redacted(failure.answer, hidden), call.is_modern, failed=True)


async def _call(link: Link, call: Exchange, definition: Json, args: Json) -> Json:
    """The result as the server sent it. An error of the protocol becomes an error of the tool."""
    params, support = {"name": definition["name"], "arguments": args}, member(definition, "execution")
    if support and (call.task or support["taskSupport"] == "required"):
        params["task"] = {"ttl": call.task["ttl"]} if call.task else {}
    headers = mcp_param_headers(x_mcp_header_map(definition["inputSchema"]), args) if link.server.settings.url else {}
    try:
        result = await link.ask("tools/call", params, call, headers)
        if "task" not in params or "taskId" not in member(result, "task"):
            return result
        task = {"taskId": result["task"]["taskId"]}
        try:
            return await link.ask("tasks/result", task, call, patience=LONGEST_TTL / 1000 if call.task else None)
        except (NoAnswer, asyncio.CancelledError):
            link.meanwhile(link.ask("tasks/cancel", task))
            raise
    except MCPError as error:
        return {"content": [{"type": "text", "text": error.message}], "isError": True}
