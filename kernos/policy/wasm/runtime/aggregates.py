"""Builtins on arrays, objects and sets."""

from kernos.policy.wasm.runtime import layout as at
from kernos.policy.wasm.runtime.memory import allocate, body, boolean, expect, fail, kind, size
from kernos.policy.wasm.runtime.numerals import as_integer, integer
from kernos.policy.wasm.runtime.strings import characters
from kernos.policy.wasm.runtime.values import (
    add,
    compare,
    empty,
    equal,
    find,
    get,
    item,
    key_at,
    push,
    settle,
    sort_entries,
)


def count(value: int) -> int:
    if kind(value) < at.STRING:
        fail(at.WRONG_TYPE)
    return integer(characters(value, 0, size(value)) if kind(value) == at.STRING else settle(value))


def member(value: int, collection: int) -> int:
    if kind(collection) == at.SET:
        return boolean(find(collection, value))
    for position in range(settle(collection) if kind(collection) >= at.ARRAY else 0):
        unlike = kind(value) == at.STRING and size(value) != size(item(collection, position))
        if not unlike and equal(value, item(collection, position)):
            return at.TRUE
    return at.FALSE


def member_at(key: int, value: int, collection: int) -> int:
    found = get(collection, key)
    return boolean(found and equal(found, value))


def members(collection: int) -> int:
    """The size of what must be an array or set."""
    if kind(collection) != at.ARRAY and kind(collection) != at.SET:
        fail(at.WRONG_TYPE)
    return settle(collection)


def extend(target: int, source: int, start: int, end: int) -> int:
    for position in range(start, end):
        add(target, key_at(source, position), item(source, position))
    return target


def extreme(collection: int, sign: int) -> int:
    """Undefined for an empty collection."""
    best = 0
    for position in range(members(collection)):
        value = item(collection, position)
        # The interpreter's `min` passes over a null in a set.
        if value == at.NULL and kind(collection) == at.SET and sign < 0:
            fail(at.IN_DOUBT)
        if not best or sign * compare(value, best) >= 0:
            best = value
    return best


def largest(collection: int) -> int:
    return extreme(collection, 1)


def smallest(collection: int) -> int:
    return extreme(collection, -1)


def sort(collection: int) -> int:
    ordered = extend(empty(at.ARRAY), collection, 0, members(collection))
    sort_entries(body(ordered), size(ordered), allocate(size(ordered) * at.ENTRY))
    return ordered


def array_concat(left: int, right: int) -> int:
    expect(left, at.ARRAY)
    expect(right, at.ARRAY)
    if not size(left) or not size(right):
        return left if size(left) else right
    return extend(extend(empty(at.ARRAY), left, 0, size(left)), right, 0, size(right))


def array_slice(array: int, first: int, last: int) -> int:
    expect(array, at.ARRAY)
    start = as_integer(first)
    end = as_integer(last)
    return extend(empty(at.ARRAY), array, start if start > 0 else 0, end if end < size(array) else size(array))


def array_reverse(array: int) -> int:
    expect(array, at.ARRAY)
    backwards = empty(at.ARRAY)
    for position in range(size(array)):
        push(backwards, item(array, size(array) - 1 - position))
    return backwards


def numbers_range(first: int, last: int) -> int:
    span = as_integer(last) - as_integer(first)
    sign = -1 if span < 0 else 1
    numbers = empty(at.ARRAY)
    for distance in range(span * sign + 1):
        push(numbers, integer(as_integer(first) + distance * sign))
    return numbers


def select(source: int, keys: int, wanted: int) -> int:
    """The entries of an object or set whose keys are, or are not, among those of another."""
    kept = empty(kind(source))
    for position in range(settle(source)):
        if (find(keys, key_at(source, position)) != 0) == wanted:
            add(kept, key_at(source, position), item(source, position))
    return kept


def expect_sets(left: int, right: int) -> None:
    expect(left, at.SET)
    expect(right, at.SET)


def set_and(left: int, right: int) -> int:
    expect_sets(left, right)
    return select(left, right, True) if settle(left) <= settle(right) else select(right, left, True)


def set_or(left: int, right: int) -> int:
    expect_sets(left, right)
    return extend(extend(empty(at.SET), left, 0, settle(left)), right, 0, settle(right))


def union(sets: int) -> int:
    expect(sets, at.SET)
    joined = empty(at.SET)
    for position in range(settle(sets)):
        expect(item(sets, position), at.SET)
        extend(joined, item(sets, position), 0, settle(item(sets, position)))
    return joined


def intersection(sets: int) -> int:
    expect(sets, at.SET)
    common = item(sets, 0) if settle(sets) else sets
    for position in range(size(sets)):
        common = set_and(common, item(sets, position))
    return common


def object_get(holder: int, key: int, fallback: int) -> int:
    expect(holder, at.OBJECT)
    if kind(key) != at.ARRAY:
        return find(holder, key) or fallback
    for position in range(size(key)):
        holder = get(holder, item(key, position))
        if not holder:
            return fallback
    return holder


def object_keys(holder: int) -> int:
    expect(holder, at.OBJECT)
    keys = empty(at.SET)
    for position in range(settle(holder)):
        push(keys, key_at(holder, position))
    return keys


def object_union(left: int, right: int) -> int:
    expect(left, at.OBJECT)
    expect(right, at.OBJECT)
    merged = select(left, right, False)
    for position in range(settle(right)):
        old = find(left, key_at(right, position))
        new = item(right, position)
        nested = old and kind(old) == at.OBJECT and kind(new) == at.OBJECT
        add(merged, key_at(right, position), object_union(old, new) if nested else new)
    return merged


def select_keys(holder: int, keys: int, wanted: int) -> int:
    expect(holder, at.OBJECT)
    if kind(keys) < at.ARRAY:
        fail(at.WRONG_TYPE)
    return select(holder, extend(empty(at.SET), keys, 0, size(keys)) if kind(keys) == at.ARRAY else keys, wanted)


def object_filter(holder: int, keys: int) -> int:
    return select_keys(holder, keys, True)


def object_remove(holder: int, keys: int) -> int:
    return select_keys(holder, keys, False)


def pair(first: int, second: int) -> int:
    both = empty(at.ARRAY)
    push(both, first)
    push(both, second)
    return both


def walk_into(found: int, path: int, value: int) -> int:
    push(found, pair(path, value))
    for position in range(settle(value) if kind(value) >= at.ARRAY else 0):
        longer = extend(empty(at.ARRAY), path, 0, size(path))
        push(longer, integer(position) if kind(value) == at.ARRAY else key_at(value, position))
        walk_into(found, longer, item(value, position))
    return found


def walk(value: int) -> int:
    return walk_into(empty(at.ARRAY), empty(at.ARRAY), value)
