"""Kernos for LangGraph. A held call is an `interrupt`; what resumes it is a wake-up, never the approval itself."""

import asyncio
import threading
from base64 import b64decode, b64encode
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar, cast

from kernos.api import ApprovalRequest, Done, EffectFailed
from kernos.async_kernel import AsyncKernel
from kernos.documents import to_json
from kernos.effects.awaiting import soon
from kernos.effects.redaction import redacted
from kernos.errors import ConfigError, Refused
from kernos.gateway.adapters import installed_by
from kernos.gateway.adapters.calls import Decided, Proposal, ToolCalls
from kernos.gateway.adapters.langchain_usage import Charging
from kernos.gateway.gate import WITHHELD, ToolFailed, is_held, maskable, text_of, wording
from kernos.interface import Api

with installed_by("langgraph"):
    from langchain_core.messages import AIMessage, ToolMessage
    from langchain_core.runnables import Runnable
    from langchain_core.tools import BaseTool
    from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
    from langgraph.prebuilt import ToolNode
    from langgraph.prebuilt.tool_node import ToolCallRequest
    from langgraph.types import Command, Interrupt, interrupt

Output = ToolMessage | Command[Any]
Graph = TypeVar("Graph", bound=Runnable[Any, Any])

_serializer = JsonPlusSerializer()
_pausing = threading.Lock()
"""The calls of one ToolNode run in threads, and share LangGraph's count of interrupts."""


class GraphGuard:
    """`tools` maps the SDK's tool names to tool ids. Run, answer and resume inside `kernos.acting(token)`."""

    def __init__(
        self, kernel: Api | AsyncKernel, tools: Mapping[str, str] | None = None, *, audit_only: bool = False
    ) -> None:
        self._calls = ToolCalls(kernel, tools, audit_only)
        self._charging = Charging(self._calls)

    def metered(self, graph: Graph) -> Graph:
        """The compiled graph, charging every answer of every model in it. A tool node sees only those that call it."""
        return cast(Graph, graph.with_config(callbacks=[self._charging]))

    def tool_node(self, tools: Sequence[BaseTool | Callable[..., Any]], **options: Any) -> ToolNode:
        """A `ToolNode` whose every call is decided. `options` are its own."""
        refuse_hosted(tools)
        node = ToolNode(tools, wrap_tool_call=self.wrap_tool_call, awrap_tool_call=self.awrap_tool_call, **options)
        for name in node.tools_by_name:
            self._calls.check(name)
        return node

    def pending(self, pause: Interrupt) -> ApprovalRequest:
        """The request for approval behind an interrupt."""
        return self._calls.pending(_call_id(pause))

    def approve(
        self,
        pause: Interrupt,
        *,
        actor: Mapping[str, Any],
        reason: str,
        args: Mapping[str, Any] | None = None,
        via: str | None = None,
    ) -> Command[Any]:
        """Answer as `actor`, or raise `Refused`. Edited `args` are decided again when the command resumes the graph."""
        return Command(resume={pause.id: self._calls.approve(_call_id(pause), actor, reason, args, via).id})

    def reject(
        self, pause: Interrupt, *, actor: Mapping[str, Any], reason: str, via: str | None = None
    ) -> Command[Any]:
        return Command(resume={pause.id: self._calls.reject(_call_id(pause), actor, reason, via).id})

    def _decide(self, call: ToolCallRequest, proposal: Proposal) -> Decided:
        if turns := _turns(call):
            self._charging.charge_once(turns[-1], _turn_id(call, turns))
        return self._calls.decide(proposal)

    def wrap_tool_call(self, call: ToolCallRequest, execute: Callable[[ToolCallRequest], Output]) -> Output:
        try:
            proposal = _proposal(call)
            while is_held((decided := self._decide(call, proposal)).decision):
                _pause(proposal, decided)
            trip = _Trip(self._calls, call, decided)
            kept = self._calls.gate.carry_out(*decided[:2], lambda args: trip.keep(execute(trip.call(args))))
            return trip.deliver(kept)
        except ToolFailed as failure:
            return trip.deliver(redacted(failure.answer, trip.hidden), failed=True)
        except (Refused, EffectFailed) as error:
            return _message(call, wording(error), failed=True)

    async def awrap_tool_call(
        self, call: ToolCallRequest, execute: Callable[[ToolCallRequest], Awaitable[Output]]
    ) -> Output:
        async def run(args: dict[str, Any]) -> Any:
            return trip.keep(await execute(trip.call(args)))

        try:
            proposal = _proposal(call)
            while is_held((decided := await asyncio.to_thread(self._decide, call, proposal)).decision):
                _pause(proposal, decided)
            trip = await soon(partial(_Trip, self._calls, call, decided))
            return trip.deliver(await self._calls.gate.carry_out_async(*decided[:2], run))
        except ToolFailed as failure:
            return trip.deliver(redacted(failure.answer, trip.hidden), failed=True)
        except (Refused, EffectFailed) as error:
            return _message(call, wording(error), failed=True)


