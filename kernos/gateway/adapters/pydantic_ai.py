"""Kernos for Pydantic AI. A held call is a deferred one; what resumes it is a wake-up, never the approval itself."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import pydantic_core

from kernos.api import ApprovalRequest, Done, EffectFailed
from kernos.async_kernel import AsyncKernel
from kernos.documents import from_json, to_json
from kernos.effects.awaiting import soon
from kernos.errors import ConfigError, Refused, describe
from kernos.gateway.adapters import installed_by
from kernos.gateway.adapters.calls import Proposal, ToolCalls
from kernos.gateway.gate import is_held
from kernos.gateway.outputs import WITHHELD, maskable
from kernos.gateway.wording import wording
from kernos.interface import Api

with installed_by("pydantic-ai"):
    from pydantic_ai import (
        AbstractToolset,
        ApprovalRequired,
        DeferredToolRequests,
        DeferredToolResults,
        ModelResponse,
        ModelRetry,
        RunContext,
        ToolCallPart,
        ToolDefinition,
        ToolFailed,
        ToolReturn,
        ToolsetTool,
        WrapperToolset,
    )
    from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
    from pydantic_ai.messages import is_multi_modal_content
    from pydantic_ai.models import ModelRequestContext

_REVEALING = ("tool-search", "capability-load")
"""The kinds of the SDK's own tools, which only show the model further tools."""


class GuardCapability(AbstractCapability[Any]):
    """`tools` maps the SDK's tool names to tool ids. Run, answer and resume inside `kernos.acting(token)`."""

    def __init__(
        self, kernel: Api | AsyncKernel, tools: Mapping[str, str] | None = None, *, audit_only: bool = False
    ) -> None:
        self._calls = ToolCalls(kernel, tools, audit_only)

    def pending(self, paused: DeferredToolRequests, call: ToolCallPart) -> ApprovalRequest:
        """The request for approval behind one of `paused.approvals`."""
        return self._calls.pending(_held_as(paused, call))

    def approve(
        self,
        paused: DeferredToolRequests,
        call: ToolCallPart,
        *,
        actor: Mapping[str, Any],
        reason: str,
        args: Mapping[str, Any] | None = None,
        via: str | None = None,
    ) -> ApprovalRequest:
        """Answer as `actor`, or raise `Refused`. Edited `args` are decided again when the run resumes."""
        return self._calls.approve(_held_as(paused, call), actor, reason, args, via)

    def reject(
        self,
        paused: DeferredToolRequests,
        call: ToolCallPart,
        *,
        actor: Mapping[str, Any],
        reason: str,
        via: str | None = None,
    ) -> ApprovalRequest:
        return self._calls.reject(_held_as(paused, call), actor, reason, via)

    def release(self, paused: DeferredToolRequests) -> DeferredToolResults:
        """What to resume with. Each call that Kernos held is decided again, and pauses again if it is still held."""
        return paused.build_results(
            approvals={call.tool_call_id: True for call in paused.approvals if _held_as(paused, call)}
        )

    # The SDK's hooks

    @classmethod
    def get_serialization_name(cls) -> None:
        return None

    def get_ordering(self) -> CapabilityOrdering:
        """So that no other capability changes a call after it has been decided."""
        return CapabilityOrdering(position="innermost")

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any]:
        return _GuardedToolset(toolset, self._calls)

    async def before_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        for tool in request_context.model_request_parameters.native_tools:
            if tool.kind != "tool_search":
                raise ConfigError(f"{tool.kind} runs at the model's provider, where Kernos cannot decide it")
        return request_context

    async def after_model_request(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, response: ModelResponse
    ) -> ModelResponse:
        await self._calls.meter.charge_async(response.usage.total_tokens)
        return response


