"""Keeping servers running: one process or session for each requester, restarted when it dies and ended when idle."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any, Self, TypeVar
from weakref import WeakSet

from mcp import MCPError

from kernos.gateway.mcp import wire
from kernos.gateway.mcp.exchange import LEVELS, Client, Exchange
from kernos.gateway.mcp.link import Link, connected
from kernos.gateway.mcp.schemas import Offer
from kernos.gateway.mcp.upstream import NoAnswer, Server
from kernos.gateway.mcp.wire import Json
from kernos.gateway.wording import tell

FRESH = 1.0
"""For how many seconds a read relies on the last listing, since a server need not announce a change."""
Found = TypeVar("Found")
_PAUSES = (0, 0, 1, 2, 5, 10, 30)
"""Before a start, by the number of failures in a row."""
_WORTH_WAITING, _STEADY, _TO_LIST = 2, 30.0, 25.0
_CHANGES = tuple(f"notifications/{kind}/list_changed" for kind in ("tools", "resources", "prompts"))


class Instance:
    """A server as one requester has it, through all its restarts."""

    def __init__(self, servers: "Servers", server: Server, requester: str | None) -> None:
        self.server, self.requester, self._servers = server, requester, servers
        self._users, self._used_at = 0, time.monotonic()
        self.tools: dict[str, Offer | str | NoAnswer] = {}
        """By tool id: its definition in the last listing, or why it cannot be called."""
        self.listed_at, self.listing = -FRESH, asyncio.Lock()
        self.listed_for: object = None
        """The catalogue that `tools` was made for."""
        self.resources: list[Json] | None = None
        """Those of the last listing, with its templates."""
        self.overdue: set[object] = set()
        """The listings that have gone out without it, and that it still owes."""
        self.remits: set[str] = set()
        """Up to two of those whose calls it has served."""
        self._link: Link | None = None
        self._fault, self._level = "the server has stopped", len(LEVELS)
        self._settled = asyncio.Event()
        self.keeping = asyncio.create_task(self._keep())

    def used_by(self, exchange: Exchange) -> Self:
        """It is not idle until that has ended."""

        def release(_: object) -> None:
            self._users, self._used_at = self._users - 1, time.monotonic()

        self._users += 1
        exchange.running.add_done_callback(release)
        return self

    async def link(self) -> Link:
        """Waits for a start that is under way or near, but not for a later one."""
        if self._link and self._link.upstream.ended.done():
            self._lose()
        await self._settled.wait()
        if self._link is None:
            raise NoAnswer(self._fault)
        return self._link

    def _lose(self) -> None:
        self._link, self.listed_at, self.resources, self._level = None, -FRESH, None, len(LEVELS)
        self._settled.clear()

    async def _keep(self) -> None:
        failures, is_news = 0, False
        try:
            while not self._is_idle():
                began, link = time.monotonic(), Link(self.server)
                link.on_notification, link.bystander = self._hear, self._bystander
                self._lose()
                try:
                    async with connected(link):
                        self._serve(link, is_news)
                        while not link.upstream.ended.done() and not self._is_idle():
                            await asyncio.wait([link.upstream.ended], timeout=self.server.settings.idle / 4)
                        if not link.upstream.ended.done():
                            return self._servers.forget(self)
                        self._lose()
                    self._fault = f"{self.server!r} has stopped"
                except (NoAnswer, OSError) as fault:
                    self._fault = self.server.failed_start(fault)
                    failures = max(failures, 1)
                failures, is_news = 1 if time.monotonic() - began > _STEADY else failures + 1, True
                if pause := _PAUSES[min(failures, len(_PAUSES) - 1)]:
                    tell(f"{self._fault}; the next try is in {pause} s")
                    if pause > _WORTH_WAITING or not link.is_greeted:
                        self._settled.set()
                    await asyncio.sleep(pause)
        finally:
            self._servers.forget(self)
            self._link = None
            self._settled.set()

    def _serve(self, link: Link, is_news: bool) -> None:
        self._link = link
        self._settled.set()
        for uri in self._watched():
            link.meanwhile(link.watch(uri))
        if is_news:
            self._announce(*_CHANGES)

    def owes(self, listing: asyncio.Future[Any]) -> None:
        """Nobody waits for it again until that has come. Then clients are told to list afresh."""

        def settle(_: object) -> None:
            self.overdue.remove(listing)
            if self._link and not self.overdue:
                self._announce(*_CHANGES)

        self.overdue.add(listing)
        listing.add_done_callback(settle)

    def _is_idle(self) -> bool:
        is_old = self._servers.ends_idle and time.monotonic() - self._used_at > self.server.settings.idle
        return is_old and not self._users and not self._watched()

    def _listeners(self) -> list[Client]:
        is_shared = self.server.settings.shared
        proven = (each for each in self._servers.listeners if not each.is_unproven)
        return [each for each in proven if is_shared or each.caller.requester == self.requester]

    def _watched(self) -> set[str]:
        return {uri for each in self._listeners() if each.send for at, uri in each.watching if at == self.server.name}

    def _bystander(self) -> Client | None:
        return next((each for each in self._listeners() if each.send and "roots" in each.capabilities), None)

    def _announce(self, *changes: str) -> None:
        self.listed_at, self.resources = -FRESH, None
        for change in changes:
            for listener in self._listeners() if change.split("/")[1] in self._servers.kinds else ():
                listener.notify(change)

    def _hear(self, method: str, params: Json, call: Exchange | None) -> None:
        name = self.server.name
        if method in _CHANGES:
            self._announce(method)
        elif method == "notifications/resources/updated":
            for listener in self._listeners():
                if (name, str(params.get("uri"))) in listener.watching:
                    listener.notify(method, {"uri": params["uri"]})
        elif name in self._servers.discreet:
            return
        elif method == "notifications/message" and call:
            (call if call.send or call.is_modern else call.session).log(params)
        elif method == "notifications/message" and not self.server.settings.shared:
            # It may be about any call so far, so it goes out only if all of them were one remit's.
            hearers = [each for each in self._listeners() if name in each.called]
            for listener in hearers if len(self.remits) == 1 else ():
                listener.log(params)
        elif method == "notifications/tasks/status" and call and call.task and "statusMessage" in params:
            call.task["statusMessage"] = str(params["statusMessage"])

    async def prepare(self, call: Exchange) -> Link:
        """The link for a call that is allowed."""
        link = await self.link()
        call.session.called.add(self.server.name)
        call.discreet = self.server.name in self._servers.discreet
        if len(self.remits) < 2:
            self.remits.add(call.caller.rid)
        if call.level and LEVELS.index(call.level) < self._level and "logging" in link.capabilities:
            self._level = LEVELS.index(call.level)
            with suppress(MCPError):
                await link.ask("logging/setLevel", {"level": call.level})
        return link

    def unwatch(self, uri: str) -> None:
        if self._link and not any((self.server.name, uri) in each.watching for each in self._listeners()):
            self._link.unwatch(uri)

    def roots_changed(self) -> None:
        if self._link and "roots" in self.server.settings.may_ask and self._bystander():
            self._link.send(wire.notification("notifications/roots/list_changed"))


class Servers:
    def __init__(self, servers: Sequence[Server], ends_idle: bool) -> None:
        self.named, self.ends_idle = {server.name: server for server in servers}, ends_idle
        self.listeners: WeakSet[Client] = WeakSet()
        self.kinds = {"tools"}
        """What the gateway offers."""
        self.discreet: set[str] = set()
        """The servers whose results may be redacted. Their logs cannot be, so nobody gets them."""
        self._instances: dict[str, dict[str | None, Instance]] = {name: {} for name in self.named}
        self._keeping: set[asyncio.Task[None]] = set()

    def running(self, name: str, requester: str | None) -> Instance | None:
        return self._instances[name].get(None if self.named[name].settings.shared else requester)

    def instance(self, name: str, requester: str | None) -> Instance:
        """The requester's own. With None, one that is started ahead, for whoever comes first."""
        if found := self.running(name, requester):
            return found
        server, instances = self.named[name], self._instances[name]
        requester = None if server.settings.shared else requester
        if (found := instances.pop(None, None)) is None:
            if len(instances) >= (most := server.settings.max_requesters):
                raise NoAnswer(f"{server!r} serves {most} requesters, which is its limit")
            found = Instance(self, server, requester)
            self._keeping.add(found.keeping)
            found.keeping.add_done_callback(self._keeping.discard)
        found.requester, instances[requester] = requester, found
        found.roots_changed()
        return found

    def forget(self, instance: Instance) -> None:
        if self.running(instance.server.name, instance.requester) is instance:
            del self._instances[instance.server.name][instance.requester]

    async def each(
        self, names: Sequence[str], asking: Exchange, look: Callable[[Instance], Awaitable[Sequence[Found]]]
    ) -> list[Found]:
        """What these servers have between them. One that is down or slow takes nothing from the others."""

        async def or_nothing(name: str) -> Sequence[Found]:
            try:
                instance = self.instance(name, asking.caller.requester).used_by(asking)
                if not instance.overdue:
                    listing = asyncio.ensure_future(look(instance))
                    listing.add_done_callback(lambda done: done.cancelled() or done.exception())
                    if (await asyncio.wait([listing], timeout=_TO_LIST))[0]:
                        return listing.result()
                    instance.owes(listing)
                tell(f"{self.named[name]!r} is left out until it answers")
            except NoAnswer as fault:
                tell(f"{self.named[name]!r} is left out: {fault}")
            return ()

        return [item for found in await asyncio.gather(*map(or_nothing, names)) for item in found]

    def unwatch(self, client: Client, only: str | None = None) -> None:
        for name, uri in [each for each in client.watching if only in (None, each[1])]:
            client.watching.remove((name, uri))
            if instance := self.running(name, client.caller.requester):
                instance.unwatch(uri)

    def roots_changed(self, client: Client) -> None:
        for name in () if client.is_unproven else self.named:
            if instance := self.running(name, client.caller.requester):
                instance.roots_changed()

    @asynccontextmanager
    async def kept(self) -> AsyncIterator[None]:
        try:
            yield
        finally:
            for keeping in self._keeping:
                keeping.cancel()
            await asyncio.gather(*self._keeping, return_exceptions=True)
