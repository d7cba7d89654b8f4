import socket

import pytest

from kernos.authoring.subject import Subject
from kernos.authoring.testing import require_passing
from kernos.documents import read_yaml
from kernos.errors import KernosError
from kernos.policy.bundle.definition import Definition
from tests.support.authoring import PAYMENTS

HEAD = "package tests\n\nimport data.kernos.policies.payments\nimport data.kernos.testing\n\n"
FROZEN = """test_frozen if {
	call := {"kind": "payment.issue", "amount": 1, "args": {"account": "frozen"}}
	testing.decide(["payments"], {"call": call}).reason == "frozen_account"
}
"""
REMIT = "remit: {tools: ['*'], scopes: ['*'], autonomy: autonomous, policy_set: [payments]}\nscenarios:\n"
TOTALS = """\
  - name: totals add up
    calls:
      - {tool: payments.issue, args: {account: a, amount: 3000}, expect: within_remit}
      - tool: payments.issue
        args: {account: a, amount: 3000}
        expect: large_total
        approvers: [{role: finance_admin}]
      - tool: payments.issue
        args: {account: a, amount: 3000}
        approved_by: [{id: u-fay, role: finance_admin}]
        expect: approved
"""


def failures(report):
    return {(test["line"], test["name"]): test["failure"] for test in report["tests"] if test["failure"]}


@pytest.mark.parametrize("files", [{}, {"p_test.rego": HEAD + "helper := 1\n"}], ids=["no file", "no test rule"])
def test_having_no_tests_is_a_failure(new_site, kernos, files):
    done = kernos(new_site({"p.rego": PAYMENTS, **files}), "policy", "test")
    assert done.exit_code == 1
    assert "No tests" in done.stdout


def test_coverage_is_of_policy_lines_and_counts_both_kinds_of_test(new_site, kernos):
    site = new_site({"p.rego": PAYMENTS, "p_test.rego": HEAD + FROZEN})
    (alone,) = kernos(site, "policy", "test", "--json").json["coverage"]["files"]
    assert (alone["file"], alone["uncovered"]) == ("policies/p.rego", [8, 13])
    (site.folder / "policies/p_test.yaml").write_text(REMIT + TOTALS)
    done = kernos(site, "policy", "test", "--min-coverage", 100)
    assert done.exit_code == 1
    assert "8/9        8\n2 passed, 0 failed" in done.stdout


def test_a_failing_test_shows_the_value_that_it_got(new_site, kernos):
    site = new_site({"p.rego": PAYMENTS, "p_test.rego": HEAD + FROZEN.replace('"frozen"', '"warm"')})
    done = kernos(site, "policy", "test")
    assert done.exit_code == 1
    assert "FAILED policies/p_test.rego:6: test_frozen" in done.stdout
    assert '"within_remit"' in done.stdout


def test_a_misspelling_cannot_make_a_test_pass(new_site, kernos):
    tests = """\
test_a if not payments.denny
test_b if { k := testing.decide(["payments"], {}); not k.alow }
test_c if not testing.decide(["payments"], {}).aprovals
test_d if testing.decide(["paymnts"], {}).reason == "within_remit"
test_e if count(payments.deny) == 0 with input as testing.call({"call": {"amuont": 1, "args": {"any": 1}}})
test_f if testing.call({"call": {"sql": [{"type": "delete", "has_were": false}]}})
test_g if testing.call({"call": {"http": {"mehtod": "POST", "query": {"any": ["1"]}}}})
"""
    report = kernos(new_site({"p.rego": PAYMENTS, "p_test.rego": HEAD + tests}), "policy", "test", "--json").json
    found = {line: failure for (line, _), failure in failures(report).items()}
    assert not report["ok"]
    assert list(found) == [6, 7, 8, 9, 10, 11, 12]
    words = ("deny", "alow", "approvals", "payments", "amount", "has_where", "method")
    for line, word in zip(found, words, strict=True):
        assert f"`{word}`" in found[line]


def test_a_test_may_read_the_warnings_and_controls_of_a_decision(new_site, kernos):
    policy = 'package kernos.policies.payments\n\nwarn contains {"reason": "noted", "control": "C-1"} if true\n'
    test = """\
test_warned if {
	decision := testing.decide(["payments"], {})
	decision.warnings[0].reason == "noted"
	decision.controls == ["C-1"]
	"limits" in decision.enforces
}
"""
    report = kernos(new_site({"p.rego": policy, "p_test.rego": HEAD + test}), "policy", "test", "--json").json
    assert (failures(report), report["ok"]) == ({}, True)


