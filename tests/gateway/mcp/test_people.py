"""Many requesters on HTTP: their own processes, their own remits, and what they cancel or confirm."""

import json
import os
import time
from concurrent.futures import ThreadPoolExecutor

import jwt
import mcp_types as types
import pytest
from jwt.algorithms import RSAAlgorithm
from mcp import StdioServerParameters

import kernos
from kernos.network import direct_session
from kernos.store import remits
from tests.support.effects import WebServer
from tests.support.engines import eventually, signing_key
from tests.support.mcp_client import NOTHING, bearer, connected, fickle_site, http_proxy, raw_server, received
from tests.support.service import serving
from tests.support.site import KERNOS, MANAGER

CONFIRM = """package kernos.policies.confirm

require_approval contains {"reason": "sure", "approver": {"requester": true}} if input.call.tool == "odd.echo"
"""
HELLO = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "script", "version": "1"}}
ISSUER = "https://login.example"


def token(**claims):
    usual = {"iss": ISSUER, "aud": "kernos", "sub": "u-fay", "exp": time.time() + 600}
    return jwt.encode(usual | claims, signing_key("idp"), "RS256")


@pytest.fixture(scope="module")
def site(new_site):
    site = fickle_site(new_site)
    (site.folder / "policies/confirm.rego").write_text(CONFIRM)
    store = [{"name": "store", "inputSchema": {"type": "object"}}]
    limits = {"own": {}, "common": {"shared": True}, "few": {"max_requesters": 1}, "brief": {"idle": "0.2s"}}
    servers = {name: raw_server(site, name, store) | more for name, more in limits.items()}
    staff = {"tools": ["odd.*", "own.*"], "scopes": ["odd:*", "own:*"], "autonomy": "autonomous"}
    with WebServer() as provider:
        keys = {"keys": [RSAAlgorithm.to_jwk(signing_key("idp").public_key(), as_dict=True)]}
        provider.routes["/keys"] = 200, {}, json.dumps(keys).encode()
        site.configure(
            servers=servers | {"odd": {"command": [*map(str, site.server)]}},
            tools=site.settings["tools"] | {f"{name}.store": NOTHING for name in limits},
            remits={
                "trial": staff | {"roles": ["trial"], "spend": {"calls": 1}},
                "staff": staff | {"roles": ["staff"], "policy_set": ["confirm"]},
                "short": staff | {"ttl": "3s"},
            },
            mcp={"remits": ["trial", "staff"], "trusted_clients": ["desk"]},
            service={
                "jwt": {
                    "jwks_url": f"{provider.url}/keys",
                    "issuer": ISSUER,
                    "audience": "kernos",
                    "manager_claim": "org.boss",
                }
            },
        )
        with site.kernel() as site.operator, http_proxy(site, "--wait", "60") as site.url:
            yield site


class Script:
    """A client of protocol 2025-11-25, by hand."""

    def __init__(self, site, token):
        self.url, self.headers = (
            site.url,
            {"Authorization": f"Bearer {token}", "Accept": "application/json, text/event-stream"},
        )

    def post(self, method, params, id=1, **options):
        message = {"jsonrpc": "2.0", "method": method, "params": params} | ({"id": id} if id else {})
        return direct_session().post(self.url, json=message, headers=self.headers, timeout=120, **options)

    def greet(self):
        self.headers["Mcp-Session-Id"] = self.post("initialize", HELLO).headers["Mcp-Session-Id"]
        return self

    def call(self, name, **args):
        return self.post("tools/call", {"name": name, "arguments": args}).json()["result"]["content"][0]["text"]


def holder(site, person, **claims):
    return Script(
        site,
        site.token(**{"tools": ["*"], "scopes": ["*"], "requested_by": {"id": person, "manager": "u-tom"}} | claims),
    )


def test_each_requester_has_a_process_of_their_own_unless_the_server_is_shared(site):
    for server, seen in {"own": [], "common": ["of Ana"]}.items():
        holder(site, "ana").call(f"{server}_store", value="of Ana")
        assert json.loads(holder(site, "bob").call(f"{server}_store"))["stored"] == seen
        assert json.loads(holder(site, "ana").call(f"{server}_store"))["stored"] == ["of Ana"]


