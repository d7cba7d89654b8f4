"""The Kernel, to be awaited. The logic is the Kernel's; `kernos.effects.awaiting` says how the waiting differs."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Coroutine
from functools import partial, wraps
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from kernos.api import Decision, Intent, Performed, RawRequest, Request
from kernos.effects import awaiting
from kernos.effects.decorator import Function
from kernos.kernel import Kernel

P = ParamSpec("P")
R = TypeVar("R")


def _in_thread(
    method: Callable[Concatenate[Kernel, P], R],
) -> Callable[Concatenate["AsyncKernel", P], Coroutine[Any, Any, R]]:
    @wraps(method)
    async def awaitable(self: "AsyncKernel", /, *args: P.args, **kwargs: P.kwargs) -> R:
        return await asyncio.to_thread(method, self.kernel, *args, **kwargs)

    return awaitable


def _soon(
    method: Callable[Concatenate[Kernel, P], R],
) -> Callable[Concatenate["AsyncKernel", P], Coroutine[Any, Any, R]]:
    @wraps(method)
    async def awaitable(self: "AsyncKernel", /, *args: P.args, **kwargs: P.kwargs) -> R:
        return await awaiting.soon(partial(method, self.kernel, *args, **kwargs))

    return awaitable


class AsyncKernel:
    """Use it as `async with AsyncKernel.from_config(path) as kernel`, or wrap a Kernel that you have."""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel

    @classmethod
    def from_config(cls, path: str | os.PathLike[str] = "kernos.yaml") -> Self:
        return cls(Kernel.from_config(path))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def decide(
        self,
        remit_token: str,
        tool: str,
        args: dict[str, Any],
        *,
        run_id: str | None = None,
        idempotency_key: str | None = None,
        unattended: bool = False,
        dry_run: bool = False,
        proof: str | None = None,
    ) -> Decision:
        return await self.decide_request(
            Request(remit_token, tool, args, run_id, idempotency_key, unattended, dry_run, proof)
        )

    async def decide_request(self, request: RawRequest, *, audit_only: bool = False) -> Decision:
        return await awaiting.decide_request(self.kernel, request, audit_only=audit_only)

    async def carry_out(
        self, capability: str, tool: str, args: dict[str, Any], action: Callable[[Intent], Awaitable[Any]]
    ) -> Performed:
        return await awaiting.carry_out(self.kernel, capability, tool, args, action)

    def tool(self, tool: str, **description: Any) -> Callable[[Function], Function]:
        return self.kernel.tool(tool, **description)

    offer = _in_thread(Kernel.offer)
    consume = _soon(Kernel.consume)
    complete = _soon(Kernel.complete)
    receipt = _in_thread(Kernel.receipt)
    issue = _in_thread(Kernel.issue)
    derive = _in_thread(Kernel.derive)
    revoke = _in_thread(Kernel.revoke)
    charge = _in_thread(Kernel.charge)
    usage = _in_thread(Kernel.usage)
    approve = _in_thread(Kernel.approve)
    reject = _in_thread(Kernel.reject)
    approval = _in_thread(Kernel.approval)
    close = _in_thread(Kernel.close)
