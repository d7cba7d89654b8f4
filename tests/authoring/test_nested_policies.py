import json
from pathlib import Path

import pytest

from kernos.errors import ConfigError, Refused
from tests.support.site import CLAIMS


def policy(package, reason, rule="deny"):
    return f'package kernos.policies.{package}\n\n{rule} contains {{"reason": "{reason}"}} if not input.call.writes\n'


REGO = {
    "finance.rego": policy("finance", "by_finance"),
    "refunds.rego": """package kernos.policies.finance.refunds

import data.kernos.policies.finance.lib

deny contains {"reason": "large_refund"} if {
	input.call.kind == "payment.issue"
	input.call.amount > lib.most
}

require_approval contains {"reason": "second_look", "approver": {"role": "auditor"}} if {
	input.call.kind == "payment.issue"
	input.call.args.account == "new"
}
""",
    "lib.rego": "package kernos.policies.finance.lib\n\nmost := 50\n",
    "deep.rego": policy('ops["eu-west"].night', "at_night", "warn"),
}
READ = ("clock.now", {})


def pay(amount, account="a"):
    return "payments.issue", {"account": account, "amount": amount}


HELPERS = Path(__file__).parents[1] / "released/v1/helpers"
HELPED = [pay(1), pay(501), pay(1, "frozen"), pay(1, "new")]
HELPED_REASONS = ["within_remit", "too_large", "frozen", "second_look"]


@pytest.fixture(scope="module")
def site(new_site):
    return new_site(REGO)


@pytest.mark.parametrize("engine", ["sidecar", "wasm"])
def test_each_name_gates_by_its_own_rules_alone(new_site, engine):
    site = new_site(REGO, engine=engine, always=["ops.eu-west.night"])
    with site.kernel() as kernel:

        def reason(name, call):
            return kernel.decide(site.token(policy_set=[name]), *call).reason

        calls = (pay(50), pay(51), pay(1, "new"), READ)
        expected = ["within_remit", "large_refund", "second_look", "within_remit"]
        assert [reason("finance.refunds", call) for call in calls] == expected
        assert [reason("finance", call) for call in (pay(51), READ)] == ["within_remit", "by_finance"]
        assert {reason(name, READ) for name in ("ops", "finance.lib", "finance.deny")} == {"policy_not_found"}
        assert [each.reason for each in kernel.decide(site.token(), *READ).warnings] == ["at_night"]
        with pytest.raises(Refused, match=r"finance\.refunds"):
            kernel.issue(**CLAIMS, policy_set=["finance.refund"])


def test_check_lists_them_and_wasm_runs_them_all(new_site, kernos):
    report = kernos(new_site(REGO, engine="wasm"), "policy", "check", "--json").json
    assert (report["findings"], report["sidecar"]) == ([], [])
    assert {"finance", "finance.refunds", "ops.eu-west.night"} <= set(report["by_name"])
    assert "finance.lib" not in report["by_name"]


@pytest.mark.parametrize(
    ("text", "code"),
    [
        (policy("hr.pay", "x").replace("writes", "wrties"), "_field"),
        (policy("hr.pay", "x", "denny"), "not_a_policy"),
        (policy("finance.refunds", "x", "warns"), "unread_rule"),
        ("package kernos.policies.hr.pay\n\ndeny := true\n", "not_a_set"),
        (policy("hr.pay.deny", "x"), "not_a_set"),
        (policy("finance.Refunds", "x"), "policy_name_clash"),
        (policy("x", "x").replace(".x", '["finance.refunds"]'), "policy_name_clash"),
    ],
)
def test_a_nested_policy_that_could_fail_open_is_not_loaded(new_site, text, code):
    with pytest.raises(ConfigError, match=rf"\.rego:\d+: \w*{code}"):
        new_site({**REGO, "x.rego": text}).kernel()


@pytest.mark.parametrize("engine", ["sidecar", "wasm"])
def test_the_first_releases_bundle_decides_as_it_did_whatever_its_helpers_are_called(new_site, engine):
    bundle = {"name": "team", "file": str(HELPERS / "team.tar.gz"), "keys": [str(HELPERS / "bundle.pub")]}
    site = new_site(policies=None, bundle=bundle, engine=engine)
    with site.kernel() as kernel:
        decisions = [kernel.decide(site.token(), *call) for call in (*HELPED, READ)]
        assert [each.reason for each in decisions] == [*HELPED_REASONS, "no_clock"]
        assert not any(each.warnings for each in decisions)
        assert kernel.decide(site.token(policy_set=["pay.checks"]), *pay(1)).reason == "policy_not_found"


def test_helpers_that_give_no_reasons_stay_a_library(new_site):
    rego = {name: (HELPERS / "policies" / name).read_text() for name in ("pay.rego", "helpers.rego", "checks.rego")}
    site = new_site(rego)
    with site.kernel() as kernel:
        assert [kernel.decide(site.token(policy_set=["pay"]), *call).reason for call in HELPED] == HELPED_REASONS
        assert kernel.decide(site.token(policy_set=["pay.checks"]), *pay(1, "frozen")).reason == "frozen"
        assert kernel.decide(site.token(policy_set=["pay.helpers"]), *pay(1)).reason == "policy_not_found"


def test_a_new_policy_goes_to_its_teams_folder(new_site, kernos):
    site = new_site(policies=["policies", "teams/support/policies"])
    (site.folder / "teams/support/policies").mkdir(parents=True)
    kernos(site, "policy", "new", "support.tickets")
    assert (site.folder / "teams/support/policies/support.tickets.rego").exists()


def test_explain_names_the_rule(site, kernos):
    tool, args = pay(60)
    request = {"remit": {**CLAIMS, "policy_set": ["finance.refunds", "finance"]}, "tool": tool, "args": args}
    told = kernos(site, "explain", json.dumps(request)).output
    assert "policies/refunds.rego:5" in told and "policies/finance.rego:1" in told


def test_a_new_nested_policy_is_tested_built_and_followed(new_site, kernos):
    site = new_site(REGO)
    (site.folder / "team.yaml").write_text("name: team\npolicies: [policies]\nalways: [finance.refunds]\n")
    for command in ("policy new hr.long-runs", "policy test", "bundle keygen", "bundle build team.yaml"):
        done = kernos(site, *command.split())
        assert done.exit_code == 0, done.output
    site.configure(policies=None, bundle={"name": "team", "file": "dist/bundles/team.tar.gz", "keys": ["bundle.pub"]})
    with site.kernel() as kernel:
        assert kernel.decide(kernel.issue(**CLAIMS, policy_set=["hr.long-runs"]), *pay(60)).reason == "large_refund"
