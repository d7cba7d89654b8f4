"""OPA's bundle protocol for a folder of archives: ETags, and long polling so that an update arrives at once."""

import hashlib
import re
import socket
import socketserver
import threading
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from time import monotonic
from typing import Any

from kernos.errors import ConfigError
from kernos.policy.bundle.feeds import LONG_POLLING, FileFeed

_LONGEST_HOLD = 300
_MOST_CONNECTIONS = 1000
_GLANCE = 0.05


class _Shelf:
    """The archives on offer, each read and hashed once for all who wait for it."""

    def __init__(self, place: Path) -> None:
        if not place.exists():
            raise ConfigError(f"{place} does not exist; build a bundle first, with `kernos bundle build`")
        self._place = place
        self._one_file = place.is_file()
        self._held: dict[str, tuple[FileFeed, str, bytes]] = {}
        self._lock = threading.Lock()

    def names(self) -> list[str]:
        files = [self._place] if self._one_file else self._place.glob("*.tar.gz")
        return sorted(file.name for file in files if self._file(file.name))

    def _file(self, name: str) -> Path | None:
        if self._one_file:
            return self._place if name == self._place.name else None
        return self._place / name if re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]*\.tar\.gz", name) else None

    def get(self, name: str) -> tuple[str, bytes] | None:
        """The ETag and bytes of an archive."""
        file = self._file(name)
        if file is None:
            return None
        with self._lock:
            feed, etag, archive = self._held.pop(name, (FileFeed(file, None), "", b""))
            try:
                changed = feed.fetch()
            except OSError:
                return None
            if changed is not None:
                etag, archive = f'"{hashlib.sha256(changed).hexdigest()}"', changed
            self._held[name] = feed, etag, archive
            return etag, archive


class _Handler(BaseHTTPRequestHandler):
    server: "BundleServer"
    protocol_version = "HTTP/1.1"
    timeout = 30
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        name = self.path.partition("?")[0].removeprefix("/")
        known = {tag.strip().removeprefix("W/") for tag in self.headers.get("If-None-Match", "").split(",")}
        wait = re.search(r"\bwait=([0-9]{1,9})", self.headers.get("Prefer", ""))
        ends = monotonic() + (min(int(wait[1]), _LONGEST_HOLD) if wait else 0)
        while (found := self.server.shelf.get(name)) and found[0] in known and monotonic() < ends:
            if self.server.closing.wait(_GLANCE):
                break
        if found is None:
            self._reply(HTTPStatus.NOT_FOUND, {})
            return
        etag, archive = found
        status = HTTPStatus.NOT_MODIFIED if etag in known else HTTPStatus.OK
        self._reply(status, {"ETag": etag, "Content-Type": LONG_POLLING, "Cache-Control": "no-cache"}, archive)

    def do_HEAD(self) -> None:
        self.do_GET()

    def _reply(self, status: HTTPStatus, headers: dict[str, str], body: bytes = b"") -> None:
        self.send_response(status)
        # Between two polls a client needs no thread here.
        for name, value in {**headers, "Content-Length": str(len(body)), "Connection": "close"}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET" and status == HTTPStatus.OK:
            self.wfile.write(body)

    def version_string(self) -> str:
        return "kernos"

    def log_message(self, format: str, *args: Any) -> None:
        """Every client asks twice a minute, and a request line is a stranger's text."""


class BundleServer(socketserver.ThreadingTCPServer):
    """Serves `/<name>.tar.gz` from a folder, or one file under its name. Clients verify; this server need not."""

    daemon_threads = True
    allow_reuse_address = True
    request_queue_size = 512

    def __init__(self, place: Path, host: str, port: int) -> None:
        self.shelf = _Shelf(place)
        self.closing = threading.Event()
        self._room = threading.BoundedSemaphore(_MOST_CONNECTIONS)
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            super().__init__((host, port), _Handler)
        except OSError as error:
            raise ConfigError(f"cannot listen on {host} port {port}: {error.strerror}") from None
        self.url = f"http://{f'[{host}]' if ':' in host else host}:{self.server_address[1]}"

    def verify_request(self, request: Any, client_address: Any) -> bool:
        return self._room.acquire(blocking=False)

    def finish_request(self, request: Any, client_address: Any) -> None:
        try:
            super().finish_request(request, client_address)
        except OSError:
            pass  # the client went away
        finally:
            self._room.release()

    def server_close(self) -> None:
        self.closing.set()
        super().server_close()
