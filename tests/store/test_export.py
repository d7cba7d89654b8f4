"""Cursors and followers."""

import json
import signal
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial

import psycopg
import pytest

from kernos import Refused
from kernos.store import ledger
from kernos.store.database import open_database
from kernos.store.export import Export
from kernos.store.fence import fence
from kernos.store.prune import prune
from tests.store.test_recovery import back_up, restore_without_fence
from tests.support.engines import eventually
from tests.support.postgres import Postgres
from tests.support.service import Served, refusal
from tests.support.site import KERNOS

NOW = ("clock.now", {})


def taken(database, after=None, **filters):
    """The names of the events, and the last one's cursor."""
    found = list(Export(database, after, **filters).take())
    return [event.name for event, _ in found], str(found[-1][1]) if found else after


def listed(site, *options):
    done = site.run("events", "--json", *options)
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


@contextmanager
def follower(site, *options):
    """Gives a function that returns the lines so far."""
    file = site.files / "followed"
    # A shell's background job ignores Ctrl-C, and so would its children.
    as_in_a_terminal = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with file.open("wb") as output:
        command = [KERNOS, "events", "--follow", *options]
        process = subprocess.Popen(command, cwd=site.folder, stdout=output, preexec_fn=as_in_a_terminal)
    try:
        yield lambda: file.read_text().split("\n")[:-1]
    finally:
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 0


