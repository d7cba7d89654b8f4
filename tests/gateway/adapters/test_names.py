"""A tool never passes under the id of another that has the same short name."""

import asyncio

import pytest
from agents import Agent, RunConfig, Runner, ToolSearchTool, function_tool, tool_namespace
from agents.mcp import MCPServerStdio, MCPUtil
from agents.testing import ScriptedModel, assistant_message, function_call
from mcp.types import Tool

from kernos import ConfigError, acting
from kernos.gateway.adapters.openai_agents import AgentGuard


@pytest.fixture(autouse=True)
def only_drafts(agents_site):
    with acting(agents_site.token(tools=["drafts.*"], scopes=["drafts:*", "customers:*"])):
        yield


@pytest.fixture(params=["open_kernel", "client"])
def api(request, agents_site):
    return getattr(agents_site, request.param)


def tool(name, namespace=None):
    made = function_tool(lambda: "ran", name_override=name)
    return within(namespace, made) if namespace else made


def within(namespace, made):
    return tool_namespace(name=namespace, description="Some tools", tools=[made])[0]


def calling(tools, *calls):
    turn = [function_call(name, {}, call_id=f"{space}{name}", namespace=space) for space, name in calls]
    return Agent("clerk", model=ScriptedModel([turn, [assistant_message("done")]]), tools=tools)


def told(agent):
    result = asyncio.run(Runner.run(agent, "go", run_config=RunConfig(tracing_disabled=True)))
    return [item.output for item in result.new_items if item.type == "tool_call_output_item"]


def test_a_tool_in_a_namespace_is_decided_by_its_qualified_name(api):
    agent = calling([tool("erase", "drafts"), tool("erase", "customers")], ("drafts", "erase"), ("customers", "erase"))
    agent.tools.append(ToolSearchTool())
    drafts, customers = told(AgentGuard(api, {"erase": "drafts.erase"}).protect(agent))
    assert drafts == "ran" and "tool_not_in_remit" in customers


@pytest.mark.parametrize(("namespace", "name"), [("customers", "delete"), (None, "erase")])
def test_an_undescribed_or_ambiguous_name_is_not_taken_for_the_granted_tool(agents_site, namespace, name):
    agent = calling([tool(name, namespace)], (namespace, name))
    with pytest.raises(ConfigError, match=name):
        AgentGuard(agents_site.open_kernel).protect(agent)
    assert "Kernos refused" in told(AgentGuard(agents_site.client).protect(agent))[0]


def test_a_namespace_that_is_given_after_guarding_counts(agents_site):
    guard = AgentGuard(agents_site.open_kernel)
    agent = calling([within("customers", guard.tool(tool("delete")))], ("customers", "delete"))
    with pytest.raises(ConfigError, match=r"customers\.delete"):
        guard.protect(agent)
    with pytest.raises(Exception, match=r"customers\.delete was guarded as delete"):
        told(agent)


def test_a_tool_of_an_mcp_server_is_known_by_the_servers_name(agents_site):
    def converted(server):
        listed = Tool(name="delete", input_schema={"type": "object"})
        return MCPUtil.to_function_tool(listed, MCPServerStdio({"command": "true"}, name=server), False)

    guard = AgentGuard(agents_site.open_kernel)
    guard.tool(converted("drafts"))
    with pytest.raises(ConfigError, match=r"customers\.delete"):
        guard.tool(converted("customers"))


def test_different_functions_of_one_name_are_known_by_their_agents(agents_site):
    guard = AgentGuard(agents_site.open_kernel)
    helper = Agent("customers", tools=[tool("delete")])
    guard.protect(Agent("front", tools=[tool("delete")], handoffs=[Agent("back", tools=[tool("delete")])]))
    own = function_tool(lambda: "another", name_override="delete")
    with pytest.raises(ConfigError, match=r"customers\.delete"):
        guard.protect(Agent("drafts", tools=[own, helper.as_tool("ask", "Asks")]))
