"""Awaiting the steps of a call, with the logic of their blocking forms.

A step is tried on the event loop. At the first thing that could block (a file, a key fetch, an engine, a busy or remote
store, a sync to disk) it stops, having changed nothing, and is done again in a thread.
"""

import os
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import cache, partial
from typing import TYPE_CHECKING, Any, TypeVar

from kernos.api import Decision, Intent, Performed, RawRequest
from kernos.deadline import Busy, WouldWait, queued, without_blocking
from kernos.effects.underway import Underway

if TYPE_CHECKING:
    from concurrent.futures import Future, ThreadPoolExecutor

    from kernos.interface import Api

Result = TypeVar("Result")

_THREADS = 256
"""Enough that calls which wait for a hanging look-up leave some for the others."""
_PAUSES = (0.001, 0.002, 0.004, 0.008, 0.016, 0)


async def soon(step: Callable[[], Result], unreceived: Callable[[Result], None] = lambda _: None) -> Result:
    """A step runs to its end even if the caller is cancelled. `unreceived` then gets its result."""
    import asyncio

    def hand_over(done: "Future[Result]") -> None:
        if done.exception() is None:
            unreceived(done.result())

    in_thread, running = queued(step, asyncio.get_running_loop()), None
    try:
        with suppress(WouldWait):
            # A step that went to a thread whenever the store is busy would keep it busy for the next, and so for all.
            for pause in _PAUSES:
                with suppress(Busy):
                    return without_blocking(step)
                await asyncio.sleep(pause)
        running = _threads(os.getpid()).submit(in_thread)
        return await asyncio.wrap_future(running)
    except asyncio.CancelledError:
        if running is None or running.cancel():
            running = _threads(os.getpid()).submit(in_thread)
        running.add_done_callback(hand_over)
        raise


@cache
def _threads(pid: int) -> "ThreadPoolExecutor":
    """Not the loop's own, where a step could wait behind work that has no deadline. A forked child gets new ones."""
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(_THREADS, "kernos-step")


async def decide_request(kernel: "Api", raw: RawRequest, *, audit_only: bool = False) -> Decision:
    return await soon(partial(kernel.decide_request, raw, audit_only=audit_only), kernel.withdraw)


async def carry_out(
    kernel: "Api", capability: str, tool: str, args: dict[str, Any], action: Callable[[Intent], Awaitable[Any]]
) -> Performed:
    def never_ran(effect: Underway | Performed) -> None:
        if not isinstance(effect, Performed):
            effect.abandon()

    if isinstance(effect := await soon(partial(kernel.begin, capability, tool, args), never_ran), Performed):
        return effect
    try:
        done = effect.screened(await action(effect.intent))
    except Exception as error:
        await soon(partial(effect.fail, error))
        raise
    return await soon(partial(effect.succeed, done))
