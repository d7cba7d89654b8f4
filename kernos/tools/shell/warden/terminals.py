"""Pseudo-terminals. A command can open those that it has made, and no other."""

import errno
import fcntl
import os
import re
import struct
from pathlib import Path

from kernos.tools.shell.warden.caller import Caller
from kernos.tools.shell.warden.linux import Blocked, failure

NAMES = re.compile(r"/dev/(tty|ptmx|pts/(ptmx|\d+))")
_NUMBER = 0x80045430  # TIOCGPTN


class Terminals:
    def __init__(self) -> None:
        self._made: dict[str, int] = {}
        """Held by path alone: that keeps none alive, and never leads to a later one with the same number."""

    def open(self, caller: Caller, path: str, flags: int) -> int:
        flags = flags & (os.O_ACCMODE | os.O_NONBLOCK) | os.O_NOCTTY
        if path.endswith("ptmx"):
            master = caller.hold(os.open("/dev/ptmx", flags))
            name = f"/dev/pts/{struct.unpack('I', fcntl.ioctl(master, _NUMBER, bytes(4)))[0]}"
            if name in self._made:
                os.close(self._made.pop(name))
            self._made[name] = os.open(name, os.O_PATH)
            return os.dup(master)
        if path == "/dev/tty":
            device = int(Path(f"/proc/{caller.thread}/stat").read_bytes().rpartition(b")")[2].split()[4])
            path = next((name for name, held in self._made.items() if os.fstat(held).st_rdev == device), "")
            if not path:
                raise failure(errno.ENXIO)
        if path not in self._made:
            raise Blocked(f"open {path}", "it is not a terminal that the command made")
        return os.open(f"/proc/self/fd/{self._made[path]}", flags)
