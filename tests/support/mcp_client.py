"""The official MCP client, for tests that are not asynchronous."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import httpx2
from anyio.from_thread import start_blocking_portal
from mcp import Client, StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client

from tests.support.mcp_servers import node_script
from tests.support.site import KERNOS

NOTHING = {"writes": False, "scopes": "none"}


class Caller:
    def __init__(self, portal, client):
        self.portal, self.client = portal, client

    def tools(self):
        return {tool.name: tool for tool in self.portal.call(self.client.session.list_tools).tools}

    def start(self, name, args, **options):
        return self.portal.start_task_soon(lambda: self.client.call_tool(name, args, **options))

    def call(self, name, /, **args):
        return self.start(name, args).result()

    def do(self, method, *args, **options):
        return self.portal.call(lambda: getattr(self.client, method)(*args, **options))

    def ok(self, name, /, **args):
        result = self.call(name, **args)
        assert not result.is_error, result
        return result.content[0].text

    def refused(self, name, /, **args):
        result = self.call(name, **args)
        assert result.is_error, result
        return result.content[0].text


@contextmanager
def connected(transport, **options):
    client = Client(transport, read_timeout_seconds=120, **options)
    with start_blocking_portal() as portal, portal.wrap_async_context_manager(client):
        yield Caller(portal, client)


@contextmanager
def through_proxy(site, token, server, *flags, env=None, **options):
    """The proxy's stderr is added to `proxy.log` beside the configuration. It asks the site's `service`, if any."""
    source = ("--url", site.service) if hasattr(site, "service") else ("--config", site.config)
    # So that the pins of a proxy without a configuration go there.
    env = {"XDG_CONFIG_HOME": str(site.files.parent / "agent"), **(env or {})}
    program = StdioServerParameters(
        command=str(KERNOS),
        args=[str(part) for part in ("mcp", *source, *flags, "--", *server)],
        env={**os.environ, **env, "KERNOS_REMIT": token},
    )
    with (site.folder / "proxy.log").open("a") as log, connected(stdio_client(program, log), **options) as caller:
        yield caller


@contextmanager
def listening(*command, env=None):
    """The URL that a program prints, for as long as it runs."""
    environment = {**os.environ, **(env or {})}
    with subprocess.Popen([*map(str, command)], stdout=subprocess.PIPE, env=environment) as process:
        try:
            yield json.loads(process.stdout.readline())["url"]
        finally:
            process.terminate()


def http_proxy(site, *flags, env=None):
    return listening(KERNOS, "mcp", "-c", site.config, "--listen", "0", "--json", *flags, env=env)


@contextmanager
def bearer(url, token, **options):
    http = httpx2.AsyncClient(headers={"Authorization": f"Bearer {token}"}, trust_env=False, timeout=120)
    with connected(streamable_http_client(url, http_client=http), **options) as caller:
        yield caller
        caller.portal.call(http.aclose)


class TypeScriptCaller:
    """Its methods are those of the TypeScript client. `heard` is what that has been told and asked."""

    def __init__(self, process):
        self.process, self.heard = process, []

    def __getattr__(self, method):
        def call(*args):
            print(json.dumps([method, *args]), file=self.process.stdin, flush=True)
            answer = json.loads(self.process.stdout.readline())
            self.heard += answer["heard"]
            return answer.get("result", answer)

        return call

    def text(self, name, /, **args):
        return "\n".join(block.get("text", "") for block in self.callTool({"name": name, "arguments": args})["content"])

    def of(self, method):
        self.ping()
        return [each.get("params") for each in self.heard if each["method"] == method]


@contextmanager
def typescript(*target, env):
    command, pipe = [*node_script("client"), *map(str, target)], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env={**os.environ, **env}) as process:
        yield TypeScriptCaller(process)


def raw_server(site, name, tools=(), **settings):
    """An entry for `servers`."""
    file = site.files.parent / f"{name}.json"
    file.write_text(json.dumps({"pages": {"first": {"tools": list(tools)}}} | settings))
    return {"command": [sys.executable, "-S", str(Path(__file__).with_name("raw_server.py")), str(file)]}


def scan_into(site, *flags, env=None, **changes):
    """Take what `scan` drafts for the site's servers, with every tool marked as reviewed."""
    done = site.run("mcp", "scan", "--json", *flags, env={**os.environ, **(env or {})})
    assert done.returncode == 0, done.stderr
    drafted = json.loads(done.stdout)
    site.configure(tools={id: spec | {"writes": False} | changes.get(id, {}) for id, spec in drafted["tools"].items()})
    return drafted


def fickle_site(new_site):
    site = new_site()
    paths = [{"from": "path", "arg": "path", "root": str(site.files)}]
    tools = {f"odd.{name}": NOTHING for name in ("echo", "surroundings", "ask", "announce", "hang", "stop")}
    tools["odd.customer"] = {**NOTHING, "redact": {"pii": ["ssn", "text"]}, "mcp": {"name": "reply"}}
    tools["odd.remove"] = {"writes": True, "system_of_record": False, "scopes": paths}
    tools["odd.pay"] = {"writes": True, "scopes": [{"from": "template", "template": "payments:account:{account}"}]}
    tools["notes.read"] = {"writes": False, "run": "fs.read"}
    site.configure(tools=tools)
    site.server = [sys.executable, Path(__file__).with_name("fickle_server.py"), site.files.parent]
    scopes = ["odd:*", "payments:account:*", f"fs:path:{site.files}/*"]
    site.claims = {"tools": ["odd.*", "notes.*"], "scopes": scopes, "autonomy": "supervised"}
    return site


def received(site, tool):
    """The arguments of each call to this tool that reached the fickle server."""
    calls = site.files.parent / "calls"
    lines = calls.read_text().splitlines() if calls.exists() else []
    return [args for name, args in map(json.loads, lines) if name == tool]


def redefine(site, **changes):
    (site.files.parent / "changes.json").write_text(json.dumps(changes))
