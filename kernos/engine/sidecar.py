"""The default engine: a private OPA that holds one bundle for its whole life.

The bundle owns every root, so OPA itself refuses any write of policy or data; no `system.authz` rule has to run.
"""

import socket
import threading
from pathlib import Path
from time import monotonic

from kernos.connections import Connection, time_left
from kernos.engine.client import Server, ServerEngine
from kernos.engine.process import OpaProcess, socket_home
from kernos.engine.wire import request_forms
from kernos.errors import ConfigError, Refused
from kernos.policy.bundle.archive import pack
from kernos.policy.bundle.contents import Bundle
from kernos.policy.program import find_opa

_START_LIMIT = 60.0
_HEALTH_LIMIT = 2.0
_LONGEST_PAUSE = 5.0
_SHORT_LIFE = 2.0
_MOST_SHORT_LIVES = 20


class _Sidecar(Server):
    """Keeps one OPA running for this process. Whoever finds it dead starts the next, so a death fails no decision."""

    attempts = 3
    """A dying process can still accept the second connection."""

    def __init__(self, program: Path, home: Path, bundle: Bundle) -> None:
        super().__init__()
        self.forms = request_forms("opa", "", {})
        self._program, self._home = program, home
        self._archive = pack(bundle.files(for_any_opa=False), compression=0)
        self.after_fork()

    def after_fork(self) -> None:
        """A child starts its own OPA when it first asks, since the parent's ends with the parent."""
        super().after_fork()
        self.process: OpaProcess | None = None
        self._changing = threading.RLock()
        self._examining = threading.Lock()
        self._failed_starts = self._short_lives = 0
        self._paused_until = 0.0
        self._failure = ""

    def connect(self, ends: float) -> socket.socket:
        while True:
            process = self._running()
            try:
                return process.connect(ends)
            except TimeoutError:
                raise
            except OSError as error:
                if not isinstance(error, ConnectionRefusedError | FileNotFoundError):
                    raise  # such as running out of descriptors, which is no fault of OPA's
                self._discard(process)
                time_left(ends)

    def _running(self) -> OpaProcess:
        with self._changing:
            if self.closed:
                raise Refused("policy_unavailable", "the engine is closed")
            if self.process is None and monotonic() >= self._paused_until:
                try:
                    self.process = OpaProcess(self._program, self._home, self._archive)
                except (OSError, ConfigError) as error:
                    self._back_off(str(error))
            if self.process is None:
                raise Refused("policy_unavailable", f"OPA did not start: {self._failure}")
            return self.process

    def _discard(self, process: OpaProcess) -> None:
        with self._changing:
            if self.process is not process:
                return
            self._short_lives = self._short_lives + 1 if monotonic() < process.started + _SHORT_LIFE else 0
            if not process.was_ready:
                self._back_off(process.last_words())
            elif self._short_lives > _MOST_SHORT_LIVES:
                self._back_off("it keeps dying as soon as it has started")
            else:
                self._failed_starts = 0
            self.process = None
            process.stop()

    def _back_off(self, failure: str) -> None:
        self._failure = failure
        self._paused_until = monotonic() + min(0.1 * 2 ** min(self._failed_starts, 10), _LONGEST_PAUSE)
        self._failed_starts += 1

    def missed_deadline(self) -> None:
        process = self.process
        if process is None or (not process.was_ready and monotonic() < process.started + _START_LIMIT):
            return
        if self._examining.acquire(blocking=False):
            threading.Thread(target=self._examine, args=(process,), name="kernos-opa-health", daemon=True).start()

    def _examine(self, process: OpaProcess) -> None:
        """A slow rule is no reason to fail other decisions, so only an OPA that answers nothing is replaced."""
        ends = monotonic() + _HEALTH_LIMIT
        try:
            with process.connect(ends) as connected:
                Connection(connected).exchange(b"GET /health HTTP/1.1\r\nHost: opa\r\n\r\n", ends)
        except OSError:
            self._discard(process)
        finally:
            self._examining.release()

    def close(self) -> None:
        super().close()
        with self._changing:
            if self.process:
                self._discard(self.process)


class StandbySidecar(ServerEngine):
    """Its OPA starts with the first question, and goes on starting if that question runs out of time."""

    def __init__(self, bundle: Bundle, deadline: float) -> None:
        self._program, home = find_opa(), socket_home()
        self.reads = bundle.reads
        self.own_files = (str(home), str(self._program))
        self._sidecar = _Sidecar(self._program, home, bundle)
        super().__init__(self._sidecar, deadline)

    @property
    def process(self) -> OpaProcess | None:
        """The OPA that serves this process now, with its `pid` and `socket`."""
        return self._sidecar.process


class SidecarEngine(StandbySidecar):
    """Its OPA is ready when it is made."""

    def __init__(self, bundle: Bundle, deadline: float) -> None:
        super().__init__(bundle, deadline)
        try:
            self._sidecar.idle.append(self._sidecar.open(monotonic() + _START_LIMIT))
        except Refused as refusal:
            self.close()
            raise ConfigError(refusal.detail) from None
        except OSError as error:
            self.close()
            cause = str(error) or f"no socket in {_START_LIMIT:g} s"
            raise ConfigError(f"{self._program} did not start: {cause}") from None
