"""The store in PostgreSQL, behind networks, poolers and servers that misbehave."""

import logging
import time
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from kernos import Refused, acting
from kernos.store import audit
from tests.support.engines import eventually, free_port
from tests.support.pgbouncer import PgBouncer
from tests.support.postgres import Postgres
from tests.support.relay import Relay
from tests.support.site import CLAIMS, FINANCE

NOW = ("clock.now", {})
LARGE = ("payments.issue", {"account": "ops", "amount": 9000})


@pytest.fixture(scope="module")
def server():
    with Postgres() as server:
        yield server


@pytest.fixture
def relayed(new_site, server):
    """A Kernel behind a relay, and another on the same store with a direct connection."""
    url = server.new_database()
    site = new_site(store=url)
    with Relay(server) as relay, site.kernel() as direct:
        site.configure(store=relay.url_for(url), decision_deadline=1.5)
        with site.kernel() as kernel:
            try:
                yield relay, kernel, direct
            finally:
                relay.release()
        assert audit.verify(direct.database).faults == []


def with_approval(kernel):
    token = kernel.issue(**CLAIMS, policy_set=["finance-default"])
    kernel.approve(kernel.decide(token, *LARGE).approval_id, actor=FINANCE, reason="ok")
    return token


@pytest.mark.parametrize("key", [None, "k"])
@pytest.mark.parametrize("depth", [0, 20])
def test_a_decision_takes_two_round_trips_and_a_whole_call_five(relayed, depth, key, monkeypatch):
    relay, kernel, direct = relayed
    # No caller waits for the sweep of expired requests that follows a held call, but the relay would count it.
    monkeypatch.setattr(kernel.database, "postpone", lambda _: None)

    def trips(step):
        before, result = relay.trips, step()
        return relay.trips - before, result

    token = direct.issue(**CLAIMS, policy_set=["finance-default"], spend={"calls": 9, "usd": 1.5})
    for _ in range(depth):
        token = direct.derive(token)
    holding, held = trips(lambda: kernel.decide(token, *LARGE, idempotency_key=key))
    direct.approve(held.approval_id, actor=FINANCE, reason="ok")
    allowing, allowed = trips(lambda: kernel.decide(token, *LARGE, idempotency_key=key))
    consuming, _ = trips(lambda: kernel.consume(allowed.capability, *LARGE))
    completing, receipt = trips(lambda: kernel.complete(allowed.capability))
    again, _ = trips(lambda: kernel.decide(token, *LARGE, idempotency_key=key))
    assert (holding, allowing, consuming, completing, again, receipt.approved_by[0].actor) == (2, 2, 2, 1, 2, "u-fay")


def test_a_lost_answer_to_a_commit_is_found_out(relayed):
    relay, kernel, direct = relayed
    token = with_approval(direct)
    relay.cut(nth=2, alone=True)
    decision = kernel.decide(token, *LARGE)
    relay.until_struck()
    assert (decision.reason, direct.usage(token).calls) == ("approved", 1)
    relay.cut(nth=2, alone=True)
    assert kernel.carry_out(decision.capability, *LARGE, lambda _: relay.until_struck()).receipt.status == "succeeded"


@pytest.mark.parametrize("key", [None, "k"])
def test_an_allow_whose_caller_was_denied_is_voided(relayed, key):
    relay, kernel, direct = relayed
    token = with_approval(direct)
    relay.hold_replies(nth=2)
    assert kernel.decide(token, *LARGE, idempotency_key=key).reason == "store_unavailable"
    assert direct.usage(token).calls == 1
    relay.release()
    eventually(lambda: direct.usage(token).calls == 0)
    assert kernel.decide(token, *LARGE, idempotency_key=key).reason == "approved"
    receipts = [direct.receipt(event.name).status for event in direct.events(kinds=["tool.allowed"])]
    assert receipts == ["voided", "unused"]


def test_a_commit_that_arrives_after_its_deadline_is_not_made(relayed):
    relay, kernel, direct = relayed
    token = with_approval(direct)
    relay.hold_requests(nth=2)
    assert kernel.decide(token, *LARGE).reason == "store_unavailable"
    relay.release()
    kernel.close()
    assert (list(direct.events(kinds=["tool.allowed"])), direct.decide(token, *LARGE).reason) == ([], "approved")


@pytest.mark.parametrize("fault", ["hold_requests", "hold_replies"])
def test_a_commit_that_stalls_until_the_remit_has_expired_allows_nothing(relayed, fault):
    relay, kernel, direct = relayed
    kernel.config = kernel.config.model_copy(update={"decision_deadline": 10})
    token = direct.issue(**CLAIMS, exp=(exp := int(time.time()) + 2))
    getattr(relay, fault)(nth=2)
    with ThreadPoolExecutor() as pool:
        deciding = pool.submit(kernel.decide, token, *NOW)
        time.sleep(exp + 0.1 - time.time())
        relay.release()
    assert deciding.result().reason == "remit_expired"
    eventually(lambda: direct.usage(token).calls == 0)


@pytest.mark.parametrize("key", [None, "k"])
@pytest.mark.parametrize("fault", ["hold_requests", "hold_replies"])
def test_a_guarded_call_that_could_not_start_gives_back_its_charge_and_approval(relayed, fault, key):
    relay, kernel, direct = relayed
    token, pay = with_approval(direct), kernel.tool("payments.issue")(lambda account, amount: "paid")
    getattr(relay, fault)(nth=4)
    with acting(token, idempotency_key=key):
        with pytest.raises(Refused, match="store_unavailable"):
            pay(**LARGE[1])
        relay.release()
        eventually(lambda: direct.usage(token).calls == 0)
        assert (pay(**LARGE[1]), direct.usage(token).calls) == ("paid", 1)


