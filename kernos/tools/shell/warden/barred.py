"""System calls that would reach past Landlock. They are judged by their registers alone."""

import errno
from collections.abc import Callable, Sequence
from pathlib import Path

from kernos.tools.shell.warden.caller import Caller, failure, signed
from kernos.tools.shell.warden.files import Answer, Proceed

_ALWAYS = {
    # Libraries fall back on calls that the warden makes.
    errno.ENOSYS: "openat2 utime utimes futimesat mq_open mq_unlink",
    errno.EPERM: "link linkat mknod mknodat ioprio_set fanotify_init",
    errno.EOPNOTSUPP: "setxattr lsetxattr fsetxattr setxattrat removexattr lremovexattr fremovexattr removexattrat"
    " file_setattr",
}
_ON_A_PROCESS = ("prlimit64", "sched_setaffinity", "sched_setscheduler", "sched_setparam", "sched_setattr")
_UNIX, _INTERNET, _NETLINK = 1, (2, 10), 16
_STREAM, _TCP = 1, (0, 6)
_TERMINAL = 0x54
# TIOCSCTTY, TIOCSTI, TIOCLINUX, TIOCCONS and TIOCSETD: taking a terminal over, or typing into it.
_TAKEOVERS = (0x540E, 0x5412, 0x541C, 0x541D, 0x5423)


def calls(network: bool) -> dict[str, Callable[..., Answer]]:
    def socket(_: Caller, registers: Sequence[int]) -> Answer:
        """Landlock knows plain TCP only, and not a connection that is opened by sending."""
        family, kind, protocol = map(signed, registers[:3])
        tcp = family in _INTERNET and kind & 0xF == _STREAM and protocol in _TCP
        return _only_if(family in (_UNIX, _NETLINK) or (network and tcp), errno.EACCES)

    def ioctl(_: Caller, registers: Sequence[int]) -> Answer:
        request = signed(registers[1])
        return _only_if(request >> 8 & 0xFF == _TERMINAL and request not in _TAKEOVERS, errno.ENOTTY)

    return {
        **{name: _refusing(code) for code, names in _ALWAYS.items() for name in names.split()},
        **dict.fromkeys(_ON_A_PROCESS, lambda caller, registers: _on_itself(caller, registers[0])),
        "setpriority": lambda caller, registers: _on_itself(caller, -1 if signed(registers[0]) else registers[1]),
        "socket": socket,
        "ioctl": ioctl,
        # Listening binds a port without asking Landlock.
        "listen": lambda *_: _only_if(not network, errno.EACCES),
    }


def _refusing(code: int) -> Callable[..., Answer]:
    return lambda *_: _only_if(False, code)


def _on_itself(caller: Caller, target: int) -> Answer:
    return _only_if(not signed(target) or Path(f"/proc/{caller.thread}/task/{signed(target)}").exists(), errno.EPERM)


def _only_if(permitted: bool, code: int) -> Answer:
    if not permitted:
        raise failure(code)
    return Proceed
