"""Why Wasm leaves a decision to the sidecar, and the `input` and `data` for which it must."""

import re
from typing import Any

from kernos.policy.bundle.data import canonical

NEW_LETTERS = "[\u2c2f\u2c5f\ua7c0-\ua7f6\U00010570-\U000105bc]"
"""Unicode gave these a case after the tables in opa's Wasm were made."""

# Wasm wraps an integer round at 64 bits, and misses `1e-7` in a set that holds `0.0000001`. The interpreter misreads
# `5000.0`: see `kernos.policy.numerals`.
_PLAIN_NUMBER = rb"(?!-0(?!\.))-?\d{1,18}+(?:\.(?=0*[1-9])\d{1,18}+)?+(?![\d.eE])"
_PLAIN_JSON = re.compile(rb'(?:[^"\d-]++|"(?:[^"\\]++|\\.)*+"|%b)*+' % _PLAIN_NUMBER)
_SHAPES = bytes.maketrans(b"123456789E", b"000000000e")
_LONG = b"0" * 19


class Doubt(Exception):
    """Wasm might not give the interpreter's answer. The message names what is in the way."""


def check_numbers(document: bytes) -> None:
    # The pattern costs more than these searches, which clear most documents.
    shape = document.translate(_SHAPES)
    suspect = b"0e" in shape or _LONG in shape or b".0" in document or b"-0" in document
    if suspect and not _PLAIN_JSON.fullmatch(document):
        raise Doubt("a number in `data` or `input` with an exponent, or with over 18 digits on one side of its point")


def checked_data(data: dict[str, Any]) -> bytes:
    """A bundle's `data` as JSON."""
    if letter := re.search(NEW_LETTERS, canonical(data["kernos"]["floor"]).decode()):
        raise Doubt(f"the letter {letter[0]!r} in data.kernos.floor")
    check_numbers(document := canonical(data))
    return document
