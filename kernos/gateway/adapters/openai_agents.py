"""Kernos for the OpenAI Agents SDK. A held call is one of the run's own interruptions."""

import asyncio
from collections.abc import Collection, Mapping
from contextlib import suppress
from copy import copy
from functools import partial
from typing import Any

import pydantic_core

from kernos.api import ApprovalRequest, Done, EffectFailed
from kernos.async_kernel import AsyncKernel
from kernos.documents import from_json, to_json
from kernos.effects.awaiting import soon
from kernos.errors import ConfigError, Refused
from kernos.gateway.adapters import installed_by
from kernos.gateway.adapters.calls import Proposal, ToolCalls
from kernos.gateway.gate import WITHHELD, is_held, maskable, text_of, wording
from kernos.interface import Api

with installed_by("openai-agents"):
    from agents import Agent, FunctionTool, Handoff, ItemHelpers, RunContextWrapper, RunState, Tool, ToolApprovalItem
    from agents.mcp import MCPServer
    from agents.tool import (
        _DEFAULT_FAILURE_HANDLED_ATTR,
        maybe_invoke_function_tool_failure_error_function,
        set_function_tool_failure_error_function,
    )
    from agents.tool_context import ToolContext


class AgentGuard:
    """`tools` maps the SDK's tool names to tool ids. Run, answer and resume inside `kernos.acting(token)`."""

    def __init__(
        self, kernel: Api | AsyncKernel, tools: Mapping[str, str] | None = None, *, audit_only: bool = False
    ) -> None:
        self._calls = ToolCalls(kernel, tools, audit_only)

    def protect(self, agent: Agent[Any], *, proxied: Collection[MCPServer] = ()) -> Agent[Any]:
        """Guard, in place, every tool of this agent and of each that it hands off to or uses as a tool.

        `proxied` names the MCP servers that are `kernos mcp`.
        """
        found: dict[int, tuple[Agent[Any], list[Tool]]] = {}
        waiting = [agent]
        while waiting:
            if id(member := waiting.pop()) not in found:
                _refuse_ungated(member, proxied)
                found[id(member)] = member, [tool if _delegate(tool) else self.tool(tool) for tool in member.tools]
                waiting += [*filter(None, map(_delegate, member.tools)), *map(_successor, member.handoffs)]
        for member, tools in found.values():
            member.tools = tools
        return agent

    def tool(self, tool: Tool) -> FunctionTool:
        """A guarded copy of one function tool."""
        if not isinstance(tool, FunctionTool) or _delegate(tool):
            raise ConfigError(f"Kernos cannot decide the calls of {type(tool).__name__}; use a function tool instead")
        tool = getattr(getattr(tool.on_invoke_tool, "__self__", None), "unguarded", tool)
        self._calls.tool_id(tool.name)
        guarded, wrapper = copy(tool), _GuardedTool(self._calls, tool)
        guarded.on_invoke_tool, guarded.needs_approval = wrapper.invoke, wrapper.needs_approval
        return guarded

    def pending(self, item: ToolApprovalItem) -> ApprovalRequest:
        """The request for approval behind an interruption."""
        return self._calls.pending(item.call_id or "")

    def approve(
        self,
        state: RunState[Any, Any],
        item: ToolApprovalItem,
        *,
        actor: Mapping[str, Any],
        reason: str,
        args: Mapping[str, Any] | None = None,
        via: str | None = None,
    ) -> ApprovalRequest:
        """Answer as `actor`, or raise `Refused`. Edited `args` are decided again when the run resumes."""
        request = self._calls.approve(item.call_id or "", actor, reason, args, via)
        self._release(state, item)
        return request

    def release(self, state: RunState[Any, Any]) -> None:
        """Let the run go on with each call that has been answered elsewhere, such as in the console."""
        for item in state.get_interruptions():
            with suppress(Refused):
                self._release(state, item)

    def _release(self, state: RunState[Any, Any], item: ToolApprovalItem) -> None:
        """The SDK does not ask twice whether a call needs approval, so an edited one is looked at here."""
        standing = self.pending(item).state
        if standing in ("rejected", "expired", "replaced"):
            tools = [tool for tool in item.agent.tools if isinstance(tool, FunctionTool) and tool.name == item.name]
            args = from_json((item.arguments or "{}").encode())
            if tools and self._calls.holds(_proposal(tools[0], args, item.call_id or "")):
                return
        if standing != "pending":
            state.approve(item)

    def reject(
        self,
        state: RunState[Any, Any],
        item: ToolApprovalItem,
        *,
        actor: Mapping[str, Any],
        reason: str,
        via: str | None = None,
    ) -> ApprovalRequest:
        request = self._calls.reject(item.call_id or "", actor, reason, via)
        refusal = Refused("approval_rejected", f"an approver rejected this call: {request.replies[-1].reason}")
        state.reject(item, rejection_message=wording(refusal))
        return request