@dataclass
class _GuardedToolset(WrapperToolset[Any]):
    calls: ToolCalls

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        tools = await super().get_tools(ctx)
        for name, tool in tools.items():
            if tool.tool_def.kind == "external":
                raise ConfigError(f"{name} runs outside the agent, where this adapter cannot decide it")
            if tool.tool_def.tool_kind not in _REVEALING:
                self.calls.check(name, _source(tool.tool_def))
        return tools

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        if tool.tool_def.tool_kind in _REVEALING:
            return await self.wrapped.call_tool(name, tool_args, ctx, tool)
        proposal = _proposal(name, tool_args, ctx, tool)
        try:
            try:
                return await self._carry_out(proposal, ctx, tool)
            except EffectFailed as failure:
                if not (ctx.tool_call_approved and failure.receipt and failure.receipt.error == "ApprovalRequired"):
                    raise
            # The tool itself paused the first time. Now that it may go on, that is a second call.
            return await self._carry_out(proposal._replace(call_id=f"{proposal.call_id} again"), ctx, tool)
        except (Refused, EffectFailed) as error:
            raise ToolFailed(wording(error)) from None

    async def _carry_out(self, proposal: Proposal, ctx: RunContext[Any], tool: ToolsetTool[Any]) -> Any:
        decided, gate = await asyncio.to_thread(self.calls.decide, proposal), self.calls.gate
        if is_held(decided.decision):
            raise ApprovalRequired({"kernos": decided.shown(proposal)})
        masking = bool(await soon(partial(gate.hidden_from, decided.request, decided.decision)))
        returned: list[Any] = []

        async def call(args: dict[str, Any]) -> Any:
            output = await self.wrapped.call_tool(proposal.name, _validated(args, ctx, tool), ctx, tool)
            value = output.return_value if isinstance(output, ToolReturn) else output
            if masking:
                return Done(_maskable(value), original=value)
            returned.append(output)
            return value

        try:
            value = await gate.carry_out_async(decided.request, decided.decision, call)
        except (ModelRetry, ToolFailed) as error:
            if masking:
                raise type(error)(WITHHELD) from None
            raise
        if decided.edited:
            value = decided.preface + value if isinstance(value, str) else [decided.preface, value]
        return replace(returned[0], return_value=value) if returned and isinstance(returned[0], ToolReturn) else value


def _proposal(name: str, validated: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]) -> Proposal:
    """With the model's own arguments, unless a hook has changed them. The SDK has already made objects of them."""
    turn, args = "", None
    for response in (message for message in reversed(ctx.messages) if isinstance(message, ModelResponse)):
        if call := next((call for call in response.tool_calls if call.tool_call_id == ctx.tool_call_id), None):
            # A model may use an id again in a later turn.
            turn = response.timestamp.isoformat()
            with suppress(Refused, ValueError):
                own = from_json(call.args_as_json_str().encode())
                args = own if _validated(own, ctx, tool) == validated else None
            break
    if args is None:
        args = pydantic_core.to_jsonable_python(validated, serialize_unknown=True)
        # The SDK shows the model the fields of a function's only parameter, if that is an object.
        if len(args) == 1 and args.keys().isdisjoint(tool.tool_def.parameters_json_schema.get("properties", args)):
            args = next((only for only in args.values() if isinstance(only, dict)), args)
    call_id = to_json((turn, ctx.tool_call_id)).decode()
    return Proposal(name, tool.tool_def.parameters_json_schema, args, call_id, _source(tool.tool_def))


def _validated(args: Any, ctx: RunContext[Any], tool: ToolsetTool[Any]) -> dict[str, Any]:
    try:
        return dict(tool.args_validator.validate_json(to_json(args), context=ctx.validation_context))
    except pydantic_core.ValidationError as error:
        raise Refused("args_invalid", describe(error)) from None


def _source(definition: ToolDefinition) -> str | None:
    """The SDK's own toolsets have ids such as `<agent>`."""
    return None if (definition.toolset_id or "<").startswith("<") else definition.toolset_id


def _maskable(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_maskable(part) for part in value]
    return WITHHELD if is_multi_modal_content(value) else maskable(value)


def _held_as(paused: DeferredToolRequests, call: ToolCallPart) -> str:
    return str(paused.metadata.get(call.tool_call_id, {}).get("kernos", {}).get("call", ""))
