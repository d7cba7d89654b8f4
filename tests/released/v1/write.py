"""Writes the files beside it: `site/`, which both stores share, and a folder for each store."""

import json
import re
import shutil
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path
from tempfile import TemporaryDirectory

import yaml

from kernos import Done, acting
from tests.support.agent_runs import OpenAIRun
from tests.support.engines import serving
from tests.support.mcp_client import NOTHING, through_proxy
from tests.support.postgres import Postgres, programs
from tests.support.service import Served
from tests.support.site import CLAIMS, FINANCE, MANAGER, TOOLS, Site

HERE = Path(__file__).resolve().parent
# Commands read the real clock. What is live in 2100 and what had ended in 2020 look the same to them as to the tests.
NOW, LONG_AGO = 4102444800, 1577836800
ODD_KIND = "gift \"card\", 'é' {a.b}=$1\\%?"
READ = ("http.get", {"url": "https://api.example/report"})
POLICY = """package kernos.policies.accounts

deny contains {"reason": "frozen_account", "detail": "this account is frozen"} if {
	some account in data.frozen_accounts
	concat(":", ["payments", "account", account]) in input.scopes
}
"""
# `kernos users add` records the OS user, who must not be this machine's.
AS_OPERATOR = """import pwd, types
from kernos.cli import main
pwd.getpwuid = lambda _: types.SimpleNamespace(pw_name="operator")
main()"""


def output(done):
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def publish(site):
    """Version 1 freezes no account, and version 2 freezes one."""
    (site.folder / "policies/accounts.rego").write_text(POLICY)
    output(site.run("bundle", "keygen"))
    for name, frozen in (("team-1.tar.gz", []), ("team-2.tar.gz", ["acct-0417"])):
        definition = {"name": "team", "policies": ["policies"], "always": ["finance-default", "accounts"]}
        (site.folder / "team.yaml").write_text(yaml.safe_dump(definition | {"data": {"frozen_accounts": frozen}}))
        output(site.run("bundle", "build", "team.yaml"))
        shutil.copy(site.folder / "dist/bundles/team.tar.gz", site.folder / name)


def activate(site):
    """Over HTTP, since the event names the bundle's source, and a file's would be a path of this machine."""
    shutil.rmtree(site.folder / "state", ignore_errors=True)
    bundle = {"name": "team", "keys": ["bundle.pub"]}
    with serving(HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=site.folder))) as server:
        site.configure(bundle=bundle | {"url": f"http://127.0.0.1:{server.server_port}/team-2.tar.gz"})
        site.kernel().close()
    site.configure(bundle=bundle | {"file": "team-2.tar.gz"})


