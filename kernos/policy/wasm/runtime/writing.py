"""Values to JSON text, spelt as Go spells it."""

from kernos.policy.wasm.runtime import layout as at
from kernos.policy.wasm.runtime.instructions import byte, word
from kernos.policy.wasm.runtime.memory import body, fail, kind, size, state, write, write_packed, written
from kernos.policy.wasm.runtime.numerals import ZERO
from kernos.policy.wasm.runtime.reading import (
    BACKSLASH,
    CLOSE_ARRAY,
    CLOSE_OBJECT,
    COLON,
    COMMA,
    ESCAPED,
    ESCAPES,
    FALSE_TEXT,
    LETTER_A,
    NULL_TEXT,
    OPEN_ARRAY,
    OPEN_OBJECT,
    QUOTE,
    SPACE,
    TRUE_TEXT,
    swap,
)
from kernos.policy.wasm.runtime.values import item, key_at, settle_all

LESS, GREATER, AMPERSAND = b"<>&"
LOW_ESCAPE, SEPARATOR_ESCAPE, LINE_SEPARATOR = (
    int.from_bytes(text, "little") for text in (b"\\u00", b"\\u2028", "\u2028".encode())
)


def json_marshal(value: int) -> int:
    settle_all(value, 0)
    return written(write_value(word(at.HEAP), value))


def write_value(end: int, value: int) -> int:
    if kind(value) == at.STRING:
        return write_string(end, value)
    if kind(value) == at.NUMBER:
        return fail(at.BAD_OPERAND) if state(value) == at.MISSPELT else write(end, body(value), size(value))
    if value == at.FALSE:
        return write_packed(end, FALSE_TEXT, 5)
    if kind(value) < at.NUMBER:
        return write_packed(end, TRUE_TEXT if value == at.TRUE else NULL_TEXT, 4)
    keyed = kind(value) == at.OBJECT
    end = write_packed(end, OPEN_OBJECT if keyed else OPEN_ARRAY, 1)
    for position in range(size(value)):
        end = write_packed(end, COMMA, position > 0)
        if keyed:
            end = write_packed(write_string(end, key_at(value, position)), COLON, 1)
        end = write_value(end, item(value, position))
    return write_packed(end, CLOSE_OBJECT if keyed else CLOSE_ARRAY, 1)


def hex_digit(digit: int) -> int:
    return ZERO + digit if digit < 10 else LETTER_A + digit - 10


def write_string(end: int, text: int) -> int:
    if kind(text) != at.STRING:
        fail(at.IN_DOUBT)
    end = write_packed(end, QUOTE, 1)
    plain = body(text)
    for here in range(plain, plain + size(text)):
        found = byte(here)
        if word(here) & 0xFEFFFF == LINE_SEPARATOR:
            end = write_packed(write(end, plain, here - plain), SEPARATOR_ESCAPE + ((byte(here + 2) & 1) << 40), 6)
            plain = here + 3
        elif found == BACKSLASH or (found <= GREATER and (found < SPACE or found in (QUOTE, LESS, GREATER, AMPERSAND))):
            end = write_escape(write(end, plain, here - plain), found)
            plain = here + 1
    return write_packed(write(end, plain, body(text) + size(text) - plain), QUOTE, 1)


def write_escape(end: int, character: int) -> int:
    letter = swap(character, ESCAPED, ESCAPES)
    if letter:
        return write_packed(end, BACKSLASH | letter << 8, 2)
    return write_packed(end, LOW_ESCAPE | hex_digit(character >> 4) << 32 | hex_digit(character & 15) << 40, 6)
