"""The whole `Kernel.decide`, in process, beside each peer. All serve the same fleet, and record every call."""

from statistics import median
from threading import current_thread, main_thread
from time import perf_counter_ns
from unittest.mock import patch

from benchmarks.plain import Recorded
from benchmarks.rivals import AgentControlSpec, Biscuit, Cedar, Tenuo
from benchmarks.timing import faster, race, report
from benchmarks.workload import Fleet, workload

PEERS = {"tenuo": Tenuo, "biscuit": Biscuit, "cedarpy": Cedar, "agent-control-spec": AgentControlSpec}


def compare(title, ours, theirs, target):
    report(title, took := race({"Kernos": ours, **theirs}))
    best = min(theirs, key=lambda name: took[name].median)
    faster(f"Kernos, against {best}", took["Kernos"], took[best], target)


def in_the_store(database, side):
    """What a decision spends on its one read and its one commit, which no tuning of the rest can save."""
    spent = []

    def timed(step):
        def timing(*arguments):
            start, result = perf_counter_ns(), step(*arguments)
            if current_thread() is main_thread():
                spent[-1] += (perf_counter_ns() - start) / 1000
            return result

        return timing

    with patch.multiple(database, read=timed(database.read), commit=timed(database.commit)):
        for call in [side(-n) for n in range(2000)]:
            spent.append(0)
            assert call()
    print(f"\nOf Kernos's URL call, the store's read and commit take {median(spent):.1f} µs")


def main():
    with workload() as work:
        runs = work.new_runs()
        fleet = Fleet(work, runs, engine="wasm")
        peers = {name: Recorded(work.top / f"{name}.db", peer(work), runs) for name, peer in PEERS.items()}
        for title, call in work.calls.items():
            theirs = {name: peer.deciding(call) for name, peer in peers.items()}
            compare(f"{title}, {len(runs):,} live runs", fleet.deciding(call), theirs, 5 if title == "SQL" else 2)
        in_the_store(fleet.kernel.database, fleet.deciding(work.url))

        theirs = {name: peers[name].first_calls(work) for name in ("tenuo", "biscuit")}
        compare("URL, a token's first call", work.first_calls(fleet.site, fleet.kernel), theirs, 1.5)
