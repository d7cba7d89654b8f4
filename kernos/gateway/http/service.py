"""What the endpoints and pages of one worker share."""

from time import perf_counter

from anyio import CapacityLimiter

from kernos.api import Decision, RawRequest
from kernos.async_kernel import AsyncKernel
from kernos.errors import Refused
from kernos.gateway.http.health import Health
from kernos.gateway.http.metrics import Metrics
from kernos.gateway.http.origins import Origins
from kernos.gateway.http.people import People
from kernos.gateway.http.wire import as_refusal
from kernos.kernel import Kernel


class Service:
    def __init__(self, kernel: Kernel, local: bool) -> None:
        self.kernel, self.settings = kernel, kernel.config.service
        self.async_kernel = AsyncKernel(kernel)
        self.origins = Origins(self.settings, local)
        self.people = People(kernel)
        self.health = Health(kernel)
        self.metrics = Metrics()
        self.parsing = CapacityLimiter(2)
        """The threads for large bodies, which take many times their size once parsed."""

    def decide(self, request: RawRequest, since: float) -> Decision:
        began = perf_counter()
        decision = self.kernel.decide_request(request, since=since)
        self.metrics.decided(decision, perf_counter() - began)
        return decision

    def refusing(self, error: Exception) -> Refused:
        """Count a request that ends in this error."""
        refusal = as_refusal(error)
        self.metrics.refused(refusal.reason)
        return refusal
