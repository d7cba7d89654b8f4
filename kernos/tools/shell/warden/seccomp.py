"""Which system calls a command makes by itself. Every other one, known or not, is stopped and comes to the warden."""

import ctypes
import fcntl
import os
import select
import struct
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import groupby
from typing import NamedTuple

from kernos.tools.shell.warden.linux import checked, libc

_FREE = """
    read write readv writev pread64 pwrite64 preadv pwritev preadv2 pwritev2 lseek close close_range dup dup2 dup3 fcntl
    flock fsync fdatasync sync syncfs sync_file_range ftruncate fallocate fadvise64 readahead sendfile splice tee
    vmsplice copy_file_range pipe pipe2 memfd_create getdents getdents64 umask getcwd chdir fchdir
    stat lstat fstat newfstatat statx statfs fstatfs access faccessat faccessat2 readlink readlinkat
    getxattr lgetxattr fgetxattr listxattr llistxattr flistxattr
    poll ppoll select pselect6 epoll_create epoll_create1 epoll_ctl epoll_wait epoll_pwait epoll_pwait2 eventfd eventfd2
    inotify_init inotify_init1 inotify_add_watch inotify_rm_watch io_setup io_destroy io_submit io_cancel io_getevents
    brk mmap munmap mremap mprotect madvise msync mincore mlock mlock2 munlock mlockall munlockall mseal membarrier
    mbind get_mempolicy set_mempolicy pkey_alloc pkey_free pkey_mprotect map_shadow_stack
    futex futex_waitv futex_wait futex_wake futex_requeue set_robust_list set_tid_address rseq arch_prctl personality
    rt_sigprocmask rt_sigreturn rt_sigpending rt_sigsuspend rt_sigtimedwait sigaltstack signalfd signalfd4
    kill tkill tgkill rt_sigqueueinfo rt_tgsigqueueinfo pidfd_open pidfd_send_signal pause restart_syscall
    time gettimeofday clock_gettime clock_getres clock_nanosleep nanosleep alarm getitimer setitimer times
    timer_create timer_settime timer_gettime timer_getoverrun timer_delete
    timerfd_create timerfd_settime timerfd_gettime
    exit exit_group wait4 waitid getpid getppid gettid getpgrp getpgid setpgid getsid setsid
    getuid geteuid getresuid getgid getegid getresgid getgroups capget capset
    setuid setreuid setresuid setfsuid setgid setregid setresgid setfsgid setgroups
    getrlimit setrlimit getrusage getpriority ioprio_get getcpu uname sysinfo getrandom
    sched_yield sched_getaffinity sched_getparam sched_getscheduler sched_getattr sched_rr_get_interval
    sched_get_priority_min sched_get_priority_max
    shutdown getsockname getpeername getsockopt recvfrom recvmsg recvmmsg
    landlock_create_ruleset landlock_add_rule landlock_restrict_self
"""
NEW_NAMESPACES, _THREAD = 0x7E020000, 0x10000
_FAST_OPEN, _NEW_LISTENER, _KILLABLE_ONLY = 0x20000000, 8, 32
_SET_DUMPABLE, _CHILD_ENDED = 4, 17
BARRED_OPTIONS = ((0, 4), (41, 5), (41, 6), (41, 57), (6, 30))
"""Of sockets, by level and number. IPv4's options and IPv6's routing headers lead through another host, and
TCP_FASTOPEN_CONNECT puts a connection off until long after its check."""
# TCGETS, TIOCGWINSZ, FIONREAD, FIONBIO, FIONCLEX and FIOCLEX, which runtimes ask of every file.
_USUAL_IOCTLS = (0x5401, 0x5413, 0x541B, 0x5421, 0x5450, 0x5451)
_ARCHITECTURES = {"x86_64": 0xC000003E, "aarch64": 0xC00000B7}

_LOAD, _AND, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x54, 0x15, 0x35, 0x06
_ALLOW, _STOP, _KILL = 0x7FFF0000, 0x7FC00000, 0x80000000
_RECEIVE, _SEND, _STILL_WAITS, _ADD_DESCRIPTOR, _SET_FLAGS = 0xC0502100, 0xC0182101, 0x40082102, 0x40182103, 0x40082104
_NOTICE, _REPLY, _ADDITION = struct.Struct("QI4xi12x6Q"), struct.Struct("QqiI"), struct.Struct("QIIII")
_AND_SEND = 2


class _Test(NamedTuple):
    """The call gets `verdict` if the masked lower half of this argument is among `values`, and otherwise the other."""

    argument: int
    mask: int
    values: tuple[int, ...]
    verdict: int = _ALLOW


