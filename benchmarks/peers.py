"""The whole `Kernel.decide`, in process, beside each peer. All serve the same fleet, and record every call."""

from benchmarks.plain import Recorded
from benchmarks.rivals import AgentControlSpec, Biscuit, Cedar, Tenuo
from benchmarks.timing import faster, race, report
from benchmarks.workload import Fleet, workload

PEERS = {"tenuo": Tenuo, "biscuit": Biscuit, "cedarpy": Cedar, "agent-control-spec": AgentControlSpec}


def compare(title, ours, theirs, target):
    report(title, took := race({"Kernos": ours, **theirs}))
    best = min(theirs, key=lambda name: took[name].median)
    faster(f"Kernos, against {best}", took["Kernos"], took[best], target)


def main():
    with workload() as work:
        runs = work.new_runs()
        fleet = Fleet(work, runs, engine="wasm")
        peers = {name: Recorded(work.top / f"{name}.db", peer(work), runs) for name, peer in PEERS.items()}
        for title, call in work.calls.items():
            theirs = {name: peer.deciding(call) for name, peer in peers.items()}
            compare(f"{title}, {len(runs):,} live runs", fleet.deciding(call), theirs, 2)

        theirs = {name: peers[name].first_calls(work) for name in ("tenuo", "biscuit")}
        compare("URL, a token's first call", work.first_calls(fleet.site, fleet.kernel), theirs, 1.5)
