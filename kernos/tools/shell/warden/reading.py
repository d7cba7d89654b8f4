"""The short way for most of what commands ask: reading an ordinary file by a path that holds no symlink.

It only ever opens what `Files` would. Whatever else it meets, errors too, is left to `Files`.
"""

import ctypes
import fcntl
import os
import stat
import struct
from collections.abc import Collection, Sequence
from functools import cache

from kernos.tools.shell.warden.access import Access
from kernos.tools.shell.warden.caller import AT_FDCWD
from kernos.tools.shell.warden.linux import libc

_OPENAT2, _NO_SYMLINKS = 437, 4
_HARMLESS = os.O_CLOEXEC | os.O_NOCTTY | os.O_NONBLOCK | os.O_NOFOLLOW | os.O_DIRECTORY
_CWD, _LONGEST, _SIZE_OF_HOW = AT_FDCWD & 0xFFFFFFFF, 512, ctypes.c_size_t(24)


class PlainReads:
    def __init__(self, access: Access, own_files: Collection[str]) -> None:
        self._is_plain, self._own_files = access.is_plain, own_files
        self._text = ctypes.create_string_buffer(_LONGEST)
        self._here = (ctypes.c_size_t * 2)(ctypes.addressof(self._text), _LONGEST)
        self._there = (ctypes.c_size_t * 2)(0, _LONGEST)
        self._processes = os.open("/proc", os.O_PATH)

    def open(self, thread: int, registers: Sequence[int]) -> int | None:
        """The descriptor that answers an `openat`, if it is of the plain kind."""
        start, flags = registers[0] & 0xFFFFFFFF, registers[2] & 0xFFFFFFFF
        if flags & ~_HARMLESS:
            return None
        self._there[0] = registers[1]
        read = libc.process_vm_readv(thread, self._here, 1, self._there, 1, 0)
        if read <= len(given := self._text.value):
            return None
        path = given.decode(errors="surrogateescape")
        try:
            if path[:1] != "/":
                link = f"{thread}/cwd" if start == _CWD else f"{thread}/fd/{start}"
                path = f"{os.readlink(link, dir_fd=self._processes)}/{path.removeprefix('./')}"
            if not self._is_plain(path) or path in self._own_files:
                return None
            # Opening a device or a pipe has effects of its own.
            name = path.encode(errors="surrogateescape")
            if not stat.S_ISREG(mode := os.lstat(name).st_mode) and not stat.S_ISDIR(mode):
                return None
        except OSError:
            return None
        # With no symlink on the way, the path that was judged is the real one.
        descriptor: int = libc.syscall(_OPENAT2, AT_FDCWD, name, _how(flags), _SIZE_OF_HOW)
        if descriptor < 0:
            return None
        opened = os.fstat(descriptor)
        if opened.st_mode != mode or (opened.st_nlink > 1 and not stat.S_ISDIR(mode)):
            os.close(descriptor)
            return None
        if not flags & os.O_NONBLOCK:
            fcntl.fcntl(descriptor, fcntl.F_SETFL, 0)
        return descriptor


@cache
def _how(flags: int) -> bytes:
    return struct.pack("3Q", flags | os.O_NONBLOCK | os.O_NOCTTY, 0, _NO_SYMLINKS)
