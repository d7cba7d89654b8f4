import pytest

import kernos
from kernos import ConfigError
from kernos.remit.lease import Lease
from kernos.store import quota, users
from kernos.store.prune import prune
from tests.support.site import CLAIMS, FINANCE
from tests.support.task import GET, LARGE, refund, refused

HOUR = 3600
ANA = {"id": "u-eva", "roles": ["ap_clerk"]}


def test_a_renewed_remit_keeps_its_budget_limits_and_retries(api, kernel, issue, clock):
    token = issue(spend={"calls": 3}, limits=[{"tools": ["orders.refund"], "calls": 1}], ttl="1m")
    first = api.decide(token, *refund(1), idempotency_key="k")
    api.carry_out(first.capability, *refund(1), lambda _: "refunded")
    clock.skip(90)
    fresh = kernel.renew(kernel.renew(token), ttl="1h")
    assert api.decide(token, *GET).reason == "remit_expired"
    assert api.decide(fresh, *refund(1)).reason == "limit_exceeded"
    again = api.decide(fresh, *refund(1), idempotency_key="k")
    assert api.carry_out(again.capability, *refund(1), pytest.fail).result == "refunded"
    assert [api.decide(fresh, *GET).allowed for _ in range(3)] == [True, True, False]


def test_an_approval_may_take_all_night(api, kernel, holder, clock):
    token = kernel.obtain("clerk", person=ANA, holder=holder.public_key)
    with kernos.acting(token, holder=holder):
        held = api.decide(token, *LARGE).approval_id
        clock.skip(9 * HOUR)
        assert api.wait(token, held, timeout=0.1).state == "pending"
        kernel.approve(held, actor=FINANCE, reason="good morning")
        assert api.wait(token, held).state == "approved"
        fresh = api.renew(token, trusted=False)
        assert [api.decide(fresh, *LARGE).reason for _ in range(2)] == ["approved", "large_payment"]


def test_a_child_that_expired_unused_is_renewed_or_revoked_after_its_parent(api, kernel, holder, clock):
    root = kernel.obtain("clerk", holder=holder.public_key)
    idle, unwanted = holder.delegate(root), holder.delegate(root)
    wider, longer = holder.delegate(root, tools=["*"]), holder.delegate(root, ttl="65m")
    clock.skip(HOUR)
    with kernos.acting(root, holder=holder):
        with refused("remit_expired"):
            api.renew(idle, trusted=False)
        api.revoke(unwanted, by=api.renew(root, trusted=False))
        assert [api.decide(child, *LARGE).reason for child in (idle, longer)] == ["remit_expired"] * 2
        assert api.decide(api.renew(idle, trusted=False), *LARGE).reason == "large_payment"
        for child, reason in ((unwanted, "remit_revoked"), (wider, "remit_widens")):
            with refused(reason):
                api.renew(child, trusted=False)


def test_a_child_derived_at_the_last_moment_is_renewed_to_its_parents_end(api, kernel, clock):
    root = kernel.obtain("clerk")
    clock.skip(590)
    child, root = api.derive(root), api.renew(root, trusted=False)
    assert api.verify(api.renew(child, trusted=False)).claims.exp == api.verify(root).claims.exp


def test_a_no_and_its_comment_outlast_a_renewal(api, kernel, issue, clock):
    token = issue(policy_set=["gated"], ttl="1m")
    held = api.decide(token, *LARGE).approval_id
    kernel.reject(held, actor=FINANCE, reason="pay half")
    assert [(reply.reason, reply.via) for reply in api.wait(token, held).replies] == [("pay half", "")]
    clock.skip(30 * HOUR)
    decision = api.decide(kernel.renew(token), *LARGE)
    assert (decision.reason, decision.detail) == ("approval_rejected", "an approver rejected this call: pay half")


