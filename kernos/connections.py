"""Kept-alive HTTP/1.1 connections to one server, for OPA and for a Kernos service. httptools reads the replies.

A general HTTP library takes longer over a request than a decision does.
"""

import select
import socket
from abc import ABC, abstractmethod
from collections import deque
from contextlib import suppress
from functools import partial
from time import monotonic
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from httptools import HttpParserError, HttpParserUpgrade, HttpResponseParser

from kernos.deadline import in_thread
from kernos.forks import watch_forks

if TYPE_CHECKING:
    import ssl

POOL_SIZE = 64
LARGEST_REPLY = 16 * 2**20


class _Message:
    """What the parser reports to. It is apart from `Reader` so that the two form no cycle."""

    __slots__ = ("body", "ended", "is_last", "on_body")

    def __init__(self) -> None:
        self.body = bytearray()
        self.on_body = self.body.extend
        self.ended, self.is_last = 0, False

    def on_header(self, name: bytes, value: bytes) -> None:
        if len(value) == 5 and value.lower() == b"close" and name.lower() == b"connection":
            self.is_last = True

    def on_message_complete(self) -> None:
        self.ended += 1


class Reader:
    """Reads one connection's replies, one at a time. After an error the connection must be closed."""

    __slots__ = ("_largest", "_message", "_parser", "_received")

    def __init__(self, largest: int = LARGEST_REPLY) -> None:
        self._largest, self._message = largest, _Message()
        self._parser = HttpResponseParser(self._message)
        self._received = 0

    @property
    def is_last(self) -> bool:
        """The server has said that it will close the connection."""
        return self._message.is_last

    def feed(self, data: bytes) -> tuple[int, bytes] | None:
        """Return the status and body once a reply is whole."""
        if not data:
            raise ConnectionResetError("the connection closed before the reply was whole")
        try:
            self._parser.feed_data(data)
        except (HttpParserError, HttpParserUpgrade):
            raise ConnectionAbortedError("the reply is not HTTP") from None
        message = self._message
        if message.ended == 1:
            body = bytes(message.body)
            message.body.clear()
            message.ended = self._received = 0
            return self._parser.get_status_code(), body
        self._received += len(data)
        if message.ended or self._received > self._largest:
            raise ConnectionAbortedError("the reply is too large, or more than one came")
        return None


def time_left(ends: float) -> float:
    left = ends - monotonic()
    if left <= 0:
        raise TimeoutError
    return left


class Connection:
    __slots__ = ("_timeout", "reader", "socket")

    def __init__(self, connected: socket.socket, largest_reply: int = LARGEST_REPLY) -> None:
        self.socket = connected
        self.reader = Reader(largest_reply)
        self._timeout = -1.0

    def exchange(self, request: bytes, ends: float) -> tuple[int, bytes]:
        self._keep_to(ends)
        self.socket.sendall(request)
        while True:
            self._keep_to(ends)
            reply = self.reader.feed(self.socket.recv(65536))
            if reply:
                return reply

    def _keep_to(self, ends: float) -> None:
        # Setting a timeout is a system call, and the one from the last request is nearly always right.
        left = ends - monotonic()
        if not -0.005 < left - self._timeout < 0.005 or left <= 0:
            self._timeout = time_left(ends)
            self.socket.settimeout(self._timeout)


class Pool(ABC):
    """One server's connections. Every failure is an `OSError`."""

    tls: "ssl.SSLContext | None" = None
    hostname: str | None = None
    largest_reply = LARGEST_REPLY

    def __init__(self) -> None:
        self.idle: deque[Connection] = deque()
        self.closed = False
        watch_forks(self)

    @abstractmethod
    def connect(self, ends: float) -> socket.socket:
        """A new connection, before TLS, by the monotonic time `ends`."""

    def open(self, ends: float) -> Connection:
        if self.closed:
            raise ConnectionAbortedError("it is closed")
        connected = self.connect(ends)
        if self.tls:
            with connected as plain:
                plain.settimeout(time_left(ends))
                connected = self.tls.wrap_socket(plain, server_hostname=self.hostname)
        return Connection(connected, self.largest_reply)

    def sound(self) -> Connection | None:
        """An idle connection that the server has not closed, for a request that must not be sent twice."""
        with suppress(IndexError):
            while True:
                watch = select.poll()
                watch.register((connection := self.idle.pop()).socket, select.POLLIN)
                if not watch.poll(0):
                    return connection
                connection.socket.close()
        return None

    def exchange(self, request: bytes, ends: float, *, reuse: bool) -> tuple[int, bytes]:
        try:
            connection = self.idle.pop() if reuse else None
        except IndexError:
            connection = None
        return self.exchange_on(connection or self.open(ends), request, ends)

    def exchange_on(self, connection: Connection, request: bytes, ends: float) -> tuple[int, bytes]:
        try:
            reply = connection.exchange(request, ends)
        except BaseException:
            # This cancels the work, and a late reply can never be taken for the next request's.
            connection.socket.close()
            raise
        if self.closed or connection.reader.is_last or len(self.idle) >= POOL_SIZE:
            connection.socket.close()
        else:
            self.idle.append(connection)
        return reply

    def drop_idle(self) -> None:
        with suppress(IndexError):
            while True:
                self.idle.pop().socket.close()

    def after_fork(self) -> None:
        self.drop_idle()

    def close(self) -> None:
        self.closed = True
        self.drop_idle()


class TcpPool(Pool):
    """To the host and port of a URL."""

    def __init__(self, url: str) -> None:
        super().__init__()
        parts = urlsplit(url)
        self.hostname, self.port = parts.hostname, parts.port or (443 if parts.scheme == "https" else 80)

    def connect(self, ends: float) -> socket.socket:
        failure = OSError("its name has no address")
        addresses = self._resolve(ends)
        for tried, (family, kind, protocol, _, address) in enumerate(addresses):
            # An address that swallows packets must leave time for the others.
            share = time_left(ends) / (len(addresses) - tried)
            connection = None
            try:
                connection = socket.socket(family, kind, protocol)
                connection.settimeout(share)
                connection.connect(address)
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            except OSError as error:
                failure = error
                if connection:
                    connection.close()
            else:
                return connection
        raise failure

    def _resolve(self, ends: float) -> list[Any]:
        lookup = partial(socket.getaddrinfo, self.hostname, self.port, type=socket.SOCK_STREAM)
        try:
            return in_thread("kernos-resolve", lookup).result(time_left(ends))
        except (socket.gaierror, UnicodeError) as error:
            raise OSError(f"{self.hostname} does not resolve ({error})") from None
