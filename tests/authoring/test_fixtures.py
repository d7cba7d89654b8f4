"""Scenarios that give facts, results and data."""

import pytest
import yaml

from tests.support.shop import FACTS, claims, shop

EXTRA = """package kernos.policies.extra

deny contains {"reason": "over_the_cap"} if {
	input.call.tool == "orders.refund"
	input.call.amount > data.caps.refund
}

deny contains {"reason": "frozen"} if data.frozen[input.call.args.order]

warn contains {"reason": "new_customer"} if {
	input.call.tool == "orders.refund"
	input.facts.customer.tier == "new"
}

require_approval contains {"reason": "four_eyes", "approver": {"role": "finance"}, "count": 2} if {
	input.call.tool == "orders.refund"
	input.call.amount == 77
}
"""
FUNCTION = """import pathlib
pathlib.Path(__file__).with_name("imported").touch()
def customer(call, facts):
    return {"tier": "new"}
"""
CUSTOMER = {"before": ["orders.*"], "function": "crm:customer", "schema": {"properties": {"tier": {"type": "string"}}}}
GIVEN = {"order": {"rows": [[900]]}, "customer": {"tier": "gold"}}
OK = "within_remit"


def call(tool, expect, **more):
    return {"tool": tool, "args": {"id": 1}, "expect": expect, **more}


def refund(amount, expect, **more):
    return call("orders.refund", expect, args={"order": "1", "amount": amount}, **more)


def read_then_close(expect, **ending):
    return {"calls": [call("tickets.get", OK, **ending), call("tickets.close", expect)]}


PEOPLE = [{"id": id, "role": "finance"} for id in ("u-a", "u-b")]
SOLVED = {"ticket": {"calls": [{"result": {"status": "solved"}}]}}
PASSING = [
    refund(101, "over_the_total"),
    refund(60, OK, warnings=["new_customer"]),
    refund(61, OK),
    refund(500, OK, facts=GIVEN, warnings=[]),
    refund(500, "over_the_total", facts=GIVEN | {"refunded": {"total": 401}}),
    refund(77, "four_eyes", facts=GIVEN, approvers=[{"role": "finance", "count": 2}]),
    refund(77, "approved", facts=GIVEN, approved_by=PEOPLE),
    refund(500, OK, facts={"order": GIVEN["order"]}, live=["customer"], warnings=["new_customer"]),
    {"facts": GIVEN, "calls": [refund(5, "over_the_total", facts={"order": {"rows": []}}), refund(5, OK)]},
    refund(5, "over_the_cap", data={"caps": {"refund": 4}}),
    refund(5, "frozen", data={"frozen": {1: True}}),
    call("mail.send", "too_much_mail", facts={"recent_mail": {"count": 3}}),
    call("tickets.close", OK, facts=SOLVED),
    read_then_close(OK, result={"status": "solved", "more": 1}),
    read_then_close("not_read_as_solved", result={"status": "open"}),
    read_then_close("not_read_as_solved", outcome="failed"),
]
FAILING = [
    (refund(5, OK, facts={"oder": {}}), "did you mean `order`?"),
    (refund(5, OK, facts=GIVEN, live=["crm"]), "live: no fact `crm`"),
    (refund(5, OK, facts={"order": {"row": []}}), "did you mean `rows`?"),
    (refund(5, OK, facts=GIVEN | {"customer": {"teir": "new"}}), "did you mean `tier`?"),
    (refund(5, OK, facts={"refunded": {"count": "3"}}), "facts.refunded.count must be a number"),
    (refund(5, OK, facts={"refunded": 3}), "facts.refunded must be an object"),
    (refund(5, OK, facts={"customer": {"tier": "new"}}), "give it in `facts`, or list it in `live`"),
    ({"calls": [call("mail.send", OK, facts=SOLVED)]}, "not established for mail.send"),
    (read_then_close(OK, result={"staus": "solved"}), "did you mean `status`?"),
    (refund(5, OK, data={"cap": {"refund": 4}}), "did you mean `caps`?"),
    (refund(5, OK, data={"caps": {"refnud": 4}}), "did you mean `refund`?"),
    (refund(5, OK, data={"caps": {"refund": "4"}}), "extra.rego:5: wrong_type"),
    (refund(5, OK, warnings=[]), "expected no warning"),
    (refund(77, "four_eyes", approvers=[{"role": "finance"}]), "expected approval by role:finance"),
]


@pytest.fixture
def play(new_site, kernos):
    site = shop(new_site, facts=FACTS | {"customer": CUSTOMER}, always=["shop", "extra"])
    (site.folder / "crm.py").write_text(FUNCTION)
    (site.folder / "policies/extra.rego").write_text(EXTRA)
    (site.folder / "policies/data.yaml").write_text("caps: {refund: 1000}\nfrozen: {'9': true}\n")

    def play(scenarios, **file):
        named = [{"name": str(number), **each} for number, each in enumerate(scenarios)]
        remit = {key: value for key, value in claims("u-ana").items() if key != "run"} | {"autonomy": "autonomous"}
        (site.folder / "policies/shop_test.yaml").write_text(yaml.dump({"remit": remit, "scenarios": named, **file}))
        return kernos(site, "policy", "test", "--json").json

    play.site = site
    return play


def test_fixtures_decide_and_no_scenario_sees_another(play):
    told = play(PASSING)
    assert [each["failure"] for each in told["tests"]] == [None] * len(PASSING), told
    assert told["coverage"]["percent"] == 100


def test_a_wrong_fixture_fails_its_scenario_and_says_why(play):
    told = play([scenario for scenario, _ in FAILING])
    for each, (_, words) in zip(told["tests"], FAILING, strict=True):
        assert words in (each["failure"] or "passed")


def test_facts_that_are_given_need_neither_their_module_nor_their_database(play):
    (play.site.files / "shop.db").unlink()
    assert play([refund(500, OK)], facts=GIVEN)["ok"]
    assert not (play.site.folder / "imported").exists()
