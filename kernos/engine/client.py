"""Asking an OPA server over kept-alive connections, within a deadline."""

import socket
import weakref
from abc import ABC, abstractmethod
from collections import deque
from contextlib import suppress
from time import monotonic, time
from typing import TYPE_CHECKING

import msgspec

from kernos import deadline
from kernos.engine.interface import Answer, Engine
from kernos.engine.wire import ENVELOPE, Reader, read_answer
from kernos.errors import Refused
from kernos.forks import watch_forks
from kernos.policy.input import Entry

if TYPE_CHECKING:
    import ssl

POOL_SIZE = 64


def time_left(ends: float) -> float:
    left = ends - monotonic()
    if left <= 0:
        raise TimeoutError
    return left


class Connection:
    __slots__ = ("_reader", "_timeout", "socket")

    def __init__(self, connected: socket.socket) -> None:
        self.socket = connected
        self._reader = Reader()
        self._timeout = -1.0

    def exchange(self, request: bytes, ends: float) -> tuple[int, bytes]:
        self._keep_to(ends)
        self.socket.sendall(request)
        while True:
            self._keep_to(ends)
            reply = self._reader.feed(self.socket.recv(65536))
            if reply:
                return reply

    def _keep_to(self, ends: float) -> None:
        # Setting a timeout is a system call, and the one from the last request is nearly always right.
        left = ends - monotonic()
        if not -0.005 < left - self._timeout < 0.005 or left <= 0:
            self._timeout = time_left(ends)
            self.socket.settimeout(self._timeout)


class Server(ABC):
    """One OPA server and the connections to it. It does not refer to the engine, whose end can therefore close it."""

    tls: "ssl.SSLContext | None" = None
    hostname: str | None = None
    attempts = 2
    """A kept-alive connection may have gone stale. Rules are pure, so asking again is harmless."""

    def __init__(self, forms: dict[Entry, bytes]) -> None:
        self.forms = forms
        self.idle: deque[Connection] = deque()
        self.closed = False
        watch_forks(self)

    @abstractmethod
    def connect(self, ends: float) -> socket.socket:
        """A new connection, before TLS, by the monotonic time `ends`."""

    @abstractmethod
    def missed_deadline(self) -> None:
        """Hear, without blocking, that a request timed out."""

    def open(self, ends: float) -> Connection:
        if self.closed:
            raise Refused("policy_unavailable", "the engine is closed")
        connected = self.connect(ends)
        if self.tls:
            with connected as plain:
                plain.settimeout(time_left(ends))
                connected = self.tls.wrap_socket(plain, server_hostname=self.hostname)
        return Connection(connected)

    def exchange(self, request: bytes, ends: float, *, reuse: bool) -> tuple[int, bytes]:
        try:
            connection = self.idle.pop() if reuse else None
        except IndexError:
            connection = None
        connection = connection or self.open(ends)
        try:
            reply = connection.exchange(request, ends)
        except BaseException:
            # This cancels the evaluation, and a late reply can never be taken for the next request's.
            connection.socket.close()
            raise
        if self.closed or len(self.idle) >= POOL_SIZE:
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


class ServerEngine(Engine):
    """An engine behind OPA's Data API. It closes itself once nothing refers to it."""

    def __init__(self, server: Server, patience: float) -> None:
        self._server = server
        self._deadline = patience
        self._finalize = weakref.finalize(self, server.close)
        # At exit other threads and handlers may still be deciding; the system frees everything right after.
        self._finalize.atexit = False

    def ask(self, entry: Entry, document: bytes) -> Answer:
        server, ends = self._server, deadline.ends(self._deadline)
        request = server.forms[entry] % (len(document) + ENVELOPE, document)
        for attempt in range(server.attempts):
            if attempt:
                server.drop_idle()
            try:
                return read_answer(*server.exchange(request, ends, reuse=not attempt))
            except TimeoutError:
                server.missed_deadline()
                raise Refused("policy_unavailable", "OPA did not answer in time") from None
            except OSError as error:
                cause = error.strerror or str(error)
        raise Refused("policy_unavailable", f"OPA cannot be reached: {cause}")

    def check(self) -> str:
        now = int(time())
        lists: dict[str, list[str]] = {name: [] for name in ("tools", "scopes", "grants", "policy_set", "ancestors")}
        remit = {"rid": "check", "exp": now + 1, "autonomy": "observe", **lists}
        answer = self.ask("offer", msgspec.json.encode({"now": now, "remit": remit, "revoked": False, "tools": []}))
        if answer.reason in ("policy_stale", "policy_error", "policy_unavailable"):
            raise Refused(answer.reason, answer.detail)
        return answer.revision

    def close(self) -> None:
        self._finalize()
