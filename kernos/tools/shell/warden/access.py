"""Which real paths a confined command may read or change."""

# This runs for every system call, and paths are compared as texts.
# ruff: noqa: PTH120

import os
import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any

DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom")
_MACHINE = re.compile(r"/proc/(cpuinfo|meminfo|stat|uptime|loadavg|filesystems)|/sys/devices/system/cpu(/.*)?")
_OWN_STATE = re.compile(r"/proc/(\d+)/(maps|stat|statm|status|limits|cgroup|cmdline|comm|fd)")
_KERNEL = ("/proc/", "/sys/", "/dev/")


def _below(path: str, folders: tuple[str, ...]) -> bool:
    return f"{path}/".startswith(folders)


def _prefixes(folders: list[str]) -> tuple[str, ...]:
    return tuple(folder.rstrip("/") + "/" for folder in folders)


class Access:
    """`protected(path, tree, writes)` asks Kernos, and so Rego. `names` are those worth asking about."""

    def __init__(self, plan: dict[str, Any], protected: Callable[[str, bool, bool], bool]) -> None:
        self._trees, self._system = _prefixes(plan["trees"]), _prefixes(plan["system"])
        self._folders, self._scratch = set(plan["folders"]), _prefixes([plan["scratch"]])
        self._names, self._writes = tuple(plan["names"]), plan["writes"]
        self._protected = lru_cache(maxsize=65536)(protected)
        self._anchors = set(plan["anchors"])
        self._hard_links: bool = plan["hard_links"]

    def is_scratch(self, path: str) -> bool:
        return _below(path, self._scratch)

    def is_system(self, path: str) -> bool:
        return _below(path, self._system)

    def may_read(self, path: str, is_folder: bool, process: Callable[[], int]) -> bool:
        if self.is_scratch(path) or path in DEVICES or _MACHINE.fullmatch(path):
            return True
        if own := _OWN_STATE.fullmatch(path):
            return int(own[1]) == process()
        listed = path in self._folders if is_folder else os.path.dirname(path) in self._folders
        return (listed or _below(path, self._trees + self._system)) and self._clear(path, False)

    def may_read_linked(self, path: str) -> bool:
        """A file's other names may lie anywhere."""
        return self.is_system(path) or (self._hard_links and not self._protected(path, False, False))

    def may_change(self, path: str, tree: bool = False) -> bool:
        """`tree` is for what decides all the paths below it: a symlink, or a folder that is moved."""
        if self.is_scratch(path):
            return True
        inside = _below(path, self._trees) or (not tree and os.path.dirname(path) in self._folders)
        if not self._writes or not inside or self.is_system(path):
            return False
        return self._clear(path, True) and not (tree and self._protected(path, True, True))

    def may_redirect(self, path: str) -> bool:
        """Whether a symlink may be made here, or anything moved here, which could be or hold one."""
        return path.casefold() not in self._anchors

    def _clear(self, path: str, writes: bool) -> bool:
        if _below(path, _KERNEL) and not path.startswith("/dev/shm/"):
            return False
        # Below a folder that is clear as a whole, only an entry that matches by name can apply.
        top = next((folder for folder in self._trees + self._system if path.startswith(folder)), None)
        for folder in (top, os.path.dirname(path).rstrip("/") + "/"):
            if (
                folder
                and not self._has_name(path[len(folder) :])
                and not self._protected(folder[:-1] or "/", True, writes)
            ):
                return True
        return not self._protected(path, False, writes)

    def _has_name(self, path: str) -> bool:
        return any(name.startswith(self._names) for name in path.casefold().split("/"))
