"""What earlier calls amount to: across runs and trees, in time, with their results, and after pruning."""

import json
from itertools import count

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kernos import Done, reconcile
from kernos.decision.facts import backlog
from kernos.store import prune
from tests.support.shop import FACTS, claims, facts_of, refund, shop
from tests.support.site import Clock

MAIL = ("mail.send", {})
orders = count(1)


@pytest.fixture(scope="module", params=["sidecar", "wasm"])
def site(new_site, new_store, request):
    return shop(new_site, store=new_store(), engine=request.param)


def reasons(kernel, token, *calls, **options):
    return [kernel.decide(token, *call, **options).reason for call in calls]


def test_a_rate_holds_across_a_persons_runs_and_passes_with_time(site, kernel, clock):
    tokens = [site.token(**claims(spelling)) for spelling in ("Kim@a.test", "kim@a.test", "KIM@a.test", "kim@a.test")]
    assert [kernel.decide(token, *MAIL).allowed for token in tokens] == [True, True, True, False]
    assert kernel.decide(site.token(**claims()), *MAIL).allowed
    clock.skip(3500)
    assert reasons(kernel, tokens[0], MAIL) == ["too_much_mail"]
    clock.skip(101)
    assert reasons(kernel, tokens[0], *[MAIL] * 4) == ["within_remit"] * 3 + ["too_much_mail"]


def test_a_call_through_a_gateway_whose_clock_is_behind_counts_too(site, kernel, clock):
    token = site.token(**claims())
    for skew in (20, -15, -10):
        clock.skip(skew)
        assert kernel.decide(token, *MAIL).allowed
    assert facts_of(kernel, kernel.decide(token, *MAIL))["recent_mail"]["count"] == 3


def test_a_remit_without_a_requester_has_no_rate_to_pass(site, kernel):
    decision = kernel.decide(site.token(**claims(requested_by={})), *MAIL)
    assert (decision.reason, "requested_by.id" in decision.detail) == ("fact_unavailable", True)


def test_dry_runs_refusals_and_retries_do_not_count(site, kernel):
    token = site.token(**claims())
    assert set(reasons(kernel, token, *[MAIL] * 5, dry_run=True)) == {"within_remit"}
    assert set(reasons(kernel, token, *[MAIL] * 5, idempotency_key="once")) == {"within_remit"}
    assert reasons(kernel, token, *[MAIL] * 4) == ["within_remit"] * 2 + ["too_much_mail"] * 2
    assert facts_of(kernel, kernel.decide(token, *MAIL)) == {"recent_mail": {"count": 3, "total": 0}}


def test_a_retry_whose_capability_lapsed_does_not_count_against_itself(site, kernel, clock):
    token, call = site.token(**claims()), refund(order := next(orders), 100)
    assert kernel.decide(token, *call, idempotency_key="k").allowed
    clock.skip(1800)
    assert kernel.decide(token, *call, idempotency_key="k").allowed
    assert facts_of(kernel, kernel.decide(token, *refund(order, 1)))["refunded"] == {"count": 1, "total": 100}


@settings(max_examples=12)
@given(st.lists(st.integers(1, 6000), min_size=1, max_size=8))
def test_refunds_never_pass_the_orders_total(site, kernel, cents):
    order, left = next(orders), 10_000
    for number, each in enumerate(cents):
        call = refund([order, str(order)][number % 2], each / 100)
        assert kernel.decide(site.token(**claims()), *call).allowed == (each <= left)
        left -= each * (each <= left)


def test_currencies_are_not_added_up(site, kernel):
    calls = [refund(order := next(orders), 1, currency="EUR"), refund(order, 1, currency="KWD")]
    assert reasons(kernel, site.token(**claims()), *calls) == ["within_remit", "over_the_total"]


def read(kernel, token, id, result, **args):
    call = ("tickets.get", {"id": id, **args})
    return kernel.carry_out(kernel.decide(token, *call).capability, *call, lambda _: result).result


@pytest.mark.parametrize("spelt", [dict, json.dumps, lambda result: result | {1: 2}])
def test_a_result_is_kept_for_the_tree_as_it_was_before_redaction(kernel, spelt):
    root, close = kernel.issue(**claims()), ("tickets.close", {"id": 7})
    read(kernel, root, 8, spelt({"status": "solved"}))
    assert not kernel.decide(root, *close).allowed
    assert "solved" not in str(read(kernel, kernel.derive(root), 7, spelt({"status": "solved", "body": "long"})))
    closed = kernel.decide(kernel.derive(root), *close)
    (call,) = facts_of(kernel, closed)["ticket"]["calls"]
    assert (closed.allowed, call["outcome"], call["result"]) == (True, "succeeded", {"status": "solved"})
    assert not kernel.decide(kernel.issue(**claims()), *close).allowed


