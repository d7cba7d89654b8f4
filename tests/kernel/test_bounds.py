"""No caller can cost more work, memory or disk than a stated bound."""

import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest

from kernos import Deriver, Reach, Refused
from kernos import kernel as path
from kernos import request as reading
from kernos.store import audit, ledger, quota
from tests.support.site import CLAIMS, FINANCE

BULK = {"rows": [[]] * 50_000}


def payment(memo):
    return "payments.issue", {"account": "ops", "amount": 9000, "memo": memo}


@pytest.mark.parametrize("as_json", [True, False])
@pytest.mark.parametrize("reason", ["token_malformed", "remit_revoked", "remit_expired"])
def test_large_arguments_are_not_read_for_a_caller_without_standing(site, kernel, monkeypatch, reason, as_json):
    token = {"token_malformed": "junk", "remit_expired": site.token(exp=5)}.get(reason) or site.token()
    if reason == "remit_revoked":
        kernel.revoke(token)
    request = {"remit_token": token, "tool": "ledger.query", "args": {"query": "select 1", **BULK}}
    for costly in ("kernos.request.from_json", "kernos.kernel.read_arguments", "kernos.tools.tool.Tool.reach"):
        monkeypatch.setattr(costly, None)
    decision = kernel.decide_request(json.dumps(request) if as_json else request)
    assert (decision.reason, decision.decision_id[:3]) == (reason, "ev_")


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ('"args": {"a": 1, "a": 2}', "request_invalid"),
        ('"tool": "x.y", "args": {}', "request_invalid"),
        ('"args": {"a": NaN}', "request_invalid"),
        ('"args": []', "request_invalid"),
        ('"args": {}, "other": 1', "request_invalid"),
        ('"args": {"a": %s}' % ("[" * 70 + "]" * 70), "request_too_large"),
        ('"args": {"a": %s}' % ("[" * 9000 + "]" * 9000), "request_too_large"),
        ('"args": {"a": 1.0}', "within_remit"),
    ],
    ids=lambda text: text[:24],
)
@pytest.mark.parametrize("padding", [0, reading.LARGE])
def test_a_large_request_is_read_as_strictly_as_a_small_one(site, kernel, fault, reason, padding):
    text = f'\ufeff{{"remit_token": "{site.token()}", {fault}, "tool": "clock.now"{" " * padding}}}'
    assert kernel.decide_request(text).reason == reason


def test_limits_count_the_whole_request(site, kernel):
    token = site.token(scopes=["*"])
    texts = [f"select {n} /* {'x' * 100_000} */" for n in range(3)]
    assert kernel.decide(token, "ledger.query", {"query": texts[:2]}).allowed
    assert kernel.decide(token, "ledger.query", {"query": texts}).reason == "request_too_large"
    kernel.register("grid.read", writes=False, scopes=[{"from": "template", "template": "grid:cell:{a}/{b}"}])
    kernel.register("two.get", writes=False, scopes=[{"from": "url", "arg": name} for name in "ab"])
    token = site.token(scopes=["*"], tools=["*"])
    for tool, values in [
        ("grid.read", lambda name: [f"{name}{n}".ljust(1000, "x") for n in range(100)]),
        ("two.get", lambda name: [f"https://api.example/{name}{n}" for n in range(6000)]),
    ]:
        assert kernel.decide(token, tool, {name: values(name) for name in "ab"}).reason == "request_too_large"


def test_few_large_calls_are_decided_at_a_time_and_small_ones_pass_them(site, kernel):
    inside, go = [], threading.Event()

    class Slow(Deriver):
        def derive(self, args, writes, remit):
            inside.append(remit.rid)
            go.wait(30)
            return Reach(("clock:tool:slow",))

    kernel.register("clock.slow", writes=False, scopes=[Slow()])
    with ThreadPoolExecutor(8) as pool:
        large = [pool.submit(kernel.decide, site.token(), "clock.slow", {"x": "y" * 40_000}) for _ in range(8)]
        while len(inside) < path.MAX_LARGE_CALLS:
            time.sleep(0.01)
        assert kernel.decide(site.token(), "clock.now", {}).allowed
        time.sleep(0.1)
        most = len(inside)
        go.set()
    assert (most, [each.result().allowed for each in large]) == (path.MAX_LARGE_CALLS, [True] * 8)


