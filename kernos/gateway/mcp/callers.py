"""Whose remit a request is decided by."""

import asyncio
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from kernos.config import Config
from kernos.effects.awaiting import soon
from kernos.errors import Refused
from kernos.interface import Api
from kernos.operations import Person
from kernos.remit.lease import Lease


class Caller(NamedTuple):
    token: Callable[[], str]
    """The remit as it is now. It may block, to renew."""
    rid: str = ""
    requester: str = ""
    """Callers with the same one share a server's process."""
    run: str | None = None
    is_person: bool = False
    """The client is the person's own: on their machine, or signed in as them. A remit alone shows no such thing."""

    def __repr__(self) -> str:
        return f"Caller({self.rid})"


def holder_of(kernel: Api, token: Callable[[], str], is_person: bool = False) -> Caller:
    """Raises `Refused` for a token that is not genuine."""
    remit = kernel.verify(token())
    person = (remit.document.get("requested_by") or {}).get("id")
    requester = f"person:{person}" if person else f"tree:{remit.rids[0]}"
    return Caller(token, remit.rids[-1], requester, remit.document.get("run"), is_person)


def at_the_keyboard(kernel: Api, token: Callable[[], str]) -> Caller:
    """On stdio a bad remit is refused call by call, where the person will see why."""
    with suppress(Refused):
        return holder_of(kernel, token, is_person=True)
    return Caller(token)


class Bearers:
    """Over HTTP: the holder of a remit, or a person, who is given one from a template and never sees it."""

    def __init__(
        self, kernel: Api, config: Config, templates: Sequence[str], identify: Callable[[str], Person]
    ) -> None:
        self._kernel, self._templates, self._identify = kernel, templates, identify
        self.issuer = config.service.jwt.issuer if config.service.jwt and templates else None
        """Where a client can sign its person in."""
        self._leases: dict[tuple[str, str, frozenset[str]], Lease] = {}
        self._leasing = threading.Lock()

    async def identify(self, token: str) -> Caller:
        if self._templates and not token.startswith("krt1."):
            return await asyncio.to_thread(self._person, token)
        if not token:
            raise Refused("token_malformed", "send the remit in one header, as `Authorization: Bearer krt1.…`")
        return await soon(partial(holder_of, self._kernel, lambda: token))

    def _person(self, token: str) -> Caller:
        """A new token or connection is no way to a new budget. Other roles are another remit."""
        person = self._identify(token)
        with self._leasing:
            lease = self._leases.get(key := (person.via, person.id, frozenset(person.roles)))
            if lease is None or self._kernel.verify(lease.token).document["exp"] <= time.time():
                lease = self._leases[key] = self._lease(person)
        return holder_of(self._kernel, lambda: lease.token, is_person=True)

    def _lease(self, person: Person) -> Lease:
        for template in self._templates:
            try:
                return Lease(self._kernel, template, person={"id": person.id, "roles": person.roles}, via=person.via)
            except Refused as refusal:
                if refusal.reason != "template_not_granted":
                    raise
        raise Refused("template_not_granted", f"none of this proxy's remits is open to the roles of {person.id}")
