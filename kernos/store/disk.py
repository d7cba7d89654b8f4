"""The room that a SQLite store takes on its disk.

Deleting rows needs room of its own, so a reserve is set aside beside the store, for pruning on a full disk. The log
is kept to half of the reserve, since it must first be copied into the store.
"""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from time import monotonic

_MIB = 2**20
LOG_LIMIT = 16 * _MIB
_LOOK_AGAIN = 0.005


class Disk:
    def __init__(self, store: Path) -> None:
        self.files = tuple(Path(f"{store.resolve()}{end}") for end in ("", "-wal", "-reserve", "-shm", "-journal"))
        self._store, self._log, self._reserve = self.files[:3]
        self._next_look, self._log_limit = 0.0, LOG_LIMIT
        self._released = False

    def log_is_long(self) -> bool:
        if monotonic() < self._next_look:
            return False
        if _size(self._log) > self._log_limit:
            return True
        self.look_later()
        return False

    def look_later(self, seconds: float = _LOOK_AGAIN) -> None:
        self._next_look = monotonic() + seconds

    def is_full(self) -> bool:
        return shutil.disk_usage(self._store.parent).free < _MIB

    def keep_reserve(self) -> int:
        """It grows with the store, unless that would take half of the room that is left. Returns the log's limit."""
        wanted = 2 * min(_MIB + _size(self._store) + _size(self._log), LOG_LIMIT)
        mebibytes = (wanted - _size(self._reserve)) // _MIB
        with suppress(OSError):
            if not self._released and 0 < 2 * mebibytes * _MIB < shutil.disk_usage(self._store.parent).free:
                with self._reserve.open("ab") as file:
                    # Zeros would take no room on a file system that compresses.
                    file.writelines([os.urandom(_MIB)] * mebibytes)
        self._log_limit = max(_size(self._reserve) // 2, _MIB // 4)
        return self._log_limit

    @contextmanager
    def reserve_released(self) -> Iterator[None]:
        self._released = True
        try:
            with suppress(OSError):
                self._reserve.unlink()
            yield
        finally:
            self._released = False
            self.keep_reserve()


def _size(file: Path) -> int:
    try:
        return file.stat().st_size
    except FileNotFoundError:
        return 0
