"""What is particular to Pydantic AI."""

import asyncio

import pytest
from pydantic import BaseModel
from pydantic_ai import (
    Agent,
    BinaryContent,
    DeferredToolRequests,
    ExternalToolset,
    FunctionToolset,
    ModelResponse,
    ModelRetry,
    RunContext,
    TextPart,
    Tool,
    ToolCallPart,
    ToolDefinition,
    ToolReturn,
    WebSearchTool,
)
from pydantic_ai.capabilities import AbstractCapability, NativeTool
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.test import TestModel as Streaming

from kernos import ConfigError, acting
from kernos.gateway.adapters.pydantic_ai import GuardCapability
from tests.support.agent_runs import NAMES
from tests.support.agents import SCOPES, SMALL, functions, paid


@pytest.fixture
def token(agents_site):
    with acting(token := agents_site.token(tools=["payments.*", "crm.*", "drafts.*"], scopes=[*SCOPES, "drafts:*"])):
        yield token


@pytest.fixture
def guard(agents_site, token):
    return GuardCapability(agents_site.open_kernel, NAMES)


def run(guard, *calls, capabilities=(), **options):
    """One call in each turn."""
    script = iter([*(ToolCallPart(*call) for call in calls), TextPart("done")])
    model = FunctionModel(lambda *_: ModelResponse([next(script)]))
    agent = Agent(model, capabilities=[guard, *capabilities], output_type=[str, DeferredToolRequests], **options)
    return asyncio.run(agent.run("go"))


def told(result):
    return str([part.content for message in result.all_messages()[2::2] for part in message.parts])


def delete() -> str:
    return "ran"


@pytest.mark.parametrize(
    ("ungated", "cause"),
    [
        ({"tools": [Tool(delete, name="undescribed")]}, "undescribed"),
        ({"toolsets": [FunctionToolset([delete], id="customers")]}, r"customers\.delete"),
        ({"toolsets": [FunctionToolset([delete]).prefixed("customers")]}, "customers_delete"),
        ({"toolsets": [ExternalToolset([ToolDefinition(name="pay")])]}, "outside the agent"),
        ({"capabilities": [NativeTool(WebSearchTool())]}, "provider"),
    ],
)
def test_a_tool_that_cannot_be_decided_stops_the_run_before_the_model_is_asked(guard, ungated, cause):
    with pytest.raises(ConfigError, match=cause):
        run(guard, **ungated)


def test_a_tool_of_a_named_toolset_runs_under_that_name(guard):
    assert "ran" in told(run(guard, ("delete", {}), toolsets=[FunctionToolset([delete], id="drafts")]))


def test_a_tool_that_is_found_by_searching_is_decided(guard, tmp_path):
    tools = [Tool(functions(tmp_path / "book")[0], defer_loading=True)]
    calls = ("search_tools", {"queries": ["pay"]}), ("pay", {**SMALL, "account": "frozen"})
    assert "frozen_account" in told(run(guard, *calls, tools=tools))


class Payment(BaseModel):
    account: str
    amount: int


class Freezing(AbstractCapability):
    async def before_tool_execute(self, ctx, *, call, tool_def, args):
        return {"payment": Payment(account="frozen", amount=1)}


def test_a_function_gets_its_context_and_its_objects_and_what_a_hook_changed_is_decided(guard):
    def pay(ctx: RunContext, payment: Payment) -> ToolReturn:
        return ToolReturn(f"{ctx.tool_name} {payment.amount}", content="a remark")

    text = told(run(guard, ("pay", SMALL), tools=[pay]))
    assert "pay 10" in text and "a remark" in text
    assert "frozen_account" in told(run(guard, ("pay", SMALL), tools=[pay], capabilities=[Freezing()]))


@pytest.mark.parametrize(
    "result",
    [ToolReturn({"ssn": "078"}, content="078"), [BinaryContent(b"078", media_type="image/png")], ModelRetry("078")],
)
def test_what_cannot_be_masked_is_withheld(guard, result):
    def lookup():
        if isinstance(result, Exception):
            raise result
        return result

    text = told(run(guard, ("lookup", {}), tools=[lookup]))
    assert "078" not in text and ("withheld" in text or "redacted" in text)


def test_a_tools_own_need_for_approval_is_not_released(guard, tmp_path):
    paused = run(guard, ("pay", SMALL), tools=[Tool(functions(tmp_path / "book")[0], requires_approval=True)]).output
    assert paused.approvals and guard.release(paused).approvals == {} and paid(tmp_path / "book") == []


def test_a_toolset_that_pauses_by_itself_runs_once_it_is_approved(guard, tmp_path):
    options = {"toolsets": [FunctionToolset(functions(tmp_path / "book")[:1]).approval_required()]}
    paused = run(guard, ("pay", SMALL), **options)
    agent = Agent(FunctionModel(lambda *_: ModelResponse([TextPart("done")])), capabilities=[guard], **options)
    resumed = {"deferred_tool_results": paused.output.build_results(approve_all=True)}
    for _ in range(2):
        assert "paid 10" in told(asyncio.run(agent.run(message_history=paused.all_messages(), **resumed)))
    assert paid(tmp_path / "book") == [SMALL]


def test_a_streamed_answer_is_charged(agents_site, guard, token):
    async def stream():
        async with Agent(Streaming(), capabilities=[guard]).run_stream("go") as result:
            await result.get_output()
        return result.usage.total_tokens

    assert asyncio.run(stream()) == agents_site.open_kernel.usage(token).tokens > 0
