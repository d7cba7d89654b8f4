"""A result reaches history from wherever it is seen, as the tool gave it and before any redaction."""

import asyncio
import json

import pytest

from kernos import acting
from kernos.executors import invoke
from tests.support.agent_runs import AgentRun, GraphRun, OpenAIRun
from tests.support.agents import agent_site
from tests.support.mcp_client import NOTHING, fickle_site, through_proxy
from tests.support.service import Served
from tests.support.shop import facts_of

ANA = {"name": "Ana", "ssn": "078-05-1120"}
FACTS = {"seen": {"before": ["then.check"], "history": {"tools": ["crm.*", "odd.*", "notes.*"], "keep": ["result"]}}}


def with_history(site):
    site.configure(tools=site.settings["tools"] | {"then.check": NOTHING}, facts=FACTS)
    return site


@pytest.fixture(scope="module")
def site(new_site):
    return with_history(agent_site(new_site))


@pytest.fixture
def token(site):
    return site.token(tools=["*"], scopes=["*"])


def results(kernel, token):
    return [call["result"] for call in facts_of(kernel, kernel.decide(token, "then.check", {}))["seen"]["calls"]]


@pytest.mark.parametrize("kind", [OpenAIRun, GraphRun, AgentRun])
def test_from_an_agent_sdk(kernel, token, tmp_path, kind):
    with acting(token):
        assert ANA["ssn"] not in str(kind(kernel, tmp_path, [("lookup", {})]).start().told)
    assert results(kernel, token) == [ANA]


def test_from_guarded_functions(kernel, token):
    async def later():
        return ANA

    with acting(token):
        kernel.tool("crm.now", **NOTHING)(lambda: ANA)()
        asyncio.run(kernel.tool("crm.later", **NOTHING)(later)())
    assert results(kernel, token) == [ANA, ANA]


def test_from_the_service(site, kernel, token):
    call = {"tool": "crm.lookup", "args": {}}
    with Served(site) as service:
        capability = service.post("/v1/decide", {"remit_token": token, **call}).json()["capability"]
        assert service.post("/v1/capabilities/consume", {"capability": capability, **call}).ok
        assert service.post("/v1/receipts", {"capability": capability, "result": ANA}).ok
    assert results(kernel, token) == [ANA]


def test_from_an_mcp_server_and_an_executor(new_site):
    site = with_history(fickle_site(new_site))
    token, note = site.token(tools=["*"], scopes=["*"]), site.files / "note"
    note.write_text("hello")
    as_text = {"content": [{"type": "text", "text": json.dumps(ANA)}]}
    with through_proxy(site, token, site.server) as client, site.kernel() as kernel:
        for result in (as_text, as_text | {"structuredContent": ANA}):
            assert ANA["ssn"] not in client.ok("reply", result=result)
        assert invoke(kernel, {"remit_token": token, "tool": "notes.read", "args": {"path": str(note)}}).succeeded
        assert results(kernel, token) == [ANA, ANA, {"path": str(note), "size": 5, "content": "hello"}]
