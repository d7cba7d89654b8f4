import json
import time
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kernos.authoring.cases import Corpus
from kernos.authoring.judge import Judge
from kernos.authoring.remedy import allowed, changed, smallest
from kernos.authoring.subject import Subject
from tests.support.authoring import PAYMENTS, candidate, pay
from tests.support.site import CLAIMS, FINANCE

HOUSE = 'package kernos.policies.house\n\ndeny contains {"reason": "no_search"} if input.call.tool == "model.search"\n'
JOIN = ("ledger.query", {"query": "select 1 from invoices, customers, vendors"})
ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def site(new_site):
    classes = {"pii": ["sql:table:customers"], "hr": ["sql:table:payroll"]}
    return new_site({"p.rego": PAYMENTS, "house.rego": HOUSE}, always=["house"], data_classes=classes)


@pytest.fixture(scope="module")
def kernel(site):
    with site.kernel() as kernel:
        yield kernel


@pytest.fixture
def explain(site, kernel, kernos):
    def recorded(call, **claims):
        decision = kernel.decide(site.token(**claims), *call)
        return kernos(site, "explain", decision.decision_id, "--json").json

    return recorded


def changes(told, position=0):
    return [(each["action"], each["claim"], each["value"]) for each in told["remedies"][position]["changes"]]


def test_every_failed_check_is_shown_with_its_rule_and_mended_by_the_least_change(explain):
    told = explain(JOIN, tools=[])
    failed = [step for step in told["steps"] if step["result"] == "failed"]
    assert [step["step"] for step in failed] == ["tool_not_in_remit", "scope_not_granted", "grant_missing"]
    for step in failed:
        assert step["step"] in (ROOT / step["file"]).read_text().split("\n")[step["line"] - 1]
    assert changes(told) == [
        ("add", "tools", ["ledger.query"]),
        ("add", "scopes", ["sql:table:customers", "sql:table:vendors"]),
        ("add", "grants", ["pii"]),
    ]
    assert (told["remedies"][0]["then"]["verdict"], told["notes"]) == ("allow", [])


def test_the_very_rule_of_a_policy_that_fired_is_named(explain):
    told = explain(pay(2000000), policy_set=["payments"])
    fired = [
        (step["result"], step["file"], step["line"]) for step in told["steps"] if step["step"] == "policy payments"
    ]
    assert fired == [("failed", "policies/p.rego", 8), ("needs approval", "policies/p.rego", 13)]
    assert changes(told) == [("remove", "policy_set", ["payments"])]


def test_a_write_is_admitted_by_supervision_and_freed_by_autonomy(explain):
    told = explain(pay(1), autonomy="observe")
    assert changes(told, 0) == [("set", "autonomy", "supervised")]
    assert told["remedies"][0]["then"]["approvers"] == [["user:u-tom"]]
    assert changes(told, 1) == [("set", "autonomy", "autonomous")]


@pytest.mark.parametrize(
    ("call", "obstacle"),
    [
        (("model.search", {}), "no_search: policy house refuses this call; that comes from a policy that is always on"),
        (("payments.issue", {"amount": 1}), "args_invalid"),
        (("fs.read", {"path": "/home/ana/.ssh/id_ed25519"}), "protected_target"),
        (("nobody.knows", {}), "tool_unknown"),
    ],
)
def test_it_says_when_no_remit_could_help(explain, call, obstacle):
    told = explain(call, tools=[], scopes=[], policy_set=["payments"])
    assert told["remedies"] == []
    assert told["obstacle"].startswith(obstacle)


def test_a_request_is_judged_on_present_usage_and_leaves_no_trace(site, kernel, kernos):
    token = site.token(spend={"calls": 1, "tokens": 5})
    request = json.dumps({"remit_token": token, "tool": "clock.now", "args": {}})
    before = list(kernel.events())
    assert kernos(site, "explain", request, "--json").json["verdict"] == "allow"
    assert list(kernel.events()) == before
    assert kernel.decide(token, "clock.now", {}).allowed
    (site.folder / "request.json").write_text(json.dumps(json.loads(request), indent=2), encoding="utf-8-sig")
    assert changes(kernos(site, "explain", "request.json", "--json").json) == [("set", "spend.calls", 2)]
    kernel.revoke(token)
    done = kernos(site, "explain", input=request)
    assert "No change to the remit can admit this call.\n  remit_revoked" in done.stdout
    assert token not in done.output


