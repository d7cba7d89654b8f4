"""Which configured tool each name stands for, and whether a server still defines it as it was pinned.

This is all that the gateway knows of the registry of tools. It never changes the Kernel's.
"""

import re
import time
from collections import Counter
from collections.abc import Mapping
from functools import partial
from pathlib import Path

from kernos.api import ToolView, usual_names
from kernos.errors import ConfigError
from kernos.gateway.mcp.pins import first_seen, pin_of
from kernos.gateway.mcp.schemas import Arguments, Offer, presentable
from kernos.gateway.mcp.servers import FRESH, Instance, Servers
from kernos.gateway.mcp.upstream import NoAnswer
from kernos.gateway.mcp.wire import Json
from kernos.gateway.wording import tell

TOOL_ID = "kernos/tool"
_LIST = "tools/list"
_CHANGED = "the server has changed the tool's definition, so it is unavailable until a person has reviewed it"
_REMEDY = "pass --connector, or change one"


def _names(tool: ToolView) -> tuple[str, ...]:
    """What its server may call it."""
    return (tool.mcp["name"],) if "name" in tool.mcp else usual_names(tool.id)


def _qualified(tool: ToolView) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", tool.id)


async def opened(
    tools: Mapping[str, ToolView] | None, servers: Servers, state_folder: Path, connector: str | None
) -> "Catalogue":
    """Start the servers. One that is named on the command line has the entries that fit its tools.

    `tools` is None while they are not known, since a service tells them only to a remit.
    """
    offered: set[str] = set()
    if "" in servers.named:
        try:
            offered = {each["name"] for each in await (await servers.instance("", None).link()).listed(_LIST)}
        except NoAnswer as fault:
            raise ConfigError(str(fault)) from None
    catalogue = Catalogue(tools or {}, servers, state_folder, connector, offered)
    if tools is None:
        return catalogue
    if not catalogue.executed and not any(map(catalogue.entries, servers.named)):
        cause = "matches a tool of a server" if servers.named else "has `run:`, and no server is named"
        cause += f" {connector}" if connector and not servers.named else ""
        raise ConfigError(f"no entry under `tools` {cause}; `kernos mcp scan` drafts entries")
    for name in servers.named:
        if not name:
            await catalogue.refresh(servers.instance("", None), 0)
        elif catalogue.entries(name):
            servers.instance(name, None)
        else:
            tell(f"no entry under `tools` starts with `{name}.`; `kernos mcp scan` drafts them")
    return catalogue


