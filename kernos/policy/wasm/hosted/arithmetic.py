"""Numbers as the interpreter has them: compared exactly, but worked on as binary floats with 64 bits of mantissa."""

import math
import re
from decimal import Decimal
from fractions import Fraction
from typing import Any

from kernos.policy.wasm.hosted.operands import Fault, Members, Number, expect
from kernos.policy.wasm.runtime import layout as at

_DECIMAL = re.compile(r"[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?")
_INTEGER = re.compile(r"[-+]?[0-9]+")
_BITS = 64
_INT64 = range(-(2**63), 2**63)
_LONGEST = 1000
"""The most digits, and the largest exponent, of a number that is used."""
_EXACT_POWERS = 55
"""Beyond this power of ten, the interpreter's reading of a decimal may be a bit off the nearest float."""
_SMALL = 1000
"""Below this, the interpreter multiplies integers as integers."""
_BASES = {"2": "b", "8": "o", "10": "d", "16": "x"}


def exact(value: Any) -> Decimal:
    text = expect(value, Number).text
    if len(text) > _LONGEST or abs(int(text.lower().partition("e")[2] or 0)) > _LONGEST:
        raise Fault(at.IN_DOUBT)
    return Decimal(text)


def spelt_integer(value: Any) -> int | None:
    return int(exact(value)) if _INTEGER.fullmatch(expect(value, Number).text) else None


def order(left: Number, right: Number) -> int:
    first, second = exact(left), exact(right)
    if first == second:
        return 0
    # opa 1.17 drops trailing zeros and points before it compares, and so takes 5000.0 for 5.
    one, other = (text.rstrip(".0") if "." in text else text for text in (left.text, right.text))
    if one == other or (one != left.text and other != right.text and float(first) == float(second)):
        raise Fault(at.IN_DOUBT)
    return 1 if first > second else -1


