"""The Kernel that stays warm behind a repository's hook. `client` starts it in the hook's folder.

One runs for each folder. No call is decided by files that have since been edited. It ends when it
has been idle for a while or its socket is gone. Any fault is answered with `FAILED`, which blocks the call.
"""

import fcntl
import os
import select
import shlex
import signal
import socketserver
import sys
import threading
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import msgspec

import kernos
from kernos.config import load
from kernos.errors import ConfigError, KernosError, Refused
from kernos.gateway.hooks.answering import Answerer, read_event
from kernos.gateway.hooks.client import ANSWERED, FAILED, LOCK, MAX_MESSAGE, PATIENCE, SOCKET
from kernos.gateway.hooks.home import Home
from kernos.gateway.hooks.hosts import HOSTS
from kernos.gateway.hooks.settings import is_hooked

IDLE = 30 * 60


class _Handler(socketserver.StreamRequestHandler):
    server: "Server"
    timeout = PATIENCE

    def handle(self) -> None:
        try:
            host = self.rfile.readline(100).decode().strip()
            reply = ANSWERED + self.server.answer(host, self.rfile.read(MAX_MESSAGE))
        except (KernosError, OSError) as error:
            reply = FAILED + str(error).encode(errors="replace")
        except Exception as error:  # noqa: BLE001 - its text could quote the call
            reply = FAILED + f"its server failed with {type(error).__name__}".encode()
        with suppress(OSError):
            self.wfile.write(reply)


class Server(socketserver.ThreadingUnixStreamServer):
    timeout, request_queue_size = 0.2, 128

    def __init__(self, home: Home) -> None:
        Path(SOCKET).unlink(missing_ok=True)
        super().__init__(SOCKET, _Handler)
        self._home, self._used = home, time.monotonic()
        self._answerer: Answerer | None = None
        # Calls take a millisecond or two, and none may be using a Kernel that is being replaced.
        self._turn = threading.Lock()

    def answer(self, host: str, raw: bytes) -> bytes:
        self._used = time.monotonic()
        if host not in HOSTS:
            raise ConfigError("the hook's command names no known agent; run `kernos hook install` again")
        event = read_event(raw)
        # Cursor runs Claude Code's hooks too, but speaks its own protocol to them.
        if host != "cursor" and event.cursor_version is not msgspec.UNSET:
            if any(is_hooked("cursor", Path(root), self._home) for root in event.workspace_roots):
                return HOSTS["cursor"].no_objection()
            host = "cursor"
        with self._turn:
            try:
                return self._current().answer(host, event)
            except Refused as refusal:
                if refusal.reason != "store_unavailable":
                    raise
                # A store that was deleted or replaced is only opened by a new Kernel.
                self._close_kernel()
                raise ConfigError(f"{refusal}. Commands need --config {shlex.quote(str(self._home.config))}") from None

    def _current(self) -> Answerer:
        if self._answerer:
            (reloader := self._answerer.kernel.reloader).catch_up()
            if reloader.state == "ok":
                return self._answerer
        self._close_kernel()
        with ExitStack() as on_failure:
            kernel = on_failure.enter_context(kernos.Kernel(load(self._home.config)))
            kernel.protect(self._home.folder, Path(kernos.__file__).parent)
            self._answerer = Answerer(kernel, self._home)
            on_failure.pop_all()
        return self._answerer

    def _close_kernel(self) -> None:
        if self._answerer:
            self._answerer.kernel.close()
        self._answerer = None

    def serve(self) -> None:
        try:
            while time.monotonic() < self._used + IDLE and Path(SOCKET).exists():
                self.handle_request()
        finally:
            Path(SOCKET).unlink(missing_ok=True)
            # Those that have connected would not try again.
            while select.select([self], [], [], 0)[0]:
                self.handle_request()
            self.server_close()
            self._close_kernel()


def main() -> None:
    os.umask(0o077)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    with Path(LOCK).open("ab") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return
        Path(LOCK).write_text(str(os.getpid()))
        Server(Home(Path.cwd())).serve()


if __name__ == "__main__":
    main()