def test_remits_that_name_nobody_share_no_process(site):
    assert len({holder(site, None).call("own_store") for _ in "12"}) == 2


def test_past_the_cap_a_requester_is_refused_and_a_refused_remit_takes_no_place(site):
    assert "tool_not_in_remit" in holder(site, "eve", tools=[]).call("few_store")
    assert "stored" in holder(site, "ana").call("few_store")
    assert "which is its limit" in holder(site, "bob").call("few_store")


def test_an_idle_process_is_ended_and_the_next_call_starts_another(site):
    pid = json.loads(holder(site, "ana").call("brief_store"))["pid"]
    with pytest.raises(ProcessLookupError):
        eventually(lambda: os.kill(pid, 0))
    assert "stored" in holder(site, "ana").call("brief_store")


@pytest.mark.parametrize("way", ["session", "no session", "hang up"])
def test_a_held_write_sends_progress_and_once_cancelled_does_not_run(site, way):
    client, args = holder(site, "ana", autonomy="supervised", run=way), {"account": way, "amount": 5}
    client = client.greet() if way == "session" else client
    with client.post(
        "tools/call", {"name": "pay", "arguments": args, "_meta": {"progressToken": 7}}, stream=True
    ) as held:
        lines = held.iter_lines()
        progress = json.loads(next(line for line in lines if line.startswith(b"data:"))[5:])["params"]
        [request] = site.operator.approvals(run=way)
        assert progress["progressToken"] == 7 and request.id in progress["message"]
        if way != "hang up":
            assert client.post("notifications/cancelled", {"requestId": 1}, id=None).status_code == 202
            assert not any(b'"result"' in line for line in lines)
    client.call("surroundings")
    site.operator.approve(request.id, actor=MANAGER, reason="too late")
    time.sleep(0.3)  # Three looks at the approval, if anything still waited for it.
    assert site.operator.approval(request.id).state == "approved" and args not in received(site, "pay")


def test_a_cancelled_call_gets_its_receipt_and_only_its_own_session_can_cancel_it(site):
    client, other = holder(site, "ana", run="cancelled").greet(), holder(site, "bob")
    other.headers["Mcp-Session-Id"] = client.headers["Mcp-Session-Id"]
    with ThreadPoolExecutor() as pool:
        call = pool.submit(client.post, "tools/call", {"name": "hang"})
        eventually(lambda: received(site, "hang"))
        other.post("notifications/cancelled", {"requestId": 1}, id=None)
        assert client.post("ping", {}, id=2).ok and not call.done()
        client.post("notifications/cancelled", {"requestId": 1}, id=None)
    [ended] = eventually(lambda: list(site.operator.events(run="cancelled", kinds=["effect.completed"])))
    assert (ended.reason, json.loads(ended.body)["error"]) == ("failed", "the call was cancelled")


def test_a_task_is_its_remits_alone_and_can_be_cancelled(site):
    client, other = holder(site, "ana", run="task").greet(), holder(site, "ana").greet()
    before = len(received(site, "hang"))
    task = {"taskId": client.post("tools/call", {"name": "hang", "task": {}}).json()["result"]["task"]["taskId"]}
    eventually(lambda: len(received(site, "hang")) > before)
    assert other.post("tasks/list", {}).json()["result"] == {"tasks": []}
    assert all("error" in other.post(f"tasks/{verb}", task).json() for verb in ("get", "result", "cancel"))
    assert client.post("tasks/get", task).json()["result"]["status"] == "working"
    assert client.post("tasks/cancel", task).json()["result"]["status"] == "cancelled"
    assert eventually(lambda: list(site.operator.events(run="task", kinds=["effect.completed"])))


def test_an_ended_session_is_gone(site):
    client = holder(site, "ana").greet()
    assert direct_session().delete(site.url, headers=client.headers).status_code == 204
    assert client.post("ping", {}).status_code == 404


