"""Look-ups and functions: what they give, and that no failure of one allows a call or holds up another."""

import asyncio
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from kernos import AsyncKernel, ConfigError
from kernos.decision.facts import sources
from tests.support.engines import eventually
from tests.support.shop import facts_of
from tests.support.web import answering

SECRET = "hunter2-0123456789"
FUNCTIONS = f"""
import asyncio, threading

asked, stuck, release = [], threading.Semaphore(0), threading.Event()

def customer(call, facts):
    asked.append(call.tool)
    how = call.args["how"]
    call.args["how"] = "changed"
    if how == "hang":
        stuck.release()
        release.wait(30)
    if how == "raise":
        raise OSError("password={SECRET}")
    odd = {{"large": {{"tier": "x" * 10**8}}, "ill": {{"tier": 3}}, "none": None, "set": {{"tier": object()}}}}
    return odd.get(how, {{"tier": how}})

async def loud(call, facts):
    await asyncio.sleep(0)
    return facts["customer"]["tier"].upper()
"""
RULES = """package kernos.policies.tiers

deny contains {"reason": "blocked"} if {
	input.call.tool == "crm.edit"
	input.facts.loud == "BLOCKED"
}
"""
TOOL = {"writes": False, "scopes": "none"}
TIER = {"type": "object", "required": ["tier"], "properties": {"tier": {"type": "string"}}}
CLAIMS = {"tools": ["crm.*"], "scopes": ["crm:*"]}


@pytest.fixture(scope="module")
def web():
    answers, seen, release = [], [], threading.Event()

    def respond(headers, _):
        seen.append(headers)
        return answers.pop() or (release.wait(30), (200, b""))[1]

    with answering(respond) as url:
        yield url, answers
        release.set()


@pytest.fixture(scope="module")
def site(new_site, web):
    site = new_site({"tiers.rego": RULES}, always=["tiers"], decision_deadline="2s")
    (site.folder / "crm_facts.py").write_text(FUNCTIONS)
    vendors = {"tool": "web.get", "args": {"url": web[0] + "/vendors/{args.vendor}"}}
    site.configure(
        tools=dict.fromkeys(["crm.edit", "crm.pay", "crm.ping"], TOOL)
        | {"web.get": {"run": "http.get", "allow_private": {"127.0.0.1": ["127.0.0.1/32"]}}},
        facts={
            "customer": {"before": ["crm.edit"], "function": "crm_facts:customer", "schema": TIER},
            "loud": {"before": ["crm.edit"], "function": "crm_facts:loud", "schema": {"type": "string"}},
            "vendor": {"before": ["crm.pay"], "lookup": vendors},
        },
    )
    return site


@pytest.fixture(scope="module")
def module(kernel):
    yield (module := sys.modules["crm_facts"])
    module.release.set()


def edit(site, kernel, how, **claims):
    return kernel.decide(site.token(**CLAIMS | claims), "crm.edit", {"how": how})


def test_a_function_sees_a_copy_of_the_call_and_the_facts_above_it(site, kernel):
    assert edit(site, kernel, "blocked").reason == "blocked"
    kernel.consume((allowed := edit(site, kernel, "gold")).capability, "crm.edit", {"how": "gold"})
    assert facts_of(kernel, allowed) == {"customer": {"tier": "gold"}, "loud": "GOLD"}


def test_functions_serve_an_event_loop_too(site, kernel):
    assert asyncio.run(edit(site, AsyncKernel(kernel), "blocked")).reason == "blocked"


def test_nothing_is_fetched_for_a_call_that_the_core_refuses(site, kernel, module):
    module.asked.clear()
    assert edit(site, kernel, "gold", scopes=["other:*"]).reason == "scope_not_granted"
    assert edit(site, kernel, "gold", spend={"calls": 0}).reason == "budget_exceeded"
    assert module.asked == []


WHY = {
    "raise": "OSError at crm_facts.py:14",
    "ill": "tier does not fit",
    "none": "it does not fit",
    "large": "",
    "set": "",
}


