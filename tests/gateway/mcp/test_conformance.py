"""The official conformance suite, against a server and then through the gateway."""

import json
import subprocess

import pytest

from tests.support.mcp_client import http_proxy, listening, scan_into
from tests.support.mcp_servers import node_script, npm_program

pytestmark = pytest.mark.slow


def passed(url, folder, *faulty):
    """The scenarios in which no check ends in one of these ways."""
    command = [*npm_program("conformance"), "server", "--url", url, "--suite", "all", "--output-dir", folder]
    subprocess.run(command, capture_output=True, timeout=600)
    results = {
        file.parent.name.rsplit("-", 6)[0]: json.loads(file.read_text()) for file in folder.glob("*/checks.json")
    }
    faults = {name: [it for it in checks if it["status"] in faulty] for name, checks in results.items()}
    print({name: found for name, found in faults.items() if found})
    return {name for name, found in faults.items() if not found}


@pytest.fixture(scope="module")
def server():
    with listening(*node_script("suite_server"), "http") as url:
        yield url


@pytest.fixture(scope="module")
def directly(server, tmp_path_factory):
    return passed(server, tmp_path_factory.mktemp("directly"), "FAILURE")


@pytest.mark.parametrize("way", ["url", "command"])
def test_the_proxy_passes_every_scenario_that_the_server_passes(new_site, server, directly, way, tmp_path):
    reached = {"url": server} if way == "url" else {"command": node_script("suite_server")}
    site = new_site(servers={"suite": reached | {"may_ask": ["sampling", "elicitation"]}})
    token = site.token(tools=["suite.*"], scopes=scan_into(site)["scopes"])
    with http_proxy(site) as url, listening(*node_script("bearer_relay"), url, env={"TOKEN": token}) as relay:
        assert passed(relay, tmp_path, "FAILURE", "WARNING") >= directly
    assert len(directly) == 32
