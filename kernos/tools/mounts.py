"""The other names that Linux's mounts give a path."""

import os
import re
import select
import threading
from typing import BinaryIO, NamedTuple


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
    """Read again only when the kernel says that a mount has changed."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._file: BinaryIO | None = None
        self._children: dict[str, list[Mount]] = {}

    def children(self) -> dict[str, list[Mount]]:
        """Mounts by the id of their parent, and the root under the empty text."""
        with self._lock:
            if self._file is None:
                try:
                    self._file = open("/proc/self/mountinfo", "rb", buffering=0)  # noqa: PTH123, SIM115
                except FileNotFoundError:
                    return {}
                self._changes = select.poll()
                self._changes.register(self._file, select.POLLPRI)
            elif not self._changes.poll(0):
                return self._children
            self._file.seek(0)
            mounts = [Mount(*map(_unescaped, line.split(b" ")[:5])) for line in self._file.read().split(b"\n")[:-1]]
            known, self._children = {mount.id for mount in mounts}, {}
            for mount in mounts:
                parent = mount.parent if mount.parent in known and mount.parent != mount.id else ""
                self._children.setdefault(parent, []).append(mount)
            return self._children


def _unescaped(field: bytes) -> str:
    return re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), field).decode(errors="replace")


_table = _Table()
# A child would share the open file, and with it the one notice of each change.
os.register_at_fork(after_in_child=lambda: _Table.__init__(_table))


def within(path: str, folder: str) -> bool:
    """Whether `path` is `folder` or lies below it."""
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def aliases(path: str) -> list[Alias]:
    children, own = _table.children(), None
    while over := [mount for mount in children.get(own.id if own else "", ()) if within(path, mount.point)]:
        own = min(reversed(over), key=lambda mount: len(mount.point))
    if own is None:
        return []
    inner = _moved(path, own.point, own.root)
    twins = [mount for mounts in children.values() for mount in mounts if mount.device == own.device]
    found = {_moved(inner, twin.root, twin.point): True for twin in twins if within(inner, twin.root)}
    if own.root != "/":
        found.setdefault(inner, False)
    return [Alias(*alias) for alias in sorted(found.items()) if alias[0] != path]


def points_below(folder: str) -> list[str]:
    points = {mount.point for mounts in _table.children().values() for mount in mounts}
    return sorted(point for point in points if point != folder and within(point, folder))


def _moved(path: str, old: str, new: str) -> str:
    return (new.rstrip("/") + path[len(old.rstrip("/")) :]).rstrip("/") or "/"
