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
from kernos.gateway.gate import ToolFailed, is_held
from kernos.gateway.outputs import WITHHELD, maskable, text_of
from kernos.gateway.wording import wording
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
        self._charging = Charging(self._calls.meter)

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

    def _propose(self, call: ToolCallRequest) -> Proposal:
        """A model may use an id again, so a call is known by its turn too."""
        made = call.tool_call
        if call.tool is None or not made["id"]:
            raise Refused("tool_unknown", "the agent has no tool of this name, or the call has no id")
        schema: Any = call.tool.tool_call_schema
        schema = schema if isinstance(schema, dict) else schema.model_json_schema()
        thread = str(call.runtime.config.get("configurable", {}).get("thread_id", ""))
        history = _history(call)
        turn = f"{thread} {_turn_id(history)}"
        if history and isinstance(answer := history[-1], AIMessage):
            self._charging.charge_once(answer, turn)
        # The first release knew a call by its thread alone, and let one turn run under each id.
        call_id = to_json((thread, made["id"])).decode()
        if any(map(_has_run, history)) or not self._calls.is_noted(call_id):
            call_id = to_json((turn, made["id"])).decode()
        return Proposal(call.tool.name, schema, made["args"], call_id)

    def wrap_tool_call(self, call: ToolCallRequest, execute: Callable[[ToolCallRequest], Output]) -> Output:
        try:
            proposal = self._propose(call)
            while is_held((decided := self._calls.decide(proposal)).decision):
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
            proposal = await asyncio.to_thread(self._propose, call)
            while is_held((decided := await asyncio.to_thread(self._calls.decide, proposal)).decision):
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


def _history(call: ToolCallRequest) -> list[AIMessage | ToolMessage]:
    """The model's messages that have a call with this id, and their results, up to the last such message."""
    state, call_id = call.state, call.tool_call["id"]
    fields = state if isinstance(state, Mapping) else getattr(state, "__dict__", {})
    channels = [state] if isinstance(state, list) else fields.values()
    history = [
        message
        for channel in channels
        if isinstance(channel, list | tuple)
        for message in channel
        if (isinstance(message, AIMessage) and any(made["id"] == call_id for made in message.tool_calls))
        or (isinstance(message, ToolMessage) and message.tool_call_id == call_id)
    ]
    while history and isinstance(history[-1], ToolMessage):
        history.pop()
    return history


def _turn_id(history: Sequence[AIMessage | ToolMessage]) -> str:
    turns = [message for message in history if isinstance(message, AIMessage)]
    return (turns[-1].id or f"{len(turns)} {turns[-1].tool_calls[0]['id']}") if turns else ""


def _has_run(message: AIMessage | ToolMessage) -> bool:
    """Whether it proves that a call has run under this id. Most errors may be those of a call that never began."""
    return isinstance(message, ToolMessage) and (
        message.status == "success"
        or message.text.startswith(("The call failed:", "Kernos refused this call (idempotency_conflict)"))
    )


def _pause(proposal: Proposal, decided: Decided) -> None:
    """Returns when the graph has been resumed. What it was resumed with proves nothing, and is not read."""
    with _pausing:
        interrupt(decided.shown(proposal))


def _call_id(pause: Interrupt) -> str:
    return str(pause.value.get("call")) if isinstance(pause.value, dict) else ""


def _message(call: ToolCallRequest, text: str, failed: bool) -> ToolMessage:
    made = call.tool_call
    return ToolMessage(text, name=made["name"], tool_call_id=made["id"] or "", status="error" if failed else "success")
