import json
from xml.etree import ElementTree

import pytest

from tests.support.authoring import PAYMENTS, candidate, pay
from tests.support.engines import free_port
from tests.support.report_schemas import junit_schema, sarif_schema
from tests.support.site import CLAIMS, TOOLS

WARNING = (
    'warn contains {"reason": "round_sum"} if {\n\tinput.call.kind == "payment.issue"\n\tinput.call.amount == 100\n}\n'
)
TESTS = """package kernos.policies.payments_test

import data.kernos.testing

test_reads_pass if testing.decide(["payments"], {}).verdict == "allow"
"""
SCENARIOS = """\
scenarios:
  - name: "<b>&\\x01 [a](b) {0}"
    remit: {tools: [payments.issue], scopes: ["payments:*"], autonomy: autonomous}
    calls:
      - {tool: payments.issue, args: {account: frozen, amount: 1}, expect: %s}
"""


def reported(kernos, site, *args):
    """The exit code, each SARIF result and each JUnit test, of reports that fit their schemas."""
    done = kernos(site, "policy", *args, "--sarif=out/a.sarif", "--junit=out/a.xml")
    log, suites = json.loads((site.folder / "out/a.sarif").read_text()), ElementTree.parse(site.folder / "out/a.xml")
    sarif_schema().validate(log)
    junit_schema().validate(suites)
    results = []
    for each in log["runs"][0]["results"]:
        place = each["locations"][0]["physicalLocation"]
        results.append((each["ruleId"], each["level"], place["artifactLocation"]["uri"], place["region"]["startLine"]))
    cases = {case.get("name"): case.find("failure") is None for case in suites.iter("testcase")}
    assert (int(suites.getroot().get("failures")) > 0) == (done.exit_code != 0), done.output
    return done.exit_code, results, cases


def corpus(site, *calls):
    lines = [json.dumps({"remit": CLAIMS, "tool": tool, "args": args}) for tool, args in calls]
    (site.folder / "corpus.jsonl").write_text("\n".join(lines))
    return "--corpus=corpus.jsonl"


@pytest.fixture
def site(new_site):
    return new_site({"p.rego": PAYMENTS}, always=["payments"])


def test_a_clean_check_is_one_passing_test_and_no_result(site, kernos):
    assert reported(kernos, site, "check") == (0, [], {"no findings": True})


def test_a_finding_is_placed_from_the_top_of_the_checkout(site, kernos):
    (site.folder.parent / ".git").mkdir()
    (site.folder / "policies/my é.rego").write_text(
        'package kernos.policies.b\n\ndeny contains {"reason": "x"} if input.call.wrties'
    )
    code, results, cases = reported(kernos, site, "check")
    assert (code, [result[1:] for result in results]) == (1, [("error", "config/policies/my%20%C3%A9.rego", 3)])
    assert cases == {results[0][0]: False}


@pytest.mark.parametrize("command", ["check", "test", "diff"])
def test_what_does_not_load_is_reported_too(site, kernos, command):
    more = [corpus(site, pay(1))] if command == "diff" else []
    (site.folder / "policies/p.rego").write_text("package kernos.policies.payments\n\ndeny contains")
    assert ("does_not_load", "error", "policies/p.rego", 3) in reported(kernos, site, command, *more)[1]
    site.configure(toolz={})
    assert reported(kernos, site, command, *more)[:2] == (2, [("does_not_load", "error", "kernos.yaml", 1)])
    (site.folder / "team.yaml").write_text("toolz: {}")
    site.configure(toolz=None, include=["team.yaml"])
    assert reported(kernos, site, command, *more)[:2] == (2, [("does_not_load", "error", "team.yaml", 1)])


