"""Facts, warnings and several approvers, as the commands show them."""

import json
import shutil
import sqlite3
from contextlib import closing

import pytest

from kernos import Kernel
from tests.support.shop import FACTS, claims, refund, shop

EXTRA = """package kernos.policies.extra

warn contains {"reason": "large", "control": "SOX-4.2"} if input.call.amount > 50

require_approval contains {"reason": "two", "approver": {"role": "finance"}, "count": 2} if input.call.amount == 77

require_approval contains {"reason": "confirm", "approver": {"requester": true}} if input.call.amount == 77
"""
CANDIDATE = """package kernos.policies.extra

deny contains {"reason": "no"} if {
	input.call.tool == "orders.refund"
	%s
}
"""
REMIT = claims("u-ana", autonomy="autonomous")


@pytest.fixture
def site(new_site):
    site = shop(new_site, always=["shop", "extra"])
    (site.folder / "policies/extra.rego").write_text(EXTRA)
    return site


def decide(site, *calls, **more):
    with Kernel.from_config(site.folder / "kernos.yaml") as kernel:
        token = kernel.issue(**REMIT | more)
        return [kernel.decide(token, *call) for call in calls]


def diff(site, kernos, test, *options):
    shutil.copytree(site.folder / "policies", site.folder / "candidate", dirs_exist_ok=True)
    (site.folder / "candidate/extra.rego").write_text(CANDIDATE % test)
    told = kernos(site, "policy", "diff", "candidate", "--json", *options).json
    return told["compared"], told["tightened"], [gap["cause"] for gap in told["unfaithful"]]


def test_explain_repeats_a_decision_with_the_facts_that_it_had(site, kernos):
    _, second = decide(site, refund(1, 60), refund(1, 60))
    with closing(sqlite3.connect(site.files / "shop.db")) as database, database:
        database.execute("update orders set total = 1000")
    told = kernos(site, "explain", second.decision_id, "--json").json
    assert (told["reason"], told["notes"], told["controls"]) == ("over_the_total", [], ["SOX-4.2"])
    assert told["facts"]["refunded"] == {"count": 1, "total": 60} and told["facts"]["order"]["rows"] == [[100]]
    assert [step["step"] for step in told["steps"] if step["result"] == "warned"] == ["policy extra"]
    text = kernos(site, "explain", second.decision_id).stdout
    assert all(words in text for words in ('{"count":1,"total":60}', "warning 1", "control SOX-4.2"))


def test_explain_gives_a_request_the_facts_of_now_once_the_core_allows_it(site, kernos):
    decide(site, refund(1, 60))

    def explain(amount, **more):
        request = {"remit": REMIT | more, "tool": "orders.refund", "args": refund(1, amount)[1]}
        return kernos(site, "explain", json.dumps(request), "--json").json

    assert [explain(amount)["reason"] for amount in (41, 40, 40)] == ["over_the_total", *["within_remit"] * 2]
    told = explain(40, tools=["mail.*"])
    assert (told["facts"], told["obstacle"], [each["then"] for each in told["remedies"]]) == ({}, None, [None])


def test_diff_uses_recorded_facts_and_counts_missing_or_masked_ones_as_unfaithful(site, kernos):
    decide(site, refund(1, 10), refund(1, 10))
    assert diff(site, kernos, "input.facts.refunded.count > 0") == (2, 1, [])
    (site.folder / "crm.py").write_text("def card(call, facts):\n    return {'password': 'hunter2', 'tier': 'a'}\n")
    site.configure(facts=FACTS | {"card": {"before": ["orders.*"], "function": "crm:card"}})
    assert diff(site, kernos, "input.facts.refunded.count > 0") == (2, 1, [])
    decide(site, refund(2, 10))
    assert diff(site, kernos, 'input.facts.card.tier == "a"') == (1, 1, ["facts.card"])
    assert diff(site, kernos, 'input.facts.card.password == "hunter2"') == (0, 0, ["facts.card"])


def test_diff_does_not_pass_off_a_request_without_its_facts_as_compared(site, kernos):
    request = {"remit": REMIT, "tool": "orders.refund", "args": refund(1, 5)[1]}
    (site.folder / "calls.jsonl").write_text(json.dumps(request))
    assert diff(site, kernos, "true", "--corpus", "calls.jsonl") == (0, 0, ["facts.order, facts.refunded"])


def test_an_approver_sees_the_facts_and_who_has_approved(site, kernos):
    (held,) = decide(site, refund(1, 77))
    answer = ("--as", "u-fay", "--role", "finance", "--reason", "fine")
    shown = kernos(site, "approvals", "approve", held.approval_id, *answer).stdout
    assert '"rows":[[100]]' in shown and "2 people with role finance (open; so far u-fay)" in shown
    assert "the requester (confirm)" in kernos(site, "approvals", "list").stdout
    assert "approver 2 people with role finance" in kernos(site, "explain", held.decision_id).stdout


def test_an_approver_that_nobody_could_be_is_a_finding_where_the_people_are_known(site, kernos):
    def findings():
        found = kernos(site, "policy", "check", "--json").json["findings"]
        return [(each["code"], each["fails_open"], each["fix"].split(",")[0]) for each in found]

    assert findings() == []
    kernos(site, "users", "add", "u-fay", "--role", "Finance")
    assert findings() == [("unknown_approver", False, "did you mean `Finance`?")]
    kernos(site, "users", "add", "u-gil", "--role", "finance")
    assert findings() == [("unknown_approver", False, "lower `count`")]
    site.configure(service={"jwt": {"jwks_url": "https://id.example/keys", "issuer": "id", "audience": "kernos"}})
    assert findings() == []
    site.configure(service={})
    kernos(site, "users", "add", "u-hal", "--role", "finance")
    assert findings() == []


def test_doctor_says_from_when_each_history_is_complete(site, kernos):
    with Kernel.from_config(site.folder / "kernos.yaml") as kernel:
        call = ("tickets.get", {"id": 1})
        kernel.carry_out(kernel.decide(kernel.issue(**REMIT), *call).capability, *call, lambda _: {"owner": "x"})
    later = {"before": ["tickets.close"], "history": {"tools": ["tickets.get"], "keep": ["result.owner"]}}
    site.configure(facts=FACTS | {"later": later})
    told = {each["check"]: each["detail"] for each in kernos(site, "doctor", "--json").json["checks"]}
    assert told["history refunded"] == "complete" and told["history later"].startswith("complete since 20")
