"""Several servers behind one proxy, which say and take what real ones do."""

import asyncio
import json
import os
import sys
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import quote, urlsplit

import mcp_types as types
import pytest
from mcp import MCPError
from mcp.shared.subscriptions import ToolsListChanged

from kernos import ConfigError
from kernos.config import load
from kernos.config.mcp import ServerSettings
from kernos.gateway.mcp.callers import Caller
from kernos.gateway.mcp.credentials import configured
from kernos.gateway.mcp.exchange import Client
from kernos.gateway.mcp.secrets import masker
from kernos.gateway.mcp.servers import Servers
from tests.support.mcp_client import NOTHING, listening, raw_server, through_proxy
from tests.support.mcp_servers import node_script

WORD, NUMBER = {"type": "string"}, {"type": "number"}
SECRET = 'a/b&c+d"é\\0123456789'
MODERN = [sys.executable, str(Path(__file__).parents[2] / "support/modern_server.py")]
RULE = """package kernos.policies.careful

deny contains {"reason": "forced", "detail": "not by force"} if {
	input.call.tool == "one.guarded"
	object.get(input.call.args, "force", false) == true
}
"""
DIALECTS = {
    "tuple": {"properties": {"a": {"type": "array", "items": [WORD, NUMBER]}}},
    "required": {"properties": {"a": {"type": "array", "required": True}}, "required": True},
    "pattern": {"properties": {"a": {"type": "array", "items": {"pattern": r"^[\w-.]+$"}}}},
    "broken": {"properties": {"a": {}, "b": {"$ref": "#/nowhere"}}, "definitions": {"c": {"$ref": "http://x.example"}}},
    "referred": {"$ref": "#/definitions/all", "definitions": {"all": {"properties": {"a": True}}}},
    "null": {"properties": None},
    "extra": {"properties": {"b": WORD}, "additionalProperties": True},
}
GUARDED = {
    "account": WORD,
    "force": {"type": "boolean"},
    "size": NUMBER,
    "count": NUMBER,
    "note": WORD | {"nullable": True},
}


def tool(name, **schema):
    return {"name": name, "inputSchema": {"type": "object", **schema}}


@pytest.fixture(scope="module")
def site(new_site):
    site = new_site(rego={"careful.rego": RULE})
    first = [tool(name, **schema) for name, schema in DIALECTS.items()] + [{"name": "bare"}, {"name": "unused"}, 7]
    second = [tool("guarded", properties=GUARDED, additionalProperties=True), *map(tool, ("verbatim", "store", "stop"))]
    pages = {"first": {"tools": first, "nextCursor": ""}, "": {"tools": second}}
    files = [f"file://{site.files}/{name}" for name in ("a.txt", ".env")]
    servers = {
        "one": raw_server(site, "one", pages=pages, version="2024-11-05", resources=["memo://a", *files]),
        "two": raw_server(site, "two", [tool("store")], resources=["memo://b"], text='{"ssn": "078", "name": "Ana"}'),
        "modern": {"command": MODERN},
        "absent": {"command": ["no-such-program"]},
    }
    servers["modern"]["may_ask"] = ["elicitation"]
    tools = {f"one.{name}": NOTHING for name in (*DIALECTS, "bare", "store", "stop")}
    tools |= dict.fromkeys(("two.store", "absent.any", "modern.greet"), NOTHING)
    tools["one.verbatim"] = NOTHING | {"writes": True, "system_of_record": False}
    tools["one.guarded"] = NOTHING | {"scopes": [{"from": "template", "template": "one:account:{account}"}]}
    for name, more in {"one": {}, "two": {"redact": {"pii": ["ssn"]}}}.items():
        for kind, scope in {"resources": ("uri", "resource:{uri}"), "prompts": ("template", "prompt:{name}")}.items():
            scopes = [{"from": scope[0], "template": f"{name}:{scope[1]}"}]
            tools[f"{name}.{kind}"] = {"writes": False, "scopes": scopes, "mcp": {"serves": kind}} | more
    site.configure(servers=servers, tools=tools)
    with site.kernel() as site.operator:
        yield site