class _GuardedTool:
    def __init__(self, calls: ToolCalls, tool: FunctionTool) -> None:
        self._calls, self.unguarded = calls, tool
        # The SDK turns an exception into text for the model, which would make its receipt say `succeeded`.
        self._raising = set_function_tool_failure_error_function(copy(tool), None)

    async def needs_approval(self, context: RunContextWrapper[Any], args: dict[str, Any], call_id: str) -> bool:
        own, proposal = self.unguarded.needs_approval, _proposal(self.unguarded, args, call_id)
        pauses = own if isinstance(own, bool) else await own(context, args, call_id)
        try:
            if pauses:
                await asyncio.to_thread(self._calls.holds, proposal)
            return pauses or is_held((await asyncio.to_thread(self._calls.decide, proposal)).decision)
        except Refused:
            return pauses

    async def invoke(self, context: ToolContext[Any], arguments: str) -> Any:
        """Decides for itself: the SDK gets here on its own `approve` too, which names nobody."""
        try:
            args = from_json((arguments.strip() or "{}").encode())
        except ValueError:
            return _untyped(
                context, wording(Refused("request_invalid", "the arguments are not valid JSON, or repeat a key"))
            )
        gate = self._calls.gate

        async def call(args: dict[str, Any]) -> Any:
            output = await self._raising.on_invoke_tool(context, to_json(args).decode())
            return Done(maskable(output) if masking else output, original=text_of(output))

        masking = False
        try:
            decided = await asyncio.to_thread(self._calls.decide, _proposal(self.unguarded, args, context.tool_call_id))
            masking = bool(await soon(partial(gate.hidden_from, decided.request, decided.decision)))
            output = await gate.carry_out_async(decided.request, decided.decision, call)
        except (Refused, EffectFailed) as error:
            return _untyped(context, wording(error))
        except ConfigError:
            raise
        except Exception as error:
            handle = maybe_invoke_function_tool_failure_error_function
            if (text := await handle(function_tool=self.unguarded, context=context, error=error)) is None:
                raise
            return _untyped(context, WITHHELD) if masking else text
        if self.unguarded.output_json_schema and (masking or decided.edited):
            return _untyped(
                context,
                decided.preface + (output if isinstance(output, str) else pydantic_core.to_json(output).decode()),
            )
        return _prefaced(decided.preface, output) if decided.edited else output


def _untyped(context: ToolContext[Any], text: str) -> str:
    """The SDK ends a run whose tool breaks its `output_type`, unless the result is marked like its own error texts."""
    setattr(context, _DEFAULT_FAILURE_HANDLED_ATTR, True)
    return text


def _prefaced(preface: str, output: Any) -> Any:
    if ItemHelpers._convert_tool_output_as_structured(output) is None:
        return f"{preface}{output}"
    return [{"type": "text", "text": preface}, *(output if isinstance(output, list | tuple) else [output])]


def _proposal(tool: FunctionTool, args: Any, call_id: str) -> Proposal:
    return Proposal(tool.name, tool.params_json_schema, args, call_id)


def _delegate(tool: Tool) -> Agent[Any] | None:
    """The agent behind `Agent.as_tool`, which has no effect but through its own tools."""
    agent = getattr(tool, "_agent_instance", None)
    return agent if isinstance(agent, Agent) else None


def _successor(handoff: Agent[Any] | Handoff[Any, Any]) -> Agent[Any]:
    agent = handoff if isinstance(handoff, Agent) else handoff._agent_ref and handoff._agent_ref()
    if not isinstance(agent, Agent):
        raise ConfigError("Kernos cannot see which agent a handoff leads to; make it with `handoff(agent)`")
    return agent


def _refuse_ungated(agent: Agent[Any], proxied: Collection[MCPServer]) -> None:
    if any(server not in proxied for server in agent.mcp_servers):
        raise ConfigError(f"agent {agent.name}: put each MCP server behind `kernos mcp`, and list it in `proxied`")
    if agent.prompt or getattr(agent, "capabilities", None):
        raise ConfigError(f"agent {agent.name}: a stored prompt or a sandbox brings tools that Kernos cannot decide")