@pytest.mark.parametrize("filters", [{}, {"run": "a"}, {"kinds": ["tool.refused"]}, {"run": "b", "reason": "x"}])
def test_each_cursor_leads_to_exactly_the_events_that_follow_it(new_site, new_store, filters, monkeypatch):
    monkeypatch.setattr(ledger, "_PAGE", 2)
    store = new_store()
    with closing(open_database(store if "://" in store else new_site().folder / store)) as database:
        assert taken(database) == ([], None)
        for n in range(12):
            ledger.record(database, "ab"[n % 2], "tool.refused" if n % 3 else "other", {}, "xy"[n % 4 // 2])
        matching = list(ledger.events(database, **filters))
        for event, cursor in list(Export(database).take()):
            assert taken(database, str(cursor), **filters)[0] == [each.name for each in matching if each.id > event.id]


def test_a_cursor_outlasts_the_pruning_of_its_event(new_site, new_store):
    site = new_site(store=new_store())
    with site.kernel() as kernel:
        kernel.decide(site.token(exp=2**40), *NOW)
        kernel.decide(site.token(), *NOW)
        _, cursor = taken(kernel.database)
        assert prune(kernel.database, time.time() + 30 * 86400, 1, None).runs == 1
        assert taken(kernel.database, cursor)[0] == [event.name for event in kernel.events(kinds="store.pruned")]


def test_a_cursor_from_before_a_restore_misses_none_of_the_ids_that_are_given_out_again(new_site, new_store):
    site = new_site(store=new_store())
    with site.kernel() as kernel:
        kernel.decide(site.token(), *NOW)
        kept, _ = taken(kernel.database)
        back_up(site)
        for _ in range(3):
            kernel.decide(site.token(), *NOW)
        _, cursor = taken(kernel.database)
    restore_without_fence(site)
    with site.kernel() as kernel:
        fence(kernel.database, "test")
        for _ in range(5):
            kernel.decide(site.token(), *NOW)
            assert taken(kernel.database, cursor)[0] == taken(kernel.database)[0][len(kept) :]


def test_an_id_that_commits_late_is_waited_for_and_other_transactions_are_not(postgres):
    url = postgres.new_database()
    with closing(open_database(url)) as database, psycopg.connect(url) as slow, psycopg.connect(url) as unrelated:
        database.connect()
        unrelated.execute("CREATE TABLE reports AS SELECT 1")
        slow.execute("INSERT INTO events VALUES (DEFAULT, 'slow', 1, 1, 'k', '', '', '{}', 'abc')")
        quick = ledger.record(database, "quick", "k", {})
        with ThreadPoolExecutor() as pool:
            taking = pool.submit(taken, database)
            with pytest.raises(TimeoutError):
                taking.result(0.2)
            slow.commit()
            assert taking.result()[0] == ["ev_1_abc", quick]


@pytest.mark.slow
def test_followers_miss_and_repeat_nothing_under_eight_writers_and_a_restart(new_site):
    with Postgres() as server:
        site = new_site(store=server.new_database())
        with Served(site) as service, site.kernel() as kernel, ThreadPoolExecutor(9) as pool:
            operator, done, acknowledged, over_http = service.user(operator=True), threading.Event(), [], []

            def write(token):
                while not done.is_set():
                    if (decision := kernel.decide(token, *NOW)).allowed:
                        acknowledged.append(decision.decision_id)
                    else:
                        time.sleep(0.02)

            def poll(query):
                while not over_http or over_http[-1]["run"] != "last":
                    if (answer := service.get("/v1/events", operator, params=query)).status_code == 200:
                        over_http.extend(answer.json()["events"])
                        query["after"] = answer.json()["next"]

            with follower(site, "--json") as lines:
                polling = pool.submit(poll, {"wait": 1, "limit": 50})
                writers = [pool.submit(write, site.token()) for _ in range(8)]
                try:
                    for fault in (server.kill, server.stop, lambda: None):
                        wanted = len(acknowledged) + 100
                        eventually(lambda wanted=wanted: len(acknowledged) > wanted and lines() and over_http)
                        fault()
                        server.start()
                finally:
                    done.set()
                    for writer in writers:
                        writer.result()
                    last = ledger.record(kernel.database, "last", "k", {})
                polling.result(60)
                eventually(lambda: any(last in line for line in lines()))
            stored = [event.name for event in kernel.events()]
            stored = stored[: stored.index(last) + 1]
            assert set(acknowledged) <= set(stored)
            for followed in (map(json.loads, lines()), over_http):
                assert [event["id"] for event in followed][: len(stored)] == stored


def test_the_command_goes_on_after_a_cursor_or_the_last_events(new_site):
    site = new_site()
    with site.kernel() as kernel:
        names = [kernel.decide(site.token(), *NOW).decision_id for _ in range(3)]
        *_, first, second, third = listed(site)
        assert listed(site, "--after", first["cursor"] + "\r\n") == [second, third]
        with follower(site, "--last", "1") as lines:
            eventually(lines)
            names.append(kernel.decide(site.token(), *NOW).decision_id)
            eventually(lambda: len(lines()) == 2)
        assert [line.split()[2] for line in lines()] == names[2:]
    assert "give one of --last and --after" in site.run("events", "--after", first["cursor"], "--last", "1").stderr


@pytest.mark.parametrize(
    "text", ["", "12", "ev_1_0123456789ab", "cur_1", "cur_-1_0", f"cur_{10**19}_0", "cur_\u0661_1"]
)
def test_what_is_no_cursor_is_refused(text):
    with pytest.raises(Refused, match="not a cursor"):
        Export(None, text)


def test_over_http_an_operator_pages_and_waits(new_site):
    site = new_site()
    with Served(site) as service, ThreadPoolExecutor() as pool:
        operator, query = service.user(operator=True), {"kind": "tool.allowed", "limit": 2}
        names = [service.decide(site.token())["decision_id"] for _ in range(3)]

        def page(**more):
            answer = service.get("/v1/events", operator, params=query | more).json()
            query["after"] = answer["next"]
            return answer["events"]

        assert [*page(), *page(), *page()] == listed(site, "--kind", "tool.allowed")
        waiting = pool.submit(page, wait=20)
        names.append(service.decide(site.token())["decision_id"])
        assert [event["id"] for event in waiting.result()] == names[3:]
        assert refusal(service.get("/v1/events", service.user())) == (403, "operator_required")
        assert refusal(service.get("/v1/events?after=5", operator)) == (400, "request_invalid")
