"""People who bring their own credential over HTTP. Each is given a remit from a template, and never sees it."""

import threading
from collections.abc import Sequence

from kernos.errors import Refused
from kernos.gateway.http.people import People
from kernos.kernel import Kernel
from kernos.operations import Person
from kernos.remit.lease import Lease


class Requesters:
    def __init__(self, kernel: Kernel, templates: Sequence[str]) -> None:
        self._kernel, self._templates, self._people = kernel, templates, People(kernel)
        self.issuer = jwt.issuer if (jwt := kernel.config.service.jwt) else None
        """Where a client can sign its person in."""
        self._leases: dict[tuple[object, ...], Lease] = {}
        self._leasing, self._made_from = threading.Lock(), kernel.config.remits

    def lease_of(self, credential: str) -> Lease:
        """A new token, connection or gateway is no way to a new budget."""
        person = self._people.identify(credential)
        with self._leasing:
            if (templates := self._kernel.config.remits) != self._made_from:
                # A lease would go on renewing what a template no longer gives.
                self._leases, self._made_from = {}, templates
            lease = self._leases.get(key := (person.via, person.id, frozenset(person.roles), person.manager))
            if lease is None or self._kernel.verify(lease.token).document["exp"] <= self._kernel.clock():
                lease = self._leases[key] = self._lease(person)
        return lease

    def _lease(self, person: Person) -> Lease:
        for template in self._templates:
            try:
                token = self._kernel.resume(template, person.as_requester, person.via)
                return Lease(self._kernel, template, resume=token)
            except Refused as refusal:
                if refusal.reason != "template_not_granted":
                    raise
        raise Refused("template_not_granted", f"none of this gateway's remits is open to the roles of {person.id}")