_WHOLE = 0xFFFFFFFF
_FREE_IF = {
    "clone": _Test(0, _THREAD | NEW_NAMESPACES, (_THREAD,)),
    "ioctl": _Test(1, _WHOLE, _USUAL_IOCTLS),
    "prlimit64": _Test(0, _WHOLE, (0,)),
    # Only stream sockets exist, and they ignore the address of a send unless it is to open the connection.
    "sendto": _Test(3, _FAST_OPEN, (0,)),
    "sendmsg": _Test(2, _FAST_OPEN, (0,)),
    "sendmmsg": _Test(3, _FAST_OPEN, (0,)),
    "rt_sigaction": _Test(0, _WHOLE, (_CHILD_ENDED,), _STOP),
    "setsockopt": _Test(2, _WHOLE, tuple(option for _, option in BARRED_OPTIONS), _STOP),
    # A process that outlived its warden could otherwise answer its own calls.
    "seccomp": _Test(1, _NEW_LISTENER, (0,)),
    # The warden could not read its memory afterwards.
    "prctl": _Test(0, _WHOLE, (_SET_DUMPABLE,), _STOP),
}


class Filter:
    def __init__(self, numbers: Mapping[str, int]) -> None:
        """`numbers` are this machine's system calls, by name."""
        self.numbers, self.names = numbers, {number: name for name, number in numbers.items()}
        free = {numbers[name]: _ALLOW for name in _FREE.split() if name in numbers}
        rules: dict[int, int | _Test] = {**free, **{numbers[name]: test for name, test in _FREE_IF.items()}}
        code = [
            _op(_LOAD, 4),
            _op(_IF_EQUAL, _ARCHITECTURES[os.uname().machine], 1),
            _op(_RETURN, _KILL),
            _op(_LOAD, 0),
        ]
        for rule, run in groupby(range(max(rules) + 1), lambda number: rules.get(number, _STOP)):
            block = _block(rule)
            code += [_op(_IF_AT_LEAST, max(run) + 1, len(block)), *block]
        self._code = ctypes.create_string_buffer(b"".join([*code, _op(_RETURN, _STOP)]))

    def install(self) -> int:
        """On this process and all that it starts. Returns the descriptor that their stopped calls arrive on."""
        program = struct.pack("HP", len(self._code) // 8, ctypes.addressof(self._code))
        # Once the warden has begun on a call, a signal must not make the command repeat it.
        return checked(libc.syscall(self.numbers["seccomp"], 1, _NEW_LISTENER | _KILLABLE_ONLY, program))


def _op(code: int, value: int, skip_if_so: int = 0) -> bytes:
    return struct.pack("HBBI", code, skip_if_so, 0, value)


def _block(rule: int | _Test) -> list[bytes]:
    if isinstance(rule, int):
        return [_op(_RETURN, rule)]
    tests = [_op(_IF_EQUAL, value, len(rule.values) - place) for place, value in enumerate(rule.values)]
    otherwise = _STOP if rule.verdict == _ALLOW else _ALLOW
    load = [_op(_LOAD, 16 + 8 * rule.argument), _op(_AND, rule.mask)]
    return [*load, *tests, _op(_RETURN, otherwise), _op(_RETURN, rule.verdict)]


class Listener:
    """Where stopped calls arrive and are answered. An answer to a thread that has ended is dropped."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        # The warden then runs on the processor that the caller has just left, which saves waking another.
        fcntl.ioctl(descriptor, _SET_FLAGS, 1)

    def __iter__(self) -> Iterator[tuple[int, ...]]:
        """The call's id, its thread, its number and its six registers, until no process is left."""
        blank, ended = bytes(_NOTICE.size), select.poll()
        ended.register(self._descriptor, select.POLLHUP)
        while True:
            try:
                yield _NOTICE.unpack(fcntl.ioctl(self._descriptor, _RECEIVE, blank))
            except (FileNotFoundError, InterruptedError):
                if ended.poll(0):
                    return

    def confirm(self, call: int) -> None:
        """Raises unless the thread still waits. Otherwise its number may be another's by now."""
        fcntl.ioctl(self._descriptor, _STILL_WAITS, struct.pack("Q", call))

    def reply(self, call: int, error: int = 0, proceed: bool = False) -> None:
        with suppress(FileNotFoundError):
            fcntl.ioctl(self._descriptor, _SEND, _REPLY.pack(call, 0, -error, proceed))

    def hand_over(self, call: int, descriptor: int, flags: int) -> None:
        """The call returns this descriptor, which is closed here. Of `flags`, only `O_CLOEXEC` counts."""
        try:
            addition = _ADDITION.pack(call, _AND_SEND, descriptor, 0, flags & os.O_CLOEXEC)
            fcntl.ioctl(self._descriptor, _ADD_DESCRIPTOR, addition)
        except OSError as error:
            self.reply(call, error.errno or 1)
        finally:
            os.close(descriptor)
