"""The other names that Linux's mounts give a path."""

import re
import select
import threading
from functools import lru_cache
from typing import BinaryIO, NamedTuple

from kernos.forks import watch_forks


class Mount(NamedTuple):
    id: str
    parent: str
    device: str
    root: str
    """The folder of its file system that it shows."""
    point: str


class Alias(NamedTuple):
    path: str
    visible: bool
    """False for the name inside the file system, which is all that a container can tell of a volume's source."""


class _Table:
    """The mounts at one moment."""

    def __init__(self, text: bytes) -> None:
        self.mounts = [Mount(*map(_unescaped, line.split(b" ")[:5])) for line in text.split(b"\n")[:-1]]
        known = {mount.id for mount in self.mounts}
        self._children: dict[str, list[Mount]] = {}
        for mount in self.mounts:
            parent = mount.parent if mount.parent in known and mount.parent != mount.id else ""
            self._children.setdefault(parent, []).append(mount)
        self._last_names = {path.rpartition("/")[2] for mount in self.mounts for path in (mount.root, mount.point)}
        self._known = lru_cache(maxsize=1024)(self._aliases)

    def aliases(self, path: str) -> tuple[Alias, ...]:
        """What is neither a mount's point nor its root is mounted as its folder is."""
        folder, _, name = path.rpartition("/")
        if not folder or name in self._last_names:
            return self._known(path)
        return tuple([Alias(f"{alias.path.rstrip('/')}/{name}", alias.visible) for alias in self._known(folder)])

    def _aliases(self, path: str) -> tuple[Alias, ...]:
        own = None
        while over := [mount for mount in self._children.get(own.id if own else "", ()) if within(path, mount.point)]:
            own = min(reversed(over), key=lambda mount: len(mount.point))
        if own is None:
            return ()
        inner = moved(path, own.point, own.root)
        twins = [mount for mount in self.mounts if mount.device == own.device and within(inner, mount.root)]
        found = {moved(inner, twin.root, twin.point): True for twin in twins}
        if own.root != "/":
            found.setdefault(inner, False)
        return tuple(Alias(*alias) for alias in sorted(found.items()) if alias[0] != path)


class _Watch:
    """Reads the table again only when the kernel says that a mount has changed."""

    def __init__(self) -> None:
        self.after_fork()

    def after_fork(self) -> None:
        """A child would share the open file, and with it the one notice of each change."""
        self._lock, self._table = threading.Lock(), _Table(b"")
        self._file: BinaryIO | None = None

    def table(self) -> _Table:
        with self._lock:
            if self._file is None:
                try:
                    self._file = open("/proc/self/mountinfo", "rb", buffering=0)  # noqa: PTH123, SIM115
                except FileNotFoundError:
                    return self._table
                self._changes = select.poll()
                self._changes.register(self._file, select.POLLPRI)
            elif not self._changes.poll(0):
                return self._table
            self._file.seek(0)
            self._table = _Table(self._file.read())
            return self._table


def _unescaped(field: bytes) -> str:
    return re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), field).decode(errors="replace")


_watch = _Watch()
watch_forks(_watch)


def within(path: str, folder: str) -> bool:
    """Whether `path` is `folder` or lies below it."""
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def aliases(path: str) -> tuple[Alias, ...]:
    return _watch.table().aliases(path)


def points_below(folder: str) -> list[str]:
    return sorted({mount.point for mount in _watch.table().mounts if within(mount.point, folder)} - {folder})


def moved(path: str, old: str, new: str) -> str:
    return (new.rstrip("/") + path[len(old.rstrip("/")) :]).rstrip("/") or "/"
