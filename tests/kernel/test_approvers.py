"""Who may answer, what they are told, and what is kept of it afterwards."""

import pytest
from msgspec.structs import replace

from kernos import Refused
from kernos.api import Note, Request
from tests.support.engines import eventually
from tests.support.site import FINANCE

SECRET = "ghp_abcdefghijklmnopqrstuvwx"
RULES = """package kernos.policies.outside

require_approval contains {"reason": "outside", "approver": {"role": "finance_admin"}, "detail": target} if {
	some target in input.targets
}

require_approval contains {"reason": "late", "approver": {"role": "night"}} if {
	input.call.tool == "http.get"
	input.usage.calls > 0
}
"""


@pytest.fixture(scope="module")
def site(new_site, new_store):
    return new_site({"outside.rego": RULES}, store=new_store())


def fetch(*paths):
    return "http.get", {"url": [f"https://api.example/{path}" for path in paths]}


@pytest.mark.parametrize("spelling", ["Ana.Lee@example.test", " ana.lee@example.test ", "\uff41na.lee@example.test"])
@pytest.mark.parametrize("swapped", [False, True])
def test_the_requester_cannot_answer_under_another_spelling(site, kernel, spelling, swapped):
    requester, actor = ["ana.lee@example.test", spelling][:: -1 if swapped else 1]
    held = kernel.decide(site.token(policy_set=["outside"], requested_by={"id": requester}), *fetch("a"))
    with pytest.raises(Refused, match="asked for this run"):
        kernel.approve(held.approval_id, actor=FINANCE | {"id": actor}, reason="mine")
    assert (
        kernel.approve(held.approval_id, actor=FINANCE | {"id": "ana.li@example.test"}, reason="ok").state == "approved"
    )


def test_somebody_who_is_their_own_manager_in_another_spelling_has_none(site, kernel):
    token = site.token(autonomy="supervised", requested_by={"id": "ana", "manager": "Ana"})
    assert kernel.decide(token, "payments.issue", {"account": "a", "amount": 1}).approvals[0].approver == {
        "role": "admin"
    }


def test_the_approver_is_told_of_every_result(site, kernel):
    held = kernel.decide(token := site.token(policy_set=["outside"]), *fetch("a", "b"))
    assert [need.detail for need in kernel.approval(held.approval_id).needs] == [
        "https://api.example/a; https://api.example/b"
    ]
    kernel.approve(held.approval_id, actor=FINANCE, reason="both")
    assert kernel.decide(token, *fetch("a", "b")).reason == "approved"


def is_stored(kernel):
    tables = ("approvals", "events", "retries", "notes")
    return any(SECRET in str(kernel.database.read(f"SELECT * FROM {table}")) for table in tables)


@pytest.mark.parametrize("ending", ["approve", "reject", "revoke", "expire"])
def test_secrets_are_kept_only_while_somebody_has_to_answer(site, kernel, clock, ending):
    token = site.token(policy_set=["outside"])
    held = kernel.decide(token, *fetch(f"a?key={SECRET}"), idempotency_key="k")
    assert SECRET in kernel.approval(held.approval_id).args["url"][0]
    if ending == "revoke":
        kernel.revoke(token)
    elif ending == "expire":
        clock.skip(25 * 3600)
        assert SECRET not in str(kernel.approval(held.approval_id).args)
        kernel.decide(site.token(policy_set=["outside"]), *fetch("other"))
        eventually(lambda: not is_stored(kernel))
    else:
        getattr(kernel, ending)(held.approval_id, actor=FINANCE, reason="seen")
    assert not is_stored(kernel)
    assert kernel.approval(held.approval_id).args == {"url": ["https://api.example/a?key=[masked]"]}


def test_a_request_that_is_opened_again_shows_the_exact_call_again(site, kernel):
    token, call = site.token(policy_set=["outside"]), fetch(f"a?key={SECRET}")
    kernel.approve(id := kernel.decide(token, *call).approval_id, actor=FINANCE, reason="ok")
    assert kernel.decide(token, "clock.now", {}).allowed
    assert kernel.decide(token, *call).approval_id == id
    assert (kernel.approval(id).args, kernel.approval(id).targets) == (call[1], tuple(call[1]["url"]))
    kernel.approve(id, actor={"id": "u-owl", "role": "night"}, reason="ok")
    assert (kernel.decide(token, *call).reason, is_stored(kernel)) == ("approved", False)


def test_an_approvers_edit_can_be_read_only_with_the_token(site, kernel):
    context = Request(site.token(), "", {})
    kernel.note(context, "call_1", lambda note: replace(note, edited={"key": SECRET}))
    assert (kernel.note(context, "call_1"), is_stored(kernel)) == (Note(edited={"key": SECRET}), False)
