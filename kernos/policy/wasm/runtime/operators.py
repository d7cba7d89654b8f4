"""Comparisons, tests of type, and the arithmetic of small integers. Other arithmetic is the host's."""

from kernos.policy.wasm.runtime import layout as at
from kernos.policy.wasm.runtime.aggregates import expect_sets, select
from kernos.policy.wasm.runtime.memory import body, boolean, constant, kind, size, string
from kernos.policy.wasm.runtime.numerals import integer, is_integer, whole
from kernos.policy.wasm.runtime.reading import defer
from kernos.policy.wasm.runtime.values import compare, equal

LARGEST_FACTOR = 2**31


def equals(left: int, right: int) -> int:
    return boolean(equal(left, right))


def neq(left: int, right: int) -> int:
    return boolean(not equal(left, right))


def lt(left: int, right: int) -> int:
    return boolean(compare(left, right) < 0)


def lte(left: int, right: int) -> int:
    return boolean(compare(left, right) <= 0)


def gt(left: int, right: int) -> int:
    return boolean(compare(left, right) > 0)


def gte(left: int, right: int) -> int:
    return boolean(compare(left, right) >= 0)


def is_kind(value: int, of_kind: int) -> int:
    return boolean(kind(value) == of_kind)


def type_name(value: int) -> int:
    return constant(kind(value))


def plus(left: int, right: int) -> int:
    return integer(whole(left) + whole(right)) if is_integer(left) and is_integer(right) else defer(left, right, 0)


def minus(left: int, right: int) -> int:
    if kind(left) == at.SET:
        expect_sets(left, right)
        return select(left, right, False)
    return integer(whole(left) - whole(right)) if is_integer(left) and is_integer(right) else defer(left, right, 0)


def is_factor(value: int) -> bool:
    return is_integer(value) and whole(value) < LARGEST_FACTOR and whole(value) >= 0


def mul(left: int, right: int) -> int:
    return integer(whole(left) * whole(right)) if is_factor(left) and is_factor(right) else defer(left, right, 0)


def format_int(value: int, base: int) -> int:
    in_decimal = is_integer(value) and is_integer(base) and whole(base) == 10
    return string(body(value), size(value)) if in_decimal else defer(value, base, 0)


def to_whole(value: int) -> int:
    """`floor`, `ceil` and `round`."""
    return value if is_integer(value) else defer(value, 0, 0)
