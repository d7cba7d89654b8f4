"""Remits that have a holder, and a gateway that has only a service's URL."""

import json
import os
import socket
import time
from contextlib import ExitStack, contextmanager
from copy import copy
from urllib.parse import urlsplit

import pytest
import yaml
from mcp import MCPError

import kernos
from kernos.gateway.http.wire import MAX_HELD
from kernos.network import direct_session
from kernos.remit.keys import PrivateKey
from kernos.request import LARGE, MAX_REQUEST
from kernos.store import users
from tests.support.engines import eventually
from tests.support.mcp_client import bearer, fickle_site, http_proxy, listening, raw_server, received, through_proxy
from tests.support.service import refusal, serving
from tests.support.site import KERNOS, MANAGER

PROOF = "kernos/proof"


@pytest.fixture(scope="module")
def site(new_site):
    site = fickle_site(new_site)
    site.key_file = site.files.parent / "agent.key"
    PrivateKey.generate().write(site.files.parent / "agent")
    site.holder = kernos.Holder.read(site.key_file)
    resources = {"scopes": [{"from": "uri", "template": "odd:resource:{uri}"}], "mcp": {"serves": "resources"}}
    site.configure(
        servers={"odd": {"command": [*map(str, site.server)], "max_requesters": 2}},
        tools=site.settings["tools"] | {"odd.resources": resources | {"writes": False}},
        remits={"desk": (day := site.claims | {"roles": ["*"], "ttl": "2s"}) | {"lifetime": "1h"}, "day": day},
    )
    with site.kernel() as site.operator:
        yield site


@pytest.fixture(scope="module")
def remote(site):
    site = copy(site)
    with serving(site.operator) as site.service:
        yield site


@pytest.fixture(scope="module")
def url(site):
    """It has the holder's key, which it must never use."""
    with http_proxy(site, "--wait", "60", env={"KERNOS_KEY": str(site.key_file)}) as url:
        yield url


def bound(site, **claims):
    return site.token(**site.claims | claims, holder=site.holder.public_key)


@pytest.fixture(scope="module", params=["stdio", "http"])
def client(request, site):
    token = bound(site, run=request.param)
    on_stdio = request.param == "stdio"
    with (
        through_proxy(site, token, [], "--wait", "60") if on_stdio else bearer(request.getfixturevalue("url"), token)
    ) as client:
        client.run = request.param
        client.signed = lambda tool, args: {PROOF: site.holder.prove(token, tool, args, run_id=client.run)}
        # The SDK would list the tools by itself after a call, without a proof.
        client.listed = client.do("list_tools", meta=client.signed("kernos:mcp:tools/list", {})).tools
        yield client


def text(call):
    return call.result().content[0].text


def test_the_listing_says_what_to_sign(client):
    [meta] = [tool.meta for tool in client.listed if tool.name == "reply"]
    assert meta == {"kernos/tool": "odd.customer", "kernos/run_id": client.run}


def test_a_proof_is_of_the_arguments_as_proposed_and_is_good_once(site, client):
    args = {"path": f"./{client.run}"}
    meta, anchored = client.signed("odd.remove", args), {"path": f"{site.files}/{client.run}"}
    assert "proof_invalid" in text(client.start("remove", {"path": "other"}, meta=meta))
    assert "proof_invalid" in text(client.start("echo", args, meta=meta))
    assert json.loads(text(client.start("remove", args, meta=meta))) == anchored
    assert "proof_used" in text(client.start("remove", args, meta=meta))
    assert received(site, "remove").count(anchored) == 1


def test_one_proof_lasts_through_an_approval(site, client):
    args = {"account": client.run, "amount": 5}
    call = client.start("pay", args, meta=client.signed("odd.pay", args))
    request = eventually(lambda: next(site.operator.approvals(run=client.run), None))
    site.operator.approve(request.id, actor=MANAGER, reason="checked")
    assert json.loads(text(call)) == args


