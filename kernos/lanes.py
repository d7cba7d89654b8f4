"""Bounding work in progress, fairly."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic

from kernos.forks import watch_forks


class Lanes:
    """Lets `width` threads at a time into each named lane, in order of arrival. A semaphore lets late ones overtake."""

    def __init__(self, width: int) -> None:
        self._width = width
        self.after_fork()
        watch_forks(self)

    def after_fork(self) -> None:
        self._lock = threading.Lock()
        self._queues: dict[str, list[threading.Lock]] = {}

    @contextmanager
    def enter(self, name: str, ends: float) -> Iterator[None]:
        """Raises `TimeoutError` at the monotonic time `ends`."""
        (ticket := threading.Lock()).acquire()
        with self._lock:
            queue = self._queues.setdefault(name, [])
            queue.append(ticket)
            must_wait = len(queue) > self._width
        try:
            if must_wait and not ticket.acquire(timeout=max(0, ends - monotonic())):
                raise TimeoutError
            yield
        finally:
            with self._lock:
                was_inside = queue.index(ticket) < self._width
                queue.remove(ticket)
                if was_inside and len(queue) >= self._width:
                    queue[self._width - 1].release()
                elif not queue:
                    self._queues.pop(name, None)
