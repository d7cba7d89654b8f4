"""What operators' pages read, held to a plain reading of the same events."""

import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from kernos.config import load
from kernos.store import activity, ledger, overview, prune, timeline
from kernos.store.activity import Period
from kernos.store.database import Change, NewEvent, open_database
from kernos.store.fence import fence
from tests.support.engines import eventually
from tests.support.site import CLAIMS, Clock

NOW, END = time.time(), 2**62
RUNS = [f"Run {n}" for n in range(12)]
KINDS = ["tool.refused"] * 4 + ["tool.allowed", "effect.intended", "Other"]


def filled(location):
    database, choose = open_database(location), random.Random(15)
    change = Change("test", durable=False)
    for ago in sorted((choose.expovariate(1 / 86400) for _ in range(1200)), reverse=True):
        at = int((NOW - ago) * 1e6)
        change.events.append(NewEvent(choose.choice(RUNS), at, choose.choice(KINDS), choose.choice("ab"), "", "{}"))
        if choose.random() < 0.02:
            database.commit(change)
            activity.catch_up(database)
            change = Change("test", durable=False)
    database.commit(change)
    activity.catch_up(database)
    return closing(database)


@pytest.fixture(scope="module")
def database(new_site, new_store):
    with filled(load(new_site(store=new_store()).config).store_location()) as database:
        yield database


@pytest.mark.parametrize("forwards", [False, True])
@pytest.mark.parametrize(("runs", "kind", "limit"), [(RUNS[:9], None, 7), (RUNS, "Other", 5), (RUNS[:1], None, 50)])
def test_the_pages_of_a_timeline_hold_each_event_once_and_in_order(database, runs, kind, limit, forwards):
    seen, edge = [], 0 if forwards else END
    while True:
        page = timeline.page(database.read, runs, kind, edge, forwards, limit)
        seen = seen + page.events if forwards else page.events + seen
        if not page.has_more:
            break
        assert len(page.events) == limit
        edge = page.events[-1 if forwards else 0].id
    assert seen == [event for event in ledger.events(database) if event.run in runs and kind in (None, event.kind)]
    assert page.kinds == sorted(set(KINDS))


@pytest.mark.parametrize(("span", "slots"), [(300, 12), (3600, 24), (86400, 7)])
def test_refusals_are_counted_by_reason_slot_and_run(database, span, slots):
    period = Period.until(NOW, span, slots)
    refused = list(ledger.events(database, kinds=["tool.refused"], since=period.ends[0] - span))

    def by_slot(run=None):
        times = [event.at / 1e6 for event in refused if event.reason == "a" and run in (None, event.run)]
        return [sum(end - span <= at < end for at in times) for end in period.ends]

    assert activity.refusals(database.read, period, "a") == (Counter(event.reason for event in refused), by_slot())
    ranked = sorted((run for run in RUNS if any(by_slot(run))), key=lambda run: (-sum(by_slot(run)), run))
    assert list(activity.most_refused(database.read, period, "a", 12).items()) == [(r, by_slot(r)) for r in ranked]


@pytest.mark.parametrize(("text", "limit", "examined"), [("", 5, 100), ("n 1", 2, 3), ("RUN", 4, 4), ("%", 5, 5)])
def test_a_search_reaches_each_run_once(database, text, limit, examined):
    seen, after = [], (END, "")
    while after:
        found, after = activity.runs(database.read, text, after, limit, examined)
        seen += found
    assert sorted(run.run for run in seen) == sorted(run for run in RUNS if text.lower() in run.lower())
    for run in seen:
        events = list(ledger.events(database, run=run.run))
        assert (run.events, run.refused) == (len(events), sum(event.kind == "tool.refused" for event in events))
        assert run.at == events[-1].at


def test_a_tree_shows_what_the_fence_has_voided(new_site, new_store):
    with new_site(store=new_store()).kernel(clock := Clock()) as kernel:
        kernel.derive(kernel.issue(**CLAIMS, run="before"))
        fenced = fence(kernel.database, "test")
        clock.skip(5)
        kernel.issue(**CLAIMS, run="after")
        trees = [overview.forest(kernel.database.read, run).branches() for run in ("before", "after")]
    states = [[(branch.is_stopped, branch.fenced_at) for branch in tree] for tree in trees]
    assert states == [[(True, fenced.before)] * 2, [(False, None)]]


