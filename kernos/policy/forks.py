"""Lets objects drop, in a forked child, what belongs to the parent."""

import os
import threading
from typing import Protocol
from weakref import WeakSet


class Inherited(Protocol):
    def after_fork(self) -> None:
        """Runs in the child, while it has one thread. Any lock may be held for ever."""


_objects: WeakSet[Inherited] = WeakSet()

no_fork = threading.RLock()
"""Held while something exists that a child must drop and that `after_fork` cannot find yet."""


def watch_forks(inherited: Inherited) -> None:
    with no_fork:
        _objects.add(inherited)


def _in_child() -> None:
    no_fork._at_fork_reinit()  # type: ignore[attr-defined]  # as `logging` does with its own lock
    for inherited in list(_objects):
        inherited.after_fork()


os.register_at_fork(before=no_fork.acquire, after_in_parent=no_fork.release, after_in_child=_in_child)
