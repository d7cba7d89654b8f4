"""Charging the model's tokens to the remit that is in force."""

import asyncio
import logging
import threading
from collections import Counter

from kernos.errors import OUTAGES, Refused
from kernos.holder import acting_as
from kernos.interface import Api

log = logging.getLogger("kernos")


class Meter:
    """What cannot be charged in an outage is owed, and no call is decided until it is paid."""

    def __init__(self, kernel: Api) -> None:
        self._kernel, self._lock = kernel, threading.Lock()
        self._owed = Counter[str]()

    def charge(self, tokens: int) -> None:
        """It never raises: the model has answered, and it is the next tool call that a fault refuses."""
        if tokens > 0 and (context := acting_as.get()):
            try:
                self.settle(context.remit_token, tokens)
            except Refused as refusal:
                log.warning("%d tokens are not charged yet: %s", tokens, refusal)

    async def charge_async(self, tokens: int) -> None:
        if tokens > 0:
            await asyncio.to_thread(self.charge, tokens)

    def settle(self, remit_token: str, more: int = 0) -> None:
        with self._lock:
            tokens = self._owed.pop(remit_token, 0) + more
        try:
            if tokens:
                self._kernel.charge(remit_token, tokens=tokens)
        except Refused as refusal:
            if refusal.reason not in OUTAGES:
                log.warning("%d tokens cannot be charged: %s", tokens, refusal)
                return
            with self._lock:
                self._owed[remit_token] += tokens
            raise