async def answer(context, params):
    return types.ElicitResult(action="accept", content={"name": "Ana"})


@pytest.fixture(scope="module")
def client(site):
    scopes = ["one:tool:*", "one:account:*", "one:resource:*", "one:prompt:open", "two:*", "modern:*", "absent:*"]
    token = site.token(
        tools=["*"],
        scopes=[*scopes, f"fs:path:{site.files}/*"],
        policy_set=["careful"],
        limits=[{"tools": ["one.guarded"], "args": {"size": {"none_of": [13], "optional": True}}}],
    )
    with through_proxy(site, token, [], elicitation_callback=answer) as client:
        yield client


def test_every_page_of_every_server_that_starts_is_listed_and_a_shared_name_is_qualified(client):
    assert client.tools().keys() == {
        *DIALECTS,
        "bare",
        "guarded",
        "verbatim",
        "stop",
        "one_store",
        "two_store",
        "greet",
    }
    assert "did not start" in client.refused("absent.any")
    assert "no tool is listed as 'store'" in client.refused("store")
    assert "tool_unknown" in client.refused("one.resources", uri="memo://a")


@pytest.mark.parametrize("name", [*DIALECTS, "bare"])
def test_a_tool_is_callable_in_any_dialect(client, name):
    assert json.loads(client.ok(name, a=["x", 1])) == {"a": ["x", 1]}


@pytest.mark.parametrize("args", [{"count": "41"}, {"note": None}, {"count": None}, {"more": [1]}, {"force": False}])
def test_an_argument_that_nothing_depends_on_is_the_servers_business(client, args):
    assert json.loads(client.ok("guarded", account="a", **args)) == {"account": "a", **args}


@pytest.mark.parametrize(
    "args", [{"account": 7}, {"size": "13"}, {"force": "true"}, {"force": 1}, {"Force": True}, {"ACCOUNT": "b"}]
)
def test_an_argument_that_a_scope_limit_or_rule_depends_on_must_fit(client, args):
    assert "args_invalid" in client.refused("guarded", **{"account": "a", **args})


@pytest.mark.parametrize(
    ("sent", "got"),
    [
        (r'"cut \ud83d"', "cut \ufffd"),
        (r'"\udc00\ud83d\ude00"', "\ufffd😀"),
        ("NaN", None),
        ("-Infinity", None),
        ("1e999", None),
    ],
)
def test_a_finished_write_is_recorded_as_such_whatever_its_result_holds(site, client, sent, got):
    result = client.call("verbatim", result=f'{{"content": [], "structuredContent": {{"a": {sent}}}}}')
    assert result.structured_content == {"a": got}
    assert list(site.operator.events(kinds=["effect.completed"]))[-1].reason == "succeeded"


def test_a_server_that_dies_is_restarted_and_the_others_serve_on(client):
    before = [json.loads(client.ok(f"{name}_store"))["pid"] for name in ("one", "two")]
    assert "has stopped" in client.refused("stop")
    one, two = (json.loads(client.ok(f"{name}_store"))["pid"] for name in ("one", "two"))
    assert one != before[0] and two == before[1]


def test_the_newest_protocol_passes_a_question_in_both_directions(client):
    assert json.loads(client.ok("greet")) == {"name": "Ana"}


@pytest.mark.slow
def test_a_client_of_an_older_protocol_is_asked_by_a_server_of_the_newest_over_http(new_site):
    with listening(*MODERN, "http") as url:
        site = new_site(servers={"new": {"url": url, "may_ask": ["elicitation"]}}, tools={"new.greet": NOTHING})
        token = site.token(tools=["new.*"], scopes=["new:*"])
        with through_proxy(site, token, [], mode="legacy", elicitation_callback=answer) as client:
            assert json.loads(client.ok("greet")) == {"name": "Ana"}


