"""OPA reads `10.0` as equal to 1, wherever the number comes from. No verdict may turn on that."""

import pytest

from kernos import Refused
from tests.support.site import CLAIMS, TOOLS

RULES = """package kernos.policies.limits

deny contains {"reason": "over_literal", "detail": "100.0 stays"} if {
	input.call.tool == "payments.issue"
	input.call.args.account == "literal"
	not input.call.amount < 100.0
}

deny contains {"reason": "over_data"} if {
	input.call.tool == "payments.issue"
	input.call.args.account == "data"
	not input.call.amount < data.limit
}

deny contains {"reason": "over_total"} if input.usage.running_total > 500

deny contains {"reason": "over_rank"} if {
	input.call.tool == "notes.rank"
	to_number(input.call.args.rank) * 1 > 3
	to_number(input.call.args.rank) > 3
}

deny contains {"reason": "over_quantity"} if {
	input.call.tool == "notes.order"
	object.get(json.unmarshal(input.call.args.rank), "qty", 0) > 1
}

deny contains {"reason": "frozen"} if {
	input.call.tool == "notes.account"
	to_number(input.call.args.rank) in {40817810099910004313, 20.0}
}
"""
NOTES = ("rank", "order", "account")
RANK = {"type": "object", "required": ["rank"], "properties": {"rank": {"type": "string"}}}


@pytest.fixture(scope="module", params=["sidecar", "wasm"])
def site(new_site, request):
    tools = TOOLS | {f"notes.{name}": {"writes": False, "scopes": "none", "args": RANK} for name in NOTES}
    return new_site({"limits.rego": RULES}, always=["limits"], data={"limit": 100.0}, tools=tools, engine=request.param)


@pytest.mark.parametrize("account", ["literal", "data"])
def test_a_limit_written_with_a_point_is_that_number(site, kernel, account):
    decisions = [kernel.decide(site.token(), "payments.issue", {"account": account, "amount": n}) for n in (1, 100.0)]
    assert [decision.reason for decision in decisions] == ["within_remit", f"over_{account}"]
    assert account == "data" or decisions[1].detail == "100.0 stays"


def test_so_is_a_sum_that_comes_out_whole(site, kernel):
    token = site.token()
    payments = [{"account": "ops", "amount": amount} for amount in (0.5, 4999.5)]
    assert [kernel.decide(token, "payments.issue", payment).reason for payment in payments] == [
        "within_remit",
        "over_total",
    ]


def test_so_is_a_text_that_a_policy_converts(site, kernel):
    token = site.token(tools=["notes.*"], scopes=["notes:*"])
    reasons = [kernel.decide(token, "notes.rank", {"rank": rank}).reason for rank in ("3.0", "30.0", "many")]
    assert reasons == ["within_remit", "over_rank", "policy_error"]


@pytest.mark.parametrize(
    ("tool", "text", "reason"),
    [
        ("notes.order", '{"qty": 100.0}', "over_quantity"),
        ("notes.order", '{"qty": 1.0}', "within_remit"),
        ("notes.account", "40817810099910004313", "frozen"),
        ("notes.account", "40817810099910004310", "within_remit"),
        ("notes.account", "20", "frozen"),
        ("notes.account", "2", "within_remit"),
    ],
)
def test_so_are_a_number_in_json_and_a_long_id(site, kernel, tool, text, reason):
    assert kernel.decide(site.token(tools=["notes.*"], scopes=["notes:*"]), tool, {"rank": text}).reason == reason


def test_so_are_ceilings_and_charges(kernel):
    parent = kernel.issue(**CLAIMS, spend={"usd": 10.0})
    kernel.charge(parent, usd=1)
    assert kernel.decide(parent, "clock.now", {}).allowed
    with pytest.raises(Refused, match="remit_widens"):
        kernel.derive(kernel.derive(parent, spend={"usd": 1}), spend={"usd": 10.0})
