"""Whether this worker could allow a call now. Anybody may ask, so answers are codes and a probe is shared."""

import asyncio
from time import monotonic
from typing import Any, NamedTuple

from anyio import CapacityLimiter, to_thread

from kernos.kernel import Kernel

FRESH, PATIENCE = 1.0, 3.0
PARTS = ("engine", "bundle", "store", "keys")


class Findings(NamedTuple):
    checks: dict[str, str]
    """For each part, `ok` or a reason."""
    policy: dict[str, Any]
    """`ActivePolicy.status`, which is not for strangers' eyes as it is."""
    pending: int | None

    @property
    def ready(self) -> bool:
        return set(self.checks.values()) == {"ok"}


class Health:
    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel
        self._probe: asyncio.Task[Findings] | None = None
        self._probed_at = 0.0
        self._checks: dict[str, str] = {}
        self._own_thread = CapacityLimiter(1)

    async def findings(self) -> Findings:
        if self._probe is None or (self._probe.done() and monotonic() - self._probed_at > FRESH):
            self._checks = dict.fromkeys(PARTS, "no_answer")
            self._probe = asyncio.create_task(to_thread.run_sync(self._examine, limiter=self._own_thread))
        probe = self._probe
        if not probe.done():
            await asyncio.wait([probe], timeout=PATIENCE)
        return probe.result() if probe.done() else Findings(dict(self._checks), {}, None)

    def _examine(self) -> Findings:
        checks = self._checks
        policy, pending = self._kernel.operations.examine(checks)
        self._probed_at = monotonic()
        return Findings(checks, policy, pending)
