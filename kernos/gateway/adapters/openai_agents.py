"""Kernos for the OpenAI Agents SDK. A held call is one of the run's own interruptions."""

import asyncio
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from copy import copy
from functools import partial
from inspect import isawaitable, unwrap
from typing import Any

import pydantic_core

from kernos.api import ApprovalRequest, Done, EffectFailed
from kernos.async_kernel import AsyncKernel
from kernos.documents import digest, from_json, to_json
from kernos.effects.awaiting import soon
from kernos.errors import ConfigError, Refused
from kernos.gateway.adapters import installed_by
from kernos.gateway.adapters.calls import Proposal, ToolCalls, rejection
from kernos.gateway.gate import is_held
from kernos.gateway.outputs import WITHHELD, maskable, text_of
from kernos.gateway.wording import wording
from kernos.interface import Api

with installed_by("openai-agents"):
    from agents import (
        Agent,
        AgentHooks,
        FunctionTool,
        Handoff,
        ItemHelpers,
        ModelResponse,
        RunContextWrapper,
        RunState,
        Tool,
        ToolApprovalItem,
        ToolSearchTool,
    )
    from agents.mcp import MCPServer
    from agents.tool import (
        _DEFAULT_FAILURE_HANDLED_ATTR,
        get_function_tool_origin,
        maybe_invoke_function_tool_failure_error_function,
        set_function_tool_failure_error_function,
    )
    from agents.tool_context import ToolContext
    from openai.types.responses import ResponseFunctionToolCall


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
        found: dict[int, Agent[Any]] = {}
        waiting = [agent]
        while waiting:
            if id(member := waiting.pop()) not in found:
                _refuse_ungated(member, proxied)
                found[id(member)] = member
                waiting += [*filter(None, map(_delegate, member.tools)), *map(_successor, member.handoffs)]
        shared = _shared_names(tool for member in found.values() for tool in member.tools)
        guarded = [
            [it if _has_no_effect(it) else self._guarded(it, member.name, shared) for it in member.tools]
            for member in found.values()
        ]
        for member, tools in zip(found.values(), guarded, strict=True):
            own = member.hooks.own if isinstance(member.hooks, _Hooks) else member.hooks
            member.tools, member.hooks = tools, _Hooks(self._calls, own or AgentHooks())
        return agent

    def tool(self, tool: Tool) -> FunctionTool:
        """A guarded copy of one function tool. Only `protect` charges the model's tokens."""
        return self._guarded(tool, "", ())

    def _guarded(self, tool: Tool, agent: str, shared: Collection[str]) -> FunctionTool:
        if not isinstance(tool, FunctionTool) or _delegate(tool):
            raise ConfigError(f"Kernos cannot decide the calls of {type(tool).__name__}; use a function tool instead")
        before, origin, tool = _wrapper(tool), get_function_tool_origin(tool), _unguarded(tool)
        source = (origin and origin.mcp_server_name) or (before and before.source)
        source = source or (agent if tool.qualified_name in shared else None)
        self._calls.check(tool.qualified_name, source)
        guarded, wrapper = copy(tool), _GuardedTool(self._calls, tool, source)
        guarded.on_invoke_tool, guarded.needs_approval = wrapper.invoke, wrapper.needs_approval
        return guarded

    def pending(self, item: ToolApprovalItem) -> ApprovalRequest:
        """The request for approval behind an interruption."""
        request = self._calls.pending(item.call_id or "")
        # An identical call has used the approval, and the SDK does not ask twice whether this one needs its own.
        if request.state == "used" and self._calls.holds(_paused(item)):
            return self._calls.pending(item.call_id or "")
        return request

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
        self.pending(item)
        request = self._calls.approve(item.call_id or "", actor, reason, args, via)
        self._release(state, item)
        return request

    def release(self, state: RunState[Any, Any]) -> list[ToolApprovalItem]:
        """Let the run go on with each call that was answered elsewhere, such as in the console. Gives the others."""
        waiting = []
        for item in state.get_interruptions():
            with suppress(Refused):
                if self._release(state, item):
                    continue
            waiting.append(item)
        return waiting

    def _release(self, state: RunState[Any, Any], item: ToolApprovalItem) -> bool:
        proposal, beside = _paused(item), [other.call_id or "" for other in state.get_interruptions()]
        # The SDK pauses by itself for arguments that it cannot read. `invoke` tells the model what is wrong.
        is_unread = not isinstance(proposal.args, dict) and _wrapper_of(item).unguarded.needs_approval is False
        if goes_on := is_unread or self._calls.is_answered(proposal, beside):
            state.approve(item)
        return goes_on

    def reject(
        self,
        state: RunState[Any, Any],
        item: ToolApprovalItem,
        *,
        actor: Mapping[str, Any],
        reason: str,
        via: str | None = None,
    ) -> ApprovalRequest:
        self.pending(item)
        request = self._calls.reject(item.call_id or "", actor, reason, via)
        state.reject(item, rejection_message=wording(rejection(reason)))
        return request


