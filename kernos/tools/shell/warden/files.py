"""The system calls that open or change a file, made on a confined command's behalf."""

import errno
import fcntl
import os
import re
import stat
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from kernos.tools.shell.warden.access import DEVICES, Access
from kernos.tools.shell.warden.caller import AT_FDCWD, Caller, Entry, checked, failure, libc, signed

STDIO = "/dev/kernos/"
"""Opening `STDIO + "0"` gives the warden's own standard input, and so on."""

_HELD = re.compile(r"/dev/std(in|out|err)|/(?:dev|proc/self)/fd/(\d{1,9})")
_CHANGING = os.O_WRONLY | os.O_RDWR | os.O_TRUNC
_NOFOLLOW, _REMOVEDIR, _EMPTY_PATH = 0x100, 0x200, 0x1000
_NOREPLACE, _EXCHANGE = 1, 2


class Opened(NamedTuple):
    descriptor: int
    close_on_exec: bool


class Proceed:
    """The call may go on as it is. Only for what was judged by its registers, which cannot change meanwhile."""


Answer = Opened | type[Proceed] | None


class Files:
    def __init__(self, access: Access) -> None:
        self._access = access

    def calls(self) -> dict[str, Callable[..., Answer]]:
        """Each takes the caller and the call's registers."""
        here, create = AT_FDCWD, os.O_CREAT | os.O_WRONLY | os.O_TRUNC
        return {
            "openat": lambda c, a: self._open(c, *a[:4]),
            "open": lambda c, a: self._open(c, here, *a[:3]),
            "creat": lambda c, a: self._open(c, here, a[0], create, a[1]),
            "truncate": lambda c, a: os.ftruncate(c.hold(self._file(c, here, c.text(a[0]), os.O_WRONLY, 0)), a[1]),
            "mkdirat": lambda c, a: self._mkdir(c, *a[:3]),
            "mkdir": lambda c, a: self._mkdir(c, here, *a[:2]),
            "unlinkat": lambda c, a: self._remove(c, *a[:3]),
            "unlink": lambda c, a: self._remove(c, here, a[0], 0),
            "rmdir": lambda c, a: self._remove(c, here, a[0], _REMOVEDIR),
            "renameat2": lambda c, a: self._rename(c, *a[:5]),
            "renameat": lambda c, a: self._rename(c, a[0], a[1], a[2], a[3], 0),
            "rename": lambda c, a: self._rename(c, here, a[0], here, a[1], 0),
            "symlinkat": lambda c, a: self._symlink(c, *a[:3]),
            "symlink": lambda c, a: self._symlink(c, a[0], here, a[1]),
            "fchmodat2": lambda c, a: self._chmod(self._target(c, a[0], a[1], a[3]), a[2]),
            "fchmodat": lambda c, a: self._chmod(self._target(c, a[0], a[1], 0), a[2]),
            "chmod": lambda c, a: self._chmod(self._target(c, here, a[0], 0), a[1]),
            "fchmod": lambda c, a: self._chmod(self._target(c, a[0], 0, 0), a[1]),
            "fchownat": lambda c, a: self._chown(self._target(c, a[0], a[1], a[4]), a[2], a[3]),
            "chown": lambda c, a: self._chown(self._target(c, here, a[0], 0), a[1], a[2]),
            "lchown": lambda c, a: self._chown(self._target(c, here, a[0], _NOFOLLOW), a[1], a[2]),
            "fchown": lambda c, a: self._chown(self._target(c, a[0], 0, 0), a[1], a[2]),
            "utimensat": lambda c, a: self._touch(self._target(c, a[0], a[1], a[3]), a[2] and c.memory(a[2], 32)),
        }

    def _open(self, caller: Caller, start: int, address: int, flags: int, mode: int) -> Answer:
        flags = signed(flags)
        if flags & os.O_PATH:
            return Proceed
        path, close_on_exec = caller.text(address), bool(flags & os.O_CLOEXEC)
        if path in (f"{STDIO}0", f"{STDIO}1", f"{STDIO}2"):
            return Opened(os.dup(int(path[-1])), close_on_exec)
        if held := _HELD.fullmatch(path):
            copy = caller.descriptor(int(held[2]) if held[2] else ("in", "out", "err").index(held[1]))
            if not fcntl.fcntl(copy, fcntl.F_GETFL) & os.O_PATH:
                return Opened(copy, close_on_exec)
            os.close(copy)
        if flags & os.O_TMPFILE == os.O_TMPFILE:
            raise failure(errno.EOPNOTSUPP)
        return Opened(self._file(caller, start, path, flags, mode), close_on_exec)

    def _file(self, caller: Caller, start: int, path: str, flags: int, mode: int) -> int:
        exclusive = flags & os.O_CREAT and flags & os.O_EXCL
        entry = caller.locate(start, path, not exclusive and not flags & os.O_NOFOLLOW)
        if entry.status is None and not flags & os.O_CREAT:
            raise failure(errno.ENOENT)
        if entry.status and (exclusive or entry.kind == stat.S_IFLNK):
            raise failure(errno.EEXIST if exclusive else errno.ELOOP)
        changes, device = bool(flags & _CHANGING) or entry.status is None, entry.path in DEVICES
        if changes and not device:
            _require(self._may_change(entry))
        else:
            _require(self._access.may_read(entry.path, entry.kind == stat.S_IFDIR, caller.process))
            _require(device or self._access.may_pass(entry.spellings, False))
        _require(device or entry.kind in (0, stat.S_IFREG, stat.S_IFDIR))

        # Nothing is cut, and nothing waited for, until it is known what was opened.
        careful = flags & ~(os.O_TRUNC | (0 if changes else os.O_CREAT)) | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY
        if flags & _CHANGING == os.O_TRUNC:
            careful |= os.O_RDWR
        mode = caller.masked(mode) if flags & os.O_CREAT else 0
        descriptor = caller.hold(os.open(entry.name, careful, mode, dir_fd=entry.folder))
        opened = os.fstat(descriptor)
        _require(os.path.samestat(opened, entry.status) if entry.status else stat.S_ISREG(opened.st_mode))
        if stat.S_ISREG(opened.st_mode):
            if (entry.status or opened).st_nlink > 1:
                _require(not changes and self._access.may_read_linked(entry.path))
            if flags & os.O_TRUNC:
                os.ftruncate(descriptor, 0)
        os.set_blocking(descriptor, not flags & os.O_NONBLOCK)
        return os.dup(descriptor)

    def _may_change(self, entry: Entry, tree: bool = False) -> bool:
        return self._access.may_change(entry.path, tree) and self._access.may_pass(entry.spellings, True, tree)

    def _new(self, caller: Caller, start: int, address: int, tree: bool) -> Entry:
        entry = caller.locate(start, caller.text(address), False)
        if entry.status:
            raise failure(errno.EEXIST)
        _require(self._may_change(entry, tree))
        return entry

    def _mkdir(self, caller: Caller, start: int, address: int, mode: int) -> None:
        entry = self._new(caller, start, address, False)
        os.mkdir(entry.name, caller.masked(mode) | self._kept(entry.path), dir_fd=entry.folder)

    def _kept(self, folder: str) -> int:
        """A folder in the scratch folder stays open to its owner, who has to remove it."""
        return stat.S_IRWXU if self._access.is_scratch(folder) else 0

    def _symlink(self, caller: Caller, target: int, start: int, address: int) -> None:
        entry = self._new(caller, start, address, True)
        _require(self._access.may_redirect(entry.path))
        os.symlink(caller.text(target), entry.name, dir_fd=entry.folder)

    def _remove(self, caller: Caller, start: int, address: int, flags: int) -> None:
        entry = caller.locate(start, caller.text(address), False)
        entry.existing()
        _require(self._may_change(entry))
        (os.rmdir if flags & _REMOVEDIR else os.unlink)(entry.name, dir_fd=entry.folder)

    def _rename(self, caller: Caller, old_start: int, old_at: int, new_start: int, new_at: int, flags: int) -> None:
        old = caller.locate(old_start, caller.text(old_at), False)
        new = caller.locate(new_start, caller.text(new_at), False)
        old.existing()
        if signed(flags) & ~(_NOREPLACE | _EXCHANGE):
            raise failure(errno.EINVAL)
        # The floor does not reach into the scratch folder, so what leaves it must be copied, a file at a time.
        if self._access.is_scratch(old.path) != self._access.is_scratch(new.path):
            raise failure(errno.EXDEV)
        tree = not {old.kind, new.kind}.isdisjoint((stat.S_IFDIR, stat.S_IFLNK))
        _require(self._may_change(old, tree) and self._may_change(new, tree))
        _require(self._access.may_redirect(new.path) and (not flags & _EXCHANGE or self._access.may_redirect(old.path)))
        checked(libc.renameat2(old.folder, os.fsencode(old.name), new.folder, os.fsencode(new.name), signed(flags)))

    def _target(self, caller: Caller, start: int, address: int, flags: int) -> int:
        """The file whose attributes are to change, held by a descriptor that follows nothing."""
        path = caller.text(address) if address else ""
        if not address or (not path and flags & _EMPTY_PATH):
            entry = caller.opened(start)
        else:
            entry = caller.locate(start, path, not flags & _NOFOLLOW)
        status = entry.existing()
        _require(self._may_change(entry) and (entry.kind == stat.S_IFDIR or status.st_nlink == 1))
        held = caller.hold(os.open(entry.name, os.O_PATH | os.O_NOFOLLOW, dir_fd=entry.folder))
        _require(os.path.samestat(os.fstat(held), status))
        return held

    def _chmod(self, held: int, mode: int) -> None:
        kind, file = stat.S_IFMT(os.fstat(held).st_mode), Path(f"/proc/self/fd/{held}")
        if kind == stat.S_IFLNK:
            raise failure(errno.EOPNOTSUPP)
        file.chmod(mode & 0o777 | (self._kept(str(file.readlink())) if kind == stat.S_IFDIR else 0))

    def _chown(self, held: int, user: int, group: int) -> None:
        """Copying tools set the owner that a file has already. Any other is refused."""
        status = os.fstat(held)
        if signed(user) not in (-1, signed(status.st_uid)) or signed(group) not in (-1, signed(status.st_gid)):
            raise failure(errno.EPERM)

    def _touch(self, held: int, times: bytes | int) -> None:
        checked(libc.utimensat(held, b"", times or None, _EMPTY_PATH))


def _require(permitted: bool) -> None:
    if not permitted:
        raise failure(errno.EACCES)