class _Trip:
    """An output's way through the Kernel, which redacts it and keeps it for a repeat, as JSON."""

    def __init__(self, calls: ToolCalls, call: ToolCallRequest, decided: Decided) -> None:
        self._call, self._preface = call, decided.preface
        self.hidden = calls.gate.hidden_from(decided.request, decided.decision)
        self._output: Output | None = None

    def call(self, args: dict[str, Any]) -> ToolCallRequest:
        return self._call.override(tool_call={**self._call.tool_call, "args": args})

    def keep(self, output: Output) -> Any:
        if self.hidden:
            kept = maskable(output.content) if isinstance(output, ToolMessage) else WITHHELD
        else:
            self._output, kept = output, _packed(output)
        if isinstance(output, ToolMessage) and output.status == "error":
            raise ToolFailed(kept)
        return Done(kept, original=text_of(output.content) if isinstance(output, ToolMessage) else {})

    def deliver(self, kept: Any, failed: bool = False) -> Output:
        if self.hidden:
            output: Output = _message(self._call, kept if isinstance(kept, str) else to_json(kept).decode(), failed)
        else:
            output = self._output or _serializer.loads_typed((kept[0], b64decode(kept[1])))
        if isinstance(output, ToolMessage) and (preface := self._preface):
            told = output.content
            output.content = preface + told if isinstance(told, str) else [{"type": "text", "text": preface}, *told]
        return output


def _packed(output: Output) -> tuple[str, str]:
    try:
        kind, packed = _serializer.dumps_typed(output)
    except TypeError:
        # The effect has happened, so it must have its receipt. A repeat goes without the artifact.
        if not isinstance(output, ToolMessage):
            raise
        kind, packed = _serializer.dumps_typed(output.model_copy(update={"artifact": None}))
    return kind, b64encode(packed).decode()


def refuse_hosted(tools: Sequence[object]) -> None:
    if any(isinstance(tool, Mapping) for tool in tools):
        raise ConfigError("a tool given as a dictionary runs at the model's provider, where Kernos cannot decide it")


def _proposal(call: ToolCallRequest) -> Proposal:
    if call.tool is None or not call.tool_call["id"]:
        raise Refused("tool_unknown", "the agent has no tool of this name, or the call has no id")
    schema: Any = call.tool.tool_call_schema
    schema = schema if isinstance(schema, dict) else schema.model_json_schema()
    call_id = to_json((_turn_id(call, _turns(call)), call.tool_call["id"])).decode()
    return Proposal(call.tool.name, schema, call.tool_call["args"], call_id)


def _turns(call: ToolCallRequest) -> list[AIMessage]:
    """The model's messages that have a call with this id. A model may use one again, so it is the last that counts."""
    state = call.state
    fields = state if isinstance(state, Mapping) else getattr(state, "__dict__", {})
    channels = [state] if isinstance(state, list) else fields.values()
    return [
        message
        for channel in channels
        if isinstance(channel, list | tuple)
        for message in channel
        if isinstance(message, AIMessage) and any(made["id"] == call.tool_call["id"] for made in message.tool_calls)
    ]


def _turn_id(call: ToolCallRequest, turns: Sequence[AIMessage]) -> str:
    thread = call.runtime.config.get("configurable", {}).get("thread_id", "")
    if turns and not turns[-1].id:
        return f"{thread} {len(turns)} {turns[-1].tool_calls[0]['id']}"
    return f"{thread} {turns[-1].id if turns else ''}"


def _pause(proposal: Proposal, decided: Decided) -> None:
    """Returns when the graph has been resumed. What it was resumed with proves nothing, and is not read."""
    with _pausing:
        interrupt(decided.shown(proposal))


def _call_id(pause: Interrupt) -> str:
    return str(pause.value.get("call")) if isinstance(pause.value, dict) else ""


def _message(call: ToolCallRequest, text: str, failed: bool) -> ToolMessage:
    made = call.tool_call
    return ToolMessage(text, name=made["name"], tool_call_id=made["id"] or "", status="error" if failed else "success")
