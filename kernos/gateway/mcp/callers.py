"""Whose remit a request is decided by."""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from kernos.api import Api
from kernos.errors import Refused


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
