"""A whole call through each way in, small and large: unguarded, guarded, and with a task's limit and a history on."""

import json
import os
import sys
from contextlib import contextmanager
from hashlib import sha256

import yaml
from anyio.from_thread import start_blocking_portal
from mcp import Client, StdioServerParameters

import kernos
from benchmarks.hooks import running
from benchmarks.timing import race
from benchmarks.workload import workload
from tests.support.coding_agent import Workspace, event
from tests.support.mcp_servers import reference_server
from tests.support.service import Served
from tests.support.site import KERNOS, Site

SIZES = {"1 kB": 1000, "256 kB": 256_000}
RUNS = 200
RULE = """package kernos.policies.rate

deny contains {"reason": "too_many_calls"} if {
	input.call.tool == "%s"
	input.facts.earlier.count >= 1000000
}
"""


def text(size, n):
    line = f"{n},ACME GmbH,2026-03-14,1249.50,EUR,paid\n"
    return line * (size // len(line))


def history(tool):
    return {"earlier": {"before": [tool], "history": {"tools": [tool], "per": "requester", "within": "1h"}}}


def settings(tool, rules):
    return {"rego": {"rate.rego": RULE % tool}, "facts": history(tool), "always": ["rate"]} if rules else {}


def limits(tool, rules):
    return {"limits": [{"tools": [tool], "calls": 10**6}]} if rules else {}


def decorated(work, site, api, rules):
    """The function is sent a text, and gives it back. Unguarded, that text is hashed."""
    get = api.tool("http.get")(lambda url, body: body)
    runs = [work.new_run() | {"spend": {"calls": 10**6}} | limits("http.get", rules) for _ in range(RUNS)]
    tokens = [(run["run"], site.token(**run)) for run in runs]

    def call(n, body):
        run, token = tokens[n % RUNS]
        with kernos.acting(token, run_id=run):
            return get(**work.url(n)[1], body=body)

    assert all(call(n, "first") for n in range(RUNS))
    return (lambda n, body: lambda: sha256(body.encode())), (lambda n, body: lambda: call(n, body))


@contextmanager
def decorator(work, rules):
    yield decorated(work, *work.start(**settings("http.get", rules)), rules)


@contextmanager
def client(work, rules):
    site = Site(work.top / f"served-{rules}", **settings("http.get", rules))
    with Served(site) as service, kernos.connect(service.url) as api:
        yield decorated(work, site, api, rules)


@contextmanager
def mcp(work, rules):
    """The reference filesystem server reads a file that holds the text."""
    tool = "fs.read_text_file"
    tools = {tool: {"writes": False, "scopes": [{"from": "path", "arg": "path"}]}}
    site = Site(work.top / f"mcp-{rules}", tools=tools, **settings(tool, rules))
    server = [*reference_server("filesystem"), str(site.files)]
    environment = os.environ | {"KERNOS_REMIT": site.token(scopes=[f"fs:path:{site.files}/*"], **limits(tool, rules))}
    direct = StdioServerParameters(command=server[0], args=server[1:])
    guarded = StdioServerParameters(
        command=str(KERNOS), args=["mcp", "--config", str(site.config), "--", *server], env=environment
    )

    def reading(client):
        def side(n, body):
            (file := site.files / f"{n}.csv").write_text(body)
            return lambda: not loop.call(client.call_tool, "read_text_file", {"path": str(file)}).is_error

        return side

    with (
        start_blocking_portal() as loop,
        loop.wrap_async_context_manager(Client(direct)) as one,
        loop.wrap_async_context_manager(Client(guarded)) as other,
    ):
        yield reading(one), reading(other)


@contextmanager
def hook(work, rules):
    """Before the agent writes the text to a file. Unguarded, a Python starts and does nothing."""
    with Workspace(work.top / f"hook-{rules}") as workspace:
        workspace.kernos("hook", "install", "claude-code")
        if rules:
            file = next(workspace.user.rglob("kernos.yaml"))
            config = yaml.safe_load(file.read_text())
            config["remits"]["coding-agent"] |= limits("files.edit", rules)
            config |= {"facts": history("files.edit"), "always": [*config["always"], "rate"]}
            (file.parent / "policies/rate.rego").write_text(RULE % "files.edit")
            file.write_text(yaml.safe_dump(config))
        assert workspace.shell("claude-code", "ls").permission is None
        command = ["sh", "-c", workspace.command("claude-code")]

        def writing(n, body):
            given = {"file_path": f"src/{n}.csv", "content": body}
            return running(command, json.dumps(event("claude-code", "Write", given, workspace.repository)))

        yield (lambda n, body: running([sys.executable, "-c", "pass"])), writing


def measure(way, rounds, calls):
    with workload() as work, way(work, False) as (bare, plain), way(work, True) as (_, ruled):
        for name, size in SIZES.items():
            sides = {each: lambda n, each=each, size=size: each(n, text(size, n)) for each in (bare, plain, ruled)}
            took = race(sides, rounds, calls)
            figures = "".join(f"{took[each].median / 1000:>14.2f}" for each in sides)
            print(f"  {way.__name__ + ', ' + name:<20}{figures}", flush=True)


def main():
    print(f"{'A whole call, in ms':<22}{'unguarded':>14}{'guarded':>14}{'limit, history':>16}")
    for way, rounds, calls in [(decorator, 8, 100), (client, 8, 50), (mcp, 8, 25), (hook, 8, 5)]:
        measure(way, rounds, calls)