def test_a_resource_goes_to_the_server_that_lists_it_and_is_redacted(client):
    assert client.do("read_resource", "memo://a").contents[0].text == "read"
    assert json.loads(client.do("read_resource", "memo://b").contents[0].text) == {"ssn": "[redacted]", "name": "Ana"}


def test_a_file_resource_is_a_path_and_so_may_be_protected(site, client):
    assert client.do("read_resource", f"file://{site.files}/a.txt").contents[0].text == "read"
    for path, reason in {f"{site.files}/%2Eenv": "protected_target", "/etc/hosts": "scope_not_granted"}.items():
        with pytest.raises(MCPError, match=reason):
            client.do("read_resource", f"file://{path}")


def test_prompts_of_several_servers_are_qualified_and_redacted(client):
    assert {each.name for each in client.do("list_prompts").prompts} == {"one_open", "two_open", "two_closed"}
    assert "078" not in (text := client.do("get_prompt", "two_open").messages[0].content.text) and "Ana" in text


@pytest.mark.slow
def test_a_server_over_http_gets_its_credential_and_is_found_again_after_a_restart(new_site):
    site, wanted = new_site(), {"WANTED": "Bearer a-secret-of-the-server"}
    tools = {"web.test_simple_text": NOTHING | {"writes": True, "system_of_record": False}}
    token, server = site.token(tools=["web.*"], scopes=["web:*"]), [*node_script("suite_server"), "http"]
    with ExitStack() as first:
        url = first.enter_context(listening(*server, env=wanted))
        site.configure(servers={"web": {"url": url, "headers": {"Authorization": "${WANTED}"}}}, tools=tools)
        assert "HTTP 401" in site.run("mcp", "scan", env={**os.environ, "WANTED": "wrong"}).stderr
        with through_proxy(site, token, [], env=wanted, mode="legacy") as client:
            assert client.ok("test_simple_text") == "plain"
            first.close()
            with listening(*server, urlsplit(url).port, env=wanted):
                assert client.ok("test_simple_text") == "plain"
    assert "a-secret" not in (site.folder / "proxy.log").read_text()


@pytest.mark.parametrize(
    ("server", "message"),
    [
        ({"command": ["true"], "env": {"KEY": "${NOT_SET}"}}, "servers.a.env.KEY: the environment variable NOT_SET"),
        ({"command": ["true", "${NOT_SET}"]}, "servers.a.command.1: the environment variable NOT_SET"),
        ({"url": "${NOT_SET}"}, "servers.a.url: the environment variable NOT_SET"),
        ({"url": "${PLAIN}"}, "servers.a.url: plain http is for this machine only"),
    ],
)
def test_only_the_proxy_needs_a_servers_variables(new_site, monkeypatch, server, message):
    monkeypatch.setenv("PLAIN", "http://crm.example/mcp")
    config = load(new_site(servers={"a": server}).config)
    with pytest.raises(ConfigError, match=message):
        configured("a", config.servers["a"], config.file, 1, None)


@pytest.mark.parametrize(
    "server",
    [
        {"command": ["db"], "env": {"PW": SECRET}},
        {"command": ["db"], "env": {"MODE": "${CRM_TOKEN}"}},
        {"command": ["db"], "env": {"DATABASE": f"postgresql://me:{quote(SECRET, safe='')}@db/shop"}},
        {"command": ["db", "--api-key", SECRET]},
        {"command": ["db", "--login=${CRM_TOKEN}"]},
        {"url": "https://crm.example/${CRM_TOKEN}/mcp"},
        {"url": "https://crm.example/mcp", "headers": {"More": '{"Authorization": "Bearer correct-horse-battery"}'}},
        {"url": "https://crm.example/mcp", "headers": {"Authorization": "Bearer correct-horse-battery"}},
    ],
)
def test_a_secret_is_masked_wherever_it_is_given_and_however_it_is_escaped(monkeypatch, server):
    secret = "correct-horse-battery" if "url" in server else SECRET
    monkeypatch.setenv("CRM_TOKEN", secret)
    mask = masker(configured("a", ServerSettings(**server), Path("kernos.yaml"), 1, None).secrets)
    for write in (json.dumps, lambda it: json.dumps(it).replace("/", r"\/").replace("&", r"\u0026")):
        said = json.loads(mask(write([f"/srv/{secret}.", write({"a": secret}), quote(secret, safe="")]).encode()))
        assert said == ["/srv/[masked].", '{"a": "[masked]"}', "[masked]"]