@pytest.mark.parametrize("how", WHY)
def test_a_function_that_fails_refuses_the_call(site, kernel, how):
    decision = edit(site, kernel, how)
    assert (decision.reason, "customer" in decision.detail) == ("fact_unavailable", True)
    assert WHY[how] in decision.detail
    assert not [event for event in kernel.events() if SECRET in event.body]


def test_a_function_that_hangs_holds_up_no_other_call(site, kernel, module):
    token = site.token(**CLAIMS)
    with ThreadPoolExecutor(8) as pool:
        hung = [pool.submit(kernel.decide, token, "crm.edit", {"how": "hang"}) for _ in range(8)]
        assert all(module.stuck.acquire(timeout=30) for _ in hung)
        assert kernel.decide(token, "crm.edit", {"how": "gold"}).allowed
        assert not all(call.done() for call in hung)
    assert {call.result().reason for call in hung} == {"fact_unavailable"}


def test_only_calls_that_were_given_up_on_keep_a_fact_from_being_asked(site, kernel, module, monkeypatch):
    monkeypatch.setattr(sources, "MAX_HANGING", 2)
    with site.kernel() as fresh, ThreadPoolExecutor(3) as pool:
        monkeypatch.setattr(module, "release", threading.Event())
        hung = [pool.submit(edit, site, fresh, "hang") for _ in range(3)]
        assert all(module.stuck.acquire(timeout=30) for _ in hung)
        assert edit(site, fresh, "gold").allowed
        assert all("in time" in call.result().detail for call in hung)
        assert "3 earlier tries still hang" in edit(site, fresh, "gold").detail
        module.release.set()
        eventually(lambda: edit(site, fresh, "gold").allowed)


ANSWERS = {
    "found": ((200, b"{}"), "within_remit"),
    "not there": ((404, b""), "within_remit"),
    "failing": ((503, b""), "fact_unavailable"),
    "100 MB": ((200, 10**8), "fact_unavailable"),
    "hanging": (None, "fact_unavailable"),
}


@pytest.mark.parametrize(("answer", "reason"), ANSWERS.values(), ids=ANSWERS)
def test_a_look_up_over_http(site, kernel, web, answer, reason):
    web[1].append(answer and (answer[0], bytes(answer[1])))
    decision = kernel.decide(site.token(**CLAIMS), "crm.pay", {"vendor": "a/b?c#d"})
    assert decision.reason == reason, decision.detail
    if decision.allowed:
        assert facts_of(kernel, decision)["vendor"]["url"] == web[0] + "/vendors/a%2Fb%3Fc%23d"


@pytest.mark.parametrize("args", [{}, {"vendor": ".."}, {"vendor": ["a"]}, {"vendor": ""}])
def test_an_argument_cannot_lead_a_look_up_elsewhere(site, kernel, web, args):
    assert kernel.decide(site.token(**CLAIMS), "crm.pay", args).reason == "fact_unavailable"


FAULTS = {
    "cannot stand in SQL": {"lookup": {"tool": "web.get", "args": {"query": "select {args.id}"}}},
    "whole name of the path": {"lookup": {"tool": "web.get", "args": {"url": "https://{args.host}/"}}},
    "must be an entry under": {"lookup": {"tool": "crm.ping"}},
    "declared above": {"lookup": {"tool": "web.get", "args": {"a": "{facts.later}"}}},
    "cannot be called": {"function": "json:nothing"},
    "give one of": {},
    "the argument alone: `url`": {"history": {"tools": ["web.get"], "same": ["args.url"]}},
    "did you mean `crm.ping`": {"history": {"tools": ["crm.pnig"]}},
    "did you mean `url`": {"history": {"tools": ["web.get"], "same": ["URL"]}},
}


@pytest.mark.parametrize(("message", "fact"), FAULTS.items(), ids=FAULTS)
def test_a_declaration_that_cannot_work_is_an_error(new_site, site, message, fact):
    with pytest.raises(ConfigError, match=message):
        new_site(tools=site.settings["tools"], facts={"odd": {"before": ["crm.edit"], **fact}}).kernel()
