import base64
import hmac
import json
from functools import partial

import pytest
from standardwebhooks import Webhook

from kernos import Refused
from tests.support.site import FINANCE, MANAGER
from tests.support.web import answering

LARGE = {"account": "ops", "amount": 9000}
NEW = {"account": "new", "amount": 1}


@pytest.fixture
def pay(site, kernel):
    return partial(kernel.decide, site.token(policy_set=["finance-default", "rules"]), "payments.issue")


def refused(reason):
    return pytest.raises(Refused, match=f"^{reason}")


def test_an_approval_allows_the_exact_call_once(kernel, pay):
    held = pay(LARGE)
    assert (held.verdict, held.capability) == ("approval_required", None)
    assert pay({"amount": 9000.0, "account": "ops"}).approval_id == held.approval_id
    assert kernel.approve(held.approval_id, actor=FINANCE, reason="checked").state == "approved"
    assert pay({**LARGE, "amount": 9001}).approval_id not in (None, held.approval_id)
    assert pay(LARGE, dry_run=True).reason == "approved"
    allowed = pay(LARGE)
    assert (allowed.verdict, allowed.reason) == ("allow", "approved")
    (reply,) = kernel.receipt(allowed.decision_id).approved_by
    assert (reply.actor, reply.reason, reply.via[:3]) == ("u-fay", "checked", "os:")
    again = pay(LARGE)
    assert (again.verdict, again.approval_id == held.approval_id) == ("approval_required", False)


def test_another_remit_cannot_use_it(site, kernel, pay):
    kernel.approve(pay(LARGE).approval_id, actor=FINANCE, reason="checked")
    assert not kernel.decide(site.token(policy_set=["finance-default", "rules"]), "payments.issue", LARGE).allowed


def test_every_listed_approval_is_needed_and_one_person_may_give_several(site, kernel):
    token = site.token(autonomy="supervised", policy_set=["finance-default"])
    pay = partial(kernel.decide, token, "payments.issue", LARGE)
    kernel.approve(pay().approval_id, actor=MANAGER, reason="ok")
    assert pay().verdict == "approval_required"
    kernel.approve(pay().approval_id, actor=FINANCE, reason="ok")
    assert pay().reason == "approved"
    kernel.approve(pay().approval_id, actor={"id": "u-tom", "roles": ["finance_admin"]}, reason="both")
    assert pay().reason == "approved"


def test_only_the_right_person_answers_and_only_once(kernel, pay):
    answer = partial(kernel.approve, pay(LARGE).approval_id)
    for actor in (MANAGER, {"id": "u-ana", "role": "finance_admin"}):
        with refused("not_the_approver"):
            answer(actor=actor, reason="fine")
    for actor, reason in ((FINANCE, " "), ({"role": "finance_admin"}, "x"), ("u-fay", "x")):
        with refused("request_invalid"):
            answer(actor=actor, reason=reason)
    answer(actor=FINANCE, reason="fine")
    with refused("already_decided"):
        answer(actor={"id": "u-max", "role": "finance_admin"}, reason="me too")
    with refused("approval_not_found"):
        kernel.approve("apr_\0", actor=FINANCE, reason="fine")


def test_a_no_stands(kernel, pay, clock):
    request = kernel.reject(pay(LARGE).approval_id, actor=FINANCE, reason="no such order")
    clock.skip(2 * 86400)
    assert (pay(LARGE).verdict, pay(LARGE).reason) == ("deny", "approval_rejected")
    with refused("already_decided"):
        kernel.approve(request.id, actor=FINANCE, reason="on second thoughts")


def test_a_request_escalates_halfway_and_expires_at_its_sla(kernel, pay, clock):
    first, second = pay(NEW).approval_id, pay({**NEW, "amount": 2}).approval_id
    with refused("not_the_approver"):
        kernel.approve(first, actor={"id": "u-cfo"}, reason="early")
    clock.skip(2 * 3600)
    assert kernel.approve(first, actor={"id": "u-cfo"}, reason="escalated").state == "approved"
    clock.skip(2 * 3600)
    with refused("approval_expired"):
        kernel.approve(second, actor={"id": "u-bo", "role": "buyer"}, reason="late")
    assert second not in [request.id for request in kernel.approvals()]


def test_a_request_ends_when_its_remit_is_revoked(site, kernel, clock):
    token = site.token(policy_set=["rules"], exp=int(clock()) + 60)
    request = kernel.approval(kernel.decide(token, "payments.issue", NEW).approval_id)
    kernel.revoke(token)
    with refused("remit_revoked"):
        kernel.approve(request.id, actor={"id": "u-bo", "role": "buyer"}, reason="fine")


def test_an_unused_approval_expires_and_takes_its_capability_along(kernel, pay, clock):
    kernel.approve(pay(LARGE).approval_id, actor=FINANCE, reason="ok")
    clock.skip(15 * 60)
    kernel.approve(pay(LARGE).approval_id, actor=FINANCE, reason="again")
    clock.skip(15 * 60 - 10)
    capability = pay(LARGE).require()
    clock.skip(10)
    with refused("capability_expired"):
        kernel.consume(capability, "payments.issue", LARGE)


