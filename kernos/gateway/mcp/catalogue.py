"""Which configured tool each name stands for, and whether the server still defines it as it was pinned."""

import asyncio
import re
import time
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

from kernos.api import Reach
from kernos.errors import ConfigError, Refused
from kernos.gateway.forwarding import closed_check, known_arguments, refuse_lookalikes, usual_names
from kernos.gateway.gate import tell
from kernos.gateway.mcp.link import Definition, Link, NoAnswer
from kernos.gateway.mcp.pins import first_seen, pin_of, told
from kernos.kernel import Kernel
from kernos.remit.claims import Claims
from kernos.tools.tool import Tool

FRESH = 1.0
"""For how many seconds a read relies on the last listing, since a server need not announce a change."""


class FrontedTool(Tool):
    """A tool of the upstream server. What the proxy knows of it is a fact like any other, ranked and recorded."""

    def __init__(self, tool: Tool) -> None:
        super().__init__(tool.id, tool.spec)
        stated = tool.spec.mcp
        self.names = (stated.name,) if stated and stated.name else usual_names(tool.id)
        self.name = self.names[0]
        self.pin = stated.pin if stated else None
        self.definition: Definition | None = None
        self.fault: str | None = "this proxy's server has no such tool"
        self._fits: Callable[[dict[str, Any]], None] = lambda _: None

    def accept(self, definition: Definition) -> str | None:
        """Take the server's present definition, or say why not."""
        if pin_of(definition) != self.pin:
            return "the server has changed the tool's definition, so it is unavailable until a person has reviewed it"
        if self.definition is None:
            try:
                self._fits = closed_check(definition["inputSchema"], self.spec)
            except ValueError as error:
                return f"the server's schema for the tool is {error}"
            known = known_arguments(definition["inputSchema"], self.spec)
            needed = [name for deriver in self.spec.scopes for name in deriver.needs()]
            # The server would ignore such an argument, so its scope would say nothing about the call.
            if known is not None and (strangers := [name for name in needed if name not in known]):
                return f"its scopes are read from the argument {strangers[0]!r}, which the server's tool does not have"
            self.definition = told(definition)
        return None

    def reach(self, args: dict[str, Any], remit: Claims) -> Reach:
        if self.fault:
            raise Refused("tool_unknown", self.fault)
        self._fits(args)
        reach = super().reach(args, remit)
        refuse_lookalikes(reach)
        return reach


class Catalogue:
    """It replaces the Kernel's tools with fronted ones, so the Kernel must be the proxy's own."""

    def __init__(self, kernel: Kernel, link: Link | None, connector: str | None) -> None:
        self.kernel, self._link, self._connector = kernel, link, connector
        with kernel.reloader.lock:
            front = kernel.reloader.adapt = lambda tool: tool if tool.spec.run else FrontedTool(tool)
            kernel.tools = {id: front(tool) for id, tool in kernel.tools.items()}
        self._matched: Mapping[str, Tool] = kernel.tools
        self._named: dict[str, Tool] = {}
        self._listed_at = -FRESH
        self._listing = asyncio.Lock()
        if link:
            link.on_change = self._distrust

    async def open(self) -> None:
        """Match the configuration with the server's tools. An entry without a pin is held to the first one seen."""
        definitions = {found["name"]: found for found in await self._link.definitions()} if self._link else {}
        self._matched, self._named = self.kernel.tools, {}
        for tool in self._matched.values():
            if not isinstance(tool, FrontedTool):
                self._name(re.sub(r"[^A-Za-z0-9_-]", "_", tool.id), tool)
            elif self._connector in (None, tool.connector) and (offered := [n for n in tool.names if n in definitions]):
                tool.name = offered[0]
                self._name(tool.name, tool)
                folder = self.kernel.config.state_folder
                tool.pin = tool.pin or first_seen(folder, tool.id, pin_of(definitions[tool.name]))
        if not self._named:
            cause = "matches a tool of this server" if self._link else "has `run:`, and no server was named after --"
            raise ConfigError(f"no entry under `tools` {cause}; `kernos mcp scan -- COMMAND` drafts entries")
        await self.refresh(0)

    async def follow(self) -> None:
        """Match again after a reload. Until then, a tool that it added or changed is refused."""
        if self._matched is not self.kernel.tools:
            try:
                await self.open()
            except (ConfigError, NoAnswer) as fault:
                tell(f"after the reload: {fault}")

    def _name(self, name: str, tool: Tool) -> None:
        if (other := self._named.setdefault(name, tool)) is not tool:
            raise ConfigError(f"{other.id} and {tool.id} would both be called {name}; pass --connector, or rename one")

    def _distrust(self) -> None:
        self._listed_at = -FRESH

    async def refresh(self, age: float) -> None:
        """Compare the pins with a listing that was asked for at most `age` seconds ago."""
        since = time.monotonic() - age
        if self._link is None or (self._listed_at > since and not self._listing.locked()):
            return
        async with self._listing:
            if self._listed_at > since:
                return
            self._listed_at = time.monotonic()
            try:
                self._compare(await self._link.definitions(), "the server no longer offers the tool")
            except NoAnswer as fault:
                self._compare([], str(fault))
                self._distrust()
            except BaseException:
                self._distrust()
                raise

    def _compare(self, definitions: list[Definition], absent: str) -> None:
        counts = Counter(found["name"] for found in definitions)
        unique = {found["name"]: found for found in definitions if counts[found["name"]] == 1}
        for name, tool in self._named.items():
            if isinstance(tool, FrontedTool):
                missing = "the server defines the tool twice" if counts[name] else absent
                before, tool.fault = tool.fault, tool.accept(unique[name]) if name in unique else missing
                if tool.fault and tool.fault != before:
                    changed = name in unique and pin_of(unique[name]) != tool.pin
                    tell(f"{tool.id}: {tool.fault}" + "; `kernos mcp scan` shows it with its new pin" * changed)

    def find(self, name: str) -> Tool | None:
        """By the name that it is listed under, or by its id."""
        return self._named.get(name) or self.kernel.tools.get(name)

    def available(self) -> list[tuple[Tool, Definition]]:
        listed: list[tuple[Tool, Definition]] = []
        for name, tool in self._named.items():
            if not isinstance(tool, FrontedTool):
                definition: Definition = {"name": name, "description": tool.id, "inputSchema": tool.certain_schema()}
            elif tool.definition and not tool.fault:
                definition = dict(tool.definition)
            else:
                continue
            if tool.spec.description:
                definition["description"] = tool.spec.description
            # Clients skip their own confirmation on this hint, so it is the configuration's and not the server's.
            definition["annotations"] = {**definition.get("annotations", {}), "readOnlyHint": not tool.spec.writes}
            listed.append((tool, definition))
        return listed
