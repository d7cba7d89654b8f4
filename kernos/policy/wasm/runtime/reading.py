"""JSON text to values. The text must be UTF-8, be followed by a NUL, and outlast the values, which share its bytes."""

from kernos.policy.wasm.runtime import layout as at
from kernos.policy.wasm.runtime.instructions import byte, put_byte, put_word, trailing_zeros, wide, word
from kernos.policy.wasm.runtime.memory import allocate, fail, request, string, write_packed, written
from kernos.policy.wasm.runtime.numerals import MINUS, POINT, ZERO, is_digit, number
from kernos.policy.wasm.runtime.values import add, empty, push, settle_all

QUOTE, BACKSLASH, SLASH, COMMA, COLON, SPACE, PLUS, TAB, NEWLINE, RETURN = b'"\\/,: +\t\n\r'
OPEN_ARRAY, CLOSE_ARRAY, OPEN_OBJECT, CLOSE_OBJECT, LETTER_A, LETTER_E, LETTER_U = b"[]{}aeu"
NULL_TEXT, TRUE_TEXT, FALSE_TEXT = (int.from_bytes(text, "little") for text in (b"null", b"true", b"false"))
ESCAPES, ESCAPED = (int.from_bytes(text, "little") for text in (b'"\\/bfnrt', b'"\\/\b\f\n\r\t'))
EACH_BYTE = 0x0101010101010101
HIGH_BITS = -0x7F7F7F7F7F7F7F80
REPLACEMENT = 0xFFFD


def read_json(start: int, length: int) -> int:
    put_byte(start + length, 0)
    put_word(at.CURSOR, start)
    value = read_value()
    if peek() or word(at.CURSOR) != start + length:
        fail(at.BAD_JSON)
    return value


def defer(first: int, second: int, third: int) -> int:
    """Have the host work out the builtin that is being called."""
    operands = empty(at.ARRAY)
    push(operands, first)
    if second:
        push(operands, second)
    if third:
        push(operands, third)
    settle_all(operands, 0)
    request(at.ASK_BUILTIN, operands)
    length = word(at.REPLY_SIZE)
    start = allocate(length + 1)
    if word(at.REPLY) == at.REPLY_JSON:
        return read_json(start, length)
    if word(at.REPLY) == at.REPLY_STRING:
        return string(start, length)
    value = number(start, length)
    if word(at.REPLY) == at.REPLY_MISSPELT:
        put_word(value + at.STATE, at.MISSPELT)
    return value


def peek() -> int:
    here = word(at.CURSOR)
    found = byte(here)
    while found <= SPACE and found in (SPACE, NEWLINE, TAB, RETURN):
        here += 1
        found = byte(here)
        put_word(at.CURSOR, here)
    return found


def skip(length: int) -> None:
    put_word(at.CURSOR, word(at.CURSOR) + length)


def take(character: int) -> None:
    if peek() != character:
        fail(at.BAD_JSON)
    skip(1)


def read_value() -> int:
    first = peek()
    if first == QUOTE:
        return read_string()
    if first == OPEN_OBJECT:
        return read_collection(empty(at.OBJECT), CLOSE_OBJECT)
    if first == OPEN_ARRAY:
        return read_collection(empty(at.ARRAY), CLOSE_ARRAY)
    text = wide(word(at.CURSOR))
    if text & 0xFFFFFFFFFF == FALSE_TEXT:
        skip(5)
        return at.FALSE
    if text & 0xFFFFFFFF == TRUE_TEXT or text & 0xFFFFFFFF == NULL_TEXT:
        skip(4)
        return at.TRUE if text & 0xFFFFFFFF == TRUE_TEXT else at.NULL
    return read_number()


def read_collection(collection: int, closer: int) -> int:
    skip(1)
    more = peek() != closer
    while more:
        if closer == CLOSE_ARRAY:
            push(collection, read_value())
        else:
            key = read_string()
            take(COLON)
            add(collection, key, read_value())
        more = peek() == COMMA
        skip(more)
    take(closer)
    return collection


def past_digits(here: int) -> int:
    if not is_digit(byte(here)):
        fail(at.BAD_JSON)
    while is_digit(byte(here)):
        here += 1
    return here


def read_number() -> int:
    start = word(at.CURSOR)
    here = start + (byte(start) == MINUS)
    here = here + 1 if byte(here) == ZERO else past_digits(here)
    if byte(here) == POINT:
        here = past_digits(here + 1)
    if byte(here) | 32 == LETTER_E:
        here = past_digits(here + 1 + (byte(here + 1) == PLUS or byte(here + 1) == MINUS))
    put_word(at.CURSOR, here)
    return number(start, here - start)


def below(eight: int, limit: int) -> int:
    """Has the high bit set in the first of eight bytes that is below the limit."""
    return (eight - EACH_BYTE * limit) & ~eight & HIGH_BITS


def read_string() -> int:
    take(QUOTE)
    start = word(at.CURSOR)
    here = start
    special = 0
    while not special:
        eight = wide(here)
        special = below(eight, SPACE) | below(eight ^ EACH_BYTE * QUOTE, 1) | below(eight ^ EACH_BYTE * BACKSLASH, 1)
        here += trailing_zeros(special) >> 3
    if byte(here) != QUOTE:
        return read_escaped(start)
    put_word(at.CURSOR, here + 1)
    return string(start, here - start)


def read_escaped(here: int) -> int:
    end = word(at.HEAP)
    while byte(here) != QUOTE:
        if byte(here) < SPACE:
            fail(at.BAD_JSON)
        if byte(here) != BACKSLASH:
            end = write_packed(end, byte(here), 1)
            here += 1
        elif byte(here + 1) != LETTER_U:
            end = write_packed(end, swap(byte(here + 1), ESCAPES, ESCAPED) or fail(at.BAD_JSON), 1)
            here += 2
        else:
            point = read_hex(here + 2)
            here += 6
            paired = point >> 10 == 0x36 and byte(here) == BACKSLASH and byte(here + 1) == LETTER_U
            if paired and read_hex(here + 2) >> 10 == 0x37:
                point = 0x10000 + ((point & 0x3FF) << 10 | read_hex(here + 2) & 0x3FF)
                here += 6
            end = write_utf8(end, REPLACEMENT if point >> 11 == 0x1B else point)
    put_word(at.CURSOR, here + 1)
    return written(end)


def swap(character: int, these: int, those: int) -> int:
    """The byte of `those` at the place where `these` has the character, or 0."""
    for shift in range(0, 64, 8):
        if these >> shift & 255 == character:
            return those >> shift & 255
    return 0


def read_hex(start: int) -> int:
    point = 0
    for here in range(start, start + 4):
        letter = (byte(here) | 32) - LETTER_A
        if not is_digit(byte(here)) and (letter < 0 or letter > 5):
            fail(at.BAD_JSON)
        point = point << 4 | (byte(here) - ZERO if is_digit(byte(here)) else letter + 10)
    return point


def write_utf8(end: int, point: int) -> int:
    if point < 0x80:
        return write_packed(end, point, 1)
    length = 2 + (point >= 0x800) + (point >= 0x10000)
    packed = 0
    for _ in range(1, length):
        packed = (packed | 0x80 | point & 0x3F) << 8
        point >>= 6
    return write_packed(end, packed | 0xF00 >> length & 255 | point, length)
