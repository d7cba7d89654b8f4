"""Protected files whose content is in git's index. `git show` gives that content anyway, and `git status` must read it.

A command can write an index, and so could test guesses at a file's content. So each file is looked up only once.
"""

# ruff: noqa: PTH120

import hashlib
import os
import stat
import struct
from collections.abc import Callable
from contextlib import suppress

from kernos.tools.shell.warden.caller import Entry

_LARGEST, _LARGEST_INDEX = 1 << 20, 1 << 28
_HASHES = {"sha1": 20, "sha256": 32}
_EXTENDED = 0x4000


class Tracked:
    def __init__(self) -> None:
        self._matched: dict[tuple[int, int], bytes | None] = {}

    def content(self, entry: Entry, open_for_command: Callable[[str], int]) -> bytes | None:
        """The file's content, if it is what an index that the command can read has for this path."""
        status = entry.existing()
        if entry.kind != stat.S_IFREG or status.st_nlink > 1 or status.st_size > _LARGEST:
            return None
        if entry.path.startswith(("/proc/", "/sys/")):
            return None
        with suppress(OSError, ValueError, IndexError, struct.error):
            content = _read(os.open(entry.name, os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=entry.folder), _LARGEST)
            if (identity := (status.st_dev, status.st_ino)) not in self._matched:
                self._matched[identity] = None
                if _is_indexed(entry.path, content, open_for_command):
                    self._matched[identity] = content
            return content if content == self._matched[identity] else None
        return None


def _read(descriptor: int, most: int) -> bytes:
    with os.fdopen(descriptor, "rb") as file:
        return file.read(min(most, os.fstat(descriptor).st_size + 1))


def _is_indexed(path: str, content: bytes, open_for_command: Callable[[str], int]) -> bool:
    top = os.path.dirname(path)
    while not os.path.lexists(folder := f"{top}/.git"):
        if top == "/":
            return False
        top = os.path.dirname(top)
    if not os.path.isdir(folder):  # noqa: PTH112
        # A linked work tree or a submodule.
        named = os.fsdecode(_read(open_for_command(folder), 4096)).removeprefix("gitdir: ").rstrip("\r\n")
        folder = os.path.join(top, named)  # noqa: PTH118
    index, name = _read(open_for_command(f"{folder}/index"), _LARGEST_INDEX), os.fsencode(os.path.relpath(path, top))
    # git may have been told to check files out with other line ends than it stores.
    blobs = [b"blob %d\0%b" % (len(text), text) for text in (content, content.replace(b"\r\n", b"\n"))]
    for algorithm, size in _HASHES.items():
        with suppress(ValueError, IndexError, struct.error):
            if _object_id(index, name, size) in (hashlib.new(algorithm, blob).digest() for blob in blobs):
                return True
    return False


def _object_id(index: bytes, wanted: bytes, size: int) -> bytes | None:
    """Of the first entry with this name. gitformat-index(5) describes the file."""
    version, count = struct.unpack_from(">II", index, 4)
    start, name = 12, b""
    for _ in range(count):
        found, flags = struct.unpack_from(f">{size}sH", index, start + 40)
        at = start + 42 + size + (2 if flags & _EXTENDED else 0)
        if version < 4:
            name = index[at : (end := index.index(b"\0", at))]
            start += (end - start + 8) & ~7
        else:
            dropped = index[at] & 0x7F
            while index[at] & 0x80 and dropped <= len(name):
                at += 1
                dropped = (dropped + 1) << 7 | index[at] & 0x7F
            name = name[: len(name) - dropped] + index[at + 1 : (end := index.index(b"\0", at + 1))]
            start = end + 1
        if name == wanted:
            return bytes(found)
    return None
