"""The gateway on Streamable HTTP."""

import json
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from kernos.network import direct_session
from tests.support.mcp_client import bearer, fickle_site, received
from tests.support.site import KERNOS

CALL = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "echo", "arguments": {"text": "raw"}}}


@pytest.fixture(scope="module")
def site(new_site):
    site = fickle_site(new_site)
    command = [KERNOS, "mcp", "-c", site.config, "--listen", "0", "--json", "--", *site.server]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as proxy:
        try:
            site.url = json.loads(proxy.stdout.readline())["url"]
            yield site
        finally:
            proxy.terminate()
        assert proxy.wait(60) == 0


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_each_request_is_decided_by_its_own_bearer(site, mode):
    narrow = site.token(**site.claims | {"tools": ["odd.echo"]})
    with bearer(site.url, site.token(**site.claims), mode=mode) as wide, bearer(site.url, narrow, mode=mode) as other:
        assert "surroundings" in wide.tools() and list(other.tools()) == ["echo"]
        calls = [caller.start("surroundings", {}) for _ in range(5) for caller in (wide, other)]
        assert [call.result().is_error for call in calls] == [False, True] * 5
        assert "krt1" not in wide.ok("surroundings")
    assert site.url.startswith("http://127.0.0.1:")


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Authorization": None}, 401),
        ({"Authorization": "Bearer krt1.a.b.c"}, 401),
        ({"Origin": "https://elsewhere.example"}, 403),
        ({"Host": "elsewhere.example"}, 421),
        ({}, 200),
    ],
)
def test_a_request_needs_a_remit_and_this_machines_host_and_origin(site, headers, status):
    usual = {"Authorization": f"bearer {site.token(**site.claims)}", "Accept": "application/json, text/event-stream"}
    before = len(received(site, "echo"))
    assert direct_session().post(site.url, json=CALL, headers=usual | headers, timeout=120).status_code == status
    assert len(received(site, "echo")) - before == (status == 200)


@pytest.mark.parametrize(("tool", "told"), [("stop", "has stopped"), ("hang", "did not answer")])
def test_the_proxy_answers_what_is_under_way_before_it_ends_on_sigterm(site, tool, told):
    command = [KERNOS, "mcp", "-c", site.config, "--listen", "0", "--json", "--timeout", "2", "--", *site.server]
    headers = {"Authorization": f"Bearer {site.token(**site.claims)}", "Accept": "application/json"}
    with subprocess.Popen(command, stdout=subprocess.PIPE) as proxy, ThreadPoolExecutor() as pool:
        try:
            url, call = json.loads(proxy.stdout.readline())["url"], {**CALL, "params": {"name": tool}}
            answer = pool.submit(direct_session().post, url, json=call, headers=headers, timeout=120)
            while not received(site, tool) and not answer.done():
                time.sleep(0.05)
            proxy.terminate()
            assert told in answer.result().text
            assert proxy.wait(60) == 0
        finally:
            proxy.terminate()
