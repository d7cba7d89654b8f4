"""Builtins on strings. Every string is valid UTF-8, so bytes that match are whole characters."""

from kernos.policy.wasm.runtime import layout as at
from kernos.policy.wasm.runtime.instructions import byte, put_byte, trailing_zeros, wide, word
from kernos.policy.wasm.runtime.memory import (
    allocate,
    body,
    boolean,
    expect,
    fail,
    kind,
    order_bytes,
    size,
    string,
    write,
    written,
)
from kernos.policy.wasm.runtime.numerals import as_integer, integer
from kernos.policy.wasm.runtime.reading import EACH_BYTE, LETTER_A, RETURN, SPACE, TAB, below, defer
from kernos.policy.wasm.runtime.values import empty, item, key_at, push, settle

CAPITAL_A = ord("A")


def expect_strings(first: int, second: int) -> None:
    if kind(first) != at.STRING or kind(second) != at.STRING:
        fail(at.WRONG_TYPE)


def part(text: int, start: int, end: int) -> int:
    return text if end - start == size(text) else string(body(text) + start, end - start)


def continues(text: int, offset: int) -> bool:
    return byte(body(text) + offset) >> 6 == 2


def past_character(text: int, offset: int) -> int:
    offset += 1
    while offset < size(text) and continues(text, offset):
        offset += 1
    return offset


def characters(text: int, start: int, end: int) -> int:
    count = 0
    for offset in range(start, end):
        count += not continues(text, offset)
    return count


def holds_at(text: int, offset: int, sought: int) -> bool:
    fits = offset >= 0 and offset + size(sought) <= size(text)
    return fits and order_bytes(body(text) + offset, body(sought), size(sought)) == 0


def search(text: int, offset: int, sought: int) -> int:
    """The next offset at which the text holds what is sought, or -1. Tries eight at once, by first and last byte."""
    tail = size(sought) - 1
    if tail < 0:
        return offset
    first = EACH_BYTE * byte(body(sought))
    last = EACH_BYTE * byte(body(sought) + tail)
    while offset + tail < size(text):
        here = body(text) + offset
        ahead = trailing_zeros(below((wide(here) ^ first) | (wide(here + tail) ^ last), 1)) >> 3
        if ahead < 8 and holds_at(text, offset + ahead, sought):
            return offset + ahead
        offset += ahead + (ahead < 8)
    return -1


def startswith(text: int, prefix: int) -> int:
    expect_strings(text, prefix)
    return boolean(holds_at(text, 0, prefix))


def endswith(text: int, suffix: int) -> int:
    expect_strings(text, suffix)
    return boolean(holds_at(text, size(text) - size(suffix), suffix))


def contains(text: int, sought: int) -> int:
    expect_strings(text, sought)
    return boolean(search(text, 0, sought) >= 0)


def indexof(text: int, sought: int) -> int:
    expect_strings(text, sought)
    offset = search(text, 0, sought) if size(sought) else fail(at.BAD_OPERAND)
    return integer(offset if offset < 0 else characters(text, 0, offset))


def indexof_n(text: int, sought: int) -> int:
    expect_strings(text, sought)
    places = empty(at.ARRAY)
    offset = search(text, 0, sought) if size(sought) else fail(at.BAD_OPERAND)
    counted = 0
    place = 0
    while offset >= 0:
        place += characters(text, counted, offset)
        counted = offset
        push(places, integer(place))
        offset = search(text, offset + 1, sought)
    return places


def trim_prefix(text: int, prefix: int) -> int:
    return part(text, size(prefix), size(text)) if startswith(text, prefix) == at.TRUE else text


def trim_suffix(text: int, suffix: int) -> int:
    return part(text, 0, size(text) - size(suffix)) if endswith(text, suffix) == at.TRUE else text


def is_among(text: int, start: int, end: int, cutset: int) -> bool:
    for offset in range(size(cutset) - (end - start) + 1):
        same_start = byte(body(cutset) + offset) == byte(body(text) + start)
        if same_start and order_bytes(body(cutset) + offset, body(text) + start, end - start) == 0:
            return True
    return False


def trim_left(text: int, cutset: int) -> int:
    expect_strings(text, cutset)
    start = 0
    while start < size(text) and is_among(text, start, past_character(text, start), cutset):
        start = past_character(text, start)
    return part(text, start, size(text))


def trim_right(text: int, cutset: int) -> int:
    expect_strings(text, cutset)
    end = size(text)
    while end:
        start = end - 1
        while continues(text, start):
            start -= 1
        if not is_among(text, start, end, cutset):
            break
        end = start
    return part(text, 0, end)