def test_a_client_without_a_credential_is_shown_the_way_to_the_provider(site):
    challenge = Script(site, "").post("ping", {})
    assert challenge.status_code == 401
    about = direct_session().get(challenge.headers["WWW-Authenticate"].split('"')[1]).json()
    assert (about["resource"], about["authorization_servers"]) == (site.url, [ISSUER])


@pytest.mark.parametrize(
    ("claims", "status"),
    [
        ({"roles": ["staff"]}, 200),
        ({"roles": ["guest"]}, 403),
        ({"roles": ["staff"], "aud": "other"}, 401),
        ({"exp": 1}, 401),
    ],
)
def test_a_jwt_needs_a_role_of_a_template(site, claims, status):
    assert Script(site, token(**claims)).post("tools/list", {}).status_code == status


def test_a_new_jwt_does_not_bring_a_new_budget(site):
    first, second = (Script(site, token(sub="u-kim", roles=["trial"], jti=jti)).call("own_store") for jti in "12")
    assert "stored" in first and "budget_exceeded" in second


def test_nor_does_another_gateway(site):
    person = token(sub="u-lee", roles=["trial"])
    assert "stored" in Script(site, person).call("own_store")
    with http_proxy(site, "--connector", "own") as url:
        (second := Script(site, person)).url = url
        assert "budget_exceeded" in second.call("own_store")


def test_a_persons_remit_names_their_manager(site):
    person = token(sub="u-max", roles=["trial"], org={"boss": "u-tom"})
    Script(site, person).call("own_store")
    rid = json.loads(list(site.operator.events(kinds=["remit.issued"]))[-1].body)["rid"]
    assert remits.by_rid(site.operator.database.read, rid).requested_by.manager == "u-tom"
    with serving(site.operator) as url, kernos.connect(url, credential=person) as client:
        assert client.verify(client.obtain("trial")).document["requested_by"]["manager"] == "u-tom"


def elicited(action, confirm=None):
    async def answer(context, params):
        asked.append(params.message)
        return types.ElicitResult(action=action, content={"confirm": confirm} if action == "accept" else None)

    asked = answer.asked = []
    return answer


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_the_requester_confirms_or_declines_in_a_trusted_client(site, mode):
    person, desk = token(roles=["staff"]), {"client_info": types.Implementation(name="desk", version="1"), "mode": mode}
    with bearer(site.url, person, elicitation_callback=(yes := elicited("accept", True)), **desk) as client:
        assert client.ok("echo", text=f"yes {mode}") and f"yes {mode}" in yes.asked[0]
    assert json.loads(list(site.operator.events(kinds=["approval.given"]))[-1].body)["reply"]["via"] == "mcp:desk"
    with bearer(site.url, person, elicitation_callback=elicited("decline"), **desk) as client:
        assert "declined in the client" in client.refused("echo", text=f"no {mode}")


@pytest.mark.parametrize(
    ("name", "is_person", "confirm"), [("other", True, True), ("desk", False, True), ("desk", True, False)]
)
def test_another_client_a_bare_remit_or_an_unticked_box_confirms_nothing(site, name, is_person, confirm):
    remit = site.token(tools=["odd.*"], scopes=["odd:*"], policy_set=["confirm"])
    answer, progress, args = elicited("accept", confirm), [], {"text": f"{name} {is_person}"}

    async def note(*said):
        progress.append(said)

    about = types.Implementation(name=name, version="1")
    with bearer(
        site.url, token(roles=["staff"]) if is_person else remit, elicitation_callback=answer, client_info=about
    ) as client:
        call = client.start("echo", args, progress_callback=note)
        eventually(lambda: progress)
        call.cancel()
    assert bool(answer.asked) != confirm and args not in received(site, "echo")


@pytest.mark.slow
def test_a_desktop_client_keeps_its_tools_past_the_time_of_one_token(site):
    arguments = ["mcp", "-c", str(site.config), "--remit", "short", "--connector", "own"]
    with connected(StdioServerParameters(command=str(KERNOS), args=arguments, env=dict(os.environ))) as client:
        client.ok("store")
        time.sleep(3.1)
        assert "store" in client.tools() and client.ok("store")