def test_calls_are_not_the_same_for_lacking_an_argument_that_nothing_describes(kernel):
    read(kernel, token := kernel.issue(**claims()), None, {"status": "solved"})
    decision = kernel.decide(token, "tickets.close", {"ticket_id": 1})
    assert (decision.reason, "no argument id" in decision.detail) == ("fact_unavailable", True)


def test_a_call_is_pending_until_its_receipt(kernel):
    token, get, close = kernel.issue(**claims()), ("tickets.get", {"id": 1}), ("tickets.close", {"id": 1})
    kernel.consume(capability := kernel.decide(token, *get).capability, *get)
    assert [call["outcome"] for call in facts_of(kernel, kernel.decide(token, *close))["ticket"]["calls"]] == [
        "pending"
    ]
    kernel.complete(capability, {"status": "solved"})
    assert kernel.decide(token, *close).allowed


def test_what_is_too_large_is_not_cut(kernel):
    token = kernel.issue(**claims())
    read(kernel, token, 1, {"status": "solved"})
    read(kernel, token, 1, {"status": "x" * 2**20})
    assert kernel.decide(token, "tickets.close", {"id": 1}).reason == "fact_unavailable"


def test_events_mask_a_secret_in_a_fact(kernel):
    token, secret = kernel.issue(**claims()), "ghp_abcdefghijklmnopqrstuvwx"
    read(kernel, token, 1, {"status": "solved"}, note=f"use {secret}")
    assert kernel.decide(token, "tickets.close", {"id": 1}).allowed
    assert not [event for event in kernel.events() if secret in event.body]


def test_a_fact_that_is_declared_later_counts_the_ledgers_calls_and_outlives_them(new_site, new_store):
    site = shop(new_site, store=new_store(), facts={}, always=[], policies=[])
    with site.kernel() as kernel:
        assert set(reasons(kernel, site.token(**claims("kim")), MAIL, MAIL, refund(1, 60))) == {"within_remit"}
        assert not kernel.decide(site.token(**claims("kim", tools=["tickets.*"])), *MAIL).allowed
    site.configure(facts=FACTS, always=["shop"], policies=["policies"])
    with site.kernel() as kernel:
        assert reasons(kernel, site.token(**claims("kim")), MAIL, MAIL) == ["within_remit", "too_much_mail"]
    with site.kernel(clock := Clock()) as kernel:
        clock.skip(60 * 86400)
        assert prune.prune(kernel.database, clock(), 86400, site.key).runs == 3
        token = kernel.issue(**claims("kim"))
        assert reasons(kernel, token, refund(1, 41), refund(1, 40)) == ["over_the_total", "within_remit"]
        assert kernel.database.read("SELECT count(*) FROM history") == [(2,)]


def test_a_fact_that_is_declared_after_pruning_is_known_to_be_incomplete(new_site):
    site = shop(new_site, facts={}, always=[], policies=[])
    with site.kernel(clock := Clock()) as kernel:
        assert kernel.decide(kernel.issue(**claims(), ttl=50), *refund(1, 60)).allowed
        clock.skip(100)
        assert prune.prune(kernel.database, clock(), 1, site.key).runs
    site.configure(facts=FACTS)
    with site.kernel() as kernel:
        assert backlog.complete_since(kernel.database, kernel.facts.series["refunded"])


def test_a_tree_keeps_its_history_while_it_is_expired_and_until_it_is_pruned(new_site, new_store):
    site = shop(new_site, store=new_store())
    with site.kernel(clock := Clock()) as kernel:
        read(kernel, token := kernel.issue(**claims(), ttl="15m"), 1, {"status": "solved"})
    clock.skip(8 * 3600)
    with site.kernel(clock) as kernel:
        assert kernel.decide(kernel.renew(token), "tickets.close", {"id": 1}).allowed
        clock.skip(3600)
        assert prune.prune(kernel.database, clock(), 1, site.key).runs == 1
        assert kernel.database.read("SELECT count(*) FROM history") == [(0,)]


def edited(**edits):
    return FACTS | {name: FACTS[name] | {"history": FACTS[name]["history"] | edit} for name, edit in edits.items()}


