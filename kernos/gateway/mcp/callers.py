"""Whose remit a request is decided by.

On stdio it is the one that the gateway was started with. Over HTTP it comes from that request's own bearer token, which
is verified first, and never from a session. The gateway's key signs only for the caller on stdio.
"""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, NamedTuple, cast

from kernos.effects.awaiting import soon
from kernos.errors import ConfigError, Refused
from kernos.gateway.mcp.desk import Desk
from kernos.holder import Holder
from kernos.interface import Api
from kernos.remit.lease import Lease
from kernos.remit.token import Remit, verify

if TYPE_CHECKING:
    from kernos.gateway.mcp.requesters import Requesters
    from kernos.kernel import Kernel


class Caller(NamedTuple):
    token: Callable[[], str]
    """The remit as it is now. It may block, to renew."""
    rid: str = ""
    requester: str = ""
    """Callers with the same one share a server's process."""
    run: str | None = None
    is_person: bool = False
    """The client is the person's own: on their machine, or signed in as them. A remit alone shows no such thing."""
    key: Holder | None = None
    """Signs for this caller. It belongs to a caller and not to the gateway, so that it never signs for a bearer."""
    needs_proof: bool = False
    """The remit has a holder, and it is the client that has the key."""

    def __repr__(self) -> str:
        return f"Caller({self.rid})"


def _caller(remit: Remit, token: Callable[[], str], is_person: bool = False, key: Holder | None = None) -> Caller:
    person = (remit.document.get("requested_by") or {}).get("id")
    requester = f"person:{person}" if person else f"tree:{remit.rids[0]}"
    needs_proof = remit.holder is not None and key is None
    return Caller(token, remit.rids[-1], requester, remit.document.get("run"), is_person, key, needs_proof)


def at_the_keyboard(kernel: Api, token: str, template: str, key: Holder | None, run: str | None) -> Caller:
    """On stdio a bad remit is refused call by call, where the person will see why. So it is not verified here."""
    lease: Lease | Desk
    if not token and kernel.is_remote:
        # A service renews an expired token only for its holder, so a remit that may lie idle needs one.
        key = key or Holder.generate()
        lease = Lease(kernel, template, run=run, holder=key.public_key)
    elif not token:
        lease = Desk(cast("Kernel", kernel), template, run, key.public_key if key else None)

    def current() -> str:
        return token or lease.token

    try:
        remit = verify(current(), None)[-1]
    except Refused:
        return Caller(current)
    if key and remit.holder and remit.claims.holder != key.public_key:
        raise ConfigError("--key: the remit names another holder than this key")
    if kernel.is_remote and remit.holder and not key:
        raise ConfigError("the remit has a holder, and with --url the gateway must make the proofs; pass --key")
    return _caller(remit, current, True, key)


class Bearers:
    """Over HTTP: the holder of a remit, or a person."""

    def __init__(self, kernel: Api, people: "Requesters | None") -> None:
        self._kernel, self._people = kernel, people
        self.issuer = people.issuer if people else None

    async def identify(self, token: str) -> Caller:
        if self._people and not token.startswith("krt1."):
            lease = await asyncio.to_thread(self._people.lease_of, token)
            return _caller(await soon(lambda: self._kernel.verify(lease.token)), lambda: lease.token, is_person=True)
        if not token:
            raise Refused("token_malformed", "send the remit in one header, as `Authorization: Bearer krt1.…`")
        return _caller(await soon(partial(self._kernel.verify, token)), lambda: token)