def _scaled(numerator: int, denominator: int) -> tuple[int, int]:
    """The float that is nearest to a positive fraction, as a mantissa and a power of two."""
    power = numerator.bit_length() - denominator.bit_length() - _BITS
    if abs(power) > _LONGEST * 4:
        raise Fault(at.IN_DOUBT)
    numerator, denominator = numerator << max(-power, 0), denominator << max(power, 0)
    if numerator >> _BITS >= denominator:
        power, denominator = power + 1, denominator * 2
    mantissa, rest = divmod(numerator, denominator)
    mantissa += 2 * rest + mantissa % 2 > denominator
    return (mantissa // 2, power + 1) if mantissa >> _BITS else (mantissa, power)


def _rounded(value: Fraction | Decimal) -> Fraction:
    numerator, denominator = value.as_integer_ratio()
    mantissa, power = _scaled(abs(numerator), denominator)
    return Fraction((-mantissa if numerator < 0 else mantissa) << max(power, 0), 1 << max(-power, 0))


def _float(value: Any) -> Fraction:
    number = exact(value)
    if abs(int(number.as_tuple().exponent)) > _EXACT_POWERS:
        raise Fault(at.IN_DOUBT)
    return _rounded(number)


def _digits(mantissa: int, power: int) -> tuple[str, int]:
    """All the digits of a float, and how many of them come before the point."""
    text = str(Decimal(mantissa << power if power > 0 else mantissa * 5**-power))
    return text.rstrip("0"), len(text) + min(power, 0)


def _shortest(mantissa: int, power: int) -> tuple[str, int]:
    """The fewest digits that lie nearer to this float than to its neighbours."""
    digits, point = _digits(mantissa, power)
    low, high = _digits(2 * mantissa - 1, power - 1)[0], _digits(2 * mantissa + 1, power - 1)[0]
    ties_count = mantissa % 2 == 0
    for length, own in enumerate(map(int, digits), 1):
        if length < len(low) and low[:length] == digits[:length] == high[:length]:
            continue
        below, above = int(low[length - 1 : length] or 0), int(high[length - 1 : length] or 0)
        down = below != own or (ties_count and length == len(low))
        up = above != own and (ties_count or own + 1 < above or length < len(high))
        if down or up:
            kept = int(digits[:length])
            if up and length < len(digits):
                kept = round(Fraction(int(digits), 10 ** (len(digits) - length))) if down else kept + 1
            return str(kept).rstrip("0"), point + len(str(kept)) - length
    return digits, point


def spell(digits: str, point: int, *, positional: bool = False) -> str:
    """As Go's `%g`, or its `%f`."""
    if not positional and not -4 < point <= 6:
        return f"{digits[0]}.{digits[1:]}".rstrip(".") + f"e{point - 1:+03}"
    return f"{Decimal(f'0.{digits}e{point}'):f}"


def _number(result: Fraction | int) -> Number:
    if result.denominator == 1 and int(result) in _INT64:
        return Number(str(result))
    mantissa, power = _scaled(abs(result.numerator), result.denominator)
    is_whole = power >= 0 or mantissa % (1 << -power) == 0
    return Number("-" * (result.numerator < 0) + spell(*_shortest(mantissa, power), positional=is_whole))


def _signed(result: Fraction, factors: list[Number]) -> Number:
    """A product or quotient of floats has a sign even if it is zero."""
    negative = sum(factor.text.startswith("-") for factor in factors) % 2
    return Number("-0") if negative and not result else _number(result)


def _sum(result: Fraction, left: Number) -> Number:
    if not result and left.text.startswith("-") and not exact(left):
        raise Fault(at.IN_DOUBT)
    return _number(result)


def plus(left: Any, right: Any) -> Number:
    return _sum(_float(left) + _float(right), left)


def minus(left: Any, right: Any) -> Number:
    return _sum(_float(left) - _float(right), left)


def mul(left: Any, right: Any) -> Number:
    result = _float(left) * _float(right)
    as_integers = not result and all(abs(side) < _SMALL and side == int(side) for side in map(exact, (left, right)))
    return _number(result) if as_integers else _signed(result, [left, right])


def div(left: Any, right: Any) -> Number:
    dividend, divisor = _float(left), _float(right)
    if not divisor:
        raise Fault(at.BAD_OPERAND)
    return _signed(dividend / divisor, [left, right])


def rem(left: Any, right: Any) -> Number:
    dividend, divisor = _float(left), _float(right)
    if dividend != exact(left) or divisor != exact(right):
        raise Fault(at.IN_DOUBT)
    if not divisor or dividend.denominator != 1 or divisor.denominator != 1:
        raise Fault(at.BAD_OPERAND)
    return Number(str(abs(dividend) % abs(divisor) * (-1 if dividend < 0 else 1)))


def absolute(value: Any) -> Number:
    return _number(abs(_float(value)))


def _clear_of_zero(value: Any) -> Fraction:
    """The interpreter rounds what lies between -1 and 0 as if it were positive."""
    number = _float(value)
    if -1 < number < 0:
        raise Fault(at.IN_DOUBT)
    return number


def floor(value: Any) -> Number:
    return Number(str(math.floor(_clear_of_zero(value))))


def ceil(value: Any) -> Number:
    return Number(str(math.ceil(_clear_of_zero(value))))


def nearest(value: Any) -> Number:
    number = _float(value)
    return Number(str(math.trunc(_rounded(number + Fraction(-1 if number < 0 else 1, 2)))))


def _elements(collection: Any) -> list[Any]:
    return collection.values if isinstance(collection, Members) else expect(collection, list)


def total(collection: Any) -> Number:
    values = _elements(collection)
    integers = [number for value in values if (number := spelt_integer(value)) is not None and number in _INT64]
    if len(integers) == len(values):
        # The interpreter's sum of integers wraps around.
        if sum(integers) not in _INT64:
            raise Fault(at.IN_DOUBT)
        return _number(sum(integers))
    result = Fraction(0)
    for value in values:
        result = _rounded(result + _float(value))
    return _number(result)


def product(collection: Any) -> Number:
    result = Fraction(1)
    for value in _elements(collection):
        result = _rounded(result * _float(value))
    return _signed(result, _elements(collection))


def format_int(value: Any, base: Any) -> str:
    number = spelt_integer(value)
    if number is None or abs(number) >= 2**_BITS:
        number = math.trunc(_float(value))
    if expect(base, Number).text not in _BASES:
        raise Fault(at.WRONG_TYPE)
    return format(number, _BASES[base.text])


def to_number(value: Any) -> Number:
    if value is None or isinstance(value, bool):
        return Number("1" if value else "0")
    if isinstance(value, Number):
        return value
    if not _DECIMAL.fullmatch(expect(value, str)) or math.isinf(float(value)):
        raise Fault(at.BAD_OPERAND)
    return Number(value)