def test_a_protected_file_inside_a_tree_is_found_for_a_request(site, kernos):
    (site.files / ".env").write_text("A=1")
    request = {"remit": {"tools": ["fs.*"]}, "tool": "fs.walk", "args": {"path": str(site.files)}}
    assert kernos(site, "explain", json.dumps(request), "--json").json["obstacle"].startswith("protected_target")


def test_an_approved_call_shows_its_approval_and_another_revision_is_pointed_out(site, kernel, kernos):
    token = site.token(policy_set=["payments"])
    kernel.approve(kernel.decide(token, *pay(6000)).approval_id, actor=FINANCE, reason="fine")
    decision = kernel.decide(token, *pay(6000))
    assert "approved  policy payments" in kernos(site, "explain", decision.decision_id).stdout
    stricter = candidate(site, "stricter", PAYMENTS.replace("1000000", "10"))
    notes = kernos(site, "explain", decision.decision_id, "--policy", stricter, "--json").json["notes"]
    assert decision.policy_revision in notes[0]
    assert "deny absurd_payment" in notes[1]


def test_what_never_reached_a_policy_is_explained_and_bad_input_is_named(site, kernel, kernos):
    decision = kernel.decide("not a token", "clock.now", {})
    assert kernos(site, "explain", decision.decision_id, "--json").json["steps"][0]["step"] == "token_malformed"
    assert kernos(site, "explain", "ev_999_000000000000").exit_code == 1
    assert "not valid JSON" in kernos(site, "explain", "{oops").stderr
    token = site.token()
    done = kernos(site, "explain", token)
    assert done.exit_code == 2
    assert token not in done.output


def test_an_arguments_text_cannot_forge_a_step(site, kernos):
    request = {"remit": {}, "tool": "ledger.query", "args": {"query": 'select 1 from "a\npassed \x1b[2J"'}}
    shown = kernos(site, "explain", json.dumps(request)).stdout
    assert "\x1b" not in shown
    assert "a\npassed" not in shown


def test_a_remedy_is_enough_for_a_real_kernel_and_has_no_spare_part(site, kernel):
    subject = Subject.find(site.config)
    lacks = {
        "tools": [],
        "scopes": [],
        "autonomy": "propose",
        "exp": 5,
        "nbf": int(time.time()) + 9000,
        "run": "other",
        "spend": {"calls": 0, "usd": 0},
        "policy_set": ["payments", "finance-default", "missing"],
    }
    with closing(Judge(subject)) as judge, Corpus(subject.config) as corpus:

        @settings(max_examples=30)
        @given(st.sets(st.sampled_from(sorted(lacks))), st.sampled_from([JOIN, pay(1), pay(7000), pay(1, "frozen")]))
        def holds(missing, call):
            token = site.token(**{name: lacks[name] for name in missing})
            case = corpus.request("", json.dumps({"remit_token": token, "tool": call[0], "args": call[1]}).encode())
            found, _ = smallest(judge, case, allowed)
            for spare in found:
                assert not allowed(judge.ask(changed(case, [each for each in found if each != spare])))
            claims = CLAIMS | changed(case, found).claims
            claims["exp"] += 600
            assert kernel.decide(site.token(**claims), *call, dry_run=True).allowed

        holds()


def test_a_policy_that_fails_is_blamed_by_its_line(site, kernos):
    text = 'package kernos.policies.payments\n\ndeny contains {"reason": "r"} if to_number(input.call.tool) > 1\n'
    request = json.dumps({"remit": CLAIMS | {"policy_set": ["payments"]}, "tool": "clock.now", "args": {}})
    told = kernos(site, "explain", request, "--policy", candidate(site, "broken", text), "--json").json
    assert told["steps"][-1]["detail"].endswith("payments.rego:3")
    assert "mend it" in told["notes"][0]


def test_a_grant_that_a_remedy_adds_labels_the_call(new_site, kernos):
    rule = 'package kernos.policies.hr\n\ndeny contains {"reason": "hr_only"} if "pay" in input.call.labels\n'
    site = new_site({"hr.rego": rule}, data_classes={"pay": ["sql:column:invoices.salary"]})
    token, args = site.token(policy_set=["hr"]), {"query": "select * from invoices"}
    with site.kernel() as kernel:
        decision = kernel.decide(token, "ledger.query", args)
    (site.folder / "call.json").write_text(json.dumps({"remit_token": token, "tool": "ledger.query", "args": args}))
    for subject in (decision.decision_id, "call.json"):
        told = kernos(site, "explain", subject, "--json").json
        assert changes(told) == [("add", "grants", ["pay"]), ("remove", "policy_set", ["hr"])]
