"""Decide, consume and complete, and `kernos events` for one run, on a new store and with a million events."""

from functools import partial

import msgspec

from benchmarks.timing import race, report, within
from benchmarks.workload import RUN, workload
from kernos.store import ledger
from kernos.store.database import Change
from tests.support.postgres import Postgres

EVENTS, RUNS, BATCH = 1_000_000, 20_000, 1000


def fill(kernel):
    """Copies of a real event, chained, in runs whose names fall on both sides of those that are timed."""
    (sample,) = ledger.events(kernel.database, run="run_listed", after=199)
    body, a_run = msgspec.Raw(sample.body), EVENTS // RUNS
    for first in range(0, RUNS, BATCH // a_run):
        change = Change(durable=False)
        for number in range(first, first + BATCH // a_run):
            for _ in range(a_run):
                change.append(f"{number * 7919 % 26 + 97:c}un_{number}x", sample.kind, body, sample.reason, "t")
        kernel.database.commit(change)


def whole_call(kernel, token, tool, args):
    capability = kernel.decide(token, tool, args, run_id=RUN).require()
    kernel.consume(capability, tool, args)
    return kernel.complete(capability, {"ok": True})


def measure(work, title, new_store):
    stores = {"new": work.start(store=new_store()), "a million events": work.start(store=new_store())}
    for site, kernel in stores.values():
        token = site.token(**work.claims | {"run": "run_listed"})
        for n in range(200):
            kernel.decide(token, *work.url(n), run_id="run_listed")
    fill(stores["a million events"][1])

    def payment(n):
        return "payments.issue", {"account": "ops", "amount": 0, "memo": n}

    writer = work.claims | {"autonomy": "autonomous", "scopes": ["payments:*"]}
    for kind, call, claims in (("a read", work.url, work.claims), ("a write, synced", payment, writer)):
        acts = {name: partial(whole_call, kernel, site.token(**claims)) for name, (site, kernel) in stores.items()}
        sides = {name: lambda n, act=act, call=call: partial(act, *call(n)) for name, act in acts.items()}
        report(f"{title}: decide, consume, complete {kind}", took := race(sides, rounds=6, calls=100))
        print("  => a second: " + ", ".join(f"{1e6 / each.mean:.0f} ({name})" for name, each in took.items()))
        within("a million events", took["a million events"], took["new"], 1.5)

    def listing(site):
        return lambda _: lambda: site.run("events", "--run", "run_listed", "--json").stdout.count("\n") == 200

    report(
        f"{title}: kernos events --run", took := race({name: listing(site) for name, (site, _) in stores.items()}, 7, 1)
    )
    within("a million events", took["a million events"], took["new"], 1.5)


def main():
    with workload() as work:
        measure(work, "SQLite", lambda: "state.db")
    with Postgres() as server, workload() as work:
        measure(work, "PostgreSQL", server.new_database)
