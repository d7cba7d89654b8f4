"""A call is judged on the store's real state, and committed only while that state and the time still hold."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from kernos import Refused
from kernos import kernel as path
from tests.support.site import CLAIMS, FINANCE

NOW = ("clock.now", {})
LARGE = ("payments.issue", {"account": "ops", "amount": 9000})
RULES = {
    "first": 'input.call.tool == "fs.walk"; input.usage.calls == 0',
    "ratio": 'input.call.tool == "http.get"; 10 / input.usage.calls > 100',
    "third": "input.usage.calls >= 3",
    "counted": "input.usage.calls < 0",
    "spent": "input.usage.usd > 0.25",
    "closed": "input.now >= input.remit.exp - 100",
    "sums": "count(input.usage.amounts) > 0",
}


@pytest.fixture(scope="module")
def site(new_site, new_store):
    rule = 'package kernos.policies.{0}\n\ndeny contains {{"reason": "no_{0}"}} if {{ {1} }}\n'
    return new_site({f"{name}.rego": rule.format(name, body) for name, body in RULES.items()}, store=new_store())


@pytest.fixture
def meanwhile(monkeypatch):
    """Runs something once, between this thread's next evaluation and its commit."""
    evaluate, waiting = path.evaluate, []

    def interrupted(*arguments):
        outcome = evaluate(*arguments)
        if waiting:
            waiting.pop()()
        return outcome

    monkeypatch.setattr(path, "evaluate", interrupted)
    return waiting.append


def test_a_new_childs_tree_is_searched_on_the_real_usage(site, kernel):
    (site.files / "tree").mkdir()
    (site.files / "tree/.env").touch()
    parent = kernel.issue(**CLAIMS | {"scopes": ["clock:*", f"fs:path:{site.files}/*"]}, policy_set=["first"])
    assert kernel.decide(parent, *NOW).allowed
    assert kernel.decide(kernel.derive(parent), "fs.walk", {"path": f"{site.files}/tree"}).reason == "protected_target"


def test_a_rule_that_would_fail_on_a_guess_is_judged_on_the_real_usage(kernel):
    parent = kernel.issue(**CLAIMS, policy_set=["ratio"])
    assert kernel.decide(parent, *NOW).allowed
    assert kernel.decide(kernel.derive(parent), "http.get", {"url": "https://api.example/"}).allowed


SEARCH = ("model.search", {})
MOVES = {
    "revoked": ({}, lambda kernel, root: kernel.revoke(root), "remit_revoked"),
    "calls": ({"spend": {"calls": 1}}, lambda kernel, root: kernel.decide(root, *NOW), "budget_exceeded"),
    "usd passed": ({"spend": {"usd": 0.3}}, lambda kernel, root: kernel.charge(root, usd="0.2001"), "budget_exceeded"),
    "usd met": ({"spend": {"usd": 0.3}}, lambda kernel, root: kernel.charge(root, usd="0.2"), "within_remit"),
    "tokens": ({"spend": {"tokens": 50}}, lambda kernel, root: kernel.charge(root, tokens=41), "budget_exceeded"),
    "usage read": ({"policy_set": ["spent"]}, lambda kernel, root: kernel.charge(root, usd=1), "no_spent"),
    "a new kind": ({"policy_set": ["sums"]}, lambda kernel, root: kernel.decide(root, *LARGE), "no_sums"),
    "the hour": ({"ttl": 200, "policy_set": ["closed"]}, lambda kernel, _: kernel.clock.skip(101), "no_closed"),
    "expired": ({"ttl": 60}, lambda kernel, _: kernel.clock.skip(61), "remit_expired"),
}


@pytest.mark.parametrize(("claims", "move", "reason"), MOVES.values(), ids=MOVES)
def test_what_changes_before_the_commit_counts(kernel, clock, meanwhile, claims, move, reason):
    root = kernel.issue(**CLAIMS, **claims)
    child = kernel.derive(root)
    meanwhile(lambda: move(kernel, root))
    assert kernel.decide(child, *SEARCH).reason == reason
    assert kernel.usage(child).calls == (reason == "within_remit")


def test_an_approval_that_lapses_before_the_commit_does_not_count(kernel, clock, meanwhile):
    token = kernel.issue(**CLAIMS, policy_set=["finance-default"])
    kernel.approve(kernel.decide(token, *LARGE).approval_id, actor=FINANCE, reason="ok")
    meanwhile(lambda: clock.skip(16 * 60))
    assert kernel.decide(token, *LARGE).reason == "large_payment"


