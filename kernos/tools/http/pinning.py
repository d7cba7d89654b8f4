"""A transport for requests that connects to given addresses alone, and hangs up at a deadline."""

import errno
import socket
import ssl
import threading
from contextlib import closing, suppress
from functools import lru_cache
from http.client import HTTPException, HTTPResponse
from pathlib import Path
from time import monotonic
from typing import Any

import requests
from requests.adapters import HTTPAdapter
from urllib3 import HTTPConnectionPool, HTTPSConnectionPool
from urllib3.connection import HTTPConnection, HTTPSConnection

from kernos.network import authorities
from kernos.tools.http.route import Route


class Line:
    """The one connection of a request. Socket timeouts restart with every byte, so a timer ends a slow drip."""

    def __init__(self, route: Route, deadline: float) -> None:
        self._route, self._deadline = route, deadline
        self._twin: socket.socket | None = None
        self._timer: threading.Timer | None = None
        self.ready = False
        """Connected, and for https verified: from here on the server may have received the request."""

    def dial(self) -> socket.socket:
        failure = OSError("no address")
        for tried, (address, port, tunnel) in enumerate(hops := self._route.hops):
            line = socket.socket(socket.AF_INET6 if address.version == 6 else socket.AF_INET)
            try:
                line.settimeout(max(self._deadline - monotonic(), 0.001) / min(len(hops) - tried, 3))
                line.connect((str(address), port))
                self._watch(line)
                if tunnel:
                    self._open_tunnel(line, tunnel)
            except OSError as error:
                line.close()
                self.close()
                failure = error
                continue
            line.settimeout(max(self._deadline - monotonic(), 0.001))
            line.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            return line
        raise failure

    def _watch(self, line: socket.socket) -> None:
        # TLS takes the socket over, so the timer needs a descriptor of its own.
        self._twin = line.dup()
        self._timer = threading.Timer(self._deadline - monotonic(), self._hang_up, [self._twin])
        self._timer.daemon = True
        self._timer.start()

    def _open_tunnel(self, line: socket.socket, to: str) -> None:
        headers = "".join(f"{name}: {value}\r\n" for name, value in {"Host": to, **self._route.login}.items())
        line.sendall(f"CONNECT {to} HTTP/1.1\r\n{headers}\r\n".encode())
        with closing(HTTPResponse(line, method="CONNECT")) as answer:
            try:
                answer.begin()
            except HTTPException:
                raise OSError(errno.EPROTO, "the proxy's answer was not HTTP") from None
        if answer.status // 100 != 2:
            raise OSError(errno.ECONNREFUSED, f"the proxy answered {answer.status} when asked to connect to {to}")

    def _hang_up(self, twin: socket.socket) -> None:
        with suppress(OSError):
            twin.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        if self._timer and self._twin:
            self._timer.cancel()
            self._twin.close()


class _Plain(HTTPConnection):
    def __init__(self, *args: Any, line: Line, path: str, **options: Any) -> None:
        super().__init__(*args, **options)
        self._line, self._path = line, path

    def putrequest(self, method: str, url: str, *args: Any, **options: Any) -> None:
        """urllib3 has respelt `url` by now: beside one stray `%`, it encodes every escape a second time."""
        super().putrequest(method, self._path, *args, **options)

    def _new_conn(self) -> socket.socket:
        return self._line.dial()

    def connect(self) -> None:
        super().connect()
        self._line.ready = True


class _Secure(_Plain, HTTPSConnection):
    """The certificate is checked against the host's name, as ever."""


class PinnedAdapter(HTTPAdapter):
    def __init__(self, name: str, port: int, path: str, line: Line, secure: bool, ca_bundle: Path | None) -> None:
        super().__init__()
        self._pool: HTTPConnectionPool
        if secure:
            trusted = ca_bundle or authorities()
            context = _context(Path(trusted or requests.utils.DEFAULT_CA_BUNDLE_PATH))
            self._pool = HTTPSConnectionPool(name, port, line=line, path=path, ssl_context=context)
        else:
            self._pool = HTTPConnectionPool(name, port, line=line, path=path)
        self._pool.ConnectionCls = _Secure if secure else _Plain

    def get_connection_with_tls_context(self, *_: Any, **__: Any) -> HTTPConnectionPool:
        return self._pool

    def cert_verify(self, *_: Any, **__: Any) -> None:
        """The pool's context verifies, and has its authorities loaded already."""

    def close(self) -> None:
        self._pool.close()


@lru_cache(maxsize=16)
def _context(trusted: Path) -> ssl.SSLContext:
    if trusted.is_dir():
        return ssl.create_default_context(capath=trusted)
    return ssl.create_default_context(cafile=trusted)
