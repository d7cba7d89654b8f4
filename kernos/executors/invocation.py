"""Deciding a request and, if it is allowed, carrying it out."""

from collections.abc import Callable
from contextlib import suppress
from time import monotonic
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn, cast

import msgspec

from kernos.api import Called, Decision, EffectFailed, Performed, RawRequest, Receipt, Request, spending
from kernos.errors import KernosError, Refused
from kernos.executors.dispatch import execute
from kernos.holder import vouched
from kernos.interface import Api
from kernos.pinning import pinned
from kernos.request import read_request

if TYPE_CHECKING:
    from kernos.async_kernel import AsyncKernel
    from kernos.kernel import Kernel


class Invocation(NamedTuple):
    decision: Decision
    """After redirects, that of the last one."""
    result: Any = None
    receipt: Receipt | None = None
    error: str | None = None
    """Why an allowed call has no result."""
    refusal: Refused | None = None
    """Set if that was a refusal rather than a failure."""
    redirects: tuple[Receipt, ...] = ()
    """The requests that led to this one."""

    @classmethod
    def of(cls, kernel: "Kernel", decision: Decision, perform: Callable[[str], Performed]) -> "Invocation":
        """What comes of handing the decision's capability, if it has one, to `perform`."""
        if decision.capability is None:
            return cls(decision)
        try:
            with spending(kernel, decision) as capability:
                performed = perform(capability)
        except EffectFailed as failure:
            return cls(decision, None, failure.receipt, str(failure))
        except KernosError as error:
            receipt = None
            with suppress(KernosError):
                receipt = kernel.receipt(decision.decision_id)
            return cls(decision, None, receipt, str(error), error if isinstance(error, Refused) else None)
        return cls(decision, performed.result, performed.receipt)

    @classmethod
    def told(cls, called: Called) -> "Invocation":
        decision = Decision(**{name: getattr(called, name) for name in Decision.__struct_fields__})
        refusal = called.refusal and Refused(called.refusal["reason"], called.refusal["detail"])
        return cls(decision, called.result, called.receipt, called.error, refusal or None, called.redirects)

    @property
    def succeeded(self) -> bool:
        return self.decision.allowed and self.error is None

    def to_dict(self) -> dict[str, Any]:
        fields = self.decision.to_dict()
        fields.pop("capability", None)
        fields |= {"result": self.result, "receipt": msgspec.to_builtins(self.receipt)}
        if self.error is not None:
            fields["error"] = self.error
        if self.refusal is not None:
            fields["refusal"] = {"reason": self.refusal.reason, "detail": self.refusal.detail}
        if self.redirects:
            fields["redirects"] = msgspec.to_builtins(list(self.redirects))
        return fields

    def __bool__(self) -> NoReturn:
        raise TypeError("an Invocation is neither true nor false; use invocation.succeeded")


def invoke(kernel: Api, raw: RawRequest, *, since: float | None = None) -> Invocation:
    """Whatever goes wrong, the result says so, rather than an exception. For a client, it is the service that acts."""
    if call := getattr(kernel, "call", None):
        return Invocation.told(call(raw))
    return _invoke_here(cast("Kernel", kernel), raw, since)


@pinned
def _invoke_here(kernel: "Kernel", raw: RawRequest, since: float | None) -> Invocation:
    try:
        request = read_request(raw)
    except Refused:
        return Invocation(kernel.decide_request(raw))
    tool = kernel.tools.get(request.tool)
    if tool is None or tool.spec.run is None:
        # A key would bring back an allow that `decide` gave earlier.
        return _once(kernel, msgspec.structs.replace(request, idempotency_key=None), since)
    return _follow_redirects(kernel, request, _once(kernel, request, since))


def _follow_redirects(kernel: "Kernel", request: Request, invocation: Invocation) -> Invocation:
    """Decide and send what an HTTP tool's answer redirects to. Any other invocation comes back as it is."""
    from kernos.tools.http.redirects import next_request
    from kernos.tools.http.settings import HttpRun

    run = tool.spec.run if (tool := kernel.tools.get(request.tool)) else None
    while isinstance(run, HttpRun) and invocation.receipt and len(invocation.redirects) < run.max_redirects:
        if (hop := next_request(request, run, invocation.result)) is None:
            break
        # Kernos makes this request itself, of one whose proof it has accepted.
        before = vouched.set(request.remit_token)
        try:
            followed = _once(kernel, request := hop)
        finally:
            vouched.reset(before)
        invocation = followed._replace(redirects=(*invocation.redirects, invocation.receipt))
    return invocation


async def invoke_async(kernel: "Api | AsyncKernel", raw: RawRequest) -> Invocation:
    """An effect that has begun runs to its receipt even if the caller is cancelled."""
    import asyncio

    return await asyncio.to_thread(invoke, kernel if isinstance(kernel, Api) else kernel.kernel, raw, since=monotonic())


def _once(kernel: "Kernel", request: Request, since: float | None = None) -> Invocation:
    decision = kernel.decide_request(request, to_execute=True, since=since)
    return Invocation.of(kernel, decision, lambda capability: execute(kernel, capability, request.tool, request.args))
