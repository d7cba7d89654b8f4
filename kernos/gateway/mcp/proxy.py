"""The two methods that the proxy answers. Every other is closed, since it has no handler."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from typing import Any

import mcp_types as types
from mcp import MCPError
from mcp.server import Server, ServerRequestContext

from kernos.api import Decision, Done, EffectFailed, Request
from kernos.effects.awaiting import decide_request, soon
from kernos.effects.redaction import redacted
from kernos.errors import Refused
from kernos.gateway.forwarding import anchored
from kernos.gateway.gate import AUDIT_ONLY, Gate, ToolFailed, is_held, tell, wording
from kernos.gateway.mcp import results
from kernos.gateway.mcp.catalogue import FRESH, Catalogue, FrontedTool
from kernos.gateway.mcp.link import Definition, Link, NoAnswer
from kernos.gateway.mcp.results import Result

IDEMPOTENCY_KEY = "kernos/idempotency_key"
_POLL = 0.1

Context = ServerRequestContext[Any, Any]


@dataclass
class Proxy:
    gate: Gate
    catalogue: Catalogue
    link: Link | None
    wait: float
    """How long a call waits for its approval."""
    run_id: str | None = None
    unattended: bool = False

    async def list_tools(self, remit_token: str) -> list[Definition]:
        try:
            offered = set(await asyncio.to_thread(self.gate.kernel.offer, remit_token))
        except Refused as refusal:
            # A client would keep an empty list long after the outage had passed.
            if refusal.reason.startswith(("policy_", "store_")):
                raise MCPError(types.INTERNAL_ERROR, f"Kernos cannot list tools: {refusal}") from None
            tell(f"no tools are listed: {refusal}")
            return []
        await self.catalogue.follow()
        await self.catalogue.refresh(0)
        listed = []
        for tool, definition in self.catalogue.available():
            if tool.id in offered or (self.gate.audit_only and isinstance(tool, FrontedTool)):
                with suppress(Refused):  # A reload has just removed it.
                    if await soon(partial(self.gate.hidden, remit_token, tool.id)):
                        definition.pop("outputSchema", None)  # A masked result need not fit it.
                    listed.append(definition)
        return listed

    async def call_tool(self, remit_token: str, name: str, args: dict[str, Any], key: str | None = None) -> Result:
        await self.catalogue.follow()
        tool = self.catalogue.find(name)
        fronted = tool if isinstance(tool, FrontedTool) else None
        if fronted:
            await self.catalogue.refresh(0 if fronted.spec.writes else FRESH)
            args = await soon(partial(anchored, self.gate.kernel, fronted.spec, args))
        run_id = await soon(partial(self._run, remit_token))
        request = Request(remit_token, tool.id if tool else name, args, run_id, key, self.unattended)
        try:
            # An executor takes a capability and nothing less, so no refusal of one is waived.
            decision = await self._decide(request, self.gate.audit_only and fronted is not None)
            if fronted and decision.allowed and self.gate.kernel.tools.get(fronted.id) is not fronted:
                self.gate.kernel.withdraw(decision)
                raise Refused("capability_mismatch", "the tool's entry has changed since the call arrived")
            if fronted:
                return await self._forward(fronted, request, decision)
            return await asyncio.to_thread(self._execute, request, decision)
        except (Refused, EffectFailed) as error:
            return results.error(wording(error))

    def _run(self, remit_token: str) -> str | None:
        """MCP has no place for a run id, so it is the operator's or else the one that the remit is bound to."""
        with suppress(Refused):
            return self.run_id or self.gate.kernel.verify(remit_token).document.get("run")
        return None

    async def _decide(self, request: Request, audit_only: bool) -> Decision:
        decision = await decide_request(self.gate.kernel, request, audit_only=audit_only)
        if not is_held(decision) or decision.approval_id is None:
            return decision
        tell(f"{request.tool} awaits approval: kernos approvals show {decision.approval_id}")
        deadline = time.monotonic() + self.wait
        while time.monotonic() < deadline:
            await asyncio.sleep(_POLL)
            if (await asyncio.to_thread(self.gate.kernel.approval, decision.approval_id)).state != "pending":
                await self.catalogue.refresh(0)
                return await decide_request(self.gate.kernel, request, audit_only=audit_only)
        return decision

    async def _forward(self, tool: FrontedTool, request: Request, decision: Decision) -> Result:
        hidden = await soon(partial(self.gate.hidden_from, request, decision))

        async def call(args: dict[str, Any]) -> Done:
            assert self.link, "a tool without a server is never allowed"
            try:
                result = await self.link.call(tool.name, args)
            except NoAnswer as fault:
                if decision.writes:
                    raise EffectFailed(f"{fault}; the call may have taken effect", "partial") from None
                raise EffectFailed(str(fault)) from None
            kept = results.screened(result, bool(hidden))
            if result.get("isError"):
                raise ToolFailed(kept)
            return Done(kept, original=results.as_data(result))

        try:
            return results.delivered(await self.gate.carry_out_async(request, decision, call))
        except ToolFailed as failure:
            return results.delivered(redacted(failure.answer, hidden), failed=True)

    def _execute(self, request: Request, decision: Decision) -> Result:
        from kernos.executors import Invocation, execute, follow_redirects

        kernel = self.catalogue.kernel
        decision.require()
        first = Invocation.of(kernel, decision, lambda it: execute(kernel, it, request.tool, request.args))
        done = follow_redirects(kernel, request, first)
        done.decision.require()
        if done.error is not None:
            raise done.refusal or EffectFailed(done.error)
        return results.of_executor(done.result)

    def server(self, remit_of: Callable[[Context], str]) -> Server[Any]:
        async def list_tools(context: Context, _: types.PaginatedRequestParams) -> types.ListToolsResult:
            tools = [types.Tool.model_validate(found) for found in await self.list_tools(remit_of(context))]
            return types.ListToolsResult(tools=tools, ttl_ms=0, cache_scope="private")

        async def call_tool(context: Context, params: types.CallToolRequestParams) -> Result:
            key: Any = (params.meta or {}).get(IDEMPOTENCY_KEY)
            return await self.call_tool(remit_of(context), params.name, params.arguments or {}, key)

        server: Server[Any] = Server(
            "kernos",
            version=version("kernos"),
            title=AUDIT_ONLY if self.gate.audit_only else None,
            get_tool_input_schema=lambda _: None,
        )
        server.add_request_handler("tools/list", types.PaginatedRequestParams, list_tools)
        server.add_request_handler("tools/call", types.CallToolRequestParams, call_tool)
        return server
