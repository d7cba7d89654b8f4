"""Comparing values, and keeping collections.

An object or set is filled in any order and sorted when its order or size is first needed, so that it is always walked
in the interpreter's order. A small one is searched as it lies.
"""

from kernos.policy.wasm.runtime import layout as at
from kernos.policy.wasm.runtime.instructions import byte, put_wide, put_word, wide, word
from kernos.policy.wasm.runtime.memory import (
    allocate,
    body,
    cell,
    copy,
    fail,
    kind,
    order_bytes,
    request,
    size,
    state,
    string,
)
from kernos.policy.wasm.runtime.numerals import is_digit, whole

FEW = 16


def entry(collection: int, position: int) -> int:
    return body(collection) + position * at.ENTRY


def key_at(collection: int, position: int) -> int:
    return word(entry(collection, position))


def item(collection: int, position: int) -> int:
    return word(entry(collection, position) + 4)


def empty(of_kind: int) -> int:
    return cell(of_kind, 0, 0)


def widen(collection: int) -> None:
    if collection < word(at.FLOOR):
        fail(at.IN_DOUBT)
    room = size(collection) * 2 if size(collection) else 8
    entries = allocate(room * at.ENTRY)
    if size(collection):
        copy(entries, body(collection), size(collection) * at.ENTRY)
    put_word(collection + at.BODY, entries)
    put_word(collection + at.ROOM, room)


def add(collection: int, key: int, value: int) -> None:
    count = size(collection)
    if count == word(collection + at.ROOM) or collection < word(at.FLOOR):
        widen(collection)
    put_wide(entry(collection, count), key | value << 32)
    put_word(collection + at.SIZE, count + 1)
    if count and kind(collection) != at.ARRAY and state(collection) == at.SETTLED:
        put_word(collection + at.STATE, at.LOOSE)


def push(collection: int, value: int) -> None:
    """Add to an array or set."""
    add(collection, value, value)


def add_once(collection: int, key: int, value: int) -> None:
    """Add to an object in which one key with two values is a conflict. `check_conflicts` finds it at the latest."""
    add(collection, key, value)
    put_word(collection + at.STATE, at.STRICT)
    if not word(collection + at.ORIGIN):
        put_word(collection + at.ORIGIN, word(at.SITE))
        put_word(collection + at.NEXT, word(at.UNCHECKED))
        put_word(at.UNCHECKED, collection)


def check_conflicts() -> None:
    while word(at.UNCHECKED):
        collection = word(at.UNCHECKED)
        put_word(at.UNCHECKED, word(collection + at.NEXT))
        settle(collection)
        put_word(collection + at.ORIGIN, 0)


def settle(collection: int) -> int:
    """Sort it and drop repeats, and give its size."""
    count = size(collection)
    if state(collection) == at.SETTLED:
        return count
    sort_entries(body(collection), count, allocate(count * at.ENTRY))
    last = 0
    for position in range(1, count):
        if not equal(key_at(collection, last), key_at(collection, position)):
            last += 1
            put_wide(entry(collection, last), wide(entry(collection, position)))
        elif state(collection) == at.STRICT and not equal(item(collection, last), item(collection, position)):
            put_word(at.SITE, word(collection + at.ORIGIN))
            fail(at.CONFLICT)
        elif kind(collection) == at.OBJECT:
            put_word(entry(collection, last) + 4, item(collection, position))
    put_word(collection + at.SIZE, last + 1)
    put_word(collection + at.STATE, at.SETTLED)
    return last + 1


def settle_all(value: int, stored: int) -> None:
    if kind(value) >= at.ARRAY:
        if stored:
            put_word(value + at.STORED, 1)
        for position in range(settle(value)):
            settle_all(item(value, position), stored)
            if kind(value) == at.OBJECT:
                settle_all(key_at(value, position), stored)