def test_an_agent_sees_only_its_own_requests_and_looking_is_not_recorded(api, kernel, issue):
    parent = issue(policy_set=["gated"])
    child, sibling = api.derive(parent), api.derive(parent)
    held, run = api.decide(child, *LARGE).approval_id, kernel.verify(parent).rids[0]
    before = len(list(kernel.events(run=run)))
    assert api.own_approval(parent, held).id == api.own_approval(child, held).id == held
    with refused("approval_not_found"):
        api.own_approval(sibling, held)
    assert len(list(kernel.events(run=run))) == before
    kernel.revoke(parent)
    assert api.wait(child, held).state == "revoked"


def test_a_holder_renews_only_within_the_templates_ttl_and_lifetime(api, kernel, holder, clock):
    token, brief = (kernel.obtain(name, holder=holder.public_key) for name in ("clerk", "brief"))
    with refused("proof_missing"):
        api.renew(token, trusted=False)
    with kernos.acting(token, holder=holder):
        with refused("remit_not_renewable", "issuer"):
            api.renew(brief, trusted=False)
        with refused("remit_widens", "600 s at most"):
            api.renew(token, ttl="11m", trusted=False)
        clock.skip(12 * HOUR - 100)
        claims = kernel.verify(last := api.renew(token, trusted=False)).claims
        assert claims.exp == claims.renewable_until
        clock.skip(101)
        with refused("remit_not_renewable", "over"):
            api.renew(last, trusted=False)


def test_an_expired_token_without_a_holder_is_dead_to_all_but_the_issuer(api, kernel, clock):
    token = api.renew(kernel.obtain("clerk"), trusted=False)
    clock.skip(HOUR)
    with refused("remit_expired"):
        api.renew(token, trusted=False)
    assert api.decide(kernel.renew(token), "clock.now", {}).allowed


def test_an_agent_stops_renewing_when_its_person_is_removed(api, kernel):
    root = kernel.obtain("clerk", person={"id": "Leaver@corp.example", "roles": ["ap_clerk"]})
    tokens = [root, kernel.derive(root)]
    users.remove(kernel.database, "leaver@corp.example", "test", has_provider=True)
    for token in tokens:
        with refused("remit_not_renewable", "removed"):
            api.renew(token, trusted=False)
    users.readmit(kernel.database, "leaver@corp.example", "test")
    assert all(api.decide(api.renew(token, trusted=False), "clock.now", {}).allowed for token in tokens)


def test_a_runaway_child_cannot_keep_the_root_from_renewing(kernel, monkeypatch):
    root = kernel.obtain("clerk")
    monkeypatch.setitem(quota.BYTES, quota.REMITS, 0)
    with refused("request_too_large"):
        kernel.derive(root)
    assert kernel.verify(kernel.renew(root, trusted=False)).rids == kernel.verify(root).rids


def test_a_revoked_remit_is_never_renewed(kernel, issue):
    child = kernel.derive(parent := issue())
    fresh = kernel.renew(parent)
    kernel.revoke(parent)
    assert kernel.decide(fresh, *GET).reason == "remit_revoked"
    for token in (parent, child):
        with refused("remit_revoked"):
            kernel.renew(token)


@pytest.mark.parametrize("offline", [False, True])
def test_a_child_is_renewed_as_far_as_its_parent_is(api, kernel, holder, clock, offline):
    parent = kernel.obtain("clerk", holder=holder.public_key)
    with kernos.acting(parent, holder=holder):
        make = holder.delegate if offline else api.derive
        child, short = make(parent, spend={"calls": 2}), make(parent, ttl="1m")
        held = api.decide(child, *LARGE).approval_id
        assert api.decide(short, "clock.now", {}).allowed
        clock.skip(HOUR)
        with refused("remit_expired", "parent first"):
            api.renew(child, trusted=False)
        parent = api.renew(parent, trusted=False)
        with refused("remit_not_renewable"):
            api.renew(short, trusted=False)
        with refused("remit_widens"):
            kernel.renew(child, ttl="1h")
        kernel.approve(held, actor=FINANCE, reason="fine")
        child = api.renew(child, trusted=False)
        assert api.decide(child, *LARGE).reason == "approved"
        assert (api.usage(child).calls, api.usage(parent).calls) == (1, 2)