def test_pruning_leaves_nothing_of_a_run(new_site, new_store):
    with filled(load(new_site(store=new_store()).config).store_location()) as database:
        assert prune.prune(database, NOW + 30 * 86400, 60, None).runs == len(RUNS)
        activity.catch_up(database)
        assert database.read("SELECT run FROM runs") == [(ledger.SYSTEM_RUN,)]
        assert database.read("SELECT reason FROM refusals UNION SELECT reason FROM refused_runs") == []
        assert database.read("SELECT run FROM streams") == []


def test_a_run_that_goes_on_after_losing_its_tail_shows_each_event_once(new_site, new_store):
    with filled(load(new_site(store=new_store()).config).store_location()) as database:
        (cut := Change("test")).write("DELETE FROM events WHERE run = ? AND seq > 20", RUNS[0])
        database.commit(cut)
        for _ in range(activity.BATCH + 13):
            ledger.record(database, RUNS[0], "Later", {})
            activity.catch_up(database)
            page = timeline.page(database.read, RUNS[:1], None, END, False, 100)
            assert page.events == list(ledger.events(database, run=RUNS[0]))


def test_a_timeline_that_has_not_caught_up_is_short_but_has_no_gap(new_site, new_store):
    with filled(load(new_site(store=new_store()).config).store_location()) as database:
        known = list(ledger.events(database, run=RUNS[0]))
        for _ in range(3 * activity.BATCH):
            ledger.record(database, RUNS[0], "Later", {})
        assert timeline.page(database.read, RUNS[:1], None, END, False, 1000).events == known


def test_each_refusal_is_counted_once_while_gateways_write_and_catch_up(new_site, new_store):
    location = load(new_site(store=new_store()).config).store_location()

    def gateway(run):
        with closing(open_database(location)) as database:
            for n in range(300):
                ledger.record(database, run, "tool.refused", {}, "a")
                if n % 20 == 0:
                    activity.catch_up(database)

    with closing(open_database(location)) as database, ThreadPoolExecutor(4) as pool:
        database.connect()
        list(pool.map(gateway, RUNS[:4]))
        activity.catch_up(database)
        assert activity.refusals(database.read, Period.until(time.time(), 86400, 2), "a")[0] == {"a": 1200}


def test_the_tables_catch_up_though_nobody_opens_a_page(new_site, new_store):
    location = load(new_site(store=new_store()).config).store_location()
    with closing(open_database(location)) as database:
        for _ in range(1100):
            ledger.record(database, RUNS[0], "Other", {})
    with closing(open_database(location)) as database:
        assert activity.last_known(database.read) >= 1024


def test_the_tables_catch_up_while_a_record_waits_and_for_one_that_is_written_on_closing(new_site, new_store, caplog):
    location, go_on = load(new_site(store=new_store()).config).store_location(), threading.Event()
    many = Change("test", durable=False)
    many.events = [NewEvent(RUNS[0], int(NOW * 1e6), "Other", "", "", "{}")] * 1024
    with closing(open_database(location)) as database:
        database.postpone(lambda: (go_on.wait(60), time.sleep(0.2), database.commit(many)))
        database.commit(many)
        try:
            eventually(lambda: activity.last_known(database.read) == 1024)
        finally:
            go_on.set()
    with closing(open_database(location)) as database:
        assert (activity.last_known(database.read), caplog.text) == (2048, "")


def test_refusals_that_nobody_has_looked_at_stay_counted_when_their_run_is_pruned(new_site, new_store):
    with closing(open_database(load(new_site(store=new_store()).config).store_location())) as database:
        ledger.record(database, RUNS[0], "tool.refused", {}, "a")
        assert prune.prune(database, time.time() + 120, 60, None).runs == 1
        assert activity.catch_up(database)
        assert activity.refusals(database.read, Period.until(time.time(), 86400, 2), "a")[0] == {"a": 1}
