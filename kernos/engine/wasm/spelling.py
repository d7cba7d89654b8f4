"""Numbers in `input` and `data`, spelt so that Wasm reads them as the interpreter does.

Wasm wraps an integer round at 64 bits, so that 18446744073709551617 equals 1, and misses `1e-7` in a set that holds
`0.0000001`. It reads both rightly when they are written out with a point.
"""

import re
from decimal import Decimal

_SHAPES = bytes.maketrans(b"123456789E", b"000000000e")
_LONG = b"0" * 19
_UP_TO_A_NUMBER = re.compile(rb'((?:[^"\d-]++|"(?:[^"\\]++|\\.)*+"|-?[1-9]\d{0,17}+(?![\d.eE]))*+)([\d.eE+-]*+)')
_MOST_DIGITS = 400


def respelt(document: bytes) -> bytes:
    """Raises `ValueError` for a number that is too long, or that the interpreter itself misreads."""
    shape = document.translate(_SHAPES)
    if b"0e" in shape or _LONG in shape or b".0" in document or b"-0" in document:
        return _UP_TO_A_NUMBER.sub(lambda found: found[1] + _respelt(found[2].decode()).encode(), document)
    return document


def _respelt(text: str) -> str:
    if not text:
        return text
    try:
        number = Decimal(text)
        # See `kernos.policy.numerals`.
        misread = "." in text and number and Decimal(text.rstrip(".0")) != number
    except ArithmeticError:
        raise ValueError from None
    if misread or len(text) > _MOST_DIGITS or abs(number.adjusted()) > _MOST_DIGITS:
        raise ValueError
    plain = f"{number if number else number.copy_abs():f}"
    return plain if "." in plain or ("e" not in text.lower() and number.copy_abs() < 2**63) else plain + ".0"
