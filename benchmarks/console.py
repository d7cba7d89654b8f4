"""Every console page, on a small store and on one with a million events and 10,000 pending requests."""

import random
import time
from contextlib import ExitStack
from secrets import token_hex

from msgspec.structs import replace

from benchmarks.timing import race, report, within
from benchmarks.workload import workload
from kernos.network import direct_session
from kernos.store import approvals
from kernos.store.database import Change, NewEvent
from tests.support.postgres import Postgres
from tests.support.service import GATED, Served
from tests.support.site import FINANCE

ADDRESSES = [
    "/",
    "/?whose=all",
    "/?tool=payments.issue&due=24h",
    "/?q=supplier-7x",
    "/history",
    "/approvals/{pending}",
    "/approvals/{pending}/value",
    "/approvals/{used}",
    "/runs",
    "/runs?q=un_5",
    "/runs?q=absent",
    "/run?id={run}",
    "/run?id={run}&after=0",
    "/run?id={run}&kind=tool.refused",
    "/run?id={run}&kind=remit.derived",
    "/remit?id={remit}",
    "/events/{event}",
    "/refusals",
    "/refusals?reason=reason_0",
    "/refusals?window=7d&reason=reason_0",
]
"""Under the sign-in's own path. `Console.names` fills the braces."""
SMALL, LARGE = "a hundred events and requests", "a million events, 10,000 requests"
BATCH = 50


class Console:
    """Every request waits for the one person who is signed in, who has answered as many again."""

    def __init__(self, work, stack, store, requests):
        site, self.kernel = work.start({"gated.rego": GATED}, store=store)
        reader = site.token(**work.claims | {"run": "run_listed"})
        children = [self.kernel.derive(reader, run=f"run_listed_{n}") for n in range(3)]
        for n in range(5):
            self.kernel.decide(reader, "http.get", {"url": f"https://other.example/{n}"}, run_id="run_listed")
        events = [self.kernel.decide(reader, *work.url(n), run_id="run_listed") for n in range(30)]
        payment = (site.token(policy_set=["gated"]), "payments.issue", {"account": "acme", "amount": 9000})
        used = self.kernel.approve(self.kernel.decide(*payment).approval_id, actor=FINANCE, reason="ok").id
        self.kernel.decide(*payment).require()
        pending = self.kernel.decide(*payment).approval_id
        self.names = {"pending": pending, "used": used, "run": "run_listed", "event": events[0].decision_id}
        self.names["remit"] = self.kernel.usage(children[0]).rid
        for id in (pending, used):
            self._copy(self.kernel.approval(id), requests - 1)

        service = stack.enter_context(Served(site))
        self._http = stack.enter_context(direct_session())
        token = service.user(FINANCE["id"], FINANCE["role"], operator=True)
        self._base = self._http.post(f"{service.url}/console/sign-in", {"token": token}).url.rstrip("/")

    def _copy(self, request, copies):
        """Each for a tree of its own. One in ten is for the same call."""
        for first in range(0, copies, BATCH):
            change = Change("copies", durable=False)
            for n in range(first, min(first + BATCH, copies)):
                copy = replace(
                    request, id=f"apr_{token_hex(12)}", rids=(f"rem_{n}",), expires_at=request.expires_at - n
                )
                if n % 10:
                    copy = replace(copy, args_digest=token_hex(32), scopes=(f"payments:account:supplier-{n}x",))
                approvals.insert(change, token_hex(32), copy, 20)
            self.kernel.database.commit(change)

    def live_a_week(self, events, runs):
        """A tenth of the events are refusals, for 8 reasons, and a tenth are in the run whose pages are timed."""
        samples = [
            next(self.kernel.events(run="run_listed", kinds=[kind])) for kind in ("tool.allowed", "tool.refused")
        ]
        choose, now = random.Random(0), time.time()
        for first in range(0, events, 1000):
            change = Change("copies", durable=False)
            for n in range(first, min(first + 1000, events)):
                sample, at = samples[n % 10 == 9], int((now - 7 * 86400 * (1 - (n + 1) / events)) * 1e6)
                live = n * runs // events + choose.randrange(5)
                run = "run_listed" if choose.random() < 0.1 else f"run_{live}"
                reason = f"reason_{choose.randrange(8) if n < events - 1 else 0}" if n % 10 == 9 else sample.reason
                change.events.append(NewEvent(run, at, sample.kind, reason, sample.tree, sample.body))
            self.kernel.database.commit(change)

    def visiting(self, address):
        url = self._base + address.format(**self.names)
        return lambda _: lambda: b"Sign out" in (page := self._http.get(url)).content and page.ok


def measure(title, new_store):
    with workload() as work, ExitStack() as stack:
        consoles = {SMALL: Console(work, stack, new_store(), 100), LARGE: Console(work, stack, new_store(), 10_000)}
        consoles[SMALL].live_a_week(60, 10)
        consoles[LARGE].live_a_week(1_000_000, 20_000)
        for address in ADDRESSES:
            took = race({name: console.visiting(address) for name, console in consoles.items()}, rounds=10, calls=3)
            report(f"{title}: {address}", took)
            within(LARGE, took[LARGE], took[SMALL], 2)


def main():
    measure("SQLite", lambda: "state.db")
    with Postgres() as server:
        measure("PostgreSQL", server.new_database)