@pytest.fixture
def small_quota(monkeypatch):
    for account in quota.BYTES:
        monkeypatch.setitem(quota.BYTES, account, 30_000)
    monkeypatch.setattr(ledger, "CAP", 20)


def stored(kernel):
    sizes = ("length(body)) FROM events", "length(args)) FROM approvals", "length(decision)) FROM retries")
    return sum(kernel.database.read(f"SELECT sum({size}")[0][0] or 0 for size in sizes)


def test_past_its_quota_a_trees_refusals_are_digests_and_counts(site, kernel, small_quota):
    root = kernel.issue(**CLAIMS, run="run_flood")
    child, before = kernel.derive(root), stored(kernel)
    capability = kernel.decide(child, "clock.now", {}, run_id="run_flood").capability
    kernel.revoke(child)
    for n in range(150):
        decision = kernel.decide(child, *payment("x " * 2000), run_id="run_flood", idempotency_key=str(n))
        assert (decision.reason, ledger.by_name(kernel.database.read, decision.decision_id).reason) == (
            "remit_revoked",
        ) * 2
        for refused in (lambda: kernel.derive(child), lambda: kernel.consume(capability, "clock.now", {})):
            with pytest.raises(Refused, match="remit_revoked"):
                refused()
    assert stored(kernel) - before < 45_000
    whole = len(list(kernel.events(run="run_flood", kinds=["tool.refused", "remit.refused", "capability.refused"])))
    assert whole + kernel.usage(root).digested == 450
    assert [event.details()["digested"] for event in kernel.events(kinds=["quota.exceeded"])] == [1, 10, 100]
    allowed = kernel.decide(root, *payment("kept"), run_id="run_flood")
    assert "kept" in ledger.by_name(kernel.database.read, allowed.decision_id).body
    assert audit.verify(kernel.database).faults == []
    for command in (["events"], ["events", "show", decision.decision_id], ["explain", decision.decision_id]):
        assert "Traceback" not in (done := site.run(*command)).stderr
        assert done.stdout


def test_short_lived_children_cannot_open_requests_without_end(kernel, clock, small_quota):
    root, reasons = kernel.issue(**CLAIMS, policy_set=["finance-default"]), []
    for n in range(4):
        reasons.append(kernel.decide(kernel.derive(root, ttl=5), *payment(f"{n} " * 5000)).reason)
        clock.skip(6)
    assert reasons == ["large_payment"] * 2 + ["approval_unavailable"] * 2


def test_requests_that_are_used_take_none_of_the_quota(kernel, small_quota):
    token = kernel.issue(**CLAIMS, policy_set=["finance-default"])
    for n in range(6):
        call = payment(f"{n} " * 5000)
        kernel.approve(kernel.decide(token, *call).approval_id, actor=FINANCE, reason="ok")
        assert kernel.decide(token, *call).allowed


def test_an_agents_own_report_takes_no_more_from_its_ancestors_than_its_ceilings(kernel):
    root = kernel.issue(**CLAIMS, spend={"usd": 10, "tokens": 1000})
    middle = kernel.derive(root, spend={"usd": 0.015})
    first, second = (kernel.derive(middle, spend={"usd": 0.01, "tokens": 5}) for _ in range(2))
    for child in (first, first, second):
        kernel.charge(child, usd=1000, tokens=3, trusted=False)
    spent = [(used.usd, used.tokens) for used in map(kernel.usage, (first, middle, root))]
    assert spent == [(2000, 6), (Decimal("0.02"), 8), (Decimal("0.015"), 8)]
    assert kernel.decide(root, "clock.now", {}).allowed
    kernel.revoke(middle)
    with pytest.raises(Refused, match="remit_revoked"):
        kernel.charge(second, tokens=1, trusted=False)
    assert kernel.charge(second, usd=20).usd == 1020
    assert kernel.decide(root, "clock.now", {}).reason == "budget_exceeded"


def test_deriving_and_reporting_have_quotas_too(kernel, small_quota):
    root, before = kernel.issue(**CLAIMS), stored(kernel)
    with pytest.raises(Refused, match=r"request_too_large: .*quota"):
        for _ in range(100):
            kernel.derive(root)
    for _ in range(200):
        used = kernel.charge(root, tokens=1, trusted=False)
    assert (used.tokens, stored(kernel) - before < 30_000) == (200, True)
