import pytest
import yaml

from tests.support.authoring import PAYMENTS, pay
from tests.support.site import CLAIMS, MANAGER

WIDE = {"tools": ["*"], "scopes": ["*"], "grants": ["pii", "hr"], "policy_set": ["payments"]}
READ = ("ledger.query", {"query": "select 1 from invoices join customers using (id)"})


@pytest.fixture(scope="module")
def site(new_site):
    return new_site({"p.rego": PAYMENTS}, data_classes={"pii": ["sql:table:customers"], "hr": ["sql:table:payroll"]})


@pytest.fixture(scope="module")
def kernel(site):
    with site.kernel() as kernel:
        yield kernel


def test_the_suggestion_covers_what_the_run_did_and_no_more(site, kernel, kernos):
    token = site.token(**WIDE, run="reads")
    kernel.decide(token, *READ, run_id="reads")
    kernel.decide(token, "http.get", {"url": "https://api.example/"}, run_id="reads", dry_run=True)
    kernel.decide(token, *pay(1, "frozen"), run_id="reads")
    done = kernos(site, "remit", "suggest", "--run", "reads")
    claims = yaml.safe_load(done.stdout)
    assert claims == {
        "tools": ["ledger.query"],
        "scopes": ["sql:table:customers", "sql:table:invoices"],
        "grants": ["pii"],
        "autonomy": "observe",
        "policy_set": ["payments"],
        "requested_by": CLAIMS["requested_by"],
    }
    assert "Left out: 1 to payments.issue" in done.stderr
    assert kernel.decide(kernel.issue(**claims), *READ).allowed


@pytest.mark.parametrize("autonomy", ["supervised", "autonomous"])
def test_a_write_keeps_the_approval_that_it_had(site, kernel, kernos, autonomy):
    token = site.token(**WIDE, autonomy=autonomy)
    if held := kernel.decide(token, *pay(5), run_id=autonomy).approval_id:
        kernel.approve(held, actor=MANAGER, reason="fine")
        kernel.decide(token, *pay(5), run_id=autonomy)
    suggestion = kernos(site, "remit", "suggest", "--run", autonomy, "--json").json
    assert (suggestion["claims"]["autonomy"], suggestion["covered"], suggestion["left_out"]) == (autonomy, 1, [])


def test_waived_calls_are_covered_unless_a_policy_refuses_them_or_the_record_is_masked(site, kernel, kernos):
    token = site.token(tools=[], scopes=[], autonomy="observe", policy_set=["payments"])
    for tool, args in (READ, pay(5), pay(1, "frozen"), pay(1, "ghp_" + "a1" * 10)):
        request = {"remit_token": token, "tool": tool, "args": args, "run_id": "audit"}
        assert kernel.decide_request(request, audit_only=True).waived
    suggestion = kernos(site, "remit", "suggest", "--run", "audit", "--json").json
    claims = suggestion["claims"]
    assert claims["scopes"] == ["payments:account:acct-1", "sql:table:customers", "sql:table:invoices"]
    assert (claims["grants"], claims["autonomy"], claims["policy_set"]) == (["pii"], "supervised", ["payments"])
    assert [group["reason"] for group in suggestion["left_out"]] == ["frozen_account", "masked"]
    assert kernos(site, "remit", "suggest", "--run", "audit").exit_code == 1


def test_an_unknown_run_gives_no_remit(site, kernel, kernos):
    done = kernos(site, "remit", "suggest", "--run", "nowhere")
    assert (done.exit_code, done.stdout) == (1, "")
    assert "no decision is recorded" in done.stderr
