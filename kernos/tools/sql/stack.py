"""Room for parsers that recurse in native code, where running out of stack would kill the process."""

import threading
from collections.abc import Callable
from typing import TypeVar

from kernos.deadline import about_to_block, in_thread
from kernos.errors import Refused
from kernos.forks import no_fork

T = TypeVar("T")

# A tree is at most as deep as its text is long, and no parser here takes 2 KiB of stack for a level.
_STACK_PER_CHARACTER = 2048
# Only the main thread's stack is known to be large.
_FITS_MAIN_THREAD = 2048
_MIB = 1024 * 1024


def with_room(length: int, parse: Callable[[], T]) -> T:
    """Call `parse` on a stack that any text of this length fits in."""
    about_to_block()
    try:
        if length <= _FITS_MAIN_THREAD and threading.current_thread() is threading.main_thread():
            return parse()
        return _on_new_thread((8 + length * _STACK_PER_CHARACTER // _MIB) * _MIB, parse)
    except RecursionError:
        raise Refused("request_too_large", "the SQL is nested too deeply") from None


def _on_new_thread(stack_size: int, parse: Callable[[], T]) -> T:
    # The stack size of new threads is one setting for the whole process.
    with no_fork:
        usual = threading.stack_size(stack_size)
        try:
            outcome = in_thread("kernos-sql", parse)
        except RuntimeError:
            raise Refused("request_too_large", "no thread could be started to parse SQL of this length") from None
        finally:
            threading.stack_size(usual)
    return outcome.result()
