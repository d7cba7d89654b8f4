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


class Server(ABC):
    """One OPA server, as far as connections need to know it."""

    forms: dict[Entry, bytes]
    tls: "ssl.SSLContext | None" = None
    hostname: str | None = None
    attempts = 2
    """A kept-alive connection may have gone stale. Rules are pure, so asking again is harmless."""

    @abstractmethod
    def connect(self, ends: float) -> socket.socket:
        """A new connection, before TLS, by the monotonic time `ends`."""

    @abstractmethod
    def missed_deadline(self) -> None:
        """Hear, without blocking, that a request timed out."""

    @abstractmethod
    def close(self) -> None: ...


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


class _Pool:
    """All that an engine must let go of. It does not refer to the engine, whose end can therefore close it."""

    def __init__(self, server: Server) -> None:
        self.server = server
        self.idle: deque[Connection] = deque()
        self.closed = False
        watch_forks(self)

    def open(self, ends: float) -> Connection:
        server = self.server
        connected = server.connect(ends)
        if server.tls:
            with connected as plain:
                plain.settimeout(time_left(ends))
                connected = server.tls.wrap_socket(plain, server_hostname=server.hostname)
        return Connection(connected)

    def drop_idle(self) -> None:
        with suppress(IndexError):
            while True:
                self.idle.pop().socket.close()

    def after_fork(self) -> None:
        self.drop_idle()

    def close(self) -> None:
        self.closed = True
        self.drop_idle()
        self.server.close()


class ServerEngine(Engine):
    """An engine behind OPA's Data API. It closes itself once nothing refers to it."""

    def __init__(self, server: Server, patience: float) -> None:
        self._pool = _Pool(server)
        self._forms = server.forms
        self._deadline = patience
        self._finalize = weakref.finalize(self, self._pool.close)
        # At exit other threads and handlers may still be deciding; the system frees everything right after.
        self._finalize.atexit = False

    def ask(self, entry: Entry, document: bytes) -> Answer:
        ends = deadline.ends(self._deadline)
        request = self._forms[entry] % (len(document) + ENVELOPE, document)
        pool = self._pool
        attempt = 1
        while True:
            try:
                status, body = self._exchange(pool, request, ends, attempt)
            except OSError as error:
                self._give_up_unless_retrying(error, attempt)
                pool.drop_idle()
                attempt += 1
            else:
                return read_answer(status, body)

    def _exchange(self, pool: _Pool, request: bytes, ends: float, attempt: int) -> tuple[int, bytes]:
        try:
            connection = pool.idle.pop() if attempt == 1 else None
        except IndexError:
            connection = None
        if connection is None:
            if pool.closed:
                raise Refused("policy_unavailable", "the engine is closed")
            connection = pool.open(ends)
        try:
            reply = connection.exchange(request, ends)
        except BaseException:
            # This cancels the evaluation, and a late reply can never be taken for the next request's.
            connection.socket.close()
            raise
        if pool.closed or len(pool.idle) >= POOL_SIZE:
            connection.socket.close()
        else:
            pool.idle.append(connection)
        return reply

    def _give_up_unless_retrying(self, error: OSError, attempt: int) -> None:
        if isinstance(error, TimeoutError):
            self._pool.server.missed_deadline()
            raise Refused("policy_unavailable", f"OPA did not answer within {self._deadline:g} s") from None
        if attempt >= self._pool.server.attempts:
            raise Refused("policy_unavailable", f"OPA cannot be reached: {error.strerror or error}") from None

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
