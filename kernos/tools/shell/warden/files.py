"""The system calls that open or change a file, made on a confined command's behalf.

A path is followed once, to a name in a folder that the warden holds open. That name is judged, and then acted on
without following a symlink, so the file that was judged is the one that is read or changed.
"""

import errno
import fcntl
import os
import re
import stat
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path

from kernos.tools.shell.warden import terminals
from kernos.tools.shell.warden.access import DEVICES, Access
from kernos.tools.shell.warden.caller import AT_FDCWD, Answer, Call, Caller, Entry, Opened, Proceed
from kernos.tools.shell.warden.linux import Blocked, checked, failure, file_with, forbidden, libc, signed
from kernos.tools.shell.warden.repositories import Repositories
from kernos.tools.shell.warden.tracked import Tracked

_HELD = re.compile(r"/dev/std(in|out|err)|/(?:dev|proc/self)/fd/(\d{1,9})")
_CHANGING = os.O_WRONLY | os.O_RDWR | os.O_TRUNC
_NOFOLLOW, _REMOVEDIR, _EMPTY_PATH = 0x100, 0x200, 0x1000
_NOREPLACE, _EXCHANGE = 1, 2
_MOUNTS = dict.fromkeys(("/proc/mounts", "/proc/self/mounts", "/etc/mtab"), "rootfs / rootfs rw 0 0\n")
_OTHER_NAMES = "it has other names (hard links), which could lie anywhere"