def test_each_test_is_listed_and_its_name_stays_text(site, kernos):
    assert reported(kernos, site, "test")[:2] == (1, [("no_tests", "error", "kernos.yaml", 1)])
    (site.folder / "policies/p_test.rego").write_text(TESTS)
    (site.folder / "policies/p_test.yaml").write_text(SCENARIOS % "within_remit")
    code, results, cases = reported(kernos, site, "test", "--min-coverage=100")
    assert (code, [result[:3:2] for result in results]) == (
        1,
        [("test_failed", "policies/p_test.yaml"), ("low_coverage", "kernos.yaml")],
    )
    assert list(cases.values()) == [True, False, False] and "<b>&\\x01 [a](b) {0}" in cases
    assert json.dumps("\\[a\\](b) {{0}}")[1:-1] in (site.folder / "out/a.sarif").read_text()


def test_a_flip_is_placed_at_its_reason_and_only_a_loosening_fails(site, kernos):
    calls = corpus(site, pay(6000), pay(100, note="private words"))
    looser = candidate(site, "looser", PAYMENTS.replace("5000", "50000") + WARNING)
    code, results, cases = reported(kernos, site, "diff", looser, calls)
    assert (code, results) == (
        1,
        [("loosened", "error", "looser/payments.rego", 13), ("warned", "note", "looser/payments.rego", 17)],
    )
    assert cases == {
        "loosened: approval_required large_total -> allow within_remit": False,
        "warned: no warning -> round_sum": True,
    }
    assert all("private words" not in file.read_text() for file in (site.folder / "out").iterdir())


def test_diff_and_shadow_show_a_warning_that_is_dropped(new_site, kernos):
    site = new_site({"p.rego": PAYMENTS + WARNING}, always=["payments"])
    site.configure(shadow={"policies": [candidate(site, "quiet", PAYMENTS)]})
    with site.kernel() as kernel:
        assert [len(kernel.decide(site.token(), *pay(amount)).warnings) for amount in (100, 1)] == [1, 0]
    assert kernos(site, "policy", "diff", "--json").json["groups"] == []
    for command in (["diff", "quiet"], ["shadow"]):
        done = kernos(site, "policy", *command)
        assert done.exit_code == 0 and "warned 1  round_sum -> no warning" in done.output
        assert "0 loosened, 0 tightened, 0 renamed, 1 warned." in done.output


def test_ci_needs_none_of_the_gateways_variables_and_keys(site, kernos):
    tools = {
        "shop.query": {"writes": False, "run": "sql", "database": "${NO_SHOP_DB}"},
        "api.get": {"writes": False, "run": "http.get", "headers": {"api.example": {"X-Key": "Key ${NO_KEY}"}}},
    }
    site.configure(
        store="${NO_STORE}",
        keys=["gone.pub", f"http://127.0.0.1:{free_port()}/v1/keys"],
        signing_key="${NO_SIGNING_KEY}",
        approvals={"max_pending": 3, "webhook": {"url": "${NO_HOOK}", "secret": "${NO_SECRET}"}},
        service={"url": "${NO_URL}"},
        tools=TOOLS | tools,
    )
    (site.folder / "policies/p_test.yaml").write_text(SCENARIOS % "frozen_account")
    for command in (["check"], ["test"], ["diff", "policies", corpus(site, pay(1))]):
        done = kernos(site, "policy", *command)
        assert done.exit_code == 0, done.output
    for command, variable in ((["policy", "diff"], "NO_STORE"), (["events"], "NO_")):
        done = kernos(site, *command)
        assert done.exit_code == 2 and variable in done.output
    assert not (site.folder / "state.db").exists()


def test_a_named_policy_needs_neither_the_bundles_token_nor_any_keys(site, kernos):
    bundle = {"name": "team", "url": "${NO_URL}", "token": "${NO_TOKEN}", "keys": ["gone.pub"]}
    site.configure(keys=None, policies=None, bundle=bundle)
    assert kernos(site, "policy", "check", "policies").exit_code == 0
    assert "NO_TOKEN" in kernos(site, "policy", "check").output


def test_a_variable_that_the_rules_read_is_never_made_up(site, kernos):
    site.configure(data={"token": "${NO_LIMIT}"})
    done = kernos(site, "policy", "check")
    assert done.exit_code == 2 and "NO_LIMIT" in done.output
