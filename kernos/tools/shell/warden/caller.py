"""A stopped system call's thread: its memory, its descriptors, and where its paths lead."""

# Path would respell what the kernel must see as it was written.
# ruff: noqa: PTH115, PTH123

import ctypes
import errno
import os
import re
import stat
from contextlib import ExitStack, suppress
from functools import cached_property
from typing import Any, NamedTuple

from kernos.tools.files import way

libc = ctypes.CDLL(None, use_errno=True)

AT_FDCWD = -100
_PAGE, _MAX_LINKS = 4096, 40
_PIDFD_GETFD, _PIDFD_THREAD = 438, os.O_EXCL
_SELF = re.compile(r"/+(proc/+(thread-)?self|dev(?=/+fd))(?=/|$)")


def failure(code: int) -> OSError:
    return OSError(code, os.strerror(code))


def checked(result: int) -> int:
    if result < 0:
        raise failure(ctypes.get_errno())
    return result


def signed(register: int) -> int:
    """The kernel reads an `int` argument from the lower half of its register."""
    return ctypes.c_int(register).value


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

    def __init__(self, context: Any) -> None:
        super().__init__()
        self._context = context
        self.thread: int = context.pid

    def memory(self, address: int, size: int) -> bytes:
        data: bytes | None = self._context.read(address, size)
        if data is None:
            raise failure(errno.EFAULT)
        return data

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

    def process(self) -> int:
        return int(self._status[b"Tgid"])

    def masked(self, mode: int) -> int:
        return mode & 0o777 & ~int(self._status[b"Umask"], 8)

    def hold(self, descriptor: int) -> int:
        self.callback(os.close, descriptor)
        return descriptor

    def descriptor(self, number: int) -> int:
        """A copy of one that the command has already."""
        return checked(libc.syscall(_PIDFD_GETFD, self.hold(os.pidfd_open(self.thread, _PIDFD_THREAD)), number, 0))

    def locate(self, start: int, path: str, follow: bool) -> Entry:
        """The kernel follows the folders, and says where they led. The last name is followed here."""
        if not path:
            raise failure(errno.ENOENT)
        start, base, written = signed(start), None, path
        if not path.startswith("/"):
            where = "cwd" if start == AT_FDCWD else f"fd/{start}"
            base = self.hold(os.open(f"/proc/{self.thread}/{where}", os.O_PATH))
            written = f"{os.readlink(f'/proc/self/fd/{base}')}/{path}"
        for _ in range(_MAX_LINKS):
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
