"""`Kernel.decide` through OPA, beside the plain stack. Both serve the same fleet, and record every call."""

import time
from functools import partial

from opa_client import OpaClient

from benchmarks import plain
from benchmarks.timing import faster, race, report
from benchmarks.workload import Fleet, workload
from tests.support.engines import stock_opa

NO_FACTS = {"contract": 1, "revoked": False, "problem": None, "read_only": True, "own_files": [], "always": []}
NO_FACTS |= {
    "unattended": False,
    "unavailable": None,
    "approval": {"given": [], "rejected": False, "queue_full": False},
}


class PlainStack:
    """A token's parsed claims, urlsplit or sqlglot, and opa-python-client over TCP. It counts no usage."""

    def __init__(self, port):
        self._client = OpaClient("127.0.0.1", port)

    def keep(self, run):
        return {"rid": f"rem_{run['run']}", "grants": [], **run}

    def call(self, remit, tool, args):
        return partial(self._authorize, remit, tool, args)

    def _authorize(self, remit, tool, args):
        call = {"tool": tool, "args": args, "run_id": remit["run"]}
        call |= {"kind": None, "writes": False, "system_of_record": False}
        core = {
            **NO_FACTS,
            "places": [{"path": args["path"], "tree": False, "writes": False}] if "path" in args else [],
            "data_classes": {"pii": ["sql:table:customers"]},
            "budgets": [
                {"name": n, "rid": remit["rid"], "ceiling": c, "used": 0, "after": 0} for n, c in remit["spend"].items()
            ],
        }
        facts = {"now": int(time.time()), "remit": remit, "call": call, "scopes": plain.scopes(args), "core": core}
        return self._client.query_rule(facts, "kernos.call", "decision")["result"]["verdict"] == "allow"


def built_bundle(site):
    (site.folder / "core.yaml").write_text("name: core\n")
    for command in (["keygen"], ["build", "core.yaml"]):
        site.run("bundle", *command, check=True)
    return site.folder / "dist/bundles/core.tar.gz"


def main():
    with workload() as work:
        runs = work.new_runs()
        fleet = Fleet(work, runs)
        flags = ("--log-level=error", "--skip-verify", "--bundle", built_bundle(fleet.site))
        with stock_opa(fleet.site.files, *flags) as port:
            stack = plain.Recorded(work.top / "plain.db", PlainStack(port), runs)
            for title, call in work.calls.items():
                took = race({"Kernos": fleet.deciding(call), "plain stack": stack.deciding(call)}, rounds=8)
                report(f"{title}, {len(runs):,} live runs", took)
                faster("Kernos, against the plain stack", took["Kernos"], took["plain stack"], 4)
