"""Asking an OPA server over kept-alive connections, within a deadline."""

import weakref
from abc import abstractmethod
from time import time

import msgspec

from kernos import deadline
from kernos.connections import Connection, Pool
from kernos.engine.interface import Answer, Engine
from kernos.engine.wire import ENVELOPE, read_answer
from kernos.errors import Refused
from kernos.policy.input import Entry


class Server(Pool):
    """One OPA server. It does not refer to the engine, whose end can therefore close it."""

    forms: dict[Entry, bytes]
    attempts = 2
    """A kept-alive connection may have gone stale. Rules are pure, so asking again is harmless."""

    @abstractmethod
    def missed_deadline(self) -> None:
        """Hear, without blocking, that a request timed out."""

    def open(self, ends: float) -> Connection:
        if self.closed:
            raise Refused("policy_unavailable", "the engine is closed")
        return super().open(ends)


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
