"""The Kernel's awaitable twin. The logic is the Kernel's; only the waiting differs."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextlib import suppress
from functools import partial, wraps
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from kernos.core.capabilities import Intent
from kernos.core.decision import Decision
from kernos.core.effect import Effect, Performed
from kernos.core.request import RawRequest, Request
from kernos.core.settlement import must_be_durable
from kernos.core.trial import Trial
from kernos.engine.interface import Answer
from kernos.guard import Function
from kernos.kernel import Kernel
from kernos.store.database import Database, Impatient, WouldWait

P = ParamSpec("P")
R = TypeVar("R")

_SMALL = 16 * 1024
"""Deriving from larger arguments could hold up the event loop, so it is done in a thread."""


def _in_thread(
    method: Callable[Concatenate[Kernel, P], R],
) -> Callable[Concatenate["AsyncKernel", P], Coroutine[Any, Any, R]]:
    @wraps(method)
    async def awaitable(self: "AsyncKernel", /, *args: P.args, **kwargs: P.kwargs) -> R:
        return await asyncio.to_thread(method, self.kernel, *args, **kwargs)

    return awaitable


class AsyncKernel:
    """Use it as `async with AsyncKernel.from_config(path) as kernel`, or wrap a Kernel that you have."""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        self._batches: dict[asyncio.AbstractEventLoop, dict[asyncio.Future[Decision | None], tuple[Trial, Answer]]] = {}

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
    ) -> Decision:
        return await self.decide_request(Request(remit_token, tool, args, run_id, idempotency_key, unattended, dry_run))

    async def decide_request(self, request: RawRequest, *, audit_only: bool = False) -> Decision:
        kernel = self.kernel
        if not _is_small(request):
            return await asyncio.to_thread(kernel.decide_request, request, audit_only=audit_only)
        trial = kernel.prepare(request, audit_only)
        if not isinstance(trial, Trial):
            return await asyncio.to_thread(kernel.turn_away, *trial)
        if any(place.tree for place in trial.question.call.places):
            return await asyncio.to_thread(kernel.conclude, trial)
        answer = trial.question.recall() or await asyncio.to_thread(trial.question.ask)
        if not must_be_durable(trial, answer) and (decision := await self._commit_soon(trial, answer)) is not None:
            return decision
        return (await asyncio.to_thread(kernel.settle, [(trial, answer)], kernel.database))[0]

    def _commit_soon(self, trial: Trial, answer: Answer) -> "asyncio.Future[Decision | None]":
        """Decisions made in one turn of the loop share a transaction, on the loop. None means it would have to wait."""
        loop = asyncio.get_running_loop()
        if loop not in self._batches:
            self._batches[loop] = {}
            loop.call_soon(self._commit, loop)
        self._batches[loop][future := loop.create_future()] = (trial, answer)
        return future

    def _commit(self, loop: asyncio.AbstractEventLoop) -> None:
        batch = {future: each for future, each in self._batches.pop(loop).items() if not future.cancelled()}
        decisions: Sequence[Decision | None] = [None] * len(batch)
        try:
            with suppress(WouldWait):
                decisions = self.kernel.settle(list(batch.values()), Impatient(self.kernel.database))
        finally:
            for future, decision in zip(batch, decisions, strict=True):
                future.set_result(decision)

    async def carry_out(
        self, capability: str, tool: str, args: dict[str, Any], action: Callable[[Intent], Awaitable[Any]]
    ) -> Performed:
        effect = Effect(self.kernel, capability, tool, args)
        # Asking a team's own OPA for its revision would block.
        quick = _is_small(args) and self.kernel.policy.engine.reads is not None
        if isinstance(intent := await self._in_store(effect.begin, quick), Performed):
            return intent
        try:
            done = effect.screened(intent, await action(intent))
        except Exception as error:
            await self._in_store(partial(effect.fail, error))
            raise
        return await self._in_store(partial(effect.succeed, done))

    async def _in_store(self, step: Callable[[Database], R], quick: bool = True) -> R:
        if quick:
            with suppress(WouldWait):
                return step(Impatient(self.kernel.database))
        return await asyncio.to_thread(step, self.kernel.database)

    def tool(self, tool: str, **description: Any) -> Callable[[Function], Function]:
        return self.kernel.tool(tool, **description)

    offer = _in_thread(Kernel.offer)
    consume = _in_thread(Kernel.consume)
    complete = _in_thread(Kernel.complete)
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


def _is_small(request: RawRequest) -> bool:
    if isinstance(request, bytes | str):
        return len(request) <= _SMALL
    room, pending = _SMALL, [request.args if isinstance(request, Request) else request]
    while pending and room >= 0:
        value: Any = pending.pop()
        if isinstance(value, str):
            room -= len(value)
        elif isinstance(value, dict | list | tuple) and (room := room - 8 * len(value)) >= 0:
            pending += value.values() if isinstance(value, dict) else value
    return room >= 0
