"""Protected files that git tracks. They are never changed, and git has to work around them.

One is read only while its content is that in the index, which `git show` gives anyway. A command can write an index,
and could test guesses at a file's content that way. So each file, under whatever name, is looked up only once.
"""

# ruff: noqa: PTH120

import hashlib
import os
import stat
import struct
from collections.abc import Callable
from contextlib import suppress

from kernos.tools.shell.warden.caller import Entry
from kernos.tools.shell.warden.linux import file_with

_LARGEST, _LARGEST_INDEX = 1 << 20, 1 << 28
_HASHES = {"sha1": 20, "sha256": 32}
_EXTENDED = 0x4000
_Identity = tuple[int, int]
_Opener = Callable[[str], int]
"""Opens a file for reading, if the command could."""


class Tracked:
    def __init__(self) -> None:
        self._matched: dict[_Identity, bytes | None] = {}
        self._spared: dict[_Identity, tuple[str, bytes]] = {}
        self._drafts: dict[_Identity, int] = {}

    def content(self, entry: Entry, opener: _Opener) -> bytes | None:
        """The file's content, if it is what the index has for this path."""
        if (content := _content(entry)) is None:
            return None
        if (identity := _identity(entry)) not in self._matched:
            # git may have been told to check files out with other line ends than it stores.
            blobs = [b"blob %d\0%b" % (len(text), text) for text in (content, content.replace(b"\r\n", b"\n"))]
            ids = _ids(entry.path, opener)
            matches = any(
                hashlib.new(algorithm, blob).digest() == ids[algorithm] for algorithm in ids for blob in blobs
            )
            self._matched[identity] = content if matches else None
        return content if content == self._matched[identity] else None

    def spare(self, entry: Entry, opener: _Opener) -> bool:
        """Whether git may be told that the file is removed. It writes a file anew if only its times have changed."""
        if (content := _content(entry)) is None or not _ids(entry.path, opener):
            return False
        self._spared[identity := _identity(entry)] = (entry.path, content)
        if identity in self._drafts:
            os.close(self._drafts.pop(identity))
        return True

    def draft(self, entry: Entry) -> int | None:
        """What git writes to in place of a spared file."""
        if (identity := _identity(entry)) not in self._spared or identity in self._drafts:
            return None
        self._drafts[identity] = file_with(b"")
        return os.dup(self._drafts[identity])

    def left_as_they_were(self) -> list[str]:
        """The spared files that git meant to remove, or to give another content."""
        drafts = {file: os.pread(draft, _LARGEST + 1, 0) for file, draft in [*self._drafts.items()]}
        return [path for file, (path, content) in [*self._spared.items()] if drafts.get(file) != content]


def _identity(entry: Entry) -> _Identity:
    return entry.existing().st_dev, entry.existing().st_ino


def _content(entry: Entry) -> bytes | None:
    status = entry.existing()
    small = entry.kind == stat.S_IFREG and status.st_nlink == 1 and status.st_size <= _LARGEST
    if small and not entry.path.startswith(("/proc/", "/sys/")):
        with suppress(OSError):
            return _read(os.open(entry.name, os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=entry.folder), _LARGEST)
    return None


def _read(descriptor: int, most: int) -> bytes:
    with os.fdopen(descriptor, "rb") as file:
        return file.read(min(most, os.fstat(descriptor).st_size + 1))


def _ids(path: str, opener: _Opener) -> dict[str, bytes]:
    """What the index has for the path, by hash function. An index does not say which one it is for."""
    top, ids = os.path.dirname(path), {}
    while not os.path.lexists(folder := f"{top}/.git") and top != "/":
        top = os.path.dirname(top)
    with suppress(OSError, ValueError):
        if os.path.isfile(folder):  # noqa: PTH113
            # A linked work tree or a submodule.
            named = os.fsdecode(_read(opener(folder), 4096)).removeprefix("gitdir: ").rstrip("\r\n")
            folder = os.path.join(top, named)  # noqa: PTH118
        index, name = _read(opener(f"{folder}/index"), _LARGEST_INDEX), os.fsencode(os.path.relpath(path, top))
        for algorithm, size in _HASHES.items():
            with suppress(ValueError, IndexError, struct.error):
                if found := _object_id(index, name, size):
                    ids[algorithm] = found
    return ids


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