def sort_entries(entries: int, count: int, spare: int) -> None:
    """A stable merge sort by key."""
    if count < 2:
        return
    half = count >> 1
    right = entries + half * at.ENTRY
    end = entries + count * at.ENTRY
    sort_entries(entries, half, spare)
    sort_entries(right, count - half, spare)
    if compare(word(right - at.ENTRY), word(right)) <= 0:
        return
    for offset in range(0, half * at.ENTRY, at.ENTRY):
        put_wide(spare + offset, wide(entries + offset))
    while entries < right:
        if right < end and compare(word(right), word(spare)) < 0:
            put_wide(entries, wide(right))
            right += at.ENTRY
        else:
            put_wide(entries, wide(spare))
            spare += at.ENTRY
        entries += at.ENTRY


def equal(left: int, right: int) -> bool:
    if kind(left) != at.STRING:
        return kind(left) == kind(right) and compare(left, right) == 0
    if wide(left) != wide(right) or wide(left + at.HEAD) != wide(right + at.HEAD):
        return False
    return size(left) <= 8 or order_bytes(body(left), body(right), size(left)) == 0


def compare(left: int, right: int) -> int:
    if left == right:
        return 0
    if kind(left) != kind(right):
        return kind(left) - kind(right)
    if kind(left) == at.STRING:
        shorter = size(left) if size(left) < size(right) else size(right)
        order = order_bytes(body(left), body(right), shorter)
        return order if order else size(left) - size(right)
    if kind(left) == at.NUMBER:
        return compare_numbers(left, right)
    if kind(left) == at.BOOLEAN:
        return left - right
    return compare_collections(left, right)


def compare_numbers(left: int, right: int) -> int:
    if state(left) > at.PLAIN or state(right) > at.PLAIN:
        pair = empty(at.ARRAY)
        push(pair, left)
        push(pair, right)
        request(at.ASK_ORDER, pair)
        return word(at.REPLY_SIZE) - 1
    if whole(left) != whole(right):
        return whole(left) - whole(right)
    return wide(left + at.FRACTION) - wide(right + at.FRACTION)


def compare_collections(left: int, right: int) -> int:
    longer = settle(left) - settle(right)
    for position in range(size(right) if longer > 0 else size(left)):
        order = compare(key_at(left, position), key_at(right, position))
        if not order and kind(left) == at.OBJECT:
            order = compare(item(left, position), item(right, position))
        if order:
            return order
    return longer


def find(collection: int, key: int) -> int:
    """The value under a key of an object or set."""
    if size(collection) <= FEW:
        first = body(collection)
        here = entry(collection, size(collection))
        head = wide(key + at.HEAD)
        is_text = kind(key) == at.STRING
        while here > first:
            here -= at.ENTRY
            if is_text and wide(word(here) + at.HEAD) != head:
                continue
            if (is_text and size(key) <= 8 and wide(word(here)) == wide(key)) or equal(word(here), key):
                return word(here + 4)
        return 0
    low = 0
    high = settle(collection)
    while low < high:
        middle = (low + high) >> 1
        order = compare(key_at(collection, middle), key)
        if not order:
            return item(collection, middle)
        if order < 0:
            low = middle + 1
        else:
            high = middle
    return 0


def get(collection: int, key: int) -> int:
    if kind(collection) > at.ARRAY:
        return find(collection, key)
    if kind(collection) != at.ARRAY or kind(key) != at.NUMBER:
        return 0
    if state(key) == at.INTEGER:
        return item(collection, whole(key)) if whole(key) >= 0 and whole(key) < size(collection) else 0
    return 0 if state(key) == at.PLAIN and wide(key + at.FRACTION) else fail(at.IN_DOUBT)


def step(collection: int, key: int) -> int:
    """One step of a reference."""
    if not collection:
        return 0
    value = get(collection, key)
    if not value and kind(collection) >= at.ARRAY and word(collection + at.STORED) and is_coerced(collection, key):
        fail(at.IN_DOUBT)
    return value


def is_coerced(stored: int, key: int) -> bool:
    """In `data` the interpreter takes 1 for "1" and the reverse, but only on some of the ways to get there."""
    if kind(stored) == at.OBJECT:
        return kind(key) == at.NUMBER and find(stored, string(body(key), size(key))) != 0
    return kind(key) == at.STRING and size(key) > 0 and is_digit(byte(body(key) + size(key) - 1))