def test_a_proof_serves_an_executor_and_never_reaches_a_server(site, client):
    (site.files / "note").write_text("hello")
    args = {"path": f"{site.files}/note"}
    assert "hello" in text(client.start("notes_read", args, meta=client.signed("notes.read", args)))
    seen = text(client.start("surroundings", {}, meta=client.signed("odd.surroundings", {})))
    assert "params" in seen and "kprf1" not in seen and "agent.key" not in seen


def test_each_request_needs_its_own_proof(site, client):
    assert "proof_missing" in client.refused("echo", text="unproven")
    assert "proof_missing" in client.refused("notes_read", path=f"{site.files}/note")
    for method, *args in (["list_tools"], ["list_resources"], ["read_resource", "memo://a"]):
        with pytest.raises(MCPError, match="proof_missing"):
            client.do(method, *args, cache_mode="bypass")
    assert {"text": "unproven"} not in received(site, "echo")


def post(url, token, method, params, **more):
    message = {"jsonrpc": "2.0", "method": method, "params": params, **more}
    return direct_session().post(url, json=message, headers={"Authorization": f"Bearer {token}"}, timeout=60)


def test_a_token_alone_starts_no_process_and_cancels_no_call(site, url):
    for person in ("u-a", "u-b", "u-c"):
        told = post(url, bound(site, requested_by={"id": person}), "tools/call", {"name": "echo"}, id=1)
        assert "proof_missing" in told.text
    token, before = bound(site, requested_by={"id": "u-d"}, run="kept"), len(received(site, "hang"))
    params = {"name": "hang", "_meta": {PROOF: site.holder.prove(token, "odd.hang", {}, run_id="kept")}}
    message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    with pytest.raises(OSError, match="timed out"):
        direct_session().post(url, json=message, headers={"Authorization": f"Bearer {token}"}, timeout=0.3)
    eventually(lambda: len(received(site, "hang")) > before)
    post(url, token, "notifications/cancelled", {"requestId": 1})
    assert post(url, token, "ping", {}, id=2).ok
    assert list(site.operator.events(run="kept", kinds=["effect.completed"])) == []
    os.kill(pid_of(site, url, token), 9)  # So that the call ends.


def pid_of(site, url, token):
    meta = {PROOF: site.holder.prove(token, "odd.surroundings", {}, run_id="kept")}
    told = post(url, token, "tools/call", {"name": "surroundings", "_meta": meta}, id=3).json()
    return json.loads(told["result"]["content"][0]["text"])["pid"]


@pytest.mark.parametrize("where", ["site", "remote"])
def test_a_proxy_with_the_key_signs_for_its_client_and_keeps_the_key_from_the_server(request, where):
    site = request.getfixturevalue(where)
    with through_proxy(site, bound(site, run=where), site.server, env={"KERNOS_KEY": str(site.key_file)}) as client:
        assert "echo" in client.tools() and "agent.key" not in client.ok("surroundings")
        assert json.loads(client.ok("remove", path="a")) == {"path": f"{site.files}/a"}
        call = client.start("pay", {"account": where, "amount": 1})
        held = eventually(lambda: next(site.operator.approvals(run=where), None))
        site.operator.approve(held.id, actor=MANAGER, reason="checked")
        assert where in text(call)


def test_a_remit_whose_scopes_cover_the_key_file_does_not_get_to_read_it(site, remote):
    token, key = bound(site, scopes=["fs:*"]), ("--key", site.key_file)
    with through_proxy(site, token, [], *key, "--connector", "notes") as client:
        assert "protected_target" in client.refused("notes_read", path=str(site.key_file))
    done = remote.run("mcp", "--url", remote.service, *key, env={**os.environ, "KERNOS_REMIT": token})
    assert done.returncode == 2 and "keep it in another folder" in done.stderr


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "pass --key"),
        (["--remit", "desk"], "KERNOS_CREDENTIAL"),
        (["--remit", "desk", "--listen", "0"], "bring a remit"),
    ],
)
def test_what_cannot_work_through_a_service_is_refused_at_the_start(remote, flags, message):
    environment = {**os.environ, "KERNOS_REMIT": "" if flags else bound(remote)}
    done = remote.run("mcp", "--url", remote.service, *flags, env=environment)
    assert done.returncode == 2 and message in done.stderr