def trim(text: int, cutset: int) -> int:
    return trim_right(trim_left(text, cutset), cutset)


def is_visible(character: int) -> bool:
    return character < 128 and character != SPACE and (character < TAB or character > RETURN)


def trim_space(text: int) -> int:
    expect(text, at.STRING)
    if size(text) and is_visible(byte(body(text))) and is_visible(byte(body(text) + size(text) - 1)):
        return text
    return defer(text, 0, 0)


def change_case(text: int, first_letter: int) -> int:
    expect(text, at.STRING)
    start = allocate(size(text))
    for offset in range(size(text)):
        found = byte(body(text) + offset)
        if found >= 128:
            return defer(text, 0, 0)
        put_byte(start + offset, found ^ ((found - first_letter) & 255 < 26) << 5)
    return string(start, size(text))


def lower(text: int) -> int:
    return change_case(text, CAPITAL_A)


def upper(text: int) -> int:
    return change_case(text, LETTER_A)


def past_characters(text: int, offset: int, count: int) -> int:
    while count and offset < size(text):
        offset = past_character(text, offset)
        count -= 1
    return offset


def substring(text: int, skipped: int, length: int) -> int:
    expect(text, at.STRING)
    if as_integer(skipped) < 0:
        fail(at.BAD_OPERAND)
    start = past_characters(text, 0, as_integer(skipped))
    return part(text, start, past_characters(text, start, as_integer(length)))


def split(text: int, separator: int) -> int:
    expect_strings(text, separator)
    parts = empty(at.ARRAY)
    start = 0
    if not size(separator):
        while start < size(text):
            push(parts, part(text, start, past_character(text, start)))
            start = past_character(text, start)
        return parts
    while True:
        end = search(text, start, separator)
        push(parts, part(text, start, size(text) if end < 0 else end))
        if end < 0:
            return parts
        start = end + size(separator)


def strings_in(collection: int) -> int:
    if kind(collection) != at.ARRAY and kind(collection) != at.SET:
        fail(at.WRONG_TYPE)
    for position in range(settle(collection)):
        expect(item(collection, position), at.STRING)
    return collection


def write_text(end: int, text: int) -> int:
    return write(end, body(text), size(text))


def concat(separator: int, parts: int) -> int:
    expect(separator, at.STRING)
    strings_in(parts)
    end = word(at.HEAP)
    for position in range(size(parts)):
        end = write_text(write_text(end, separator) if position else end, item(parts, position))
    return written(end)


def expect_replacement(old: int, new: int) -> None:
    expect_strings(old, new)
    # The interpreter would put the new text between the bytes of a character.
    if not size(old):
        fail(at.IN_DOUBT)


def replace(text: int, old: int, new: int) -> int:
    expect_replacement(old, new)
    return concat(new, split(text, old))


def replace_n(pairs: int, text: int) -> int:
    expect(pairs, at.OBJECT)
    expect(text, at.STRING)
    lowest = 255
    for position in range(settle(pairs)):
        expect_replacement(key_at(pairs, position), item(pairs, position))
        lowest = lowest if position else byte(body(key_at(pairs, 0)))
    end = word(at.HEAP)
    kept = 0
    for offset in range(size(text)):
        for position in range(size(pairs) if offset >= kept and byte(body(text) + offset) >= lowest else 0):
            if holds_at(text, offset, key_at(pairs, position)):
                end = write_text(write(end, body(text) + kept, offset - kept), item(pairs, position))
                kept = offset + size(key_at(pairs, position))
                break
    return written(write(end, body(text) + kept, size(text) - kept)) if kept else text


def as_strings(value: int) -> int:
    if kind(value) != at.STRING:
        return strings_in(value)
    one = empty(at.ARRAY)
    push(one, value)
    return one


def any_match(texts: int, affixes: int, at_end: int) -> int:
    for outer in range(size(texts)):
        text = item(texts, outer)
        for inner in range(size(affixes)):
            affix = item(affixes, inner)
            if holds_at(text, size(text) - size(affix) if at_end else 0, affix):
                return at.TRUE
    return at.FALSE


def any_prefix_match(texts: int, prefixes: int) -> int:
    return any_match(as_strings(texts), as_strings(prefixes), False)


def any_suffix_match(texts: int, suffixes: int) -> int:
    return any_match(as_strings(texts), as_strings(suffixes), True)
