"""The command's processes: how many there may be, and their end. The warden adopts each orphan among them."""

import ctypes
import errno
import os
import signal
import struct
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

from kernos.tools.shell.warden.caller import Answer, Call, Caller, Proceed
from kernos.tools.shell.warden.linux import Blocked, checked, forbidden, libc
from kernos.tools.shell.warden.seccomp import NEW_NAMESPACES

ANY_KIND = 0x40000000
"""`__WALL`: a child may have been cloned to send no signal when it ends."""
_RESTART, _STANDARD_SIGNALS = 0x10000000, 0x7FFFFFFF
_SET_SUBREAPER = 36


class Processes:
    def __init__(self, most: int) -> None:
        self._most, self._at_most = most, 1
        self._full_until = 0.0

    def calls(self) -> dict[str, Call]:
        return {
            "clone": lambda _, registers: self._start(registers),
            **dict.fromkeys(("fork", "vfork"), lambda *_: self._start([0])),
            "rt_sigaction": _on_child_ending,
        }

    def _start(self, registers: Sequence[int]) -> Answer:
        """Ends are not seen, so the processes are counted whenever the starts alone would reach the limit."""
        if registers[0] & NEW_NAMESPACES:
            raise forbidden("make a namespace")
        if self._at_most >= self._most and (begun := time.monotonic()) >= self._full_until:
            children, found = _children(), [os.getpid()]
            for process in found:
                found += children.pop(process, ())
            self._at_most = len(found) - 1
            # A command that keeps trying must not keep the warden counting.
            if self._at_most >= self._most:
                self._full_until = begun + 5 * (time.monotonic() - begun)
        if self._at_most >= self._most:
            raise Blocked("start a process", f"the tool's max_processes is {self._most}", errno.EAGAIN)
        self._at_most += 1
        return Proceed


def _on_child_ending(caller: Caller, registers: Sequence[int]) -> Answer:
    """A signal interrupts a call that the warden has not taken up yet, even a fork, and dash then says "Cannot fork".

    So a handler like that of dash and ash, which blocks every signal, is made to restart calls.
    """
    with suppress(OSError):
        _, flags, _, blocked = struct.unpack("4Q", caller.memory(registers[1], 32))
        if blocked & _STANDARD_SIGNALS == _STANDARD_SIGNALS:
            caller.write(registers[1] + 8, struct.pack("Q", flags | _RESTART))
    return Proceed


def adopt_orphans() -> None:
    checked(libc.prctl(_SET_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0))))


def end_orphans(wardens: Collection[int]) -> None:
    """For the starter: any child but its wardens has lost one, and so can fork no more."""
    while orphans := set(_children().get(os.getpid(), ())).difference(wardens):
        for orphan in orphans:
            os.kill(orphan, signal.SIGKILL)
        for orphan in orphans:
            os.waitpid(orphan, ANY_KIND)


def end_descendants() -> None:
    """Each child that ends leaves its own children to the warden, until there are none."""
    while True:
        try:
            while os.waitpid(-1, os.WNOHANG | ANY_KIND)[0]:
                pass
        except ChildProcessError:
            return
        for child in _children().get(os.getpid(), ()):
            with suppress(ProcessLookupError):
                os.kill(child, signal.SIGKILL)
        time.sleep(0.002)


def _children() -> dict[int, list[int]]:
    """Of every process on the machine."""
    found: dict[int, list[int]] = {}
    for name in filter(str.isdigit, (entry.name for entry in Path("/proc").iterdir())):
        with suppress(OSError, IndexError), Path(f"/proc/{name}/stat").open("rb") as file:
            found.setdefault(int(file.read().rpartition(b")")[2].split()[1]), []).append(int(name))
    return found
