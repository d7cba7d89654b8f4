"""Cells, and the bytes behind them. Nothing is freed: an evaluation's memory is dropped whole."""

from kernos.policy.wasm.runtime import layout as at
from kernos.policy.wasm.runtime.instructions import (
    byte,
    call_host,
    charge,
    grow,
    move,
    put_wide,
    put_word,
    set_steps,
    trailing_zeros,
    trap,
    wide,
    word,
)

SLACK = 16
"""Bytes are read and written eight at a time, and so a little past their end."""


def fail(fault: int) -> int:
    put_word(at.FAULT, fault)
    trap()
    return 0


def request(what: int, operands: int) -> None:
    put_word(at.REQUEST, what)
    put_word(at.OPERANDS, operands)
    put_word(at.REPLY, at.NO_REPLY)
    call_host()
    if word(at.REPLY) == at.NO_REPLY:
        fail(at.STOPPED)


def look_at_clock() -> None:
    """Every loop counts its steps, and comes here when they run out."""
    set_steps(at.STEPS_BETWEEN_CLOCKS)
    request(at.ASK_TIME, 0)


def allocate(length: int) -> int:
    start = word(at.HEAP)
    end = (start + length + 7) & -8
    if end + SLACK > word(at.CEILING):
        extend_memory(end + SLACK)
    put_word(at.HEAP, end)
    return start


def extend_memory(end: int) -> None:
    pages = end // at.PAGE + 1
    if pages > at.MOST_PAGES or grow(pages - word(at.CEILING) // at.PAGE) < 0:
        fail(at.NO_MEMORY)
    put_word(at.CEILING, pages * at.PAGE)


def kind(value: int) -> int:
    return word(value + at.KIND)


def size(value: int) -> int:
    return word(value + at.SIZE)


def body(value: int) -> int:
    return word(value + at.BODY)


def state(value: int) -> int:
    return word(value + at.STATE)


def boolean(truth: int) -> int:
    return at.TRUE if truth else at.FALSE


def constant(position: int) -> int:
    return word(word(at.CONSTANTS) + position * at.ENTRY + 4)


def cell(of_kind: int, length: int, start: int) -> int:
    value = allocate(at.CELL)
    put_wide(value, of_kind | length << 32)
    put_wide(value + at.BODY, start)
    put_wide(value + at.WHOLE, 0)
    put_wide(value + at.FRACTION, 0)
    return value


def string(start: int, length: int) -> int:
    """A string that shares its bytes."""
    value = cell(at.STRING, length, start)
    put_wide(value + at.HEAD, wide(start) if length >= 8 else wide(start) & ((1 << length * 8) - 1))
    return value


def expect(value: int, of_kind: int) -> None:
    if kind(value) != of_kind:
        fail(at.WRONG_TYPE)


def copy(target: int, source: int, length: int) -> None:
    charge(length >> 4)
    move(target, source, length)


def write(end: int, source: int, length: int) -> int:
    """Add bytes to a text that is growing at the top of the heap, and give its new end."""
    if end + length + SLACK > word(at.CEILING):
        extend_memory(end + length + SLACK)
    if length <= 8:
        put_wide(end, wide(source))
    else:
        copy(end, source, length)
    return end + length


def write_packed(end: int, packed: int, length: int) -> int:
    """`write`, for at most eight bytes in an integer."""
    if end + 2 * SLACK > word(at.CEILING):
        extend_memory(end + 2 * SLACK)
    put_wide(end, packed)
    return end + length


def written(end: int) -> int:
    """The string that has grown at the top of the heap."""
    length = end - word(at.HEAP)
    return string(allocate(length), length)


def order_bytes(left: int, right: int, length: int) -> int:
    for offset in range(0, length, 8):
        unlike = wide(left + offset) ^ wide(right + offset)
        if unlike:
            first = offset + (trailing_zeros(unlike) >> 3)
            return byte(left + first) - byte(right + first) if first < length else 0
    return 0
