"""The connections of `client.py` for asyncio. Each event loop has its own."""

import asyncio
import socket
from collections.abc import AsyncGenerator
from contextlib import suppress
from time import monotonic
from typing import cast

from kernos.policy.client import POOL_SIZE, Server
from kernos.policy.forks import watch_forks
from kernos.policy.wire import Reader

_parents_pools: list[object] = []
"""Kept from the collector in a forked child: closing a transport there would change the parent's selector."""


class _Connection(asyncio.Protocol):
    transport: asyncio.Transport

    def __init__(self) -> None:
        self._reader = Reader()
        self.reply: asyncio.Future[tuple[int, bytes]] | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        if self.reply is None or self.reply.done():
            self.transport.abort()
            return
        try:
            reply = self._reader.feed(data)
        except OSError as error:
            self.fail(error.with_traceback(None))
            return
        if reply:
            self.reply.set_result(reply)

    def connection_lost(self, exc: Exception | None) -> None:
        self.fail(ConnectionResetError("the connection closed before the reply was whole"))

    def fail(self, error: OSError | type[OSError]) -> None:
        if self.reply and not self.reply.done():
            self.reply.set_exception(error)


class LoopPool:
    """At most `POOL_SIZE` connections; further requests wait their turn, within their deadline."""

    def __init__(self, server: Server, loop: asyncio.AbstractEventLoop) -> None:
        self._server = server
        self._loop = loop
        self._idle: list[_Connection] = []
        self._turns = asyncio.Semaphore(POOL_SIZE)
        self._closed = False
        self._farewell: AsyncGenerator[None] | None = None

    async def exchange(self, request: bytes, ends: float, fresh: bool) -> tuple[int, bytes]:
        if self._turns.locked():
            async with asyncio.timeout(ends - monotonic()):
                await self._turns.acquire()
        else:
            await self._turns.acquire()
        try:
            if fresh:
                self._drop_idle()
            connection = self._take_idle() or await self._open(ends)
            timer = self._loop.call_later(ends - monotonic(), connection.fail, TimeoutError)
            try:
                connection.reply = self._loop.create_future()
                connection.transport.write(request)
                reply = await connection.reply
            except BaseException:
                # This cancels the evaluation, and a late reply can never be taken for the next request's.
                connection.transport.abort()
                raise
            finally:
                timer.cancel()
                connection.reply = None
            self._idle.append(connection)
            if self._closed:
                self._drop_idle()
            return reply
        finally:
            self._turns.release()

    def _take_idle(self) -> _Connection | None:
        while self._idle:
            connection = self._idle.pop()
            if not connection.transport.is_closing():
                return connection
        return None

    async def _open(self, ends: float) -> _Connection:
        loop, server = self._loop, self._server
        if self._farewell is None:
            self._farewell = _close_with_loop(self._idle)
            await anext(self._farewell)
        # Connecting may resolve a name or start OPA again, and both block.
        connecting = loop.run_in_executor(None, server.connect, ends)
        async with asyncio.timeout(ends - monotonic()):
            try:
                connected = await asyncio.shield(connecting)
            except asyncio.CancelledError:
                connecting.add_done_callback(_close_unwanted)
                raise
            if connected.family == socket.AF_UNIX:
                _, connection = await loop.create_unix_connection(_Connection, sock=connected)
            else:
                name = server.hostname if server.tls else None
                _, connection = await loop.create_connection(
                    _Connection, sock=connected, ssl=server.tls, server_hostname=name
                )
        if connection.transport.is_closing():
            raise ConnectionResetError("the connection closed at once")
        return connection

    def _drop_idle(self) -> None:
        _abort(self._idle)

    def close(self) -> None:
        """From any thread."""
        self._closed = True
        with suppress(RuntimeError):  # the loop has ended
            self._loop.call_soon_threadsafe(self._drop_idle)


def _abort(connections: list[_Connection]) -> None:
    while connections:
        connections.pop().transport.abort()


async def _close_with_loop(connections: list[_Connection]) -> AsyncGenerator[None]:
    """A loop closes its suspended generators as it shuts down, and gives no other notice."""
    try:
        yield
    finally:
        _abort(connections)


def _close_unwanted(connecting: "asyncio.Future[socket.socket]") -> None:
    if not connecting.cancelled() and connecting.exception() is None:
        connecting.result().close()


class LoopPools:
    def __init__(self, server: Server) -> None:
        self._server = server
        self._pools: dict[asyncio.AbstractEventLoop, LoopPool] = {}
        watch_forks(self)

    def current(self) -> LoopPool:
        loop = asyncio.get_running_loop()
        pool = self._pools.get(loop)
        if pool is None:
            for other in list(self._pools):
                if other.is_closed():
                    self._pools.pop(other, None)
            pool = self._pools[loop] = LoopPool(self._server, loop)
        return pool

    def after_fork(self) -> None:
        _parents_pools.append(self._pools)
        self._pools = {}

    def close(self) -> None:
        for pool in list(self._pools.values()):
            pool.close()