def test_an_agent_cannot_bury_approvers(site, kernel):
    root = site.token(policy_set=["finance-default"])
    calls = [partial(kernel.decide, kernel.derive(root), "payments.issue", LARGE) for _ in range(4)]
    assert [call().reason for call in calls] == ["large_payment"] * 3 + ["approval_unavailable"]
    kernel.reject(calls[0]().approval_id, actor=FINANCE, reason="no")
    assert calls[3]().reason == "large_payment"


def test_a_dry_run_or_an_unattended_call_opens_nothing(kernel, pay):
    assert pay(LARGE, dry_run=True, run_id="run_quiet").verdict == "approval_required"
    assert pay(LARGE, unattended=True, run_id="run_quiet").reason == "approval_unavailable"
    assert list(kernel.approvals(pending=False, run="run_quiet")) == []


def test_a_retry_under_one_key_goes_on_once_approved(kernel, pay):
    held = pay(LARGE, idempotency_key="k")
    assert pay(LARGE, idempotency_key="k") == held
    kernel.approve(held.approval_id, actor=FINANCE, reason="ok")
    allowed = pay(LARGE, idempotency_key="k")
    assert (allowed.reason, pay(LARGE, idempotency_key="k")) == ("approved", allowed)


def test_a_changed_file_needs_a_new_approval(site, kernel):
    path, token = site.files / "terms.txt", site.token(scopes=["fs:*"], policy_set=["rules"])
    write = partial(kernel.decide, token, "fs.write", {"path": str(path)})
    kernel.approve(write().approval_id, actor=FINANCE, reason="ok")
    path.write_text("edited")
    kernel.approve(write().approval_id, actor=FINANCE, reason="ok")
    capability = write().require()
    path.write_text("edited again")
    with refused("capability_mismatch"):
        kernel.consume(capability, "fs.write", {"path": str(path)})


def test_an_approved_call_is_decided_afresh(new_site, new_store):
    rule = 'require_approval contains {"reason": "audit", "approver": {"user": "u-eve"}} if input.call.writes'
    block = 'deny contains {"reason": "closed"} if input.call.writes'
    rego = {"audit.rego": f"package kernos.policies.audit\n{rule}", "no.rego": f"package kernos.policies.no\n{block}"}
    site = new_site(rego, store=new_store())
    call = (site.token(policy_set=["finance-default"]), "payments.issue", LARGE)
    with site.kernel() as kernel:
        approval_id = kernel.approve(kernel.decide(*call).approval_id, actor=FINANCE, reason="ok").id
    site.configure(always=["no"])
    with site.kernel() as kernel:
        assert kernel.decide(*call).reason == "closed"
    site.configure(always=["audit"])
    with site.kernel() as kernel:
        assert (kernel.decide(*call).verdict, kernel.approval(approval_id).state) == ("approval_required", "pending")
        kernel.approve(approval_id, actor={"id": "u-eve"}, reason="ok")
        assert kernel.decide(*call).reason == "approved"


def test_the_webhook_announces_a_request_once_signed_and_masked(new_site):
    received, secret = [], "a shared secret of some length"
    with answering(lambda *message: received.append(message) or (200, b"")) as url:
        site = new_site(approvals={"webhook": {"url": url, "secret": secret}})
        call = (site.token(policy_set=["finance-default"]), "payments.issue", {**LARGE, "password": "hunter2"})
        with site.kernel() as kernel:
            ids = {kernel.decide(*call).approval_id for _ in range(2)}
    ((headers, body),) = received
    signed = f"{headers['webhook-id']}.{headers['webhook-timestamp']}.".encode() + body
    assert (
        headers["webhook-signature"]
        == "v1," + base64.b64encode(hmac.digest(secret.encode(), signed, "sha256")).decode()
    )
    assert ({json.loads(body)["data"]["approval_id"]}, b"hunter2" in body) == (ids, False)
    data = json.loads(body)["data"]
    (need,) = data["needs"]
    assert (data["facts"], need["who"], need["count"], need["given_by"]) == ({}, "role finance_admin", 1, [])


@pytest.mark.parametrize("prefix", ["whsec_", ""])
@pytest.mark.parametrize("key", [base64.b64encode(bytes(range(32))).decode(), "a+b/" * 5 + "cQ", "0f" * 16])
def test_the_standards_own_library_verifies_the_webhook(new_site, caplog, prefix, key):
    received, secret = [], prefix + key
    with answering(lambda *message: received.append(message) or (200, b"")) as url:
        site = new_site(approvals={"webhook": {"url": url, "secret": secret}})
        with site.kernel() as kernel:
            kernel.decide(site.token(policy_set=["finance-default"]), "payments.issue", LARGE)
    ((headers, body),) = received
    assert Webhook(secret).verify(body, dict(headers))["type"] == "approval.requested"
    if not prefix:
        assert Webhook(secret.encode()).verify(body, dict(headers)), "a receiver that takes the secret as text"
    assert (len(headers["webhook-signature"].split()), "whsec_" in caplog.text) == ((1, False) if prefix else (2, True))
    assert key not in caplog.text


def test_a_request_prints_no_arguments_and_stays_readable_whatever_via_is(site, kernel):
    payment = {"account": "ops", "amount": 9000, "password": "hunter2"}
    held = kernel.decide(site.token(policy_set=["finance-default"]), "payments.issue", payment)
    assert "hunter2" not in repr(kernel.approve(held.approval_id, actor=FINANCE, reason="ok", via=7))
    assert kernel.approval(held.approval_id).replies[0].via == "7"
