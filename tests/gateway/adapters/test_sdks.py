"""What is particular to one SDK."""

import asyncio
import subprocess
import sys
from functools import reduce
from operator import add

import pytest
from agents import Agent, AgentHooks, RunConfig, Runner, Usage, WebSearchTool, function_tool, handoff
from agents.mcp import MCPServerStdio
from agents.testing import ScriptedModel, assistant_message, function_call
from langchain.agents import create_agent
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessageChunk
from langchain_core.outputs import ChatGenerationChunk
from langgraph.graph import MessagesState, StateGraph
from pydantic import BaseModel

from kernos import ConfigError, acting
from kernos.gateway.adapters.langchain import GuardMiddleware
from kernos.gateway.adapters.langgraph import GraphGuard
from kernos.gateway.adapters.openai_agents import AgentGuard
from tests.support.agent_runs import NAMES, GraphRun
from tests.support.agents import LARGE, SCOPES, SMALL, functions, paid
from tests.support.site import FINANCE

DONE = [assistant_message("done")]


@pytest.fixture
def guard(agents_site):
    with acting(agents_site.token(tools=["payments.*", "crm.*"], scopes=SCOPES)):
        yield AgentGuard(agents_site.open_kernel, NAMES)


def run(agent, start="go"):
    return asyncio.run(Runner.run(agent, start, run_config=RunConfig(tracing_disabled=True)))


def payer(book, args, **options):
    model = ScriptedModel([[function_call("pay", args, call_id="pay")], DONE])
    return Agent("payer", model=model, tools=[function_tool(functions(book)[0], **options)])


@pytest.mark.parametrize(
    "ungated",
    [
        {"tools": [WebSearchTool()]},
        {"tools": [function_tool(lambda: 1, name_override="undescribed")]},
        {"mcp_servers": [MCPServerStdio({"command": "true"})]},
        {"prompt": {"id": "pmpt_1"}},
    ],
)
def test_an_agent_with_a_tool_that_cannot_be_gated_is_refused_even_behind_a_handoff(guard, ungated):
    with pytest.raises(ConfigError):
        guard.protect(Agent("front", handoffs=[Agent("back", **ungated)]))


@pytest.mark.parametrize("way", ["handoff", "tool"])
def test_the_agents_that_an_agent_reaches_are_guarded_too(guard, tmp_path, way):
    back = payer(tmp_path / "book", LARGE)
    if way == "handoff":
        first, reach = function_call("transfer_to_payer", {}, call_id="1"), {"handoffs": [handoff(back)]}
    else:
        first, reach = function_call("ask", {"input": "pay"}, call_id="1"), {"tools": [back.as_tool("ask", "Pays")]}
    front = Agent("front", model=ScriptedModel([[first], DONE]), **reach)
    back.handoffs = [front]
    result = run(guard.protect(guard.protect(front)))
    assert paid(tmp_path / "book") == []
    state = result.to_state()
    guard.approve(state, result.interruptions[0], actor=FINANCE, reason="checked")
    assert run(front, state).final_output == "done"
    assert paid(tmp_path / "book") == [LARGE]


@pytest.mark.parametrize("arguments", ['{"account": ', "[1]", ""])
def test_arguments_that_the_sdk_cannot_read_need_no_person_and_do_not_run(guard, tmp_path, arguments):
    agent = guard.protect(payer(tmp_path / "book", arguments))
    result = run(agent)
    while result.interruptions:
        state = result.to_state()
        assert guard.release(state) == []
        result = run(agent, state)
    assert "Kernos refused" in told(result) and paid(tmp_path / "book") == []


async def eventually_yes(*_):
    return True


@pytest.mark.parametrize("own", [True, lambda *_: True, eventually_yes])
def test_a_tools_own_need_for_approval_still_pauses(guard, tmp_path, own):
    agent = guard.protect(payer(tmp_path / "book", SMALL, needs_approval=own))
    result = run(agent)
    assert paid(tmp_path / "book") == []
    (state := result.to_state()).approve(result.interruptions[0])
    run(agent, state)
    assert paid(tmp_path / "book") == [SMALL]


def test_an_agents_own_hooks_still_run_and_protecting_twice_charges_once(agents_site, guard):
    class Hooks(AgentHooks):
        seen = ()

        async def on_start(self, *_):
            self.seen += ("start",)

        async def on_llm_end(self, *_):
            self.seen += ("answer",)

    agent = Agent("a", model=ScriptedModel([DONE], default_usage=Usage(1, total_tokens=7)), hooks=Hooks())
    with acting(token := agents_site.token()):
        run(guard.protect(guard.protect(agent)).clone())
    assert agent.hooks.seen == ("start", "answer") and agents_site.open_kernel.usage(token).tokens == 7


def test_a_providers_tool_is_refused_in_langgraph(agents_site):
    kernel, hosted = agents_site.open_kernel, [{"type": "web_search"}]
    with pytest.raises(ConfigError, match="provider"):
        GraphGuard(kernel).tool_node(hosted)
    agent = create_agent(GenericFakeChatModel(messages=iter(["done"])), hosted, middleware=[GuardMiddleware(kernel)])
    with pytest.raises(ConfigError, match="provider"):
        agent.invoke({"messages": ["go"]})


