"""Retries, and allows that lead to no effect: nothing is paid twice, and nothing is spent for nothing."""

import os
import signal
from contextlib import contextmanager
from decimal import Decimal

import pytest

from kernos import Refused
from kernos.store import audit
from tests.support.engines import eventually
from tests.support.site import FINANCE

LARGE = ("payments.issue", {"account": "ops", "amount": 9000.25})
SEARCH = ("model.search", {})
GATED = {"policy_set": ["finance-default"], "spend": {"calls": 1}}


def approved(kernel, token, **options):
    kernel.approve(kernel.decide(token, *LARGE, **options).approval_id, actor=FINANCE, reason="ok")
    return kernel.decide(token, *LARGE, **options)


def charged(kernel, token):
    used = kernel.usage(token)
    return used.calls, used.amounts


ONCE, NEVER = (1, {"payment.issue": Decimal("9000.25")}), (0, {})


@contextmanager
def published(site, rule):
    """A gateway on the same store, with one more rule for every remit."""
    (extra := site.folder / "policies/more.rego").write_text(f"package kernos.policies.more\n\n{rule}\n")
    site.configure(always=["more"])
    try:
        with site.kernel() as changed:
            yield changed
    finally:
        extra.unlink()
        site.configure(always=None)


def test_a_capability_outlives_a_policy_change_that_would_allow_it_too(site, kernel):
    decision = approved(kernel, token := site.token(**GATED))
    with published(site, 'deny contains {"reason": "no"} if input.call.tool == "http.get"') as changed:
        assert changed.carry_out(decision.capability, *LARGE, lambda _: "paid").receipt.approved_by[0].actor == "u-fay"
    assert charged(kernel, token) == ONCE


@pytest.mark.parametrize("key", [None, "k"])
@pytest.mark.parametrize(
    "rule",
    [
        'deny contains {"reason": "frozen"} if input.call.writes',
        'require_approval contains {"reason": "frozen", "approver": {"role": "cfo"}} if input.call.writes',
    ],
)
def test_one_that_the_new_policy_stops_gives_back_its_charge_and_approval(site, kernel, rule, key):
    decision = approved(kernel, token := site.token(**GATED), idempotency_key=key)
    with published(site, rule) as changed, pytest.raises(Refused, match=r"capability_mismatch: .*frozen.*given back"):
        changed.consume(decision.capability, *LARGE)
    assert (charged(kernel, token), kernel.receipt(decision.decision_id).status) == (NEVER, "voided")
    for step in (lambda: kernel.consume(decision.capability, *LARGE), lambda: kernel.complete(decision.capability)):
        with pytest.raises(Refused, match=r"capability_(mismatch|invalid)"):
            step()
    again = kernel.decide(token, *LARGE, idempotency_key=key)
    assert (again.reason, again.approval_id) == ("approved", decision.approval_id)
    kernel.consume(again.capability, *LARGE)
    assert (charged(kernel, token), audit.verify(kernel.database).faults) == (ONCE, [])


def test_a_used_capability_gives_nothing_back_under_a_new_policy(site, kernel):
    decision = approved(kernel, token := site.token(**GATED))
    kernel.consume(decision.capability, *LARGE)
    with published(site, 'deny contains {"reason": "no"} if input.call.writes') as changed:  # noqa: SIM117
        with pytest.raises(Refused, match="capability_used"):
            changed.consume(decision.capability, *LARGE)
    assert (charged(kernel, token), kernel.approval(decision.approval_id).state) == (ONCE, "used")


def test_a_retry_after_the_capability_expired_unused_gets_a_new_one_for_no_second_charge(site, kernel, clock):
    decisions = [approved(kernel, token := site.token(**GATED), idempotency_key="k")]
    for _ in range(2):
        clock.skip(31)
        decisions.append(kernel.decide(token, *LARGE, idempotency_key="k"))
    assert [each.reason for each in decisions] == ["approved"] * 3
    kernel.consume(decisions[-1].capability, *LARGE)
    assert [kernel.receipt(each.decision_id).status for each in decisions] == ["voided", "voided", "interrupted"]
    clock.skip(31)
    assert kernel.decide(token, *LARGE, idempotency_key="k") == decisions[-1]
    assert charged(kernel, token) == ONCE


def test_such_a_retry_carries_a_tools_cost_over_too(site, kernel, clock):
    token = site.token(spend={"usd": 0.1, "tokens": 10})
    kernel.decide(token, *SEARCH, idempotency_key="k")
    clock.skip(31)
    kernel.consume(kernel.decide(token, *SEARCH, idempotency_key="k").capability, *SEARCH)
    assert (kernel.usage(token).usd, kernel.usage(token).tokens) == (Decimal("0.1"), 10)


def test_such_a_retry_is_judged_afresh(site, kernel, clock):
    first = approved(kernel, token := site.token(**GATED), idempotency_key="k")
    clock.skip(16 * 60)
    assert kernel.decide(token, *LARGE, idempotency_key="k", unattended=True).reason == "approval_unavailable"
    assert charged(kernel, token) == ONCE
    held = kernel.decide(token, *LARGE, idempotency_key="k")
    assert (held.reason, held.approval_id == first.approval_id) == ("large_payment", False)
    assert charged(kernel, token) == NEVER


@pytest.mark.parametrize("revoked", [True, False])
def test_a_retry_that_no_engine_can_judge_is_a_recorded_deny(new_site, new_store, revoked):
    site = new_site(store=new_store(), decision_deadline=1)
    with site.kernel() as kernel:
        first = kernel.decide(token := site.token(), *LARGE, idempotency_key="k")
        if revoked:
            kernel.revoke(token)
        os.kill(opa := kernel.policy.engine.process.pid, signal.SIGSTOP)
        try:
            # Its other threads run on until the signal has been taken.
            os.waitid(os.P_PID, opa, os.WSTOPPED | os.WNOWAIT)
            retry = kernel.decide(token, *LARGE, idempotency_key="k")
        finally:
            os.kill(opa, signal.SIGCONT)
        assert (retry.reason, retry.capability) == ("policy_unavailable", None)
        assert [event.name for event in kernel.events(reason="policy_unavailable")] == [retry.decision_id]
        later = kernel.decide(token, *LARGE, idempotency_key="k")
        assert later.reason == "remit_revoked" if revoked else later == first


def test_an_allow_that_nobody_received_is_withdrawn(site, kernel):
    decision = approved(kernel, token := site.token(**GATED))
    kernel.withdraw(decision)
    eventually(lambda: kernel.receipt(decision.decision_id).status == "voided")
    assert (charged(kernel, token), kernel.decide(token, *LARGE).reason) == (NEVER, "approved")


def test_one_that_a_retry_has_received_stands(site):
    with site.kernel() as kernel:
        decision = approved(kernel, token := site.token(**GATED), idempotency_key="k")
        assert kernel.decide(token, *LARGE, idempotency_key="k") == decision
        kernel.withdraw(decision)
    with site.kernel() as kernel:
        assert (kernel.receipt(decision.decision_id).status, charged(kernel, token)) == ("unused", ONCE)


def test_it_is_withdrawn_once_neither_the_try_nor_its_retry_has_received_it(site, kernel):
    token = site.token()
    for decision in [kernel.decide(token, *LARGE, idempotency_key="k") for _ in range(2)]:
        kernel.withdraw(decision)
    eventually(lambda: charged(kernel, token) == NEVER)
