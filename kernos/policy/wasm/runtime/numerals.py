"""Numbers keep their spelling, as they do in the interpreter. Only small ones are worked on here."""

from kernos.policy.wasm.runtime import layout as at
from kernos.policy.wasm.runtime.instructions import byte, put_byte, put_wide, put_word, wide, word
from kernos.policy.wasm.runtime.memory import allocate, cell, expect, fail, kind, state

ZERO, MINUS, POINT = b"0-."
SMALL_COUNT = 256
MOST_DIGITS = 18
TOO_LARGE: int = 10**MOST_DIGITS
FLOAT_DIGITS = 15


def is_digit(character: int) -> bool:
    return (character - ZERO) & 255 < 10


def whole(value: int) -> int:
    return wide(value + at.WHOLE)


def is_integer(value: int) -> bool:
    return kind(value) == at.NUMBER and state(value) == at.INTEGER


def as_integer(value: int) -> int:
    expect(value, at.NUMBER)
    if state(value) != at.INTEGER:
        fail(at.IN_DOUBT)
    return whole(value)


def integer(amount: int) -> int:
    if amount >= 0 and amount < SMALL_COUNT:
        return word(word(at.SMALL) + amount * 4)
    return spell_integer(amount)


def spell_integer(amount: int) -> int:
    end = allocate(24) + 24
    start = end
    rest = -amount if amount < 0 else amount
    while rest or start == end:
        start -= 1
        put_byte(start, ZERO + rest % 10)
        rest //= 10
    if amount < 0:
        start -= 1
        put_byte(start, MINUS)
    value = cell(at.NUMBER, end - start, start)
    put_wide(value + at.WHOLE, amount)
    if amount >= TOO_LARGE or amount <= -TOO_LARGE:
        put_word(value + at.STATE, at.INTRICATE)
    return value


def number(start: int, length: int) -> int:
    """From text that is a JSON number."""
    value = cell(at.NUMBER, length, start)
    put_word(value + at.STATE, at.INTRICATE)
    end = start + length
    sign = -1 if byte(start) == MINUS else 1
    first = start + (sign < 0)
    here = first
    units = 0
    while here < end and is_digit(byte(here)):
        units = units * 10 + byte(here) - ZERO
        here += 1
    if here - first > MOST_DIGITS:
        return value
    put_wide(value + at.WHOLE, sign * units)
    if here == end:
        put_word(value + at.STATE, at.INTEGER if units or sign > 0 else at.PLAIN)
    if here == end or byte(here) != POINT or end - here - 1 > MOST_DIGITS:
        return value
    fraction = 0
    for place in range(here + 1, here + 1 + MOST_DIGITS):
        if place < end and not is_digit(byte(place)):
            return value
        fraction = fraction * 10 + (byte(place) - ZERO if place < end else 0)
    put_wide(value + at.FRACTION, sign * fraction)
    # The interpreter can misread a number that ends in a needless zero; `arithmetic.order` knows when.
    if byte(end - 1) != ZERO or (length <= FLOAT_DIGITS and (fraction or units % 10 or not units)):
        put_word(value + at.STATE, at.PLAIN)
    return value