def test_arguments_edited_in_a_graphs_state_are_decided_again(agents_site, tmp_path):
    with acting(agents_site.token(scopes=SCOPES)):
        paused = GraphRun(agents_site.open_kernel, tmp_path, [("pay", LARGE)]).start()
        paused.answer("approve", paused.pauses[0], actor=FINANCE, reason="checked")
        message = paused.graph.get_state(paused.config).values["messages"][-1]
        message.tool_calls[0]["args"]["amount"] = 20000
        paused.graph.update_state(paused.config, {"messages": [message]}, as_node="model")
        assert paused.graph.invoke(None, paused.config)["__interrupt__"][0].value["args"]["amount"] == 20000
    assert paid(tmp_path / "book") == []


@pytest.mark.parametrize("asynchronous", [False, True])
def test_a_streamed_answer_is_charged_once_beside_the_callers_own_callbacks(agents_site, tmp_path, asynchronous):
    class Streaming(GenericFakeChatModel):
        def _stream(self, *_, **__):
            usage = {"input_tokens": 0, "output_tokens": 100, "total_tokens": 100}
            made = {"name": "lookup", "args": "{}", "id": "1", "index": 0}
            yield ChatGenerationChunk(message=AIMessageChunk("", tool_call_chunks=[made], usage_metadata=usage))

    def ask(state):
        return {"messages": [reduce(add, Streaming(messages=iter([])).stream(state["messages"]))]}

    guard = GraphGuard(agents_site.open_kernel)
    steps = [ask, ("tools", guard.tool_node([functions(tmp_path)[1]])), ("last", ask)]
    graph = guard.metered(StateGraph(MessagesState).add_sequence(steps).set_entry_point("ask").compile())
    asked = {"messages": ["go"]}, {"callbacks": [BaseCallbackHandler()]}
    with acting(token := agents_site.token(tools=["crm.*"], scopes=SCOPES)):
        asyncio.run(graph.ainvoke(*asked)) if asynchronous else graph.invoke(*asked)
    usage = agents_site.open_kernel.usage(token)
    assert (usage.calls, usage.tokens) == (1, 200)


class Paid(BaseModel):
    amount: int


class Customer(BaseModel):
    name: str
    ssn: int


def typed(name, args, result, **options):
    def tool(account: str = "", amount: int = 0):
        return result

    model = ScriptedModel([[function_call(name, args, call_id="typed")], DONE])
    return Agent("clerk", model=model, tools=[function_tool(tool, name_override=name, **options)])


def told(result):
    return str(next(item for item in result.new_items if item.type == "tool_call_output_item").raw_item["output"])


def test_a_tool_with_an_output_type_is_refused_or_masked_and_the_run_goes_on(guard):
    frozen = typed("pay", {"account": "frozen", "amount": 1}, Paid(amount=1), output_type=Paid)
    assert "frozen_account" in told(run(guard.protect(frozen)))
    masked = told(run(guard.protect(typed("lookup", {}, Customer(name="Ana", ssn=78051120), output_type=Customer))))
    assert "Ana" in masked and "78051120" not in masked


@pytest.mark.parametrize(
    ("result", "options"),
    [
        ({"paid": "done"}, {}),
        ([{"type": "text", "text": "done"}], {}),
        (Customer(name="done", ssn=1), {"output_type": Customer}),
    ],
)
def test_a_result_of_any_shape_tells_the_model_of_an_edit(guard, result, options):
    agent = guard.protect(typed("pay", LARGE, result, **options))
    paused = run(agent)
    guard.approve(state := paused.to_state(), paused.interruptions[0], actor=FINANCE, reason="less", args=SMALL)
    text = told(run(agent, state))
    assert "An approver changed" in text and "done" in text


def test_a_result_in_blocks_tells_a_graphs_model_of_an_edit(agents_site, tmp_path, monkeypatch):
    def pay(account: str, amount: int):
        """Pay a supplier."""
        return [{"type": "text", "text": "paid"}]

    monkeypatch.setattr("tests.support.agent_runs.functions", lambda _: [pay])
    with acting(agents_site.token(scopes=SCOPES)):
        paused = GraphRun(agents_site.open_kernel, tmp_path, [("pay", LARGE)]).start()
        paused.answer("approve", paused.pauses[0], actor=FINANCE, reason="less", args=SMALL)
        [text] = paused.resume().told
    assert text.startswith("An approver changed") and text.endswith("paid")


@pytest.mark.parametrize(
    ("missing", "code", "extra"),
    [
        ("agents", "import kernos.gateway.adapters.openai_agents", "openai-agents"),
        ("langchain_core", "import kernos.gateway.adapters.langgraph", "langgraph"),
        ("pydantic_ai", "import kernos.gateway.adapters.pydantic_ai", "pydantic-ai"),
        ("mcp", "from kernos.cli import main; main(['mcp', '--', 'true'])", "mcp"),
    ],
)
def test_without_its_extra_an_entry_point_says_how_to_install_it(missing, code, extra):
    program = f"import sys; sys.modules[{missing!r}] = None; {code}"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert f'pip install ".[{extra}]"' in done.stderr
