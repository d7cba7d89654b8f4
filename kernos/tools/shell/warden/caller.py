"""A stopped system call's thread: its memory, its descriptors, and where its paths lead."""

# Path would respell what the kernel must see as it was written.
# ruff: noqa: PTH115, PTH123

import ctypes
import errno
import os
import re
import stat
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from functools import cached_property
from typing import NamedTuple

from kernos.tools.files import way
from kernos.tools.shell.warden.linux import checked, failure, libc, signed
from kernos.tools.shell.warden.seccomp import Listener

AT_FDCWD = -100
_PAGE = 4096
_PIDFD_GETFD, _PIDFD_THREAD = 438, os.O_EXCL
_RESTART = 512
_SELF = re.compile(r"/+(proc/+(thread-)?self|dev(?=/+fd))(?=/|$)")


class Opened(NamedTuple):
    descriptor: int
    flags: int


class Proceed:
    """The call may go on as it is. Only for what Landlock guards, or what was judged by its registers."""


Answer = Opened | type[Proceed] | None
Call = Callable[["Caller", Sequence[int]], Answer]
"""It takes the caller and the call's registers."""


def descriptor_of(thread: int, number: int) -> int:
    held = os.pidfd_open(thread, _PIDFD_THREAD)
    try:
        return checked(libc.syscall(_PIDFD_GETFD, held, number, 0))
    finally:
        os.close(held)


class Entry(NamedTuple):
    """A name in a folder that the warden holds open, so that no symlink can come between the check and the act."""

    folder: int
    name: str
    path: str
    status: os.stat_result | None
    spellings: tuple[str, ...] = ()
    """The path as it read at each symlink on the way here."""

    @property
    def kind(self) -> int:
        return stat.S_IFMT(self.status.st_mode) if self.status else 0

    def existing(self) -> os.stat_result:
        if self.status is None:
            raise failure(errno.ENOENT)
        return self.status


class Caller(ExitStack):
    """Closes what it has opened when the call is answered."""

    def __init__(self, listener: Listener, call: int, thread: int) -> None:
        super().__init__()
        self._listener, self._call, self.thread = listener, call, thread

    def memory(self, address: int, size: int) -> bytes:
        data = ctypes.create_string_buffer(size)
        self._copy(libc.process_vm_readv, data, address)
        self._listener.confirm(self._call)
        return data.raw

    def write(self, address: int, data: bytes) -> None:
        self._listener.confirm(self._call)
        self._copy(libc.process_vm_writev, ctypes.create_string_buffer(data, len(data)), address)

    def _copy(self, direction: Callable[..., int], data: "ctypes.Array[ctypes.c_char]", address: int) -> None:
        here, there = ((ctypes.c_size_t * 2)(start, len(data)) for start in (ctypes.addressof(data), address))
        if direction(self.thread, here, 1, there, 1, 0) != len(data):
            raise failure(errno.EFAULT)

    def text(self, address: int) -> str:
        """Read up to the end of a page at a time, since the next may not be mapped."""
        data = b""
        while b"\0" not in data:
            if len(data) >= _PAGE:
                raise failure(errno.ENAMETOOLONG)
            start = address + len(data)
            data += self.memory(start, min(_PAGE - start % _PAGE, 256 + 8 * len(data)))
        return os.fsdecode(data.partition(b"\0")[0])

    @cached_property
    def _status(self) -> dict[bytes, bytes]:
        with open(f"/proc/{self.thread}/status", "rb") as file:
            return dict(line.split(b":", 1) for line in file)

    def yield_to_signals(self) -> None:
        """Raises if the thread has ended, or has a signal to handle, which it cannot while it waits for an answer."""
        self._listener.confirm(self._call)
        vars(self).pop("_status", None)
        own, shared, blocked = (int(self._status[name], 16) for name in (b"SigPnd", b"ShdPnd", b"SigBlk"))
        if (own | shared) & ~blocked:
            # The kernel repeats or ends the call as the handler asks, but only in the thread that gets the signal.
            raise failure(_RESTART if own & ~blocked or int(self._status[b"Threads"]) == 1 else errno.EINTR)

    def program(self) -> str:
        return os.readlink(f"/proc/{self.thread}/exe").rpartition("/")[2]

    def process(self) -> int:
        return int(self._status[b"Tgid"])

    def masked(self, mode: int) -> int:
        return mode & 0o777 & ~int(self._status[b"Umask"], 8)

    def hold(self, descriptor: int) -> int:
        self.callback(os.close, descriptor)
        return descriptor

    def descriptor(self, number: int) -> int:
        """A copy of one that the command has already."""
        copy = self.hold(descriptor_of(self.thread, number))
        self._listener.confirm(self._call)
        return os.dup(copy)

    def locate(self, start: int, path: str, follow: bool) -> Entry:
        """The kernel follows the folders, and says where they led. The last name is followed here."""
        if not path:
            raise failure(errno.ENOENT)
        start, base, written = signed(start), None, path
        if not path.startswith("/"):
            where = "cwd" if start == AT_FDCWD else f"fd/{start}"
            base = self.hold(os.open(f"/proc/{self.thread}/{where}", os.O_PATH))
            written = f"{os.readlink(f'/proc/self/fd/{base}')}/{path}"
        for _ in range(way.MAX_LINKS):
            if own := _SELF.match(path):
                path = f"/proc/{self.process()}{path[own.end() :]}"
            entry = self._entry(base, path)
            if not follow or entry.kind != stat.S_IFLNK:
                if path.endswith("/") and entry.kind not in (0, stat.S_IFDIR):
                    raise failure(errno.ENOTDIR)
                return entry if written == entry.path else entry._replace(spellings=_spellings(written, follow))
            base, path = entry.folder, os.readlink(entry.name, dir_fd=entry.folder)
        raise failure(errno.ELOOP)

    def opened(self, number: int) -> Entry:
        """Where a descriptor's file stands now."""
        return self.locate(AT_FDCWD, f"/proc/{self.thread}/fd/{signed(number)}", True)

    def _entry(self, base: int | None, path: str) -> Entry:
        head, slash, name = (path.rstrip("/") or "/").rpartition("/")
        if name in ("", ".", ".."):
            head, name = path, "."
        folder = self.hold(os.open(head or slash or ".", os.O_PATH | os.O_DIRECTORY, dir_fd=base))
        real = os.readlink(f"/proc/self/fd/{folder}")
        try:
            status = os.lstat(name, dir_fd=folder)
        except FileNotFoundError:
            status = None
        return Entry(folder, name, real if name == "." else f"{real.rstrip('/')}/{name}", status)


def _spellings(path: str, follow: bool) -> tuple[str, ...]:
    folder, _, name = (path, "", "") if follow else path.rstrip("/").rpartition("/")
    # The kernel has found the way, so what stops this is a link in /proc. That is judged by where it led.
    with suppress(way.Unfollowable):
        return tuple(os.path.normpath(f"{spelling}/{name}") for spelling in way.follow(folder).spellings)
    return ()
