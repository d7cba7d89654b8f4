"""Charging the model's tokens to the remit that is in force."""

import asyncio
import logging
import threading
from secrets import token_hex

from kernos.errors import OUTAGES, Refused
from kernos.holder import acting_as
from kernos.interface import Api
from kernos.remit.token import verify

log = logging.getLogger("kernos")


class Meter:
    """A charge is owed until it is known to be made, and no call of its remit is decided until then."""

    def __init__(self, kernel: Api) -> None:
        self._kernel, self._lock = kernel, threading.Lock()
        self._owed: dict[tuple[str, str], int] = {}
        """By rid, which a renewed token keeps, and by idempotency key, since only a reply may have been lost."""

    def charge(self, tokens: int, key: str | None = None) -> None:
        """It never raises: the model has answered, and it is the next tool call that a fault refuses."""
        if tokens > 0 and (context := acting_as.get()) and (rid := _rid(context.remit_token)):
            with self._lock:
                self._owed[rid, key or token_hex(16)] = tokens
            try:
                self.settle(context.remit_token)
            except Refused as refusal:
                log.warning("%d tokens are not charged yet: %s", tokens, refusal)

    async def charge_async(self, tokens: int) -> None:
        if tokens > 0:
            await asyncio.to_thread(self.charge, tokens)

    def settle(self, remit_token: str) -> None:
        with self._lock:
            owed = list(self._owed.items())
        own = owed and _rid(remit_token)
        for (rid, key), tokens in owed:
            if rid != own:
                continue
            try:
                self._kernel.charge(remit_token, tokens=tokens, idempotency_key=key)
            except Refused as refusal:
                if refusal.reason in OUTAGES:
                    raise
                log.warning("%d tokens cannot be charged: %s", tokens, refusal)
            with self._lock:
                self._owed.pop((rid, key), None)


def _rid(remit_token: str) -> str | None:
    """Unverified. Whoever is charged checks the token."""
    try:
        return verify(remit_token, None)[-1].rids[-1]
    except Refused:
        return None
