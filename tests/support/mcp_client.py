"""The official MCP client, for tests that are not asynchronous."""

import json
import os
import sys
from contextlib import contextmanager
from pathlib import Path

from anyio.from_thread import start_blocking_portal
from mcp import Client, StdioServerParameters, stdio_client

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
    """The proxy's stderr is added to `proxy.log` beside the configuration."""
    program = StdioServerParameters(
        command=str(KERNOS),
        args=[str(part) for part in ("mcp", "--config", site.config, *flags, "--", *server)],
        env={**os.environ, **(env or {}), "KERNOS_REMIT": token},
    )
    with (site.folder / "proxy.log").open("a") as log, connected(stdio_client(program, log), **options) as caller:
        yield caller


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
