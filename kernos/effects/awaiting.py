"""Awaiting the steps of a call, with the logic of their blocking forms.

A step is tried on the event loop. At the first thing that could block (a file, a key fetch, an engine, a busy or remote
store, a sync to disk) it stops, having changed nothing, and is done again in a thread.
"""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from time import monotonic
from typing import Any, TypeVar

from kernos.api import Api, Decision, EffectFailed, Intent, Performed, RawRequest, Underway
from kernos.deadline import Busy, WouldWait, in_thread, without_blocking

Result = TypeVar("Result")

_PAUSES = (0.001, 0.002, 0.004, 0.008, 0.016, 0)


async def soon(step: Callable[[], Result], unreceived: Callable[[Result], None] = lambda _: None) -> Result:
    """A step runs to its end even if the caller is cancelled. `unreceived` then gets its result."""
    import asyncio

    with suppress(WouldWait):
        # A step that went to a thread whenever the store is busy would keep it busy for the next, and so for all.
        for pause in _PAUSES:
            with suppress(Busy):
                return without_blocking(step)
            await asyncio.sleep(pause)
    running = asyncio.get_running_loop().run_in_executor(None, copy_context().run, step)

    def hand_over(_: object) -> None:
        if not running.cancelled() and running.exception() is None:
            unreceived(running.result())

    try:
        return await asyncio.shield(running)
    except asyncio.CancelledError:
        running.add_done_callback(hand_over)
        raise


async def decide_request(kernel: Api, raw: RawRequest, *, audit_only: bool = False) -> Decision:
    return await soon(partial(kernel.decide_request, raw, audit_only=audit_only, since=monotonic()), kernel.withdraw)


async def carry_out(
    kernel: Api, capability: str, tool: str, args: dict[str, Any], action: Callable[[Intent], Awaitable[Any]]
) -> Performed:
    def never_ran(effect: Underway | Performed) -> None:
        if not isinstance(effect, Performed):
            in_thread("kernos-receipt", partial(effect.fail, EffectFailed("the caller left before the effect began")))

    if isinstance(effect := await soon(partial(kernel.begin, capability, tool, args), never_ran), Performed):
        return effect
    try:
        done = effect.screened(await action(effect.intent))
    except Exception as error:
        await soon(partial(effect.fail, error))
        raise
    return await soon(partial(effect.succeed, done))