@pytest.mark.parametrize("fault", ["hold_requests", "hold_replies"])
@pytest.mark.parametrize("trip", [1, 2])
def test_nobody_waits_for_a_gateway_that_has_stalled(relayed, fault, trip):
    relay, kernel, direct = relayed
    kernel.config = kernel.config.model_copy(update={"decision_deadline": 60})
    token = direct.issue(**CLAIMS)
    getattr(relay, fault)(nth=trip)
    with ThreadPoolExecutor() as pool:
        stalled = pool.submit(kernel.decide, token, *NOW)
        relay.until_struck()
        assert direct.decide(token, *NOW).allowed
        assert direct.revoke(token)
        assert not stalled.done()
        relay.release()
    assert stalled.result().allowed == (fault == "hold_replies" and trip == 2)


def test_a_tree_that_is_stuck_leaves_connections_for_the_others(new_site, server):
    site = new_site(store=(url := server.new_database()))
    with site.kernel() as kernel, psycopg.connect(url) as blocker, ThreadPoolExecutor(20) as pool:
        blocker.execute("SELECT pg_advisory_xact_lock(hashtextextended('rem_stuck', 0))")
        stuck = [pool.submit(kernel.decide, site.token(rid="rem_stuck"), *NOW) for _ in range(20)]
        eventually(lambda: blocker.execute("SELECT count(*) FROM pg_locks WHERE NOT granted").fetchone()[0] >= 4)
        assert kernel.decide(site.token(), *NOW).allowed
        assert not any(each.done() for each in stuck)
        blocker.rollback()
    assert [each.result().allowed for each in stuck] == [True] * 20


def test_callers_of_a_frozen_server_are_answered_while_it_is_frozen_and_never_charged(new_site, server):
    site = new_site(store=server.new_database(), decision_deadline=1)
    with site.kernel() as kernel, ThreadPoolExecutor(60) as pool:
        list(pool.map(lambda _: kernel.decide(site.token(), *NOW), range(16)))
        token = kernel.issue(**CLAIMS)
        with server.frozen():
            reasons = set(pool.map(lambda _: kernel.decide(token, *NOW).reason, range(60)))
        eventually(lambda: kernel.decide(site.token(), *NOW).allowed)
        assert (reasons, kernel.usage(token).calls) == ({"store_unavailable"}, 0)


@pytest.mark.parametrize("by_hand", [True, False])
def test_an_outcome_is_written_when_the_server_is_back(new_site, server, by_hand, caplog):
    site = new_site(store=server.new_database())
    with site.kernel() as kernel:
        decision = kernel.decide(site.token(), *LARGE)
        try:
            if by_hand:
                kernel.consume(decision.capability, *LARGE)
                server.kill()
                with pytest.raises(Refused, match="when the store is back"):
                    kernel.complete(decision.capability, "paid")
            else:
                with caplog.at_level(logging.CRITICAL):
                    assert kernel.carry_out(decision.capability, *LARGE, lambda _: server.kill()).receipt is None
        finally:
            server.start()
        eventually(lambda: kernel.receipt(decision.decision_id).status == "succeeded")


def test_it_works_behind_a_pooler_in_transaction_mode(new_site, server):
    with PgBouncer(server) as pooler:
        site = new_site(store=pooler.url_for(server.new_database()))
        assert site.run("doctor").returncode == 0
        with site.kernel() as kernel, ThreadPoolExecutor(8) as pool:
            token = kernel.issue(**CLAIMS, spend={"calls": 60})

            def call(number):
                decision = kernel.decide(token, *NOW, idempotency_key=str(number))
                return decision.allowed and kernel.carry_out(decision.capability, *NOW, lambda _: 1).result

            assert sum(pool.map(call, range(80))) == 60
            assert kernel.decide(with_approval(kernel), *LARGE).reason == "approved"
        assert [
            site.run(*command.split()).returncode for command in ("events verify", "store prune --older-than 1s")
        ] == [0, 0]


def test_it_works_where_transactions_are_serializable_by_default(new_site, server):
    url = server.new_database()
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(f"ALTER DATABASE {connection.info.dbname} SET default_transaction_isolation = serializable")
    with new_site(store=url).kernel() as kernel, ThreadPoolExecutor(8) as pool:
        token = kernel.issue(**CLAIMS)
        assert set(pool.map(lambda _: kernel.decide(token, *NOW).reason, range(50))) == {"within_remit"}


@pytest.mark.slow
def test_it_finds_the_primary_in_a_list_of_hosts_before_and_after_a_failover(new_site):
    with Postgres() as primary:
        name = primary.new_database().rpartition("/")[2]
        with Postgres(standby_of=primary) as standby:
            hosts = ",".join(f"127.0.0.1:{port}" for port in (free_port(), standby.port, primary.port))
            with new_site(store=f"postgresql://postgres@{hosts}/{name}").kernel() as kernel:
                token = kernel.issue(**CLAIMS)
                assert kernel.decide(token, *NOW).allowed
                standby.catch_up()
                primary.stop()
                standby.promote()
                assert kernel.decide(token, *NOW).allowed
                assert kernel.usage(token).calls == 2
