"""All that Kernos does around a fork, so that a child shares no connection, process or lock with its parent."""

import os
import threading
from contextlib import AbstractContextManager, ExitStack
from typing import Protocol
from weakref import WeakSet


class Inherited(Protocol):
    def after_fork(self) -> None:
        """Runs in the child, while it has one thread. Any lock may be held for ever."""


class Unshareable(Protocol):
    def while_forking(self) -> AbstractContextManager[object]:
        """Entered before the fork, and left after it in both processes."""


_inherited: WeakSet[Inherited] = WeakSet()
_unshareable: WeakSet[Unshareable] = WeakSet()
_held = ExitStack()

no_fork = threading.RLock()
"""Held while something exists that a child must drop and that `after_fork` cannot find yet."""


def watch_forks(inherited: Inherited) -> None:
    with no_fork:
        _inherited.add(inherited)


def keep_from_forks(unshareable: Unshareable) -> None:
    with no_fork:
        _unshareable.add(unshareable)


def _before() -> None:
    no_fork.acquire()
    _held.callback(no_fork.release)
    for unshareable in list(_unshareable):
        _held.enter_context(unshareable.while_forking())


def _in_child() -> None:
    _held.close()
    no_fork._at_fork_reinit()  # type: ignore[attr-defined]  # as `logging` does with its own lock
    for inherited in list(_inherited):
        inherited.after_fork()


os.register_at_fork(before=_before, after_in_parent=_held.close, after_in_child=_in_child)