class History:
    """`made` is what a caller would have kept: tokens, and each call with its decision."""

    def __init__(self, site):
        self.site, self.now = site, NOW
        self.made = {"now": NOW, "odd_kind": ODD_KIND, "tokens": {}, "calls": {}}
        self.kernel = site.kernel(lambda: self.now)

    def issue(self, name, **claims):
        claims = {**CLAIMS, "tools": ["*"], "run": f"run_{name}", "exp": NOW + 86400, **claims}
        self.made["tokens"][name] = self.kernel.issue(via="os:operator", **claims)
        return self.made["tokens"][name]

    def derive(self, name, parent, **claims):
        self.made["tokens"][name] = self.kernel.derive(parent, **claims)
        return self.made["tokens"][name]

    def decide(self, name, expected, token, tool, args, **options):
        request = {"remit_token": token, "tool": tool, "args": args, "run_id": self.kernel.verify(token).claims.run}
        decision = self.kernel.decide(**request, **options)
        assert decision.reason == expected, decision
        kept = ("reason", "decision_id", "approval_id", "capability", "policy_revision")
        self.made["calls"][name] = {"request": request | options, **{key: getattr(decision, key) for key in kept}}
        return decision

    def pay(self, name, expected, token, amount, **options):
        return self.decide(name, expected, token, "payments.issue", {"account": name, "amount": amount}, **options)

    def carry_out(self, name, result):
        call = self.made["calls"][name]
        self.kernel.carry_out(call["capability"], call["request"]["tool"], call["request"]["args"], lambda _: result)

    def approve(self, held, actor=FINANCE):
        self.kernel.approve(held.approval_id, actor=actor, reason="matches the order", via="os:operator")

    def pruned_run(self):
        self.now = LONG_AGO
        self.decide("pruned", "within_remit", self.issue("pruned", exp=LONG_AGO + 60), *READ)
        self.now = NOW
        before = output(self.site.run("events", "checkpoint"))
        time.sleep(1.1)
        assert json.loads(output(self.site.run("store", "prune", "--older-than", "1s", "--json")))["runs"] == 1
        return before

    def tree(self):
        scopes = [*CLAIMS["scopes"], "fs:path:/srv/exports/*"]
        root = self.issue("root", scopes=scopes, spend={"calls": 10, "tokens": 5000, "usd": 2.5})
        child = self.derive("child", root, run="run_child", spend={"tokens": 2000, "usd": 1})
        grandchild = self.derive("grandchild", child, spend={"calls": 3})
        self.decide("sql", "within_remit", root, "ledger.query", {"query": "select total from invoices"})
        self.decide("path", "within_remit", root, "fs.read", {"path": "/srv/exports/report.csv"})
        self.decide("outside", "scope_not_granted", root, "http.get", {"url": "https://other.example/"})
        self.decide("frozen", "frozen_account", root, "payments.issue", {"account": "acct-0417", "amount": 1})
        self.pay("root_pays", "within_remit", root, 4000.1)
        self.pay("child_pays", "within_remit", child, 19.99)
        self.decide("gift", "within_remit", child, "payments.gift", {"account": "ops", "amount": 0.07})
        for n in range(2):
            self.decide(f"search_{n}", "within_remit", grandchild, "model.search", {"q": "naïve 'quotes' \\ 日本"})
        self.kernel.charge(child, tokens=1200, usd="0.018")

    def revocations(self):
        revoked = self.issue("revoked")
        self.decide("before_revoking", "within_remit", self.derive("orphan", revoked), *READ)
        self.pay("revoked", "large_payment", revoked, 9000)
        self.kernel.revoke(revoked, reason="the run is over", via="os:operator")
        self.made["tokens"]["unknown"] = self.site.token(rid="rem_unknown", exp=NOW + 86400)
        assert not self.kernel.revoke("rem_unknown", via="os:operator")

    def approvals(self):
        self.now = LONG_AGO
        token = self.issue("approvals")
        self.pay("expired", "large_payment", token, 9000)
        self.now = NOW
        self.pay("pending", "large_payment", token, 9000)
        self.approve(self.pay("approved", "large_payment", token, 9000))
        held = self.pay("rejected", "large_payment", token, 9000)
        self.kernel.reject(held.approval_id, actor=FINANCE, reason="no such order", via="os:operator")
        self.approve(self.pay("used", "large_payment", token, 9000))
        self.pay("used", "approved", token, 9000)
        self.carry_out("used", "paid")
        self.approve(self.pay("half_approved", "large_payment", self.issue("supervised", autonomy="supervised"), 9000))

    def retries_and_effects(self):
        token = self.issue("effects")
        self.pay("key_consumed", "within_remit", token, 12.5, idempotency_key="consumed")
        self.carry_out("key_consumed", Done({"transfer": "t-1"}, rollback="recall t-1"))
        self.pay("key_unused", "within_remit", token, 20, idempotency_key="unused")
        self.pay("key_held", "large_payment", token, 9000, idempotency_key="held")
        self.decide("unused", "within_remit", token, *READ)
        self.kernel.consume(self.decide("interrupted", "within_remit", token, *READ).capability, *READ)
        self.made["unverified"] = self.kernel.decide("krt1.not.a.token", *READ).decision_id

    def adapter_runs(self):
        def start(amount):
            return OpenAIRun(self.kernel, self.site.files, [("pay", {"account": "acme", "amount": amount})]).start()

        with acting(self.issue("paused"), run_id="run_paused"):
            run = start(9000)
            self.made["paused"] = run.guard.pending(run.pauses[0]).id
        with acting(self.issue("edited"), run_id="run_edited"):
            run, edit = start(9000), {"account": "acme", "amount": 10}
            run.answer("approve", run.pauses[0], actor=FINANCE, reason="too much", args=edit, via="os:operator")
        with acting(self.issue("finished"), run_id="run_finished"):
            assert start(10).told == ["paid 10"]

    def people(self):
        def add(person, *options):
            command = [sys.executable, "-c", AS_OPERATOR, "users", "add", person["id"], "--role", person["role"]]
            done = subprocess.run([*command, *options], cwd=self.site.folder, capture_output=True, text=True)
            return output(done).strip()

        self.made["users"] = {"u-fay": add(FINANCE, "--operator"), "u-tom": add(MANAGER)}
        with Served(self.site) as service:
            reply = service.request("POST", "/console/sign-in", data={"token": self.made["users"]["u-fay"]})
        self.made["session"] = {"path": reply.headers["location"], "cookie": reply.headers["set-cookie"].split(";")[0]}


