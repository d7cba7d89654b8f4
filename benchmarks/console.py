"""Every console page, on a small store and on one with a million events and 10,000 pending requests."""

from contextlib import ExitStack
from secrets import token_hex

from msgspec.structs import replace

from benchmarks import ledger
from benchmarks.timing import race, report, within
from benchmarks.workload import workload
from kernos.network import direct_session
from kernos.store import approvals
from kernos.store.database import Change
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
    "/run?id={run}",
    "/events/{event}",
    "/refusals",
]
"""Under the sign-in's own path. `Console.names` fills the braces."""
SMALL, LARGE = "a hundred requests", "a million events, 10,000 requests"
BATCH = 50


class Console:
    """Every request waits for the one person who is signed in, who has answered as many again."""

    def __init__(self, work, stack, store, requests):
        site, self.kernel = work.start({"gated.rego": GATED}, store=store)
        reader = site.token(**work.claims | {"run": "run_listed"})
        for n in range(20):
            self.kernel.decide(reader, "http.get", {"url": f"https://other.example/{n}"}, run_id="run_listed")
        events = [self.kernel.decide(reader, *work.url(n), run_id="run_listed") for n in range(180)]
        payment = (site.token(policy_set=["gated"]), "payments.issue", {"account": "acme", "amount": 9000})
        used = self.kernel.approve(self.kernel.decide(*payment).approval_id, actor=FINANCE, reason="ok").id
        self.kernel.decide(*payment).require()
        pending = self.kernel.decide(*payment).approval_id
        self.names = {"pending": pending, "used": used, "run": "run_listed", "event": events[0].decision_id}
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

    def visiting(self, address):
        url = self._base + address.format(**self.names)
        return lambda _: lambda: b"Sign out" in (page := self._http.get(url)).content and page.ok


def measure(title, new_store):
    with workload() as work, ExitStack() as stack:
        consoles = {SMALL: Console(work, stack, new_store(), 100), LARGE: Console(work, stack, new_store(), 10_000)}
        ledger.fill(consoles[LARGE].kernel)
        for address in ADDRESSES:
            took = race({name: console.visiting(address) for name, console in consoles.items()}, rounds=10, calls=3)
            report(f"{title}: {address}", took)
            within(LARGE, took[LARGE], took[SMALL], 2)


def main():
    measure("SQLite", lambda: "state.db")
    with Postgres() as server:
        measure("PostgreSQL", server.new_database)