def test_a_builtin_error_fails_the_run_as_it_would_fail_the_call(new_site, kernos):
    policy = 'package kernos.policies.payments\n\ndeny contains {"reason": "r"} if to_number(input.call.tool) > 1\n'
    test = HEAD + "test_passes if count(payments.deny) == 0 with input as testing.call({})\n"
    report = kernos(new_site({"p.rego": policy, "p_test.rego": test}), "policy", "test", "--json").json
    assert "to_number" in failures(report)[3, "builtin_error"]


def test_a_test_that_does_not_compile_is_named(new_site, kernos):
    done = kernos(new_site({"p.rego": PAYMENTS, "p_test.rego": HEAD + "test_a if nowhere\n"}), "policy", "test")
    assert done.exit_code == 1
    assert "policies/p_test.rego:6: " in done.stdout


def test_each_unmet_expectation_is_told_with_its_line(new_site, kernos):
    scenarios = """\
  - {name: reason, tool: payments.issue, args: {account: frozen, amount: 1}, expect: within_remit}
  - {name: approver, tool: payments.issue, args: {account: a, amount: 6000}, expect: large_total, approvers: []}
  - {name: verdict, tool: clock.now, expect: within_remit, verdict: deny}
  - {name: claims, remit: {toolz: []}, tool: clock.now, expect: within_remit}
  - {name: nothing held, tool: clock.now, approved_by: [{id: u-fay}], expect: approved}
  - {name: time passes, tool: clock.now, after: 2h, expect: remit_expired}
  - {name: past, at: 2001-01-01T00:00:00Z, remit: {exp: 1000000000, run: r}, tool: clock.now, expect: within_remit}
"""
    site = new_site({"p.rego": PAYMENTS, "p_test.yaml": REMIT + scenarios})
    found = failures(kernos(site, "policy", "test", "--json").json)
    assert [line for line, _ in found] == [3, 4, 5, 6, 7]
    assert found[3, "reason"] == "expected within_remit, got deny frozen_account: this account is frozen"
    assert "approval by nobody" in found[4, "approver"]
    assert "toolz" in found[6, "claims"]


def test_a_misspelt_scenario_key_is_an_error(new_site, kernos):
    scenario = "  - {name: n, tool: clock.now, expect: within_remit, aprovers: []}\n"
    done = kernos(new_site({"p_test.yaml": REMIT + scenario}), "policy", "test")
    assert done.exit_code == 1
    assert "aprovers: unknown key" in done.stdout


def test_scenarios_touch_neither_store_nor_webhook_and_still_protect_the_real_key(new_site, kernos):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        webhook = {"url": f"http://127.0.0.1:{listener.getsockname()[1]}/", "secret": "s" * 16}
        site = new_site({"p.rego": PAYMENTS}, approvals={"webhook": webhook})
        key = f"  - {{name: clé, tool: fs.read, args: {{path: {site.folder}/issuer.key}}, expect: protected_target}}\n"
        text = (REMIT + "\n" + TOTALS + key).replace("\n", "\r\n")
        (site.folder / "policies/P_Test.YML").write_bytes(text.encode("utf-8-sig"))
        before = sorted(site.folder.rglob("*"))
        assert "2 passed, 0 failed" in kernos(site, "policy", "test").stdout
        assert sorted(site.folder.rglob("*")) == before
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


def test_a_build_runs_the_scenarios_of_its_definition(new_site):
    site = new_site({"p.rego": PAYMENTS, "p_test.yaml": REMIT + TOTALS})
    file = site.folder / "team.yaml"
    file.write_text("name: team\npolicies: [policies]\nconfig: kernos.yaml\n")
    assert require_passing(Subject.defined(read_yaml(file, Definition))) == 1
    (site.folder / "policies/p.rego").write_text(PAYMENTS.replace("5000", "50000"))
    with pytest.raises(KernosError, match=r"p_test\.yaml:3: totals add up: call 2: expected large_total"):
        require_passing(Subject.defined(read_yaml(file, Definition)))
