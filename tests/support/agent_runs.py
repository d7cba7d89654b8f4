"""One scripted run, through a real SDK. Run as a program, it resumes a saved run in a new process."""

import asyncio
import json
import os
import sqlite3
import sys
from pathlib import Path

import kernos
from tests.support.agents import functions

NAMES = {"pay": "payments.issue"}


class Run:
    """The model makes `calls` in one turn, and then says that it is done."""

    people = None
    """Where the agent has a client: by id, the client with which each person answers."""

    def asking(self, actor):
        return type(self.guard)(self.people[actor["id"]], NAMES) if self.people else self.guard

    def pending(self, pause):
        return self.guard.pending(pause)


class OpenAIRun(Run):
    def __init__(self, kernel, folder, calls=(), tokens=0, **options):
        from agents import Agent, Usage, function_tool
        from agents.testing import ScriptedModel, assistant_message, function_call

        from kernos.gateway.adapters.openai_agents import AgentGuard

        self.guard, self.saved = AgentGuard(kernel, NAMES, **options), folder / "state.json"
        turn = [function_call(name, args, call_id=f"call_{n}") for n, (name, args) in enumerate(calls)]
        steps = [*([turn] if turn else []), *[[assistant_message("done")]] * 5]
        self.model = ScriptedModel(steps, default_usage=Usage(1, output_tokens=tokens, total_tokens=tokens))
        tools = [function_tool(function) for function in functions(folder / "book")]
        self.agent = self.guard.protect(Agent("clerk", model=self.model, tools=tools))

    def _go(self, start):
        from agents import RunConfig, Runner

        result = asyncio.run(Runner.run(self.agent, start, run_config=RunConfig(tracing_disabled=True)))
        self.pauses = result.interruptions
        self.told = [str(item.output) for item in result.new_items if item.type == "tool_call_output_item"]
        if self.pauses:
            self.state = result.to_state()
            self._save()
        return self

    def _save(self):
        self.saved.write_text(self.state.to_string())

    def start(self, prompt="go"):
        return self._go(prompt)

    def answer(self, verb, pause, **reply):
        getattr(self.asking(reply["actor"]), verb)(self.state, pause, **reply)
        self._save()

    def approve_in_sdk_alone(self):
        self.state.approve(self.pauses[0])
        self._save()

    def resume(self):
        """From the last pause, even if that has been resumed before."""
        from agents import RunState

        state = asyncio.run(RunState.from_string(self.agent, self.saved.read_text()))
        self.guard.release(state)
        return self._go(state)


class GraphRun(Run):
    asynchronous, metered = False, True

    def __init__(self, kernel, folder, calls=(), tokens=0, turns=1, **options):
        from langchain_core.language_models import GenericFakeChatModel
        from langchain_core.messages import AIMessage

        class Scripted(GenericFakeChatModel):
            def bind_tools(self, *_, **__):
                return self

        turn = [{"name": name, "args": args, "id": f"call_{n}"} for n, (name, args) in enumerate(calls)]
        usage = {"usage_metadata": {"input_tokens": 0, "output_tokens": tokens, "total_tokens": tokens}}
        calling = [AIMessage("", tool_calls=turn, **usage) for _ in range(turns if turn else 0)]
        model = Scripted(messages=iter([*calling, *(AIMessage("done", **usage) for _ in range(5))]))
        self.saved, self.paused_at = folder / "checkpoints.db", folder / "paused.json"
        self.config, self.command = {"configurable": {"thread_id": "t"}}, None
        self.graph = self.build(kernel, model, functions(folder / "book"), options)

    def checkpointer(self):
        from langgraph.checkpoint.sqlite import SqliteSaver

        return SqliteSaver(sqlite3.connect(self.saved, check_same_thread=False))

    def build(self, kernel, model, tools, options):
        from langgraph.graph import START, MessagesState, StateGraph
        from langgraph.prebuilt import tools_condition

        from kernos.gateway.adapters.langgraph import GraphGuard

        self.guard, graph = GraphGuard(kernel, NAMES, **options), StateGraph(MessagesState)
        graph.add_node("model", lambda state: {"messages": [model.invoke(state["messages"])]})
        graph.add_node("tools", self.guard.tool_node(tools, handle_tool_errors=True))
        graph.add_edge(START, "model").add_edge("tools", "model").add_conditional_edges("model", tools_condition)
        graph = graph.compile(checkpointer=self.checkpointer())
        return self.guard.metered(graph) if self.metered else graph

    def _go(self, start, config):
        state = (
            asyncio.run(self.graph.ainvoke(start, config)) if self.asynchronous else self.graph.invoke(start, config)
        )
        self.pauses = state.get("__interrupt__", [])
        self.told = [message.text for message in state["messages"] if message.type == "tool"]
        self.paused_at.write_text(json.dumps(self.graph.get_state(self.config).config)) if self.pauses else None
        self.fresh = bool(self.pauses)
        return self

    def start(self):
        return self._go({"messages": ["go"]}, self.config)

    def answer(self, verb, pause, **reply):
        self.command = getattr(self.asking(reply["actor"]), verb)(pause, **reply)

    def approve_in_sdk_alone(self):
        from langgraph.types import Command

        self.command = Command(resume={"decisions": [{"type": "approve"}], "actor": {"id": "u-fay"}})

    def resume(self):
        if getattr(self, "fresh", False):
            return self._go(self.command, self.config)
        return self._go(None, json.loads(self.paused_at.read_text()))


