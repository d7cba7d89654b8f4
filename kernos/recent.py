"""A cache that is bounded by size."""

import threading
from collections import OrderedDict
from collections.abc import Callable
from typing import Generic, TypeVar

from kernos.forks import watch_forks

Value = TypeVar("Value")


class Recent(Generic[Value]):
    """Forgets the oldest values once their `size`, in bytes of memory, adds up to more than `room`."""

    def __init__(self, room: int, size: Callable[[Value], int]) -> None:
        self._room, self._size = room, size
        self._values: OrderedDict[bytes, Value] = OrderedDict()
        self.after_fork()
        watch_forks(self)

    def after_fork(self) -> None:
        self._lock = threading.Lock()

    def get(self, key: bytes) -> Value | None:
        return self._values.get(key)

    def put(self, key: bytes, value: Value) -> None:
        with self._lock:
            if key in self._values:
                self._room += self._size(self._values.pop(key))
            self._values[key] = value
            self._room -= self._size(value)
            while self._room < 0:
                self._room += self._size(self._values.popitem(last=False)[1])
