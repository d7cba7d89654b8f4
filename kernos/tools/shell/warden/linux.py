"""The C library, and the errors that a stopped system call can be given."""

import ctypes
import errno
import os

libc = ctypes.CDLL(None, use_errno=True)


class Blocked(OSError):
    """The sandbox refused this, and the caller is told why.

    `routine` marks what programs try as a matter of course, and do without. That is told only if the command fails.
    """

    def __init__(self, attempt: str, why: str, code: int = errno.EACCES, routine: bool = False) -> None:
        super().__init__(code, f"{attempt}: {why}")
        self.routine = routine


def forbidden(attempt: str, code: int = errno.EPERM, routine: bool = False) -> Blocked:
    """For what no remit and no setting opens."""
    return Blocked(attempt, "the sandbox does not allow it", code, routine)


def failure(code: int) -> OSError:
    return OSError(code, os.strerror(code))


def checked(result: int) -> int:
    if result < 0:
        raise failure(ctypes.get_errno())
    return result


def signed(register: int) -> int:
    """The kernel reads an `int` argument from the lower half of its register."""
    return (register & 0xFFFFFFFF ^ 0x80000000) - 0x80000000


def file_with(content: bytes) -> int:
    """A file that has no name, so that nothing done to it has any effect."""
    descriptor = os.memfd_create("kernos")
    os.pwrite(descriptor, content, 0)
    return descriptor