def test_threads_get_exactly_what_a_rule_over_usage_allows(kernel):
    for _ in range(10):
        token = kernel.issue(**CLAIMS, policy_set=["third"])
        with ThreadPoolExecutor(8) as pool:
            reasons = list(pool.map(lambda _, token=token: kernel.decide(token, *NOW).reason, range(16)))
        assert sorted(reasons) == ["no_third"] * 13 + ["within_remit"] * 3


def test_a_slow_caller_that_keeps_losing_is_served(site, kernel, monkeypatch):
    """Its rival reads no usage, so the rival never loses, and never queues in this process."""
    root = kernel.issue(**CLAIMS)
    slow, evaluate, done = kernel.derive(root, policy_set=["counted"]), path.evaluate, threading.Event()

    def dawdling(call, *rest):
        time.sleep(0.05 if call.claims["policy_set"] else 0.001)
        return evaluate(call, *rest)

    def rival():
        reasons = set()
        while not done.is_set():
            reasons.add(kernel.decide(root, *NOW).reason)
        return reasons

    monkeypatch.setattr(path, "evaluate", dawdling)
    with ThreadPoolExecutor() as pool:
        rivals = [pool.submit(rival) for _ in range(2)]
        try:
            assert [kernel.decide(slow, *NOW).reason for _ in range(3)] == ["within_remit"] * 3
        finally:
            done.set()
    assert [rival.result() for rival in rivals] == [{"within_remit"}] * 2
    assert kernel.database.read("SELECT count(*) FROM turns") == [(0,)]


def test_a_ticket_of_a_gateway_that_has_stalled_lapses(kernel):
    token, now = kernel.issue(**CLAIMS), time.time_ns() // 1000
    kernel.database.read("INSERT INTO turns VALUES (?,?,?)", (kernel.usage(token).rid, now - 1, now + 300_000))
    assert kernel.decide(token, *NOW).allowed
    assert time.time_ns() // 1000 >= now + 300_000
    kernel.database.read("DELETE FROM turns")


def test_a_request_that_waited_out_its_deadline_is_denied_and_charged_nothing(site, kernel):
    request = {"remit_token": (token := site.token()), "tool": "clock.now", "args": {}}
    assert kernel.decide_request(request, since=time.monotonic() - 4.2).reason == "deadline_exceeded"
    assert not kernel.decide_request(request, since=time.monotonic() - 60).allowed
    assert kernel.usage(token).calls == 0


def test_nothing_that_a_caller_is_given_is_shared(new_site):
    site = new_site()
    with site.kernel(lambda: 1e9) as kernel:
        token = site.token(policy_set=["finance-default"])
        first = kernel.decide(token, *LARGE)
        first.approvals[0].approver["role"] = "intern"
        first.scopes.clear()
        kernel.verify(token).claims.scopes.clear()
        kernel.verify(token).document["policy_set"].clear()
        kernel.approval(first.approval_id).needs[0].approver["role"] = "intern"
        for again in (kernel.decide(token, *LARGE), kernel.decide(site.token(policy_set=["finance-default"]), *LARGE)):
            assert (again.approvals[0].approver, again.scopes) == ({"role": "finance_admin"}, ["payments:account:ops"])
            with pytest.raises(Refused, match="not_the_approver"):
                kernel.approve(again.approval_id, actor={"id": "u-ian", "role": "intern"}, reason="ok")


@pytest.mark.parametrize("engine", ["sidecar", "wasm"])
def test_a_request_can_be_answered_whatever_the_digits_of_its_times(new_site, engine):
    site = new_site(engine=engine)
    with site.kernel(lambda: 1_800_000_000.0) as kernel:
        held = kernel.decide(site.token(policy_set=["finance-default"], exp=1_800_000_100), *LARGE)
        assert kernel.approve(held.approval_id, actor=FINANCE, reason="ok").state == "approved"


def test_a_slow_walk_is_not_repeated_for_a_rule_that_reads_the_time(site, kernel, clock, monkeypatch):
    monkeypatch.setattr("kernos.decision.evaluate.first_protected_within", lambda *_: clock.skip(2) or ())
    token = kernel.issue(**CLAIMS | {"scopes": ["fs:*"]}, policy_set=["closed"])
    assert (kernel.decide(token, "fs.walk", {"path": str(site.files)}).reason, clock.skipped) == ("within_remit", 2)
