"""One deadline for all that a request waits for, kept in the context so that it follows the request into threads.

Whatever can block asks `ends` how long it may. On an event loop the answer is `WouldWait`, raised before anything
has been written, and the caller does the same work again in a thread.
"""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextvars import ContextVar, copy_context
from functools import partial
from math import inf
from time import monotonic
from typing import TYPE_CHECKING, TypeVar

from kernos.errors import Refused

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

Result = TypeVar("Result")

_ends: ContextVar[float] = ContextVar("kernos_deadline", default=inf)
_queued_at: ContextVar[float | None] = ContextVar("kernos_queued_at", default=None)
_origin: ContextVar["AbstractEventLoop | None"] = ContextVar("kernos_origin", default=None)
_on_loop: ContextVar[bool] = ContextVar("kernos_on_loop", default=False)


class WouldWait(BaseException):
    """The work is on an event loop, and would have held it up. It is no failure, so no `except Exception` takes it."""


class Busy(WouldWait):
    """Only a lock is in the way, which its holder will soon let go of."""


class Deadline:
    """`with Deadline(at):` nothing in the block waits past that monotonic time."""

    __slots__ = ("_before", "at")

    def __init__(self, at: float) -> None:
        self.at = at

    def __enter__(self) -> None:
        self._before = _ends.set(self.at)

    def __exit__(self, *_: object) -> None:
        _ends.reset(self._before)


def within(seconds: float, since: float | None = None) -> Deadline:
    """Counted from `since`, or else from when the work was queued, or else from now."""
    return Deadline((since or _queued_at.get() or monotonic()) + seconds)


def queued(work: Callable[[], Result], loop: "AbstractEventLoop") -> Callable[[], Result]:
    """The work, to be done later or in another thread, with its deadlines running from now."""
    context = copy_context()
    context.run(_queued_at.set, monotonic())
    context.run(_origin.set, loop)
    return partial(context.run, work)


def origin() -> "AbstractEventLoop | None":
    """The event loop that awaits this work, if one does."""
    return _origin.get()


def ends(patience: float) -> float:
    """The monotonic time at which to stop waiting: after `patience` seconds, or at the deadline if that is sooner."""
    about_to_block()
    return min(_ends.get(), monotonic() + patience)


def left() -> float:
    """Seconds until the deadline."""
    return _ends.get() - monotonic()


def check() -> None:
    """Long work calls this now and then."""
    if left() <= 0:
        raise exceeded()


def exceeded() -> Refused:
    return Refused("deadline_exceeded", "the call could not be decided within `decision_deadline`")


def about_to_block() -> None:
    """Call it before touching a file or doing long work."""
    if _on_loop.get():
        raise WouldWait


def on_loop() -> bool:
    return _on_loop.get()


def without_blocking(work: Callable[[], Result]) -> Result:
    before = _on_loop.set(True)
    try:
        return work()
    finally:
        _on_loop.reset(before)


def in_thread(name: str, work: Callable[[], Result]) -> "Future[Result]":
    """For work that takes no timeout, such as resolving a name: the thread can be left behind."""
    outcome: Future[Result] = Future()

    def run() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:  # noqa: BLE001 - raised again for whoever waits
            outcome.set_exception(error)

    threading.Thread(target=run, name=name, daemon=True).start()
    return outcome
