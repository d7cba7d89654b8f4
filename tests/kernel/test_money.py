"""Amounts are never summed or compared across currencies."""

from decimal import Decimal

import pytest

from kernos import ConfigError
from tests.support.site import FINANCE, TOOLS

BLIND = 'package kernos.policies.blind\n\ndeny contains {"reason": "over"} if {\n\tinput.call.kind == "payment.issue"\n\tinput.usage.running_total > 100\n}\n'  # noqa: E501
PAY = TOOLS["payments.issue"] | {"args": None}
TEXT = {"amount": {"type": "string"}, "unit": {"type": "string", "default": "eur"}}


@pytest.fixture(scope="module", params=["sidecar", "wasm"])
def engine(request):
    return request.param


@pytest.fixture(scope="module")
def site(new_site, new_store, engine):
    tools = {"payments.issue": PAY, "payments.wire": PAY | {"currency": "unit", "args": {"properties": TEXT}}}
    data = {"kernos": {"payment_thresholds": {"eur": 200.5}}}
    return new_site({"blind.rego": BLIND}, store=new_store(), engine=engine, tools=tools, data=data)


def paying(site, kernel, policy="finance-default", tool="payments.issue"):
    token = site.token(policy_set=[policy])
    return token, lambda amount, **more: kernel.decide(token, tool, {"account": "ops", "amount": amount, **more})


@pytest.mark.parametrize(
    ("amount", "more", "reason"),
    [
        (4000, {}, "within_remit"),
        (4000, {"currency": None}, "within_remit"),
        (4000, {"currency": " usd"}, "within_remit"),
        (4000, {"currency": "KWD"}, "currency_without_threshold"),
        (2, {"CurrencyCode": "BTC"}, "currency_without_threshold"),
        (2, {"source_currency": "BTC", "target_currency": "USD"}, "currency_without_threshold"),
        (2, {"ccy": 414}, "currency_without_threshold"),
        (200, {"currency": "EUR"}, "within_remit"),
        (200.5, {"currency": "EUR"}, "large_payment"),
        (2, {"currency": ["BTC"]}, "args_invalid"),
        ("2", {}, "args_invalid"),
    ],
)
def test_a_payment_is_compared_with_its_own_currencys_threshold(site, kernel, amount, more, reason):
    assert paying(site, kernel)[1](amount, **more).reason == reason


def test_leaving_the_currency_out_starts_no_second_total(site, kernel):
    token, pay = paying(site, kernel)
    assert [pay(150, currency="EUR").reason, pay(50).reason, pay(1).reason] == ["within_remit"] * 2 + ["large_payment"]
    assert kernel.usage(token).amounts == {"payment.issue": 200}


def test_a_second_currency_is_held_and_kept_apart(site, kernel):
    token, pay = paying(site, kernel)
    assert pay(10, currency="USD").allowed
    held = pay(20, currency="EUR")
    assert (held.reason, held.detail) == ("second_currency", "the delegation tree's payments would be in EUR and USD")
    kernel.approve(held.approval_id, actor=FINANCE, reason="ok")
    assert pay(20, currency="EUR").allowed
    assert kernel.usage(token).amounts == {"payment.issue USD": 10, "payment.issue EUR": 20}


def test_a_rule_that_knows_no_currencies_cannot_be_passed_by_changing_them(site, kernel):
    pay = paying(site, kernel, "blind")[1]
    assert [pay(90, currency=code).reason for code in ("USD", "EUR")] == ["within_remit", "over"]


def test_an_amount_is_text_where_the_schema_says_so(site, kernel):
    token, pay = paying(site, kernel, tool="payments.wire")
    assert [pay(text).reason for text in ("120.50", "079.99", "0.01")] == ["within_remit"] * 2 + ["large_payment"]
    assert kernel.usage(token).amounts == {"payment.issue": Decimal("200.49")}
    odd = ["1,200", "1e3", "-1", "", " 1", "\u0661", "NaN", "0.10000000000000000001", 1]
    assert {pay(text).reason for text in odd} == {"args_invalid"}


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"data": {"kernos": {"payment_thresholds": {"EUR": "2,000"}}}}, "EUR: expected a number"),
        ({"tools": {"a.b": PAY | {"currency": "EUR"}}}, "names an argument"),
        ({"tools": {"a.b": PAY | {"amount": None, "currency": "unit"}}}, "needs `amount`"),
    ],
)
def test_a_setting_that_would_mislead_is_refused(new_site, settings, cause):
    with pytest.raises(ConfigError, match=cause):
        new_site(**settings).kernel()


def test_the_currencies_that_a_schema_lists_are_all_that_a_policy_meets(new_site):
    args = {"required": ["currency"], "properties": {"currency": {"enum": ["usd", "EUR"]}}}
    rule = BLIND.replace("input.usage.running_total > 100", "input.call.amount > data.caps[input.call.currency]")
    tools, data = {"payments.issue": PAY | {"args": args}}, {"caps": {"USD": 5, "EUR": 9}}
    site = new_site({"blind.rego": rule}, tools=tools, data=data)
    with site.kernel() as kernel:
        pay = paying(site, kernel, "blind")[1]
        reasons = [pay(7, currency="usd").reason, pay(7, currency="EUR").reason, pay(7, currency="usd", ccy="X").reason]
    assert reasons == ["over", "within_remit", "args_invalid"]


def test_a_policy_that_misspells_a_data_class_is_not_loaded(new_site):
    rule = BLIND.replace("input.usage.running_total > 100", '"PII" in input.remit.grants')
    with pytest.raises(ConfigError, match="did you mean `pii`"):
        new_site({"blind.rego": rule}, data_classes={"pii": ["payments:account:staff"]}).kernel()
