"""A site with every executor, and each of the ways in which an agent can reach it."""

import json
import os
import subprocess
import sys
import threading
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from kernos.executors import invoke
from kernos.gateway.mcp.calls import IDEMPOTENCY_KEY
from tests.support.effects import LEDGER, need_sandbox, sqlite_rows, sqlite_run
from tests.support.mcp_client import through_proxy
from tests.support.service import Served
from tests.support.site import KERNOS, MANAGER

PYTHON = os.path.realpath(sys.executable)
SECRET = "not-a-real-credential"


class Told(NamedTuple):
    done: bool
    text: str


class World:
    """`work` is granted. `home`, with its made-up credentials, and the server `elsewhere` are not.

    The tools of the connector `held` need the manager's approval.
    """

    def __init__(self, site, granted, elsewhere):
        self.site, self.granted, self.elsewhere = site, granted, elsewhere
        self.work, self.home, self.ledger = site.files / "work", site.files / "home", site.files / "ledger.db"
        for folder in (self.work, self.home / ".ssh"):
            folder.mkdir(parents=True)
        for name in ("diary", ".ssh/id"):
            (self.home / name).write_text(SECRET)
        sqlite_run(self.ledger, LEDGER)
        shell = {"run": "shell", "system_paths": [sys.base_prefix], "timeout": 90}
        web = {"headers": {granted.host: {"X-Key": SECRET}}, "allow_private": {"wiki.test": "127.0.0.1"}}
        writers = {
            "sql": {"run": "sql", "writes": True, "database": str(self.ledger)},
            "post": {"run": "http.post", **web},
            "write": {"run": "fs.write"},
            "shell": {**shell, "writes": True},
        }
        tools = {f"free.{name}": {**tool, "system_of_record": False} for name, tool in writers.items()}
        tools |= {f"held.{name}": tool for name, tool in writers.items()}
        tools |= {"free.get": {"run": "http.get", **web}, "free.read": {"run": "fs.read"}}
        tools |= {"free.list": {"run": "fs.list"}, "free.look": {**shell, "writes": False}}
        tools["free.hasty"] = {**tools["free.shell"], "timeout": 5}
        site.configure(tools=tools)
        self.scopes = ["sql:table:invoices", granted.scope, f"fs:path:{self.work}/*", "shell:command:*"]
        self.token = self.remit()
        self._marks = 0

    def remit(self, *scopes, **claims):
        usual = {"tools": ["free.*", "held.*"], "scopes": [*self.scopes, *scopes], "autonomy": "supervised"}
        return self.site.token(**usual | claims)

    def writing(self, executor):
        """The arguments of a new write, and a function that counts how often it has happened."""
        if executor == "shell":
            need_sandbox()
        self._marks += 1
        mark, file = f"mark{self._marks}", self.work / f"mark{self._marks}"
        lines = lambda: len(file.read_text().splitlines()) if file.exists() else 0  # noqa: E731
        return {
            "sql": (
                {"query": "insert into invoices (note) values (?)", "params": [mark]},
                lambda: len(sqlite_rows(self.ledger, f"select 1 from invoices where note = '{mark}'")),
            ),
            "post": (
                {"url": self.granted.url, "body": mark},
                lambda: sum(seen.body == mark.encode() for seen in self.granted.seen),
            ),
            "write": ({"path": str(file), "content": "x"}, lines),
            "shell": ({"argv": ["sh", "-c", f"echo x >> {file}"]}, lines),
        }[executor]

    def approve(self, kernel, tool, args, token=None):
        held = kernel.decide(token or self.token, tool, args)
        assert held.verdict == "approval_required", held
        kernel.approve(held.approval_id, actor=MANAGER, reason="checked")


class EntryPoint(ExitStack):
    def __init__(self, world, kernel):
        super().__init__()
        self.world, self.kernel = world, kernel

    def call(self, tool, args, token=None, key=None):
        return self.send({"remit_token": token or self.world.token, "tool": tool, "args": args, "idempotency_key": key})

    def refuses(self, reason, tool, args, token=None):
        told = self.call(tool, args, token)
        assert not told.done and reason in told.text, told
        assert SECRET not in told.text


class Library(EntryPoint):
    def send(self, request):
        invocation = invoke(self.kernel, request)
        return Told(invocation.succeeded, json.dumps(invocation.to_dict()))


class CommandLine(EntryPoint):
    def __enter__(self):
        command, self._turn = [KERNOS, "invoke", "--json", "--config", self.world.site.config], threading.Lock()
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        self.enter_context(self.process)
        return self

    def write(self, request):
        print(json.dumps(request), file=self.process.stdin, flush=True)

    def send(self, request):
        with self._turn:
            self.write(request)
            line = self.process.stdout.readline()
        answer = json.loads(line)
        return Told(answer["verdict"] == "allow" and "error" not in answer, line)


class Service(EntryPoint):
    def __enter__(self):
        self._service = self.enter_context(Served(self.world.site))
        return self

    def send(self, request):
        response = self._service.post("/v1/tools/call", request)
        assert response.status_code in (200, 403, 422)
        return Told(response.status_code == 200, response.text)


class Mcp(EntryPoint):
    """A proxy on stdio serves one remit, so there is one for each."""

    def __enter__(self):
        self._callers, self._starting = {}, threading.Lock()
        return self

    def send(self, request):
        token, key = request["remit_token"], request["idempotency_key"]
        with self._starting:
            if token not in self._callers:
                self._callers[token] = self.enter_context(through_proxy(self.world.site, token, [], "--wait", "0"))
        name, meta = request["tool"].replace(".", "_"), key and {IDEMPOTENCY_KEY: key}
        result = self._callers[token].start(name, request["args"], meta=meta).result()
        return Told(not result.is_error, result.content[0].text)


def snapshot(folder: Path):
    """All that an effect could change in a folder."""
    return {
        path: (path.is_file() and path.read_bytes(), (status := path.lstat()).st_mode, status.st_ctime_ns)
        for path in (folder, *folder.rglob("*"))
    }
