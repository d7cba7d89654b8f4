"""A loopback TCP relay in front of a test's server, which counts round trips, slows them down or breaks them.

It is a process of its own, so that its timing owes nothing to the threads of the code under test.
"""

import asyncio
import json
import select
import selectors
import subprocess
import sys
import time
from collections import deque
from functools import partial


class Relay:
    """`with Relay(server) as relay:`, where `server` has a `port`. `delay` is the seconds added to each round trip.

    A fault starts with the `nth` next request, on whichever connection, and lasts until `release`. From then on it
    strikes every request, or with `alone` only those of that connection. Connecting takes round trips too.
    """

    def __init__(self, server, delay=0):
        self._target, self._delay = server.port, delay

    def __enter__(self):
        command = [sys.executable, "-I", __file__, str(self._target), str(self._delay)]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        self.port = int(self.process.stdout.readline())
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.communicate()

    def url_for(self, url):
        return url.replace(f":{self._target}/", f":{self.port}/")

    @property
    def trips(self):
        """How often so far a connection has turned from the client's sending to the server's."""
        return self._ask("status")["trips"]

    def hold_replies(self, nth=1, alone=False):
        """The server gets the request and acts on it, and the client hears nothing."""
        self._ask("arm", "replies", nth, alone)

    def hold_requests(self, nth=1, alone=False):
        """The server gets the request on release, even if the client has gone by then."""
        self._ask("arm", "requests", nth, alone)

    def cut(self, nth=1, alone=False):
        """The server gets the request and acts on it, and the client's connection ends in place of the reply."""
        self._ask("arm", "cut", nth, alone)

    def until_struck(self, seconds=60):
        """Wait until the fault has kept something from being delivered."""
        ends = time.monotonic() + seconds
        while not self._ask("status")["struck"]:
            assert time.monotonic() < ends, "the relay's fault never struck"
            time.sleep(0.005)

    def release(self):
        """End the fault, and deliver what was held."""
        self._ask("release")

    def _ask(self, *command):
        print(json.dumps(command), file=self.process.stdin, flush=True)
        return json.loads(self.process.stdout.readline())


class _Traffic:
    """What all connections share. Its public methods are the commands."""

    def __init__(self, target, delay):
        self.target, self.delay, self.trips, self.holding = target, delay, 0, set()
        self.release()

    def status(self):
        return {"trips": self.trips, "struck": self.struck}

    def arm(self, fault, nth, alone):
        self.fault, self.countdown, self.alone, self.victims, self.struck = fault, nth, alone, set(), False

    def release(self):
        self.arm(None, 0, False)
        while self.holding:
            self.holding.pop().flush()

    def note_request(self, client):
        self.countdown -= 1
        if self.fault and (self.countdown == 0 or (self.countdown < 0 and not self.alone)):
            self.victims.add(client)


class _End(asyncio.Protocol):
    """One socket. `queue` is what it has received and its peer has not yet been sent; b"" stands for the close."""

    def __init__(self, traffic, peer=None):
        self.traffic, self.peer, self.transport, self.queue = traffic, peer, None, deque()

    def connection_lost(self, _):
        self.data_received(b"")

    def strikes(self, client, fault):
        if struck := self.traffic.fault == fault and client in self.traffic.victims:
            self.traffic.struck = True
            self.traffic.holding.add(self)
        return struck


class _Client(_End):
    waiting = False

    def connection_made(self, transport):
        self.transport, self.peer = transport, _Server(self.traffic, self)
        self._connecting = asyncio.create_task(self._connect())

    async def _connect(self):
        try:
            await asyncio.get_running_loop().create_connection(lambda: self.peer, "127.0.0.1", self.traffic.target)
        except OSError:
            self.transport.close()
        self.flush()

    def data_received(self, data):
        if data and not self.waiting:
            self.waiting = True
            self.traffic.note_request(self)
        self.queue.append(data)
        self.flush()

    def flush(self):
        server = self.peer.transport
        while server and self.queue and not server.is_closing() and not self.strikes(self, "requests"):
            # Only half a close: a reset could make the server drop a request that it has not read yet.
            server.write(data) if (data := self.queue.popleft()) else server.write_eof()


class _Server(_End):
    def connection_made(self, transport):
        self.transport = transport

    def data_received(self, data):
        self.queue.append(data)
        if not self.traffic.delay:
            self.flush()
        elif len(self.queue) == 1:
            asyncio.get_running_loop().call_later(self.traffic.delay, self.flush)

    def flush(self):
        client = self.peer
        while self.queue and not self.strikes(client, "replies"):
            data = self.queue.popleft()
            if not data or client.transport.is_closing() or self.strikes(client, "cut"):
                client.transport.close()
            else:
                self.traffic.trips += client.waiting
                client.waiting = False
                client.transport.write(data)


class _PreciseSelector(selectors.DefaultSelector):
    def select(self, timeout=None):
        """epoll rounds a timeout up to whole milliseconds, and `select` on epoll's own descriptor does not."""
        if timeout:
            select.select([self], [], [], timeout)
        return super().select(timeout and 0)


async def _serve(traffic):
    loop, commands = asyncio.get_running_loop(), asyncio.StreamReader()
    server = await loop.create_server(partial(_Client, traffic), "127.0.0.1", 0, backlog=1024)
    await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(commands), sys.stdin)
    print(server.sockets[0].getsockname()[1], flush=True)
    async for line in commands:
        name, *arguments = json.loads(line)
        print(json.dumps(getattr(traffic, name)(*arguments)), flush=True)


if __name__ == "__main__":
    traffic = _Traffic(int(sys.argv[1]), float(sys.argv[2]))
    asyncio.SelectorEventLoop(_PreciseSelector()).run_until_complete(_serve(traffic))
