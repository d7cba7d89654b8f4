"""Work that must never hold up a decision."""

import logging
import os
import queue
import threading
from collections.abc import Callable
from typing import Generic, TypeVar

Item = TypeVar("Item")
log = logging.getLogger("kernos")


class Background(Generic[Item]):
    """One thread behind a bounded queue. It starts on demand, so a forked child gets its own."""

    def __init__(self, name: str, handle: Callable[[Item], None], capacity: int) -> None:
        self._name, self._handle, self._capacity = name, handle, capacity
        self._workers: dict[int, tuple[queue.SimpleQueue[Item | None], threading.Thread]] = {}

    def submit(self, item: Item) -> bool:
        """Whether there was room for it."""
        items, _ = self._workers.get(os.getpid()) or self._start()
        if items.qsize() >= self._capacity:
            return False
        items.put(item)
        return True

    def finish(self, patience: float) -> None:
        """Wait for what was submitted, for a while."""
        if worker := self._workers.pop(os.getpid(), None):
            worker[0].put(None)
            worker[1].join(patience)

    def _start(self) -> tuple[queue.SimpleQueue[Item | None], threading.Thread]:
        items: queue.SimpleQueue[Item | None] = queue.SimpleQueue()
        thread = threading.Thread(target=self._work, args=(items,), name=self._name, daemon=True)
        thread.start()
        worker = self._workers.setdefault(os.getpid(), (items, thread))
        if worker[1] is not thread:
            items.put(None)
        return worker

    def _work(self, items: queue.SimpleQueue[Item | None]) -> None:
        while (item := items.get()) is not None:
            try:
                self._handle(item)
            except Exception as error:  # noqa: BLE001 - the next item must still be handled
                log.error("%s failed with %s", self._name, type(error).__name__)
            del item
