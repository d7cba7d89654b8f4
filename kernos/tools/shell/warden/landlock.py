"""What the kernel refuses by itself, whatever becomes of the warden."""

import ctypes
import os
import stat
import struct
from collections.abc import Iterable
from contextlib import suppress

from kernos.tools.shell.warden.linux import checked, libc

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_RUN, _MAKE_SOCKET, _EVERY_FILE_RIGHT = 0b101, 1 << 9, (1 << 16) - 1
_CONNECT = 2
_ABSTRACT_SOCKETS, _SIGNALS = 1, 2
_BENEATH = 1


def confine_warden() -> None:
    """It connects on the command's behalf, and must reach no abstract socket but the command's own."""
    _restrict(_ruleset(0, 0, _ABSTRACT_SOCKETS))


def confine_command(programs: Iterable[str], scratch: str) -> None:
    """By itself it can run these programs and make a socket in `scratch`. It can change no file and connect nowhere."""
    ruleset = _ruleset(_EVERY_FILE_RIGHT, _CONNECT, _ABSTRACT_SOCKETS | _SIGNALS)
    for path in programs:
        with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
            _allow(ruleset, path, _RUN)
    _allow(ruleset, scratch, _RUN | _MAKE_SOCKET)
    _restrict(ruleset)


def _ruleset(*handled: int) -> int:
    return checked(libc.syscall(_CREATE_RULESET, struct.pack("3Q", *handled), ctypes.c_size_t(24), 0))


def _allow(ruleset: int, path: str, rights: int) -> None:
    """A path that leads through a symlink is left out, since a command may have made that."""
    held = os.open(path, os.O_PATH | os.O_NOFOLLOW)
    if os.readlink(f"/proc/self/fd/{held}") == path and not stat.S_ISLNK(os.fstat(held).st_mode):  # noqa: PTH115
        checked(libc.syscall(_ADD_RULE, ruleset, _BENEATH, struct.pack("=Qi", rights, held), 0))
    os.close(held)


def _restrict(ruleset: int) -> None:
    checked(libc.syscall(_RESTRICT_SELF, ruleset, 0))
    os.close(ruleset)