@pytest.mark.parametrize("edit", [{"within": "1d"}, {"keep": ["result.status", "args.id"]}])
def test_an_edit_and_its_undoing_keep_results_and_calls_whose_id_the_ledger_masks(new_site, new_store, edit):
    site, ids = shop(new_site, store=new_store()), [f"tk_{'aB3' * 11}{number}" for number in range(3)]
    with site.kernel() as kernel:
        token = kernel.issue(**claims())
        for facts, id in zip((edited(ticket=edit), FACTS, edited(ticket=edit)), ids, strict=True):
            read(kernel, token, id, {"status": "solved"})
            site.configure(facts=facts)
            kernel.reload()
            closed = kernel.decide(token, "tickets.close", {"id": id})
            assert (closed.allowed, facts_of(kernel, closed)["ticket"]["count"]) == (True, 1)
        assert not [event for event in kernel.events() if ids[0] in event.body]
        assert list(reconcile.faults(kernel.database, kernel.config)) == []


@pytest.mark.parametrize(
    ("before", "result"), [(edited(ticket={"within": "1d"}), {"status": "solved"}), (edited(ticket={"keep": []}), None)]
)
def test_a_call_that_is_under_way_during_an_edit_does_not_stay_pending(new_site, new_store, before, result):
    site = shop(new_site, store=new_store(), facts=before, always=[], policies=[])
    with site.kernel() as kernel:
        token, get = kernel.issue(**claims()), ("tickets.get", {"id": 1})
        effect = kernel.begin(kernel.decide(token, *get).capability, *get)
        site.configure(facts=FACTS)
        kernel.reload()
        effect.succeed(Done({"status": "solved"}))
        kernel.facts.start()
        (call,) = facts_of(kernel, kernel.decide(token, "tickets.close", {"id": 1}))["ticket"]["calls"]
        assert (call["outcome"], call.get("result")) == ("succeeded", result)


def test_what_was_too_large_to_keep_still_is_after_an_edit(new_site):
    site = shop(new_site)
    with site.kernel() as kernel:
        read(kernel, token := kernel.issue(**claims()), 1, {"status": "x" * 2**20})
        site.configure(facts=edited(ticket={"within": "1d"}))
        kernel.reload()
        assert kernel.decide(token, "tickets.close", {"id": 1}).reason == "fact_unavailable"


@pytest.mark.parametrize("edit", [{"keep": ["args.amount"]}, {"within": "365d"}, {"tools": ["orders.*", "mail.send"]}])
def test_an_edited_history_keeps_what_the_ledger_has_lost(new_site, new_store, edit):
    site = shop(new_site, store=new_store())
    with site.kernel(clock := Clock()) as kernel:
        assert kernel.decide(kernel.issue(**claims(), ttl=50), *refund(1, 60)).allowed
        read(kernel, token := kernel.issue(**claims()), 1, {"status": "solved"})
        assert kernel.decide(token, *refund(1, 30)).allowed
        clock.skip(100)
        assert prune.prune(kernel.database, clock(), 1, site.key).runs == 1
    site.configure(facts=edited(refunded=edit, ticket={"within": "1d"}))
    with site.kernel(clock) as kernel:
        calls = [refund(1, 11), refund(1, 10), ("tickets.close", {"id": 1})]
        assert reasons(kernel, token, *calls) == ["over_the_total", "within_remit", "within_remit"]


@pytest.mark.parametrize("first", ["explain", "prune"])
def test_commands_count_the_ledgers_calls_before_they_act(new_site, first):
    site = shop(new_site, facts={}, always=[], policies=[])
    with site.kernel(clock := Clock()) as kernel:
        clock.skip(-7200)
        assert kernel.decide(kernel.issue(**claims()), *refund(1, 60)).allowed
    site.configure(facts=FACTS, always=["shop"], policies=["policies"])
    if first == "prune":
        assert "Dropped 1 runs" in site.run("store", "prune", "--older-than", "0.001s").stdout
    request = {"remit": claims(), "tool": "orders.refund", "args": {"order": 1, "amount": 41}}
    assert "over_the_total" in site.run("explain", json.dumps(request)).stdout


def test_a_history_of_no_known_tool_refuses_and_fails_the_doctor(new_site):
    site = shop(new_site, facts=FACTS | {"recent_mail": {"before": ["mail.send"], "history": {"tools": ["post.*"]}}})
    with site.kernel() as kernel:
        assert "post.*, and there is no such tool" in kernel.decide(site.token(**claims()), *MAIL).detail
    assert site.run("doctor").returncode == 1