class Catalogue:
    """For one version of the configuration, or for as much of it as a service shows to one remit."""

    def __init__(
        self,
        tools: Mapping[str, ToolView],
        servers: Servers,
        state_folder: Path,
        connector: str | None,
        offered: set[str],
    ) -> None:
        self.tools, self._state_folder = tools, state_folder
        self.with_tools = partial(
            Catalogue, servers=servers, state_folder=state_folder, connector=connector, offered=offered
        )
        self.executed = [tool for tool in tools.values() if tool.runs]
        self.served: dict[str, list[ToolView]] = {name: [] for name in servers.named}
        """Each server's tools."""
        self.content: dict[str, dict[str, ToolView]] = {"resources": {}, "prompts": {}}
        """By server, the entry that stands for all its resources, or for all its prompts."""
        self._serving: list[ToolView] = []
        for tool in tools.values():
            server = "" if "" in servers.named else tool.connector
            if tool.runs or server not in servers.named or connector not in (None, tool.connector):
                continue
            if "serves" in tool.mcp:
                self._serving.append(tool)
            elif server or offered.intersection(_names(tool)):
                self.served[server].append(tool)
        self._accepted: dict[str, tuple[Json, Offer | str]] = {}
        self._told: dict[str, str] = {}
        self._named: dict[str, ToolView] = {}
        self._server_of = {tool.id: server for server, own in self.served.items() for tool in own}
        self._assign_content()
        self._name_tools()

    def entries(self, server: str) -> list[ToolView]:
        return [*self.served[server], *(kind[server] for kind in self.content.values() if server in kind)]

    def _assign_content(self) -> None:
        """For a server on the command line, its tools show which connector it is."""
        its_own = {tool.connector for tool in self.served.get("", ())}
        for tool in self._serving:
            if not its_own or tool.connector in its_own:
                kind = tool.mcp["serves"]
                other = self.content[kind].setdefault("" if "" in self.served else tool.connector, tool)
                if other is not tool:
                    raise ConfigError(f"{other.id} and {tool.id} would both serve a server's {kind}; {_REMEDY}")

    def _name_tools(self) -> None:
        """A tool has its server's name for it, unless that could be another's. Then it has its id, with `_`."""
        served = [tool for tools in self.served.values() for tool in tools]
        taken: dict[tuple[str, str], ToolView] = {}
        for tool in (*self.executed, *served):
            upstream = [(f"of {self._server_of[tool.id]}", _names(tool)[0])] if tool.id in self._server_of else []
            for key in (*upstream, ("", _qualified(tool))):
                if (other := taken.setdefault(key, tool)) is not tool:
                    raise ConfigError(f"{other.id} and {tool.id} would both be called {key[1]}; {_REMEDY}")
            self._named[_qualified(tool)] = tool
        claims = Counter(name for tool in served for name in set(_names(tool)))
        for tool in served:
            self._named |= {name: tool for name in _names(tool) if claims[name] == 1 and name not in self._named}

    def find(self, name: str) -> tuple[ToolView | None, str | None]:
        """By the name that it is listed under, or by its id. With it, the name of the server that has it."""
        tool = self._named.get(name) or self.tools.get(name)
        return tool, self._server_of.get(tool.id) if tool else None

    async def refresh(self, instance: Instance, age: float) -> None:
        """Compare the pins with a listing that was asked for at most `age` seconds ago."""
        since = time.monotonic() - age
        if instance.listed_at > since and instance.listed_for is self and not instance.listing.locked():
            return
        async with instance.listing:
            if instance.listed_at > since and instance.listed_for is self:
                return
            try:
                definitions = await self._definitions(instance)
            except BaseException as fault:
                instance.listed_at = -FRESH
                if not isinstance(fault, NoAnswer):
                    raise
                instance.tools = {tool.id: fault for tool in self.served[instance.server.name]}
            else:
                by_name: dict[str, list[Json]] = {}
                for definition in definitions:
                    by_name.setdefault(definition["name"], []).append(definition)
                instance.tools = {tool.id: self._offer(tool, by_name) for tool in self.served[instance.server.name]}
            instance.listed_for = self

    async def _definitions(self, instance: Instance) -> list[Json]:
        link = await instance.link()
        instance.listed_at = time.monotonic()
        try:
            return await link.listed(_LIST)
        except NoAnswer:
            if not link.upstream.ended.done():
                raise
        # It had died or forgotten its session unnoticed, and listing is safe to repeat.
        return await (await instance.link()).listed(_LIST)

    def _offer(self, tool: ToolView, by_name: Mapping[str, list[Json]]) -> Offer | str:
        found = next((by_name[name] for name in _names(tool) if name in by_name), [])
        if len(found) != 1:
            offer: Offer | str = "the server defines the tool twice" if found else "the server does not offer the tool"
        else:
            if tool.id not in self._accepted or self._accepted[tool.id][0] != found[0]:
                self._accepted[tool.id] = found[0], self._accept(tool, found[0])
            offer = self._accepted[tool.id][1]
        fault = offer if isinstance(offer, str) else ""
        if fault and fault != self._told.get(tool.id):
            tell(f"{tool.id}: {fault}" + "; `kernos mcp scan` shows it with its new pin" * (fault == _CHANGED))
        self._told[tool.id] = fault
        return offer

    def _accept(self, tool: ToolView, definition: Json) -> Offer | str:
        """An entry without a pin is held to the first definition seen."""
        pin = pin_of(definition)
        if pin != (tool.mcp.get("pin") or first_seen(self._state_folder, tool.id, pin)):
            return _CHANGED
        arguments = Arguments(definition, tool)
        # The server would ignore such an argument, so its scope would say nothing about the call.
        if strangers := [name for name in tool.needs or () if name not in arguments.known]:
            return f"its scopes are read from the argument {strangers[0]!r}, which the server's tool does not have"
        return Offer(presentable(definition), arguments)

    def shown(self, tool: ToolView, offer: Offer | None = None) -> Json:
        """As a client is told of it."""
        shown: Json
        shown = dict(offer.definition) if offer else {"description": tool.id, "inputSchema": tool.schema}
        if self._named.get(shown.get("name", "")) is not tool:
            shown["name"] = _qualified(tool)
        if tool.description:
            shown["description"] = tool.description
        # Clients skip their own confirmation on this hint, so it is the configuration's and not the server's.
        shown["annotations"] = {**shown.get("annotations", {}), "readOnlyHint": not tool.writes}
        shown["_meta"] = {TOOL_ID: tool.id}
        return shown
