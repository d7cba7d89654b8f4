"""What this machine has committed, remembered outside the store, so that a store which has lost it is noticed.

Each commit requires that the events of the open *marks* are in the store. A commit that succeeds thereby comes after
them in the store's log, and no backup or standby can hold it without them. So its own mark takes their place, and only
as many marks are open as commits overlap.

The newest marks are also in a file of the state folder, which the machine's processes share. A process reads it when it
connects, and before a commit that follows a pause, since another may have committed more in the meantime.

A mark that was made in this store at another place, or in another store at this place, is *foreign*. It may be from the
store that this one replaces, or from a rehearsal on a copy. So its absence stops this process, and accuses no store.
"""

import logging
import os
import struct
import time
from collections.abc import Iterable
from contextlib import suppress
from math import inf
from pathlib import Path
from typing import BinaryIO
from zlib import crc32

from kernos.documents import digest
from kernos.errors import ConfigError
from kernos.folders import private_folder

Mark = tuple[int, str, int]
"""An event's id, the start of its hash, and its time."""

_RECORD = struct.Struct("<q12sqq")
"""A mark, and for one that a power cut may take from the store, when the machine was started."""
_SIZE, _SLOTS = _RECORD.size + 4, 32
_SAME_BOOT, _PAUSE, _MOMENT = 5, 0.02, 0.002
"""Seconds."""


class Witness:
    """Without a state folder it remembers only for as long as the process lives."""

    def __init__(self, state_folder: Path | None, location: Path | str) -> None:
        self._state_folder, self._place = state_folder, digest(os.fsencode(location))[:16]
        self._open: set[Mark] = set()
        self._foreign: set[Mark] = set()
        self._file: BinaryIO | None = None
        self._store, self._booted, self._last_commit, self._last_write = "", 0, 0.0, 0.0
        self._slots_seen: set[bytes] = set()

    def marks(self) -> tuple[Mark, ...]:
        if (file := self._file) and time.monotonic() - self._last_commit > _PAUSE:
            with suppress(OSError, ValueError):
                slots = _slots(os.pread(file.fileno(), 2 * _SLOTS * _SIZE, 0))
                self._open |= self._marks_in(slots - self._slots_seen)
                self._slots_seen = slots
        return tuple(self._open)

    def is_foreign(self, lost_at: int) -> bool:
        return any(at == lost_at for _, _, at in self._foreign)

    def recall(self, store: str) -> None:
        """Open the marks of this store at this place, and foreign ones that were made after them.

        Each new connection calls this, and several may at once.
        """
        self._last_commit = -inf
        if store == (before := self._store):
            return
        if before:
            self._foreign = self._foreign | self._open
            self.close()
        self._booted = int(time.time() - time.monotonic())
        try:
            if self._state_folder:
                self._load(private_folder(private_folder(self._state_folder) / "committed"), store)
        except (ConfigError, OSError) as error:
            logging.getLogger("kernos").warning(
                "state_folder: %s; without it, a restored store goes unnoticed after a restart", error
            )
        self._store = store

    def _load(self, folder: Path, store: str) -> None:
        name = f"{store}-{self._place}"
        related = (file for file in folder.iterdir() if {store, self._place} & set(file.name.split("-")))
        found = {file.name: self._marks_in(_slots(file.read_bytes())) for file in related}
        own = found.pop(name, set())
        newest = max((at for _, _, at in own), default=0)
        foreign = {mark for marks in found.values() for mark in marks if mark[2] > newest}
        self._foreign = (self._foreign | foreign) - own
        self._open |= own | foreign
        self._file = os.fdopen(os.open(folder / name, os.O_RDWR | os.O_CREAT, 0o600), "r+b", buffering=0)

    def _marks_in(self, slots: Iterable[bytes]) -> set[Mark]:
        """A slot may be empty, or half written."""
        whole = (_RECORD.unpack_from(slot) for slot in slots if slot == _summed(slot[: _RECORD.size]))
        return {
            (id, hash.decode(), at)
            for id, hash, at, booted in whole
            if not booted or abs(booted - self._booted) <= _SAME_BOOT
        }

    def committed(self, mark: Mark, after: Iterable[Mark], synced: bool) -> None:
        """The file is never synced: a mark that is lost hides a little, and accuses nobody.

        So the write waits no more than SQLite's own unsynced one. It could not `about_to_block`, which would have a
        call that is already committed decided again.
        """
        self._open.add(mark)
        self._open.difference_update(after)
        self._last_commit = now = time.monotonic()
        # A quick commit would feel the write, and the mark of a moment ago tells as much.
        if (file := self._file) and (synced or now - self._last_write > _MOMENT):
            record = _summed(_RECORD.pack(mark[0], mark[1].encode(), mark[2], 0 if synced else self._booted))
            with suppress(OSError, ValueError):
                os.pwrite(file.fileno(), record, (mark[0] % _SLOTS + (0 if synced else _SLOTS)) * _SIZE)
            self._last_write = now

    def close(self) -> None:
        if self._file:
            self._file.close()


def _slots(content: bytes) -> set[bytes]:
    return {content[start : start + _SIZE] for start in range(0, len(content), _SIZE)}


def _summed(record: bytes) -> bytes:
    return record + crc32(record).to_bytes(4)