@pytest.mark.parametrize("name", ["desk", "day"])
def test_a_credential_gives_a_templates_remit_which_outlasts_its_first_token(remote, name):
    credential = users.add(remote.operator.database, users.Person(name, [], False, None), time.time(), "test")
    with through_proxy(remote, "", remote.server, "--remit", name, env={"KERNOS_CREDENTIAL": credential}) as client:
        assert credential not in client.ok("surroundings")
        time.sleep(2.1)
        assert client.ok("echo", text="later")


@contextmanager
def agents_proxy(site, service, folder):
    (folder / "kernos.yaml").write_text(yaml.safe_dump({"servers": site.settings["servers"]}))
    command = [KERNOS, "mcp", "--url", service, "-c", folder / "kernos.yaml", "--listen", "0", "--json"]
    with listening(*command, env={"KERNOS_KEY": str(site.key_file)}) as url:
        yield url


def test_over_http_each_remit_is_served_its_own_tools_until_the_service_is_gone(site, tmp_path):
    with ExitStack() as service, agents_proxy(site, service.enter_context(serving(site.operator)), tmp_path) as url:
        with bearer(url, bound(site)) as thief:
            assert "proof_missing" in thief.refused("echo")
        narrow = site.token(**site.claims | {"tools": ["odd.echo"]})
        with bearer(url, site.token(**site.claims)) as wide, bearer(url, narrow) as client:
            assert "pay" in wide.tools() and list(client.tools()) == ["echo"]
            assert client.ok("echo", text="a") and wide.ok("remove", path="b")
            assert "tool_not_in_remit" in client.refused("remove", path="b")
            service.close()
            assert "service_unavailable" in client.refused("echo", text="lost")
            assert (
                "service_unavailable"
                in post(url, site.token(), "tools/call", {"name": "a"}, id=1).json()["result"]["content"][0]["text"]
            )
    assert {"text": "lost"} not in received(site, "echo")


def test_over_http_a_caller_whom_a_busy_service_cannot_verify_is_told_to_try_again(site, tmp_path):
    large = site.token(scopes=[f"odd:{'x' * 100}:{n}" for n in range(LARGE // 100)])
    head = f"POST /v1/decide HTTP/1.1\r\nHost: localhost\r\nContent-Length: {MAX_REQUEST}\r\n\r\n".encode()
    with serving(site.operator) as service, agents_proxy(site, service, tmp_path) as url:
        with ExitStack() as uploads:
            for _ in range(MAX_HELD // MAX_REQUEST):
                upload = uploads.enter_context(socket.create_connection(("127.0.0.1", urlsplit(service).port)))
                upload.sendall(head + b" " * (MAX_REQUEST - 1))
            time.sleep(1)  # A request that overtook the uploads' last bytes would get one of them turned away.
            assert refusal(post(url, large, "ping", {}, id=1)) == (503, "gateway_busy")
        eventually(lambda: post(url, large, "ping", {}, id=1).ok)


def test_a_service_that_is_down_at_the_start_is_a_refusal_for_the_model(site):
    site = copy(site)
    with serving(site.operator) as site.service:
        pass
    with through_proxy(site, site.token(**site.claims), site.server) as client:
        assert "service_unavailable" in client.refused("echo", text="early")


def test_resources_are_listed_and_read_through_a_service(remote):
    server = raw_server(remote, "memos", resources=["memo://open", "memo://closed"])["command"]
    token = remote.token(tools=["odd.resources"], scopes=["odd:resource:memo://open"])
    with through_proxy(remote, token, server) as client:
        assert [str(each.uri) for each in client.do("list_resources").resources] == ["memo://open"]
        assert client.do("read_resource", "memo://open").contents[0].text == "read"
        with pytest.raises(MCPError, match="scope_not_granted"):
            client.do("read_resource", "memo://closed")
