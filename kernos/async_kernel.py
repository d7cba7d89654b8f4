"""A Kernel or a client, to be awaited. The logic is theirs; `kernos.effects.awaiting` says how the waiting differs."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Collection, Coroutine
from functools import partial, wraps
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from kernos.api import ApprovalRequest, Decision, Intent, Performed, RawRequest, Request
from kernos.effects import awaiting
from kernos.effects.decorator import Function
from kernos.interface import Api, Waiting

P = ParamSpec("P")
R = TypeVar("R")


def _in_thread(
    method: Callable[Concatenate[Api, P], R],
) -> Callable[Concatenate["AsyncKernel", P], Coroutine[Any, Any, R]]:
    @wraps(method, updated=())
    async def awaitable(self: "AsyncKernel", /, *args: P.args, **kwargs: P.kwargs) -> R:
        own: Callable[P, R] = getattr(self.kernel, method.__name__)
        return await asyncio.to_thread(own, *args, **kwargs)

    return awaitable


def _soon(
    method: Callable[Concatenate[Api, P], R],
) -> Callable[Concatenate["AsyncKernel", P], Coroutine[Any, Any, R]]:
    @wraps(method, updated=())
    async def awaitable(self: "AsyncKernel", /, *args: P.args, **kwargs: P.kwargs) -> R:
        own: Callable[P, R] = getattr(self.kernel, method.__name__)
        return await awaiting.soon(partial(own, *args, **kwargs))

    return awaitable


class AsyncKernel:
    """Use it as `async with AsyncKernel.from_config(path) as kernel`, or wrap a Kernel that you have."""

    def __init__(self, kernel: Api) -> None:
        self.kernel = kernel

    @classmethod
    def from_config(cls, path: str | os.PathLike[str] = "kernos.yaml") -> Self:
        from kernos.kernel import Kernel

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

    def tool(
        self, tool: str, *, context: str | Collection[str] = (), **description: Any
    ) -> Callable[[Function], Function]:
        return self.kernel.tool(tool, context=context, **description)

    async def wait(self, remit_token: str, approval_id: str, *, timeout: float | None = None) -> ApprovalRequest:
        waiting = Waiting(self.kernel, remit_token, approval_id, timeout)
        while not isinstance(found := await asyncio.to_thread(waiting.look), ApprovalRequest):
            await asyncio.sleep(found)
        return found

    offer = _in_thread(Api.offer)
    consume = _soon(Api.consume)
    complete = _soon(Api.complete)
    receipt = _in_thread(Api.receipt)
    issue = _in_thread(Api.issue)
    derive = _in_thread(Api.derive)
    obtain = _in_thread(Api.obtain)
    renew = _in_thread(Api.renew)
    revoke = _in_thread(Api.revoke)
    charge = _in_thread(Api.charge)
    usage = _in_thread(Api.usage)
    approve = _in_thread(Api.approve)
    reject = _in_thread(Api.reject)
    approval = _in_thread(Api.approval)
    own_approval = _in_thread(Api.own_approval)
    close = _in_thread(Api.close)
