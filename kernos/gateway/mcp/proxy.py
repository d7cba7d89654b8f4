"""The methods that the proxy answers. Every other is closed, since it has no handler."""

import asyncio
from collections.abc import Awaitable, Callable
from importlib.metadata import version
from typing import TYPE_CHECKING, cast

from kernos.errors import ConfigError
from kernos.gateway.gate import AUDIT_ONLY, tell
from kernos.gateway.mcp.calls import Calls
from kernos.gateway.mcp.catalogue import Catalogue
from kernos.gateway.mcp.content import Content
from kernos.gateway.mcp.exchange import Exchange, Questions
from kernos.gateway.mcp.tasks import Tasks
from kernos.gateway.mcp.tools import Tools
from kernos.gateway.mcp.wire import Json

if TYPE_CHECKING:
    from kernos.kernel import Kernel


class Proxy:
    def __init__(self, calls: Calls, catalogue: Catalogue) -> None:
        self.gate, self.servers = calls.gate, calls.servers
        self.about = {"name": "kernos", "version": version("kernos")} | (
            {"title": AUDIT_ONLY} if self.gate.audit_only else {}
        )
        self.questions: Questions = {}
        self._calls, self._tasks, self._followed = calls, Tasks(), catalogue.tools
        self._serve(catalogue)
        self._keep_following()

    def follow(self) -> None:
        """Take up a reloaded configuration. Requests that are under way keep the catalogue that they began with."""
        if (tools := cast("Kernel", self.gate.kernel).tools) is self._followed:
            return
        self._followed = tools
        try:
            self._serve(self._catalogue.with_tools(tools))
        except ConfigError as fault:
            tell(f"after the reload, new and changed tools are refused: {fault}")
        for listener in self.servers.listeners:
            for kind in self.servers.kinds:
                listener.notify(f"notifications/{kind}/list_changed")

    def _keep_following(self) -> None:
        self.follow()
        asyncio.get_running_loop().call_later(1, self._keep_following)

    def _serve(self, catalogue: Catalogue) -> None:
        self._catalogue, calls, tasks, servers = catalogue, self._calls, self._tasks, self.servers
        servers.kinds = {"tools", *(kind for kind, entries in catalogue.content.items() if entries)}
        servers.discreet = {name for name in servers.named for tool in catalogue.entries(name) if tool.spec.redact}
        tools, content = Tools(calls, catalogue, servers, tasks), Content(calls, catalogue, servers)
        self.handlers: dict[str, Callable[[Exchange], Awaitable[Json]]] = {
            "tools/list": tools.list,
            "tools/call": tools.call,
            "tasks/get": tasks.get,
            "tasks/list": tasks.list,
            "tasks/cancel": tasks.cancel,
            "tasks/result": tasks.result,
            "subscriptions/listen": content.listen,
        }
        if catalogue.content["resources"]:
            self.handlers |= {
                "resources/list": content.list,
                "resources/templates/list": content.list,
                "resources/read": content.read,
                "resources/subscribe": content.subscribe,
                "resources/unsubscribe": content.unsubscribe,
                "completion/complete": content.complete,
            }
        if catalogue.content["prompts"]:
            self.handlers |= {
                "prompts/list": content.list,
                "prompts/get": content.get,
                "completion/complete": content.complete,
            }

    def capabilities(self, with_tasks: bool) -> Json:
        """They follow from the configuration, so that no client waits for a server to start."""
        offered: Json = {kind: {"listChanged": True} for kind in self.servers.kinds} | {"logging": {}}
        if "resources" in offered:
            offered["resources"]["subscribe"] = True
        if "completion/complete" in self.handlers:
            offered["completions"] = {}
        if with_tasks:
            offered["tasks"] = {"list": {}, "cancel": {}, "requests": {"tools": {"call": {}}}}
        return offered
