"""The remit of the one person on stdio. A lease alone would go on renewing what its template no longer gives."""

import threading
from typing import TYPE_CHECKING

from kernos.deadline import about_to_block
from kernos.remit.lease import Lease

if TYPE_CHECKING:
    from kernos.kernel import Kernel


class Desk:
    def __init__(self, kernel: "Kernel", template: str, run: str | None, holder: str | None) -> None:
        self._kernel, self._name, self._template = kernel, template, kernel.config.remits.get(template)
        self._lease, self._leasing = Lease(kernel, template, run=run, holder=holder), threading.Lock()

    @property
    def token(self) -> str:
        if self._kernel.config.remits.get(self._name) is not self._template:
            about_to_block()
            with self._leasing:
                if (template := self._kernel.config.remits.get(self._name)) != self._template:
                    token = self._kernel.restate(self._name, self._lease.token)
                    self._lease = Lease(self._kernel, self._name, resume=token)
                self._template = template
        return self._lease.token