class AgentRun(GraphRun):
    """LangChain's `create_agent`, run asynchronously."""

    asynchronous = True

    def build(self, kernel, model, tools, options):
        from langchain.agents import create_agent
        from langgraph.checkpoint.memory import InMemorySaver

        from kernos.gateway.adapters.langchain import GuardMiddleware

        self.guard = GuardMiddleware(kernel, NAMES, **options)
        return create_agent(model, tools, middleware=[self.guard], checkpointer=InMemorySaver())


class PydanticRun(Run):
    def __init__(self, kernel, folder, calls=(), tokens=0, turns=1, **options):
        from pydantic_ai import Agent, DeferredToolRequests, ModelResponse, RequestUsage, TextPart, ToolCallPart
        from pydantic_ai.models.function import FunctionModel

        from kernos.gateway.adapters.pydantic_ai import GuardCapability

        def model(messages, _):
            turn = [ToolCallPart(name, args, f"call_{n}") for n, (name, args) in enumerate(calls)]
            is_done = not turn or sum(message.kind == "response" for message in messages) >= turns
            # The SDK estimates a usage that is empty.
            usage = RequestUsage(output_tokens=tokens, details={"scripted": 1})
            return ModelResponse([TextPart("done")] if is_done else turn, usage=usage)

        self.guard, self.saved = GuardCapability(kernel, NAMES, **options), folder / "run.json"
        output, tools = [str, DeferredToolRequests], functions(folder / "book")
        self.agent = Agent(FunctionModel(model), output_type=output, tools=tools, capabilities=[self.guard])

    @staticmethod
    def _saving():
        from pydantic import TypeAdapter
        from pydantic_ai import DeferredToolRequests, ModelMessage

        return TypeAdapter(tuple[list[ModelMessage], DeferredToolRequests])

    def _go(self, *prompt, **resumed):
        result = asyncio.run(self.agent.run(*prompt, **resumed))
        self.pauses = getattr(result.output, "approvals", [])
        parts = [part for message in result.all_messages() for part in message.parts]
        self.told = [str(part.content) for part in parts if part.part_kind in ("tool-return", "retry-prompt")]
        if self.pauses:
            self.paused = result.output
            self.saved.write_bytes(self._saving().dump_json((result.all_messages(), self.paused)))
        return self

    def start(self):
        return self._go("go")

    def pending(self, pause):
        return self.guard.pending(self.paused, pause)

    def answer(self, verb, pause, **reply):
        getattr(self.asking(reply["actor"]), verb)(self.paused, pause, **reply)

    def approve_in_sdk_alone(self):
        """`release` is the SDK's own approval of every held call."""
        assert self.guard.release(self.paused).approvals == {call.tool_call_id: True for call in self.pauses}

    def resume(self):
        messages, paused = self._saving().validate_json(self.saved.read_bytes())
        return self._go(message_history=messages, deferred_tool_results=self.guard.release(paused))


if __name__ == "__main__":
    with kernos.Kernel.from_config(sys.argv[2]) as kernel, kernos.acting(os.environ["REMIT"]):
        print(json.dumps(globals()[sys.argv[1]](kernel, Path(sys.argv[3])).resume().told))
