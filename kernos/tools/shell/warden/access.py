"""Which real paths a confined command may read or change."""

# This runs for every system call, and paths are compared as texts.
# ruff: noqa: PTH120

import os
import re
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any

from kernos.tools.shell.warden.linux import Blocked

DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom")
_MACHINE = re.compile(r"/proc/(cpuinfo|meminfo|stat|uptime|loadavg|filesystems)|/sys/devices/system/cpu(/.*)?")
_OWN_STATE = re.compile(r"/proc/(\d+)/(maps|stat|statm|status|limits|cgroup|cmdline|comm|fd)")
_KERNEL = ("/proc/", "/sys/", "/dev/")
_LOOKED_AT = re.compile(r"/(etc|sys)(/.*)?|/proc/(?!\d+/(environ|mem|cmdline)).*")
_JAVAS_OWN = re.compile(r"/tmp/hsperfdata_[^/]+(/\d+)?|/proc/\d+/coredump_filter")
_SHARED_MEMORY = re.compile(r"/dev/shm/+([^/]+)")


def _below(path: str, folders: tuple[str, ...]) -> bool:
    return f"{path}/".startswith(folders)


def _prefixes(folders: list[str]) -> tuple[str, ...]:
    return tuple(folder.rstrip("/") + "/" for folder in folders)


class Access:
    """`protected(path, tree, writes)` asks Kernos, and so Rego. `names` are those worth asking about."""

    def __init__(self, plan: dict[str, Any], protected: Callable[[str, bool, bool], bool]) -> None:
        self._trees, self._system = _prefixes(plan["trees"]), _prefixes(plan["system"])
        self._folders, self._scratch = set(plan["folders"]), _prefixes([plan["scratch"]])
        self._roots = {*plan["trees"], *plan["folders"]}
        self._names, self._writes = tuple(plan["names"]), plan["writes"]
        self._protected = lru_cache(maxsize=65536)(protected)
        self._holds_name = lru_cache(maxsize=65536)(self._lists_name)
        self._is_plain_folder = lru_cache(maxsize=65536)(self._opens_plainly)
        self._anchors = set(plan["anchors"])
        self._hard_links: bool = plan["hard_links"]

    def is_scratch(self, path: str) -> bool:
        return _below(path, self._scratch)

    def is_system(self, path: str) -> bool:
        return _below(path, self._system)

    def covers(self, path: str) -> bool:
        return _below(path, self._trees + self._system) or not self._folders.isdisjoint((path, os.path.dirname(path)))

    def private(self, path: str) -> str:
        """Semaphores and shared memory are files in /dev/shm. The command's own are kept in its scratch folder."""
        shared = _SHARED_MEMORY.fullmatch(path)
        return f"{self._scratch[0]}.shm-{shared[1]}" if shared and path not in self._roots else path

    def is_plain(self, path: str) -> bool:
        """Whether a file may be read, if no name on its way is a symlink. False also where that takes more thought."""
        folder, _, name = path.rpartition("/")
        return (
            name not in ("", ".", "..")
            and not name.casefold().startswith(self._names)
            and self._is_plain_folder(folder)
        )

    def _opens_plainly(self, folder: str) -> bool:
        if folder[:1] != "/" or not {"", ".", ".."}.isdisjoint(folder.split("/")[1:]) or _below(folder, _KERNEL):
            return False
        return self.is_scratch(folder) or (
            _below(folder, self._trees + self._system) and self._clear_by_name(f"{folder}/", False)
        )

    def refusal(self, action: str, path: str) -> Blocked:
        """Why something that may not be done may not."""
        reads = action in ("read", "run")
        inside = self.covers(path) or self.is_scratch(path)
        if reads or not inside or (self._writes and not self.is_system(path)):
            routine = reads and bool(_LOOKED_AT.fullmatch(path)) and not self._protected(path, False, False)
            why = "it is protected" if inside else "it is outside the remit's folders"
            return Blocked(f"{action} {path}", why, routine=routine or bool(_JAVAS_OWN.fullmatch(path)))
        why = "it is a system path" if self._writes else "the tool has `writes: false`"
        return Blocked(f"{action} {path}", why, routine="/__pycache__" in path or path.endswith("/index.lock"))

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
        return self.may_pass([path], True, tree)

    def may_pass(self, names: Iterable[str], writes: bool, tree: bool = False) -> bool:
        """Whether the floor leaves a file open under each of these names."""
        return all(
            self.is_scratch(name) or (self._clear(name, writes) and not (tree and self._protected(name, True, True)))
            for name in names
        )

    def may_redirect(self, path: str) -> bool:
        """Whether a symlink may be made here, or anything moved here, which could be or hold one."""
        return path.casefold() not in self._anchors

    def _clear(self, path: str, writes: bool) -> bool:
        if _below(path, _KERNEL) and not path.startswith("/dev/shm/"):
            return False
        return self._clear_by_name(path, writes) or not self._protected(path, False, writes)

    def _clear_by_name(self, path: str, writes: bool) -> bool:
        """Below a folder that is clear as a whole, only an entry that matches by name can apply."""
        top = next((folder for folder in self._trees + self._system if path.startswith(folder)), None)
        inner = os.path.dirname(path).rstrip("/") + "/"
        return any(
            folder and not self._has_name(path[len(folder) :]) and not self._protected(folder[:-1] or "/", True, writes)
            for folder in (top and self._nearest_with_name(top, inner), inner)
        )

    def _nearest_with_name(self, top: str, folder: str) -> str:
        """Such a name may be a symlink, and Kernos sees it only when it is asked about that folder or a lower one."""
        if self.is_system(top):
            return top
        while len(folder) > len(top) and not self._holds_name(folder):
            folder = os.path.dirname(folder[:-1]).rstrip("/") + "/"
        return folder

    def _lists_name(self, folder: str) -> bool:
        try:
            return self._has_name("/".join(os.listdir(folder)))  # noqa: PTH208
        except OSError:
            return True

    def _has_name(self, path: str) -> bool:
        return any(name.startswith(self._names) for name in path.casefold().split("/"))
