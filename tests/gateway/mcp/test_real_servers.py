"""The TypeScript client, through one proxy, to three real servers for which Kernos has no preset."""

import json
from contextlib import ExitStack

import pytest
import yaml

from tests.support.engines import eventually
from tests.support.mcp_client import http_proxy, scan_into, typescript
from tests.support.mcp_servers import reference_server
from tests.support.site import KERNOS

pytestmark = pytest.mark.slow

SECRET = {"EVERYTHING_API_KEY": "a-secret-of-the-server"}
DOCUMENTS = "demo://resource/static/document/"
SCOPES = [
    *(f"{server}:tool:*" for server in ("everything", "memory", "thinking")),
    f"everything:resource:{DOCUMENTS}features.md",
    "everything:resource:demo://resource/dynamic/text/*",
    "everything:prompt:args-prompt",
    "everything:prompt:completable-prompt",
]


@pytest.fixture(scope="module")
def site(new_site):
    """Set up as the manual says: import, scan, and a template."""
    site = new_site()
    commands = {name: reference_server(name) for name in ("everything", "memory")}
    commands["thinking"] = reference_server("sequential-thinking")
    theirs = {name: {"command": program, "args": args} for name, (program, *args) in commands.items()}
    theirs["everything"]["env"] = {"API_KEY": SECRET["EVERYTHING_API_KEY"]}
    theirs["memory"]["env"] = {"MEMORY_FILE_PATH": str(site.files / "memory.jsonl")}
    (site.files / "client.json").write_text(json.dumps({"mcpServers": theirs}))
    servers = yaml.safe_load(site.run("mcp", "import", site.files / "client.json").stdout)["servers"]
    servers["everything"]["may_ask"] = ["sampling", "elicitation", "roots"]
    site.configure(servers=servers)
    assert scan_into(site, env=SECRET)["preset"] is None
    site.claims = {"tools": ["everything.*", "memory.*", "thinking.*"], "scopes": SCOPES, "autonomy": "autonomous"}
    site.configure(remits={"desk": site.claims})
    with site.kernel() as site.operator:
        yield site


@pytest.fixture(scope="module", params=["stdio", "http"])
def client(request, site):
    with ExitStack() as stack:
        target = [KERNOS, "mcp", "-c", site.config, "--remit", "desk"]
        if request.param == "http":
            target = [stack.enter_context(http_proxy(site, env=SECRET))]
        client = stack.enter_context(typescript(*target, env=SECRET | {"TOKEN": site.token(**site.claims)}))
        client.tools = {tool["name"]: tool for tool in client.listTools()["tools"]}
        yield client


def last_receipt(site):
    receipt = json.loads(list(site.operator.events(kinds=["effect.completed"]))[-1].body)
    return receipt["tool"], receipt["status"]


def test_each_server_is_listed_and_called(site, client):
    assert len(client.tools) == sum("serves" not in spec["mcp"] for spec in site.settings["tools"].values())
    assert "5" in client.text("get-sum", a=2, b=3)
    client.text("create_entities", entities=[{"name": "Ana", "entityType": "person", "observations": []}])
    assert "Ana" in client.text("read_graph")
    thought = {"thought": "first", "thoughtNumber": "1", "totalThoughts": 1, "nextThoughtNeeded": False}
    assert json.loads(client.text("sequentialthinking", **thought))["thoughtNumber"] == 1


def test_a_server_cannot_show_its_credential(client):
    assert json.loads(client.text("get-env"))["API_KEY"] == "[masked]"


def test_resources_are_listed_by_the_remit_and_decided(site, client):
    assert [each["uri"] for each in client.listResources()["resources"]] == [f"{DOCUMENTS}features.md"]
    assert len(client.listResourceTemplates()["resourceTemplates"]) == 1
    assert client.readResource({"uri": "demo://resource/dynamic/text/7"})["contents"][0]["text"]
    assert last_receipt(site) == ("everything.resources", "succeeded")
    for ask in (client.readResource, client.subscribeResource):
        assert "scope_not_granted" in ask({"uri": f"{DOCUMENTS}architecture.md"})["error"]
    assert "scope_underivable" in client.readResource({"uri": "demo://resource/dynamic/text/%2e%2e/blob/7"})["error"]


def test_prompts_and_completions_are_listed_by_the_remit_and_decided(site, client):
    assert {each["name"] for each in client.listPrompts()["prompts"]} == {"args-prompt", "completable-prompt"}
    assert "Oslo" in str(client.getPrompt({"name": "args-prompt", "arguments": {"city": "Oslo"}})["messages"])
    assert "scope_not_granted" in client.getPrompt({"name": "simple-prompt"})["error"]
    asked = {
        "ref": {"type": "ref/prompt", "name": "completable-prompt"},
        "argument": {"name": "department", "value": "E"},
    }
    assert client.complete(asked)["completion"]["values"] == ["Engineering"]
    assert last_receipt(site) == ("everything.prompts", "succeeded")
    assert "scope_not_granted" in client.complete(asked | {"ref": {"type": "ref/prompt", "name": "x"}})["error"]


def test_progress_logs_and_updates_pass(client):
    client.withProgress({"name": "trigger-long-running-operation", "arguments": {"duration": 0.3, "steps": 3}})
    assert client.of("progress")[0] == {"progress": 1, "total": 3}
    client.setLoggingLevel("debug")
    client.subscribeResource({"uri": f"{DOCUMENTS}features.md"})
    client.text("toggle-subscriber-updates")
    assert eventually(lambda: client.of("notifications/resources/updated"))[0] == {"uri": f"{DOCUMENTS}features.md"}
    assert client.of("notifications/message")


def test_sampling_elicitation_and_roots_pass_for_a_server_that_may_ask(client):
    assert "sampled" in client.text("trigger-sampling-request", prompt="hello")
    assert "Ana" in client.text("trigger-elicitation-request")
    assert "file:///the/root" in client.text("get-roots-list")


def test_a_task_passes_with_its_question_and_gets_a_receipt_when_it_ends(site, client):
    steps = client.asTask({"name": "simulate-research-query", "arguments": {"topic": "python", "ambiguous": True}})
    assert (steps[0]["type"], steps[-1]["type"]) == ("taskCreated", "result"), steps[-1]
    assert "programming" in steps[-1]["result"]["content"][0]["text"]
    assert last_receipt(site) == ("everything.simulate-research-query", "succeeded")