def pin(site):
    server = [sys.executable, Path("tests/support/fickle_server.py").resolve(), site.files]
    with through_proxy(site, site.token(tools=["odd.*"], scopes=["odd:*"]), server) as client:
        assert "echo" in client.tools()


def dump_sqlite(site):
    with closing(sqlite3.connect(site.folder / "state.db")) as connection:
        return "\n".join(connection.iterdump()) + "\n"


def dump_postgres(site):
    command = [programs() / "pg_dump", "--inserts", "--no-owner", "--no-privileges", site.settings["store"]]
    lines = output(subprocess.run(command, capture_output=True, text=True)).splitlines()
    return "".join(f"{line}\n" for line in lines if not re.match(r"$|--|\\", line))


def write(site, name, store, dump):
    site.configure(store=store, policies=None)
    activate(site)
    (folder := HERE / name).mkdir(exist_ok=True)
    history = History(site)
    with history.kernel:
        (folder / "checkpoint-before-pruning.json").write_text(history.pruned_run())
        history.tree()
        history.revocations()
        history.approvals()
        history.retries_and_effects()
        history.adapter_runs()
        history.people()
    pin(site)
    (folder / "checkpoint.json").write_text(output(site.run("events", "checkpoint")))
    (folder / "events.jsonl").write_text(output(site.run("events", "--json")))
    (folder / "made.json").write_text(json.dumps(history.made, indent=1) + "\n")
    (folder / "store.sql").write_text(dump(site))


def main():
    with TemporaryDirectory() as top, Postgres() as server:
        tools = {name: TOOLS[name] for name in ("ledger.query", "http.get", "fs.read", "model.search")}
        tools |= {"payments.issue": TOOLS["payments.issue"], "crm.lookup": NOTHING, "odd.echo": NOTHING}
        tools["payments.gift"] = TOOLS["payments.issue"] | {"kind": ODD_KIND}
        site = Site(Path(top), tools=json.loads(json.dumps(tools)), state_folder="state")
        site.configure(service={"session_ttl": "36500d"})
        publish(site)
        write(site, "postgres", server.new_database(), dump_postgres)
        write(site, "sqlite", "state.db", dump_sqlite)
        shutil.rmtree(HERE / "site", ignore_errors=True)
        left_out = shutil.ignore_patterns("state.db*", "dist", "*.log", "*lock", "bundle.key", "team.yaml")
        shutil.copytree(site.folder, HERE / "site", ignore=left_out)


if __name__ == "__main__":
    main()
