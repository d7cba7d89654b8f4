"""PostgreSQL through a relay: the round trips of each kind of call, then one busy tree across a slow network."""

import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import count
from statistics import median_high

from benchmarks.timing import Took, judge, report, within
from benchmarks.workload import workload
from tests.support.postgres import Postgres
from tests.support.relay import Relay
from tests.support.site import FINANCE

THREADS, DELAY = 32, 0.001
ROUNDS, SECONDS = 3, 2
WARM_UP, COUNTED = 20, 20
BUSY, SPREAD = "one busy tree", f"{THREADS} trees"

_numbers = count()


def small_payment(n):
    """So small that no tree's total comes near the 5,000 at which `finance-default` asks for approval."""
    return "payments.issue", {"account": "ops", "amount": (n % 9 + 1) / 100, "memo": n}


def large_payment(n):
    return "payments.issue", {"account": "ops", "amount": 9000, "memo": n}


class Run:
    """A remit that may read and pay, with ceilings that it will not reach."""

    def __init__(self, kernel, token, id):
        self.kernel, self.token, self.id = kernel, token, id

    @classmethod
    def new(cls, work, site, kernel):
        claims = work.new_run() | {"autonomy": "autonomous", "scopes": [*work.claims["scopes"], "payments:*"]}
        claims["spend"]["calls"] += 10**6
        return cls(kernel, site.token(**claims), claims["run"])

    def child(self):
        return Run(self.kernel, self.kernel.derive(self.token), self.id)

    def decide(self, call, reason="within_remit", **options):
        decision = self.kernel.decide(self.token, *call, run_id=self.id, **options)
        assert decision.reason == reason, decision
        return decision

    def carry_out(self, call):
        capability = self.decide(call).capability
        self.kernel.consume(capability, *call)
        self.kernel.complete(capability, {"ok": True})


def decisions(work, new_run, other_gateway):
    """Each maps a number to a function whose round trips are counted. What it does before that is not counted."""
    run, deep = new_run(), new_run()
    for _ in range(20):
        deep = deep.child()

    def retry(n):
        again = partial(run.decide, small_payment(n), idempotency_key=f"key-{n}")
        again()
        return again

    def held(n):
        # A tree may have only so many requests open.
        (asker := new_run()).decide(work.url(n))
        return partial(asker.decide, large_payment(n), "large_payment")

    def approved(n):
        request = (asker := new_run()).decide(large_payment(n), "large_payment").approval_id
        asker.kernel.approve(request, actor=FINANCE, reason="checked")
        # An answer is followed by a sweep of expired requests, in the background.
        time.sleep(0.05)
        return partial(asker.decide, large_payment(n), "approved")

    def after_another_gateway(n):
        Run(other_gateway, run.token, run.id).decide(small_payment(-n))
        return partial(run.decide, small_payment(n))

    return {
        "a read": lambda n: partial(run.decide, work.url(n)),
        "a token's first call": lambda n: partial(new_run().decide, work.url(n)),
        "a payment": lambda n: partial(run.decide, small_payment(n)),
        "a payment after one through another gateway": after_another_gateway,
        "a payment with a key": lambda n: partial(run.decide, small_payment(n), idempotency_key=f"key-{n}"),
        "a retry under a key": retry,
        "a held call": held,
        "an approved call": approved,
        "a read at depth 20": lambda n: partial(deep.decide, work.url(n)),
        "a payment with a key at depth 20": lambda n: partial(deep.decide, small_payment(n), idempotency_key=str(n)),
    }


def count_trips(relay, name, side, target):
    """The first calls are left out, since a connection opens and prepares its statements only once."""
    trips = []
    for _ in range(WARM_UP + COUNTED):
        call, before = side(next(_numbers)), relay.trips
        call()
        trips.append(relay.trips - before)
    trips = trips[WARM_UP:]
    judge(f"{name}: {median_high(trips)} (at worst {max(trips)})", f"at most {target}", max(trips) <= target)


def round_trips(server):
    print("\nRound trips")
    with Relay(server) as relay, workload() as work:
        site, kernel = work.start(store=relay.url_for(server.new_database()))
        new_run = partial(Run.new, work, site, kernel)
        with site.kernel() as other_gateway:
            for name, side in decisions(work, new_run, other_gateway).items():
                count_trips(relay, name, side, 2)
        run = new_run()
        count_trips(relay, "decide, consume and complete a read", lambda n: partial(run.carry_out, work.url(n)), 5)
        count_trips(relay, "the same for a payment", lambda n: partial(run.carry_out, small_payment(n)), 5)


def keep_calling(run, call, until, pause=0):
    """The microseconds that each call took."""
    times = []
    while (start := time.perf_counter()) < until:
        run.decide(call(next(_numbers)))
        times.append((time.perf_counter() - start) * 1e6)
        if pause:
            time.sleep(pause)
    return times


def contend(title, sides, quiet, call):
    """Each side is a run for each thread. They take turns, and the first round warms up."""
    calls, seconds, waits = dict.fromkeys(sides, 0), dict.fromkeys(sides, 0), {name: [] for name in sides}
    with ThreadPoolExecutor(THREADS) as threads:
        for round in range(ROUNDS + 1):
            for name, runs in sides.items():
                start = time.perf_counter()
                callers = [threads.submit(keep_calling, run, call, start + SECONDS) for run in runs]
                waited = keep_calling(quiet, call, start + SECONDS, pause=0.02)
                made = sum(len(caller.result()) for caller in callers)
                if round:
                    calls[name] += made
                    seconds[name] += time.perf_counter() - start
                    waits[name] += waited
    took = {name: Took.of(times) for name, times in waits.items()}
    report(f"{title}, {DELAY * 1000:g} ms added: a quiet tree's calls beside", took)
    within(f"beside {BUSY}", took[BUSY], took[SPREAD], 1.2)
    busy, spread = (calls[name] / seconds[name] for name in (BUSY, SPREAD))
    finding = f"decisions a second: {busy:.0f} on {BUSY}, {spread:.0f} on {SPREAD}, so {busy / spread:.2f}x"
    judge(finding, "at least 0.5x", busy >= spread / 2)


def contention(server):
    """On Wasm, which leaves the most processor time to the relay and the server."""
    with Relay(server, DELAY) as relay, workload() as work:
        site, kernel = work.start(store=relay.url_for(server.new_database()), engine="wasm")
        new_run = partial(Run.new, work, site, kernel)
        for title, call in (("URLs", work.url), ("Payments", small_payment)):
            root = new_run()
            sides = {BUSY: [root.child() for _ in range(THREADS)], SPREAD: [new_run().child() for _ in range(THREADS)]}
            contend(title, sides, new_run(), call)


def main():
    with Postgres() as server:
        round_trips(server)
        contention(server)