def test_a_server_starts_beside_the_configuration_and_one_that_is_slow_is_waited_for_once(site, tmp_path, monkeypatch):
    wait = ["sh", "-c", 'until [ -e go ]; do sleep 0.05; done; exec "$@"', "sh"]
    settings = ServerSettings(command=wait + raw_server(site, "slow", [tool("slow")])["command"])
    servers, looks = Servers([configured("slow", settings, tmp_path / "kernos.yaml", 30, None)], False), []

    async def look(instance):
        looks.append(instance)
        return await (await instance.link()).listed("tools/list")

    async def list_thrice():
        heard = asyncio.Queue()
        servers.listeners.add(client := Client(Caller(str), {}, heard.put_nowait))
        client.running = asyncio.current_task()
        async with servers.kept(), asyncio.timeout(30):
            with monkeypatch.context() as patch:
                patch.setattr("kernos.gateway.mcp.servers._TO_LIST", 0.1)
                assert [await servers.each(["slow"], client, look) for _ in range(2)] == [[], []] and len(looks) == 1
            (tmp_path / "go").touch()
            assert (await heard.get())["method"] == "notifications/tools/list_changed"
            assert await servers.each(["slow"], client, look) == [tool("slow")]

    asyncio.run(list_thrice())


@pytest.mark.parametrize(
    ("server", "message"),
    [
        ({}, "either `command` or `url`"),
        ({"command": "npx some-server"}, "as a list"),
        ({"url": "http://crm.example/mcp"}, "use https"),
        ({"command": ["a"], "headers": {"A": "b"}}, "`headers` with `url`"),
        ({"command": ["a"], "shared": True, "may_ask": ["roots"]}, "drop `shared`"),
    ],
)
def test_a_wrong_entry_names_its_cause(new_site, server, message):
    with pytest.raises(ConfigError, match=message):
        load(new_site(servers={"a": server}).config)


def test_scan_needs_only_the_servers_and_names_them_after_a_typo(site, tmp_path):
    (config := tmp_path / "agent.yaml").write_text(json.dumps({"servers": {"two": site.settings["servers"]["two"]}}))
    assert "two.store:" in site.run("mcp", "scan", "--config", config).stdout
    assert "which has two" in site.run("mcp", "scan", "--config", config, "--connector", "Two").stderr


@pytest.mark.slow
def test_a_server_on_the_command_line_has_the_resources_of_its_own_connector(site):
    command, token = site.settings["servers"]["one"]["command"], site.token(tools=["*"], scopes=["*"])
    config = site.folder / "single.yaml"
    tools = {id: spec for id, spec in site.settings["tools"].items() if id != "two.store"}
    config.write_text(json.dumps({**site.settings, "servers": {}, "tools": tools}))
    with through_proxy(site, token, command, "--config", config) as client:
        client.do("read_resource", "memo://a")
    assert json.loads(list(site.operator.events(kinds=["effect.completed"]))[-1].body)["tool"] == "one.resources"


def test_a_client_of_the_newest_protocol_hears_of_changes_and_watches_only_what_it_may(client):
    async def listen():
        async with client.client.listen(
            tools_list_changed=True, resource_subscriptions=["file:///etc/hosts"]
        ) as changes:
            await client.client.call_tool("stop", {})
            return changes.honored, await anext(changes)

    honoured, change = client.portal.call(listen)
    assert isinstance(change, ToolsListChanged) and not honoured.resource_subscriptions
