"""Several approvers, the requester's confirmation, warnings and controls."""

import json

import pytest

from kernos import Refused
from tests.support.site import CLAIMS, FINANCE, MANAGER

NOW = ("clock.now", {})
ANA = CLAIMS["requested_by"]
RESULTS = {
    "eyes": 'require_approval contains {"reason": "eyes", "approver": {"role": "finance_admin"}, "count": 2}',
    "confirm": 'require_approval contains {"reason": "sure", "approver": {"requester": true}}',
    "careful": 'warn contains {"reason": "careful", "detail": "it is late", "control": "OPS-1"}',
    "sox": 'deny contains {"reason": "closed", "control": "SOX-4.2"}',
}


@pytest.fixture(scope="module", params=["sidecar", "wasm"])
def site(new_site, new_store, request):
    rule = 'package kernos.policies.{}\n\n{} if input.call.tool == "clock.now"\n'
    rego = {f"{name}.rego": rule.format(name, result) for name, result in RESULTS.items()}
    return new_site(rego, store=new_store(), engine=request.param)


def approve(kernel, held, actor):
    try:
        return kernel.approve(held.approval_id, actor=actor, reason="ok").state
    except Refused as refusal:
        return refusal.reason


def test_a_count_asks_for_different_people(site, kernel):
    held = kernel.decide(token := site.token(policy_set=["eyes"]), *NOW)
    people = [FINANCE, FINANCE, FINANCE | {"id": "U-Fay"}, FINANCE | {"id": ANA["id"]}, MANAGER]
    states = [approve(kernel, held, person) for person in people]
    assert states == ["pending", "already_decided", "already_decided", "not_the_approver", "not_the_approver"]
    assert kernel.decide(token, *NOW).approval_id == held.approval_id
    assert approve(kernel, held, FINANCE | {"id": "u-gus"}) == "approved"
    assert [kernel.decide(token, *NOW).reason for _ in range(2)] == ["approved", "eyes"]


def test_one_no_among_several_is_a_rejection(site, kernel):
    held = kernel.decide(token := site.token(policy_set=["eyes"]), *NOW)
    approve(kernel, held, FINANCE)
    kernel.reject(held.approval_id, actor=FINANCE | {"id": "u-gus"}, reason="no")
    assert kernel.decide(token, *NOW).reason == "approval_rejected"


def test_only_the_requester_confirms_and_that_gives_no_other_approval(site, kernel):
    held = kernel.decide(token := site.token(policy_set=["confirm", "eyes"]), *NOW)
    assert approve(kernel, held, MANAGER) == "not_the_approver"
    assert approve(kernel, held, FINANCE | {"id": ANA["id"]}) == "pending"
    assert [approve(kernel, held, FINANCE | {"id": id}) for id in ("a", "b")] == ["pending", "approved"]
    assert kernel.decide(token, *NOW).reason == "approved"


@pytest.mark.parametrize(("spelling", "outcome"), [("U-Ana", "approved"), ("u-\uff41na", "not_the_approver")])
def test_the_requester_confirms_in_any_letter_case_but_a_look_alike_does_not(site, kernel, spelling, outcome):
    assert approve(kernel, kernel.decide(site.token(policy_set=["confirm"]), *NOW), {"id": spelling}) == outcome


def test_nobody_can_confirm_for_a_remit_without_a_requester(site, kernel):
    assert kernel.decide(site.token(policy_set=["confirm"], requested_by={}), *NOW).reason == "approval_unavailable"


@pytest.mark.parametrize(
    ("others", "reason", "controls"),
    [([], "within_remit", ["OPS-1"]), (["eyes"], "eyes", ["OPS-1"]), (["sox"], "closed", ["OPS-1", "SOX-4.2"])],
)
def test_a_warning_is_recorded_and_changes_no_verdict(site, kernel, others, reason, controls):
    for run in (f"{reason}-{kernel.config.engine}-{number}" for number in range(2)):
        decision = kernel.decide(site.token(policy_set=["careful", *others], run=run), *NOW, run_id=run)
        assert (decision.reason, [warning.detail for warning in decision.warnings]) == (reason, ["it is late"])
        (body,) = [json.loads(event.body) for event in kernel.events(run=run, reason=reason)]
        assert (body["controls"], body["warnings"][0]["reason"]) == (controls, "careful")
