"""The agent's side of a remit: the key that it is bound to, and the remit that is in force. No store or engine."""

import os
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any, Self

from kernos.api import Request
from kernos.errors import Refused
from kernos.remit import proof, token
from kernos.remit.drafting import plain
from kernos.remit.keys import PrivateKey, encode
from kernos.request import read_arguments

acting_as: ContextVar[Request | None] = ContextVar("kernos_acting", default=None)
holding: ContextVar["Holder | None"] = ContextVar("kernos_holding", default=None)
vouched: ContextVar[str | None] = ContextVar("kernos_vouched", default=None)
"""The token whose proof was used up on the request that is being served. Only this process's Kernel sees it."""


class Holder:
    """An Ed25519 key that never leaves the agent. A remit that names its `public_key` is useless without it."""

    def __init__(self, key: PrivateKey, clock: Callable[[], float] = time.time) -> None:
        self._key, self.clock = key, clock
        self.public_key = encode(key.public.raw)

    @classmethod
    def generate(cls) -> Self:
        return cls(PrivateKey.generate())

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> Self:
        """From a `.key` file that `kernos keys generate` wrote."""
        return cls(PrivateKey.read(Path(path)))

    def prove(self, remit_token: str, tool: str, args: Mapping[str, Any], *, run_id: str | None = None) -> str:
        """A proof for one request. It is good once, for a minute."""
        return self.prove_digest(remit_token, tool, read_arguments(args).digest, run_id)

    def prove_digest(self, remit_token: str, tool: str, args_digest: str, run_id: str | None) -> str:
        return proof.make(self._key, _as_text(remit_token), tool, args_digest, run_id, self.clock())

    def delegate(self, remit_token: str, /, **claims: Any) -> str:
        """A child of a remit that this key holds, made offline. It takes the claims that `derive` takes.

        Whether it is narrower is judged by the gateway that first sees it.
        """
        if unverified(remit_token).claims.holder != self.public_key:
            raise Refused("request_invalid", "only the key that a remit names as its holder can delegate it offline")
        child = token.extend(remit_token, plain(claims), self._key, int(self.clock()))
        # So that a mistake shows here, and not in the sub-agent.
        unverified(child)
        return child

    def __repr__(self) -> str:
        return f"Holder({self.public_key})"


def unverified(remit_token: str) -> token.Remit:
    """What a token says of itself. An agent has no issuer's key to check that with."""
    return token.verify(_as_text(remit_token), None)[-1]


def _as_text(remit_token: object) -> str:
    if not isinstance(remit_token, str) or not remit_token.isascii():
        raise Refused("token_malformed", "a remit's token is ASCII text")
    return remit_token


def checked(holder: object) -> Holder | None:
    if not isinstance(holder, Holder | None):
        raise TypeError("holder is the kernos.Holder itself, not its public key")
    return holder


@contextmanager
def acting(
    remit_token: str,
    *,
    holder: Holder | None = None,
    run_id: str | None = None,
    idempotency_key: str | None = None,
    unattended: bool = False,
) -> Iterator[None]:
    """Guarded functions called in this block act under this remit. It is no parameter, so a model cannot supply it.

    `holder` signs a new proof for each request in the block. A block within it keeps that holder unless it names one.
    """
    held_before = holding.set(checked(holder) or holding.get())
    before = acting_as.set(Request(remit_token, "", {}, run_id, idempotency_key, unattended))
    try:
        yield
    finally:
        holding.reset(held_before)
        acting_as.reset(before)
