import pytest

from kernos import Refused

PAY = ("payments.issue", {"account": "ops", "amount": 5000})


def test_a_capability_is_good_once_however_the_call_is_spelt(site, kernel):
    capability = kernel.decide(site.token(), *PAY).capability
    intent = kernel.consume(capability, "payments.issue", {"amount": 5000.0, "account": "ops"}, audience="payments")
    assert intent.args == PAY[1]
    with pytest.raises(Refused, match="capability_used"):
        kernel.consume(capability, *PAY)


@pytest.mark.parametrize(
    ("tool", "args", "audience"),
    [
        ("payments.issue", {"account": "ops", "amount": 5000.01}, None),
        ("payments.issue", {"account": "ops", "amount": 5000, "memo": None}, None),
        ("payments.issue", None, None),
        ("clock.now", PAY[1], None),
        ("mail.send", PAY[1], None),
        (*PAY, "ledger"),
    ],
)
def test_it_fits_no_other_call_and_a_miss_does_not_use_it(site, kernel, tool, args, audience):
    capability = kernel.decide(site.token(), *PAY).capability
    with pytest.raises(Refused, match="capability_mismatch"):
        kernel.consume(capability, tool, args, audience=audience)
    assert kernel.consume(capability, *PAY).tool == "payments.issue"


def test_it_cannot_be_made_from_what_the_ledger_shows(site, kernel):
    decision = kernel.decide(site.token(run="run_cap"), *PAY, run_id="run_cap")
    (event,) = kernel.events(run="run_cap")
    assert decision.capability.split(".")[2] not in event.body
    for forged in (None, True, "", f"kcap1.{event.name}.{event.details()['capability']['digest']}", "kcap1.\0.é"):
        with pytest.raises(Refused, match="capability_invalid"):
            kernel.consume(forged, *PAY)


@pytest.mark.parametrize(("ttl", "wait"), [("1h", 30), ("5s", 5)])
def test_it_ends_after_30_seconds_or_with_its_remit(kernel, clock, ttl, wait):
    capability = kernel.decide(
        kernel.issue(tools=["clock.now"], scopes=["clock:*"], ttl=ttl), "clock.now", {}
    ).capability
    clock.skip(wait)
    with pytest.raises(Refused, match="capability_expired"):
        kernel.consume(capability, "clock.now", {})


def test_its_targets_are_derived_again(site, kernel):
    path = site.files / "report.csv"
    capability = kernel.decide(site.token(scopes=["fs:*"]), "fs.read", {"path": str(path)}).capability
    path.symlink_to(site.files / "salaries.csv")
    with pytest.raises(Refused, match="other targets"):
        kernel.consume(capability, "fs.read", {"path": str(path)})


def test_it_holds_on_any_replica(site, kernel):
    capability = kernel.decide(site.token(), *PAY).capability
    with site.kernel() as replica:
        assert replica.consume(capability, *PAY).args == PAY[1]


def test_a_retry_gets_the_same_decision_and_is_charged_once(site, kernel):
    token = site.token(spend={"calls": 1})
    first = kernel.decide(token, *PAY, idempotency_key="k")
    with site.kernel() as replica:
        assert replica.decide(token, *PAY, idempotency_key="k") == first
    assert (first.allowed, kernel.usage(token).amounts) == (True, {"payment.issue": 5000})
    other = kernel.decide(token, PAY[0], {"account": "ops", "amount": 1}, idempotency_key="k")
    assert (other.verdict, other.reason) == ("deny", "idempotency_conflict")
    assert kernel.decide(site.token(), *PAY, idempotency_key="k").capability != first.capability
    kernel.revoke(token)
    assert kernel.decide(token, *PAY, idempotency_key="k").reason == "remit_revoked"


def test_an_outcome_follows_an_intent_once(site, kernel):
    decision = kernel.decide(site.token(), *PAY)
    assert kernel.receipt(decision.decision_id).status == "unused"
    with pytest.raises(Refused, match="not been consumed"):
        kernel.complete(decision.capability)
    kernel.consume(decision.capability, *PAY)
    assert kernel.receipt(decision.decision_id).status == "interrupted"
    receipt = kernel.complete(decision.capability, {"id": object()}, rollback="refund with token=hunter2")
    assert kernel.receipt(decision.decision_id) == receipt
    assert (receipt.status, receipt.policy_revision) == ("succeeded", decision.policy_revision)
    assert (receipt.rollback, len(receipt.result_digest)) == ("refund with token=[masked]", 64)
    with pytest.raises(Refused, match="capability_used"):
        kernel.complete(decision.capability, error="rewritten")
