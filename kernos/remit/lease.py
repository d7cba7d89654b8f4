"""A remit from a template that stays current, for a program that acts for someone who never handles a token."""

import threading
import time
from collections.abc import Mapping
from math import inf
from typing import TYPE_CHECKING, Any

from kernos.deadline import about_to_block
from kernos.errors import Refused
from kernos.remit.token import verify

if TYPE_CHECKING:
    from kernos.interface import Api

_PAUSE = 5.0
"""Seconds between tries at a renewal that was refused."""


class Lease:
    """`token` is renewed once half its time is gone, for as long as the template's `lifetime` lets it."""

    def __init__(
        self,
        kernel: "Api",
        template: str,
        *,
        person: Mapping[str, Any] | None = None,
        run: str | None = None,
        holder: str | None = None,
        via: str | None = None,
        resume: str | None = None,
    ) -> None:
        """`resume` is the token of an earlier lease, to go on with in place of a new remit."""
        self._kernel, self._renewing = kernel, threading.Lock()
        token = kernel.obtain(template, person=person, run=run, holder=holder, via=via) if resume is None else resume
        self._ttl = verify(token, None)[-1].origin.ttl
        self._take(token, self._ttl if resume else None)

    def _take(self, token: str, lasts: float | None = None) -> None:
        claims = verify(token, None)[-1].claims
        self._token, self._due = token, claims.exp - (lasts or claims.exp - self._now()) / 2
        self._ends = claims.renewable_until or inf
        # A person's credential may end long before the remit does, so a client leaves it out where it can.
        self._as_issuer = not (self._kernel.is_remote and claims.renewable_until and claims.holder)

    def _now(self) -> float:
        return float(getattr(self._kernel, "clock", time.time)())

    @property
    def token(self) -> str:
        """If it cannot be renewed, the last one. The decision on it then says why it does not hold."""
        if self._now() >= self._due:
            about_to_block()
            with self._renewing:
                try:
                    if self._due <= self._now() < self._ends:
                        ttl = min(self._ttl, self._ends - self._now())
                        self._take(self._kernel.renew(self._token, ttl=ttl, trusted=self._as_issuer))
                except Refused:
                    self._due = self._now() + _PAUSE
        return self._token