def test_a_remit_whose_usage_was_pruned_is_not_renewed(kernel, issue, clock):
    token = issue(spend={"calls": 1})
    assert kernel.decide(token, *GET).allowed
    clock.skip(100 * HOUR)
    prune(kernel.database, clock(), 1, None)
    with refused("remit_expired", "issue a new one"):
        kernel.renew(token)


def test_the_secret_that_a_renewal_carries_is_never_stored(kernel, issue):
    remit = kernel.verify(kernel.renew(issue()))
    assert "renews" not in remit.document
    assert not kernel.database.read("SELECT 1 FROM remits WHERE claims LIKE '%secret%'")


def test_a_template_is_for_its_roles_and_acts_for_the_person(kernel):
    requester = kernel.verify(kernel.obtain("clerk", person=ANA)).claims.requested_by
    assert (requester.id, requester.role, requester.manager) == ("u-eva", "ap_clerk", "u-tom")
    for name, person in (("clerk", FINANCE), ("brief", ANA), ("none", ANA)):
        with refused("template_not_granted"):
            kernel.obtain(name, person=person)


@pytest.mark.parametrize("template", [{"tool": ["a.b"]}, {"spend": None}, {"exp": 5}, {"limits": [{"tools": ["a.b"]}]}])
def test_a_faulty_template_stops_the_start(new_site, template):
    with pytest.raises(ConfigError, match=f"remits.bad: .*{next(iter(template))}"):
        new_site(remits={"bad": template}).kernel()


def test_a_lease_stays_current_until_the_lifetime_is_over(kernel, clock):
    lease, reasons = Lease(kernel, "clerk", person=ANA), set()
    for _ in range(11):
        clock.skip(HOUR)
        reasons.add(kernel.decide(lease.token, "clock.now", {}).reason)
    assert (reasons, kernel.usage(lease.token).calls) == ({"within_remit"}, 11)
    clock.skip(HOUR)
    assert kernel.decide(lease.token, "clock.now", {}).reason == "remit_expired"


def test_a_person_resumes_the_same_remit_until_its_lifetime_ends_or_it_is_revoked_and_has_expired(kernel, clock):
    def resumed(person=ANA):
        return kernel.verify(kernel.resume("clerk", person, "jwt:test"))

    first = resumed()
    clock.skip(3600)
    again = resumed()
    assert (again.rids, again.origin) == (first.rids, first.origin) and again.claims.exp > clock()
    assert resumed(ANA | {"id": "u-bob"}).rids != first.rids
    kernel.revoke(first.rids[0])
    assert resumed().rids == first.rids
    clock.skip(601)
    assert (second := resumed()).rids != first.rids and resumed().rids == second.rids
    clock.skip(12 * 3600)
    assert resumed().rids not in (first.rids, second.rids)


def test_an_offline_child_is_renewed_for_as_long_as_it_was_made_for(kernel, issue, holder, clock):
    root = issue(holder=holder.public_key, ttl="8h")
    clock.skip(3600)
    renewed = kernel.renew(holder.delegate(root, ttl="5m"))
    assert kernel.verify(renewed).claims.exp - clock() == pytest.approx(300, abs=5)


def test_a_limit_keeps_its_count_when_an_edit_of_the_template_moves_it(new_site):
    once, other = {"tools": ["model.search"], "calls": 1}, {"tools": ["clock.now"], "calls": 1}
    site = new_site(remits={"desk": {**CLAIMS, "limits": [once]}})
    with site.kernel() as kernel:
        token = kernel.obtain("desk")
        assert kernel.decide(token, "model.search", {}).allowed
        site.configure(remits={"desk": {**CLAIMS, "limits": [other, once]}})
        kernel.reload()
        token = kernel.restate("desk", token)
        assert kernel.decide(token, "model.search", {}).reason == "limit_exceeded"
        assert kernel.decide(token, "clock.now", {}).allowed
