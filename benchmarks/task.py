"""A call with a holder's proof beside Tenuo's, and a guarded call through a client beside empty round trips."""

import multiprocessing
import random
import socket
from contextlib import contextmanager
from itertools import product

import urllib3
import uvicorn

import kernos
from benchmarks.plain import Recorded
from benchmarks.rivals import Tenuo
from benchmarks.timing import faster, race, report, within
from benchmarks.workload import as_received, workload
from kernos.client.link import Link, Sent
from kernos.gateway.http.connection import Connection
from tests.support.service import Served
from tests.support.site import Site

TRIPS = 3
"""Decide, begin and receipt."""


def proven(work, site, kernel, runs, child=None):
    """Each run has a key of its own. Proofs are made beforehand, as Tenuo's are."""
    fleet = []
    for run in runs:
        holder = kernos.Holder.generate()
        token = site.token(**run, holder=holder.public_key)
        fleet.append((run["run"], holder.delegate(token, **child) if child else token, holder))

    def side(n, chosen=None):
        (run, token, holder), call = chosen or random.choice(fleet), work.url(n)
        token, proof = as_received(token), holder.prove(token, *call, run_id=run)
        return lambda: kernel.decide(token, *call, run_id=run, proof=proof).allowed

    assert all(side(-n, each)() for n, each in enumerate(fleet))
    return side


async def _empty(scope, receive, send):
    await receive()
    await send({"type": "http.response.start", "status": 200, "headers": [(b"content-length", b"2")]})
    await send({"type": "http.response.body", "body": b"{}"})


@contextmanager
def empty_endpoint():
    """The same server as Kernos uses, with no application. Gives its URL."""
    server = uvicorn.Server(
        uvicorn.Config(_empty, loop="uvloop", http=Connection, lifespan="off", log_level="error", timeout_keep_alive=75)
    )
    with socket.create_server(("127.0.0.1", 0)) as listener:
        process = multiprocessing.get_context("fork").Process(target=server.run, args=([listener],), daemon=True)
        process.start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        process.terminate()


def remote(work, empty):
    pool, link = urllib3.connection_from_url(empty), Link(empty, None, 15)
    site, holder = Site(work.top / "served", engine="wasm"), kernos.Holder.generate()
    with (
        Served(site) as service,
        kernos.connect(service.url, holder=holder) as proving,
        kernos.connect(service.url) as plain,
    ):

        def guarded(client, **claims):
            get, runs = client.tool("http.get")(lambda url: {"status": 200}), work.new_runs()[:200]
            tokens = [(run["run"], site.token(**run, **claims)) for run in runs]

            def call(n, run, token):
                with kernos.acting(token, run_id=run):
                    return get(**work.url(n)[1])

            assert all(call(0, *each) for each in tokens)
            return lambda n: lambda: call(n, *tokens[n % len(tokens)])

        def trips():
            return all(pool.urlopen("POST", "/", b"{}", retries=False).status == 200 for _ in range(TRIPS))

        def own_trips():
            return all(link.ask("POST", "/", lambda: Sent(b"{}"), dict, repeatable=False) == {} for _ in range(TRIPS))

        sides = {"a guarded call": guarded(plain), "with a holder": guarded(proving, holder=holder.public_key)}
        empties = {"3 empty round trips by urllib3": lambda _: trips, "3 by the client's own link": lambda _: own_trips}
        report("Through a client, on loopback", took := race(sides | empties, 8, 100))
    for name, baseline in product(sides, empties):
        within(f"{name}, against {baseline}", took[name], took[baseline], 2)


def main():
    with empty_endpoint() as empty, workload() as work:
        remote(work, empty)
        runs, (site, kernel) = work.new_runs(), work.start(engine="wasm")
        limit = {"tools": ["http.get"], "calls": 1000, "scopes": ["http:host:*.example"]}
        sides = {
            "Kernos": proven(work, site, kernel, runs),
            "an offline child with limits": proven(work, site, kernel, work.new_runs(), {"limits": [limit]}),
            "tenuo": Recorded(work.top / "tenuo.db", Tenuo(work), runs).deciding(work.url),
        }
        report(f"A proven call, URL, {len(runs):,} live runs", took := race(sides))
        faster("Kernos, against tenuo", took["Kernos"], took["tenuo"], 1)
