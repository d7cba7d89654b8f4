"""Writes `runs/`: what the SDKs saved of runs that the release paused or finished, and the store beside them."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from kernos import acting
from tests.support.agent_runs import GraphRun, OpenAIRun
from tests.support.site import CLAIMS, FINANCE, TOOLS, Site

HERE, NOW = Path(__file__).resolve().parent, 4102444800
LARGE, SMALL = {"account": "acme", "amount": 9000}, {"account": "acme", "amount": 10}
YES = {"actor": FINANCE, "reason": "checked", "via": "os:operator"}


def dump(path):
    with closing(sqlite3.connect(path)) as connection:
        return "\n".join(connection.iterdump()) + "\n"


def graph_runs(kernel, folder):
    def start(thread, args):
        run = GraphRun(kernel, folder, [("pay", args)])
        run.config = {"configurable": {"thread_id": thread}}
        return run.start()

    assert start("finished", SMALL).told == ["paid 10"]
    assert start("paused", LARGE | {"account": "paused"}).pauses
    for thread, args in (("approved", None), ("edited", SMALL)):
        run = start(thread, LARGE | {"account": thread})
        run.answer("approve", run.pauses[0], args=args, **YES)
    assert "args_invalid" in start("corrected", SMALL | {"to": "x"}).told[0]
    assert start("corrected", SMALL).told[1] == "paid 10"


def main():
    (runs := HERE / "runs").mkdir(exist_ok=True)
    with TemporaryDirectory() as top:
        site = Site(Path(top), tools={"payments.issue": TOOLS["payments.issue"]})
        shutil.copytree(HERE / "site", site.folder, dirs_exist_ok=True)
        shutil.rmtree(site.folder / "state")
        (site.folder / "issuer.key").chmod(0o600)
        quiet = {"writes": False, "scopes": "none"}
        tools = site.settings["tools"] | {"crm.lookup": quiet, "fs.read": quiet}
        site.configure(store="state.db", tools=tools, policies=None, always=["finance-default"], state_folder="state")
        with site.kernel(lambda: NOW) as kernel:
            tokens = {sdk: kernel.issue(via="os:operator", **CLAIMS, exp=NOW + 86400) for sdk in ("graph", "openai")}
            with acting(tokens["graph"]):
                graph_runs(kernel, site.files)
            with acting(tokens["openai"]):
                run = OpenAIRun(kernel, site.files, [("pay", LARGE)]).start()
                run.answer("approve", run.pauses[0], **YES)
                (runs / "state.json").write_text(run.saved.read_text() + "\n")
                assert run.resume().told == ["paid 9000"]
        (runs / "checkpoints.sql").write_text(dump(site.files / "checkpoints.db"))
        (runs / "store.sql").write_text(dump(site.folder / "state.db"))
        made = {"now": NOW, "tokens": tokens, "calls": {}}
        (runs / "made.json").write_text(json.dumps(made, indent=1) + "\n")


if __name__ == "__main__":
    main()
