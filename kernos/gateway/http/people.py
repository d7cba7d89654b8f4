"""Who is asking. Loopback proves nothing, since the agent lives there too.

A person comes only from a token that the store knows, or from the identity provider. A remit is never one. Somebody
who has been removed is refused either way, and a credential that is not valid is recorded.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from kernos.errors import Refused
from kernos.gateway.http.provider import Provider
from kernos.kernel import Kernel
from kernos.operations import TOKEN_PREFIX, Person

MAX_CREDENTIAL = 32 * 1024


class People:
    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel
        self._provider = Provider(settings, kernel.config.proxy) if (settings := kernel.config.service.jwt) else None

    def identify(self, token: str) -> Person:
        if not token:
            raise Refused("credential_missing", "this needs a person's token; `kernos users add` makes one")
        with self.recording_refusals():
            return self._holder_of(token)

    def admit(self, person: Person) -> Person:
        """Somebody whom an identity provider vouches for."""
        if self._kernel.operations.is_removed(person.id):
            raise Refused("credential_invalid", "you have been removed; `kernos users readmit` lets you in again")
        return person

    @contextmanager
    def recording_refusals(self) -> Iterator[None]:
        try:
            yield
        except Refused as refusal:
            if refusal.reason == "credential_invalid":
                self._kernel.operations.refuse_credential(refusal)
            raise

    def _holder_of(self, token: str) -> Person:
        if token.startswith("krt1."):
            raise Refused("credential_invalid", "a remit is not a person's credential; `kernos users add` makes one")
        if token.startswith(TOKEN_PREFIX):
            if person := self._kernel.operations.person_by_token(token, self._kernel.clock()):
                return person
        elif self._provider and len(token) <= MAX_CREDENTIAL:
            return self.admit(self._provider.identify(token))
        raise Refused("credential_invalid", "this token is unknown, has expired or has been removed")


def require_operator(person: Person) -> None:
    if not person.operator:
        raise Refused("operator_required", f"this is for operators, and {person.id} is not one")


def via_of(person: Person) -> str:
    """How the ledger names somebody who acted through the service."""
    return f"{person.id} by {person.via}"
