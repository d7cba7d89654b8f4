"""The whole `Kernel.decide`, in process, beside each peer on the same job."""

from functools import partial

from benchmarks.rivals import AgentControlSpec, Biscuit, Cedar, Tenuo
from benchmarks.timing import faster, race, report
from benchmarks.workload import RUN, workload


def unrecorded(kernel, token, call):
    """All but the commit. Kernos offers no such mode; this only shows the ledger's share."""

    def side(n):
        tool, args = call(n)
        request = {"remit_token": token, "tool": tool, "args": args, "run_id": RUN}
        return lambda: kernel.prepare(request).question.ask().verdict == "allow"

    return side


def compare(title, ours, theirs, target):
    report(title, took := race(ours | theirs))
    best = min(theirs, key=lambda name: took[name].median)
    for name in ("Kernos", "Kernos, no answer reused"):
        faster(f"{name}, against {best}", took[name], took[best], target)
    return took


def main():
    with workload() as work:
        kernels = {
            "Kernos": work.start(engine="wasm"),
            "Kernos, no answer reused": work.start(engine="wasm", reuse_answers=False),
        }
        mints = {name: partial(site.token, **work.claims) for name, (site, _) in kernels.items()}
        peers = {
            "tenuo": Tenuo(work),
            "biscuit": Biscuit(work),
            "cedarpy": Cedar(work),
            "agent-control-spec": AgentControlSpec(work),
        }
        for title, call in work.calls.items():
            ours = {name: work.deciding(kernel, mints[name](), call) for name, (_, kernel) in kernels.items()}
            ours["Kernos, up to the commit"] = unrecorded(kernels["Kernos"][1], mints["Kernos"](), call)
            theirs = {name: lambda n, peer=peer, call=call: peer.call(*call(n)) for name, peer in peers.items()}
            took = compare(f"{title}, token seen before", ours, theirs, 2)
            print(f"  => the ledger's share: {1 - took['Kernos, up to the commit'].median / took['Kernos'].median:.0%}")

        ours = {name: work.deciding(kernel, mints[name], work.url) for name, (_, kernel) in kernels.items()}
        theirs = {name: lambda n, name=name: peers[name].call(*work.url(n), True) for name in ("tenuo", "biscuit")}
        compare("URL, token never seen", ours, theirs, 1.5)
