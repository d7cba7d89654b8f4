"""The methods that the proxy answers. Every other is closed, since it has no handler."""

from collections.abc import Awaitable, Callable
from importlib.metadata import version

from kernos.gateway.gate import AUDIT_ONLY
from kernos.gateway.mcp.calls import Calls
from kernos.gateway.mcp.catalogue import Catalogue
from kernos.gateway.mcp.content import Content
from kernos.gateway.mcp.exchange import Exchange, Questions
from kernos.gateway.mcp.tasks import Tasks
from kernos.gateway.mcp.tools import Tools
from kernos.gateway.mcp.wire import Json


class Proxy:
    def __init__(self, calls: Calls, catalogue: Catalogue) -> None:
        self.gate, self.servers = calls.gate, calls.servers
        self.about = {"name": "kernos", "version": version("kernos")} | (
            {"title": AUDIT_ONLY} if self.gate.audit_only else {}
        )
        self.questions: Questions = {}
        tasks = Tasks()
        tools, content = Tools(calls, catalogue, self.servers, tasks), Content(calls, catalogue, self.servers)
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
