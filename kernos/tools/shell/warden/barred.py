"""System calls that are judged by their registers alone."""

import errno
from collections.abc import Sequence
from pathlib import Path

from kernos.tools.shell.warden.caller import Answer, Call, Caller, Proceed
from kernos.tools.shell.warden.linux import failure, forbidden, signed

# Libraries fall back on calls that the warden makes, or do without.
_ABSENT = """
    openat2 utime utimes futimesat clone3 io_uring_setup mq_open mq_unlink statmount listmount name_to_handle_at
    getxattrat listxattrat file_getattr cachestat io_pgetevents memfd_secret rseq_slice_yield lsm_get_self_attr
"""
_ROUTINE = "prctl ioprio_set perf_event_open move_pages process_madvise get_robust_list"
_ON_A_PROCESS = ("prlimit64", "sched_setaffinity", "sched_setscheduler", "sched_setparam", "sched_setattr")
_TERMINAL = 0x54
# TIOCSTI, TIOCLINUX, TIOCCONS and TIOCSETD: typing into a terminal, or taking it over.
_TAKEOVERS = (0x5412, 0x541C, 0x541D, 0x5423)


def calls() -> dict[str, Call]:
    return {
        **dict.fromkeys(_ON_A_PROCESS, lambda caller, registers: _on_itself(caller, registers[0])),
        "setpriority": lambda caller, registers: _on_itself(caller, -1 if signed(registers[0]) else registers[1]),
        "ioctl": _ioctl,
    }


def refusal(name: str | None) -> OSError:
    """For a call that nothing else answers."""
    if name is None or name in _ABSENT.split():
        return failure(errno.ENOSYS)
    if "xattr" in name or name == "file_setattr":
        return forbidden("change extended attributes", errno.EOPNOTSUPP, routine=True)
    if name.startswith("mknod"):
        return forbidden("make a device or a named pipe")
    return forbidden(f"call {name}", routine=name in _ROUTINE.split())


def _ioctl(_: Caller, registers: Sequence[int]) -> Answer:
    request = signed(registers[1])
    if request in _TAKEOVERS:
        raise forbidden("type into a terminal or take it over")
    if request >> 8 & 0xFF != _TERMINAL:
        raise failure(errno.ENOTTY)
    return Proceed


def _on_itself(caller: Caller, target: int) -> Answer:
    if signed(target) and not Path(f"/proc/{caller.thread}/task/{signed(target)}").exists():
        raise forbidden("change another process's limits or priority")
    return Proceed