class _Hooks(AgentHooks[Any]):
    """An agent's own hooks, after Kernos has seen its model's answer. The SDK reports each once, also on resuming."""

    def __init__(self, calls: ToolCalls, own: AgentHooks[Any]) -> None:
        self.calls, self.own = calls, own

    def __getattribute__(self, name: str) -> Any:
        if name in ("calls", "own", "on_llm_end") or name.startswith("__"):
            return super().__getattribute__(name)
        return getattr(self.own, name)

    async def on_llm_end(self, context: RunContextWrapper[Any], agent: Agent[Any], response: ModelResponse) -> None:
        await self.calls.meter.charge_async(response.usage.total_tokens)
        # The Responses API keeps its `fc_` items itself, and never uses their ids again.
        calls = [it for it in response.output if it.type == "function_call" and not (it.id or "").startswith("fc_")]
        await asyncio.gather(*(asyncio.to_thread(_make_unique, self.calls, call, context) for call in calls))
        await self.own.on_llm_end(context, agent, response)


def _make_unique(calls: ToolCalls, call: ResponseFunctionToolCall, context: RunContextWrapper[Any]) -> None:
    """Some models count their ids from zero in each run, and the SDK tells a tool nothing else about its call.

    The new id goes into the saved state. The same answer, played again from a cache, gets the same one.
    """
    origin = (getattr(call, "provider_data", None) or {}).get("response_id") or context.turn_input
    answer = digest(pydantic_core.to_json((origin, call.call_id, call.name, call.arguments), serialize_unknown=True))
    if calls.is_taken(call.call_id, answer):
        call.call_id = f"call_{answer[-24:]}"


class _GuardedTool:
    def __init__(self, calls: ToolCalls, tool: FunctionTool, source: str | None) -> None:
        self._calls, self.unguarded, self.source = calls, tool, source
        # The SDK turns an exception into text for the model, which would make its receipt say `succeeded`.
        self._raising = set_function_tool_failure_error_function(copy(tool), None)

    def proposal(self, args: Any, call_id: str) -> Proposal:
        return Proposal(self.unguarded.qualified_name, self.unguarded.params_json_schema, args, call_id, self.source)

    async def needs_approval(self, context: RunContextWrapper[Any], args: dict[str, Any], call_id: str) -> bool:
        own, proposal = self.unguarded.needs_approval, self.proposal(args, call_id)
        asked: Any = own(context, args, call_id) if callable(own) else own
        pauses = bool(await asked if isawaitable(asked) else asked)
        try:
            if pauses:
                await asyncio.to_thread(self._calls.holds, proposal)
            return pauses or is_held((await asyncio.to_thread(self._calls.decide_ahead, proposal)).decision)
        except Refused:
            return pauses

    async def invoke(self, context: ToolContext[Any], arguments: str) -> Any:
        """Decides for itself: the SDK gets here on its own `approve` too, which names nobody."""
        if context.qualified_tool_name != self.unguarded.qualified_name:
            raise ConfigError(
                f"{context.qualified_tool_name} was guarded as {self.unguarded.qualified_name}; "
                "guard a tool after giving it its name and namespace"
            )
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
            decided = await asyncio.to_thread(self._calls.decide, self.proposal(args, context.tool_call_id))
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


def _wrapper(tool: Tool) -> _GuardedTool | None:
    wrapper = getattr(getattr(tool, "on_invoke_tool", None), "__self__", None)
    return wrapper if isinstance(wrapper, _GuardedTool) else None


def _unguarded(tool: FunctionTool) -> FunctionTool:
    """With whatever it was given after it was guarded, such as a namespace."""
    if (wrapper := _wrapper(tool)) is None:
        return tool
    bare = copy(tool)
    bare.on_invoke_tool = wrapper.unguarded.on_invoke_tool
    if bare.needs_approval == wrapper.needs_approval:
        bare.needs_approval = wrapper.unguarded.needs_approval
    return copy(bare)


def _shared_names(tools: Iterable[Tool]) -> set[str]:
    """Those that stand for different functions in different agents, and so cannot say which tool is meant."""
    functions = defaultdict[str, set[object]](set)
    for tool in (_unguarded(tool) for tool in tools if isinstance(tool, FunctionTool)):
        code = getattr(unwrap(getattr(tool, "__wrapped__", tool.on_invoke_tool)), "__code__", None)
        functions[tool.qualified_name].add((code, tool.description))
    return {name for name, meant in functions.items() if len(meant) > 1}


def _wrapper_of(item: ToolApprovalItem) -> _GuardedTool:
    for wrapper in filter(None, map(_wrapper, item.agent.tools)):
        if wrapper.unguarded.qualified_name == item.qualified_name:
            return wrapper
    raise Refused("approval_not_found", "Kernos has not held this call: it is not one of a guarded tool")


def _paused(item: ToolApprovalItem) -> Proposal:
    args = None
    with suppress(ValueError):
        args = from_json((item.arguments or "").encode())
    return _wrapper_of(item).proposal(args, item.call_id or "")


def _has_no_effect(tool: Tool) -> bool:
    """A tool search only shows the model more of the agent's tools."""
    return isinstance(tool, ToolSearchTool) or _delegate(tool) is not None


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
