"""One scripted run, through either real SDK. Run as a program, it resumes a saved run in a new process."""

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
    def __init__(self, kernel, folder, calls=(), **options):
        from agents import Agent, function_tool
        from agents.testing import ScriptedModel, assistant_message, function_call

        from kernos.gateway.adapters.openai_agents import AgentGuard

        self.guard, self.saved = AgentGuard(kernel, NAMES, **options), folder / "state.json"
        turn = [function_call(name, args, call_id=f"call_{n}") for n, (name, args) in enumerate(calls)]
        self.model = ScriptedModel([*([turn] if turn else []), *[[assistant_message("done")]] * 5])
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

    def start(self):
        return self._go("go")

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
    asynchronous = False

    def __init__(self, kernel, folder, calls=(), **options):
        from langchain_core.language_models import GenericFakeChatModel
        from langchain_core.messages import AIMessage

        class Scripted(GenericFakeChatModel):
            def bind_tools(self, *_, **__):
                return self

        turn = [{"name": name, "args": args, "id": f"call_{n}"} for n, (name, args) in enumerate(calls)]
        model = Scripted(messages=iter([*([AIMessage("", tool_calls=turn)] if turn else []), *["done"] * 5]))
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
        return graph.compile(checkpointer=self.checkpointer())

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


if __name__ == "__main__":
    with kernos.Kernel.from_config(sys.argv[2]) as kernel, kernos.acting(os.environ["REMIT"]):
        print(json.dumps(globals()[sys.argv[1]](kernel, Path(sys.argv[3])).resume().told))