class Files:
    def __init__(
        self, access: Access, repositories: Repositories, tracked: Tracked, own_files: Mapping[str, str]
    ) -> None:
        """`own_files` are read in place of the machine's."""
        self._access, self._repositories, self._own_files = access, repositories, {**_MOUNTS, **own_files}
        self._terminals, self._tracked = terminals.Terminals(), tracked

    def calls(self) -> dict[str, Call]:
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
            "linkat": lambda c, a: self._link(c, *a[:4]),
            "link": lambda c, a: self._link(c, here, a[0], here, a[1]),
            "execve": lambda c, a: self._run(c, a[0]),
            "execveat": lambda *_: Proceed,
            "fchmodat2": lambda c, a: self._chmod(c, _target(c, a[0], a[1], a[3]), a[2]),
            "fchmodat": lambda c, a: self._chmod(c, _target(c, a[0], a[1], 0), a[2]),
            "chmod": lambda c, a: self._chmod(c, _target(c, here, a[0], 0), a[1]),
            "fchmod": lambda c, a: self._chmod(c, _target(c, a[0], 0, 0), a[1]),
            "fchownat": lambda c, a: _chown(_target(c, a[0], a[1], a[4]), a[2], a[3]),
            "chown": lambda c, a: _chown(_target(c, here, a[0], 0), a[1], a[2]),
            "lchown": lambda c, a: _chown(_target(c, here, a[0], _NOFOLLOW), a[1], a[2]),
            "fchown": lambda c, a: _chown(_target(c, a[0], 0, 0), a[1], a[2]),
            "utimensat": lambda c, a: self._touch(c, _target(c, a[0], a[1], a[3]), a[2] and c.memory(a[2], 32)),
        }

    def _open(self, caller: Caller, start: int, address: int, flags: int, mode: int) -> Answer:
        flags = signed(flags)
        if flags & os.O_PATH:
            return Proceed
        path = caller.text(address)
        if path in self._own_files and not flags & _CHANGING:
            return Opened(file_with(self._own_files[path].encode()), flags)
        if terminals.NAMES.fullmatch(path):
            return Opened(self._terminals.open(caller, path, flags), flags)
        if held := _HELD.fullmatch(path):
            copy = caller.descriptor(int(held[2]) if held[2] else ("in", "out", "err").index(held[1]))
            if not fcntl.fcntl(copy, fcntl.F_GETFL) & os.O_PATH:
                return Opened(copy, flags)
            os.close(copy)
        if flags & os.O_TMPFILE == os.O_TMPFILE:
            raise failure(errno.EOPNOTSUPP)
        return Opened(self._file(caller, start, path, flags, mode), flags)

    def _file(self, caller: Caller, start: int, path: str, flags: int, mode: int) -> int:
        exclusive = flags & os.O_CREAT and flags & os.O_EXCL
        entry = caller.locate(start, self._access.private(path), not exclusive and not flags & os.O_NOFOLLOW)
        if entry.status is None and not flags & os.O_CREAT:
            raise failure(errno.ENOENT)
        if exclusive and entry.status and (draft := self._tracked.draft(entry)) is not None:
            return draft
        if entry.status and (exclusive or entry.kind == stat.S_IFLNK):
            raise failure(errno.EEXIST if exclusive else errno.ELOOP)
        changes, device = bool(flags & _CHANGING) or entry.status is None, entry.path in DEVICES
        if changes and not device:
            self._permit("write", entry)
        elif not device and not self._may_read(caller, entry):
            return self._as_tracked(caller, entry)
        if not device and entry.kind not in (0, stat.S_IFREG, stat.S_IFDIR):
            raise Blocked(f"open {entry.path}", "it is a device, a named pipe or a socket")
        return self._opened(caller, entry, flags, mode, changes)

    def _opened(self, caller: Caller, entry: Entry, flags: int, mode: int, changes: bool) -> int:
        """Nothing is cut, and nothing waited for, until it is known what was opened."""
        careful = flags & ~(os.O_TRUNC | (0 if changes else os.O_CREAT)) | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY
        if flags & _CHANGING == os.O_TRUNC:
            careful |= os.O_RDWR
        mode = caller.masked(mode) if flags & os.O_CREAT else 0
        descriptor = caller.hold(os.open(entry.name, careful, mode, dir_fd=entry.folder))
        opened = os.fstat(descriptor)
        if not (os.path.samestat(opened, entry.status) if entry.status else stat.S_ISREG(opened.st_mode)):
            raise failure(errno.EACCES)
        if stat.S_ISREG(opened.st_mode):
            linked = (entry.status or opened).st_nlink > 1 and not self._access.is_scratch(entry.path)
            if linked and (changes or not self._access.may_read_linked(entry.path)):
                raise Blocked(f"{'write' if changes else 'read'} {entry.path}", _OTHER_NAMES)
            if flags & os.O_TRUNC:
                os.ftruncate(descriptor, 0)
        os.set_blocking(descriptor, not flags & os.O_NONBLOCK)
        return os.dup(descriptor)

    def _may_read(self, caller: Caller, entry: Entry) -> bool:
        readable = self._access.may_read(entry.path, entry.kind == stat.S_IFDIR, caller.process)
        return readable and self._access.may_pass(entry.spellings, False)

    def _as_tracked(self, caller: Caller, entry: Entry) -> int:
        """A copy, so that what is written to the file later stays unseen."""
        opener = partial(self._read_whole_path, caller)
        if not self._access.covers(entry.path) or (content := self._tracked.content(entry, opener)) is None:
            raise self._access.refusal("read", entry.path)
        return file_with(content)

    def _read_whole_path(self, caller: Caller, path: str) -> int:
        found = caller.locate(AT_FDCWD, path, True)
        if found.kind != stat.S_IFREG or not self._may_read(caller, found):
            raise failure(errno.EACCES)
        return self._opened(caller, found, os.O_RDONLY, 0, False)

    def _run(self, caller: Caller, address: int) -> Answer:
        """Landlock decides. This is for telling the caller, and for a protected program in a granted tree."""
        entry = None
        with suppress(OSError):
            entry = caller.locate(AT_FDCWD, caller.text(address), True)
        if (
            entry
            and entry.kind == stat.S_IFREG
            and not self._access.is_system(entry.path)
            and not self._may_read(caller, entry)
        ):
            raise self._access.refusal("run", entry.path)
        return Proceed

    def _may_change(self, entry: Entry, tree: bool = False) -> bool:
        return self._access.may_change(entry.path, tree) and self._access.may_pass(entry.spellings, True, tree)

    def _permit(self, action: str, entry: Entry, tree: bool = False) -> None:
        if not self._may_change(entry, tree):
            raise self._access.refusal(action, entry.path)
        self._repositories.guard(action, entry)

    def _git_folder(self, entry: Entry, name: str) -> str | None:
        """The `.git` of which the entry is the part `name`, if only the floor's word on that part keeps it closed."""
        tail = f"/.git{name}"
        if not all(path.endswith(tail) for path in (entry.path, *entry.spellings)):
            return None
        if self._may_change(entry):
            return None
        heads = [f"{path.removesuffix(tail)}/.git/HEAD" for path in (entry.path, *entry.spellings)]
        opened = self._access.may_change(heads[0]) and self._access.may_pass(heads, True)
        usual = opened and self._access.may_pass([entry.path], False)
        return entry.path.removesuffix(name) if usual else None

    def _named(self, caller: Caller, start: int, address: int) -> Entry:
        return caller.locate(start, self._access.private(caller.text(address)), False)

    def _new(self, caller: Caller, start: int, address: int) -> Entry:
        entry = self._named(caller, start, address)
        if entry.status:
            raise failure(errno.EEXIST)
        return entry

    def _mkdir(self, caller: Caller, start: int, address: int, mode: int) -> None:
        entry = self._new(caller, start, address)
        if not self._git_folder(entry, ""):
            self._permit("make", entry)
        os.mkdir(entry.name, caller.masked(mode) | self._kept(entry.path), dir_fd=entry.folder)
        if entry.name in (".git", "objects"):
            self._repositories.note_folder(entry)

    def _kept(self, folder: str) -> int:
        """A folder in the scratch folder stays open to its owner, who has to remove it."""
        return stat.S_IRWXU if self._access.is_scratch(folder) else 0

    def _symlink(self, caller: Caller, target: int, start: int, address: int) -> None:
        entry = self._new(caller, start, address)
        self._permit("make", entry, True)
        self._permit_redirect(entry)
        os.symlink(caller.text(target), entry.name, dir_fd=entry.folder)

    def _permit_redirect(self, entry: Entry) -> None:
        if not self._access.may_redirect(entry.path):
            raise Blocked(f"link or move to {entry.path}", "a tool's configured path leads through it")

    def _link(self, caller: Caller, old_start: int, old_at: int, new_start: int, new_at: int) -> None:
        """Nothing gets into the scratch folder but by being made there, so its files' other names are there too."""
        old, new = self._named(caller, old_start, old_at), self._new(caller, new_start, new_at)
        if not (self._access.is_scratch(old.path) and self._access.is_scratch(new.path)):
            # git tries this for each object, and renames the file instead.
            attempt = "make a hard link" if "/objects/" in new.path else f"make the hard link {new.path}"
            raise Blocked(attempt, "they are allowed only within $TMPDIR", errno.EPERM, routine=True)
        os.link(old.name, new.name, src_dir_fd=old.folder, dst_dir_fd=new.folder, follow_symlinks=False)

    def _remove(self, caller: Caller, start: int, address: int, flags: int) -> None:
        entry = self._named(caller, start, address)
        entry.existing()
        if (
            not self._may_change(entry)
            and self._access.covers(entry.path)
            and caller.program() == "git"
            and self._tracked.spare(entry, partial(self._read_whole_path, caller))
        ):
            return
        git = self._git_folder(entry, "/config")
        emptied = flags & _REMOVEDIR and self._git_folder(entry, "")
        if not emptied and not (git and self._repositories.is_new(git)):
            self._permit("remove", entry)
        (os.rmdir if flags & _REMOVEDIR else os.unlink)(entry.name, dir_fd=entry.folder)

    def _rename(self, caller: Caller, old_start: int, old_at: int, new_start: int, new_at: int, flags: int) -> None:
        old, new = self._named(caller, old_start, old_at), self._named(caller, new_start, new_at)
        old.existing()
        if signed(flags) & ~(_NOREPLACE | _EXCHANGE):
            raise failure(errno.EINVAL)
        # The floor does not reach into the scratch folder, so what leaves it must be copied, a file at a time.
        if self._access.is_scratch(old.path) != self._access.is_scratch(new.path):
            raise failure(errno.EXDEV)
        tree = not {old.kind, new.kind}.isdisjoint((stat.S_IFDIR, stat.S_IFLNK))
        self._permit("move", old, tree)
        if (
            old.path == f"{new.path}.lock"
            and old.kind == stat.S_IFREG
            and not tree
            and self._git_folder(new, "/config")
        ):
            self._repositories.replace_config(caller.hold(self._opened(caller, old, os.O_RDONLY, 0, False)), new)
        elif not self._repositories.is_repeat(old, new):
            self._move(old, new, signed(flags), tree)
            return
        os.unlink(old.name, dir_fd=old.folder)

    def _move(self, old: Entry, new: Entry, flags: int, tree: bool) -> None:
        self._permit("move" if flags & _EXCHANGE else "replace", new, tree)
        for target in (new, old) if flags & _EXCHANGE else (new,):
            self._permit_redirect(target)
        checked(libc.renameat2(old.folder, os.fsencode(old.name), new.folder, os.fsencode(new.name), flags))

    def _held(self, caller: Caller, entry: Entry) -> int:
        """The file whose attributes are to change, by a descriptor that follows nothing."""
        status = entry.existing()
        if entry.kind != stat.S_IFDIR and status.st_nlink > 1 and not self._access.is_scratch(entry.path):
            raise Blocked(f"change {entry.path}", _OTHER_NAMES, routine="/objects/" in entry.path)
        held = caller.hold(os.open(entry.name, os.O_PATH | os.O_NOFOLLOW, dir_fd=entry.folder))
        if not os.path.samestat(os.fstat(held), status):
            raise failure(errno.EACCES)
        return held

    def _chmod(self, caller: Caller, entry: Entry, mode: int) -> None:
        if entry.kind == stat.S_IFLNK:
            raise failure(errno.EOPNOTSUPP)
        # `git init` finds out in this way whether the file system keeps permissions.
        git = self._git_folder(entry, "/config")
        if not (git and (mode ^ entry.existing().st_mode) & 0o777 == stat.S_IXUSR):
            self._permit("change", entry)
        kept = self._kept(entry.path) if entry.kind == stat.S_IFDIR else 0
        Path(f"/proc/self/fd/{self._held(caller, entry)}").chmod(mode & 0o777 | kept)

    def _touch(self, caller: Caller, entry: Entry, times: bytes | int) -> None:
        if not self._may_change(entry):
            raise self._access.refusal("change", entry.path)
        # git renews an object's time when it would write it again. An old time would get it pruned.
        if times:
            self._repositories.guard("change", entry)
        checked(libc.utimensat(self._held(caller, entry), b"", times or None, _EMPTY_PATH))


def _target(caller: Caller, start: int, address: int, flags: int) -> Entry:
    path = caller.text(address) if address else ""
    by_descriptor = not address or (not path and flags & _EMPTY_PATH)
    entry = caller.opened(start) if by_descriptor else caller.locate(start, path, not flags & _NOFOLLOW)
    entry.existing()
    return entry


def _chown(entry: Entry, user: int, group: int) -> None:
    """Copying tools set the owner that a file has already. Any other is refused."""
    status = entry.existing()
    if signed(user) not in (-1, signed(status.st_uid)) or signed(group) not in (-1, signed(status.st_gid)):
        raise forbidden(f"change the owner of {entry.path}", routine=True)
