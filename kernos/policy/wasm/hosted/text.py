"""Builtins on strings that need Unicode's tables or a regular expression."""

import re
import unicodedata
from functools import lru_cache
from typing import Any

from kernos.policy.wasm.hosted.operands import Fault, expect
from kernos.policy.wasm.runtime import layout as at

_SPACES = "\t\n\v\f\r \x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B)))
_RE2_ALONE = re.compile(r"\\C|\(\?P?<\w*[^\w>]", re.ASCII)
"""RE2 has these, and Go has not: any one byte, and a group's name that is not ASCII."""
_BY_TABLE = re.compile(r"\\[pP]|\(\?[a-zA-Z-]*i")
_BEYOND_STARS = re.compile(r"[][?{}\\\x00\ufffd]|\*\*\*")
_LONGEST_PATTERN = 4096


def trim_space(text: Any) -> str:
    return expect(text, str).strip(_SPACES)


def reverse(text: Any) -> str:
    return expect(text, str)[::-1]


def occurrences(text: Any, sought: Any) -> int:
    return expect(text, str).count(expect(sought, str))


@lru_cache(256)
def _compiled(pattern: str) -> Any:
    import re2

    if len(pattern) > _LONGEST_PATTERN or _RE2_ALONE.search(pattern):
        raise Fault(at.IN_DOUBT)
    options = re2.Options()
    options.log_errors, options.never_capture, options.max_mem = False, True, 2**21
    try:
        return re2.compile(pattern.encode(), options), bool(_BY_TABLE.search(pattern))
    except re2.error:
        raise Fault(at.BAD_OPERAND) from None


def regex_match(pattern: Any, text: Any) -> bool:
    expect(text, str)
    compiled, by_table = _compiled(expect(pattern, str))
    # RE2 also finds \B between the bytes of a character.
    if not text.isascii() and ("\\B" in pattern or (by_table and _has_new_letters(text))):
        raise Fault(at.IN_DOUBT)
    return compiled.search(text.encode()) is not None


@lru_cache(256)
def _as_regex(pattern: str, delimiters: str) -> str:
    if not is_plain_glob(pattern) or not delimiters.isascii():
        raise Fault(at.IN_DOUBT)
    within = f"[^{_literal(delimiters)}]*" if delimiters else ".*"
    pieces = (within.join(map(_literal, piece.split("*"))) for piece in pattern.split("**"))
    return rf"(?s)\A{'.*'.join(pieces)}\z"


def _literal(text: str) -> str:
    return "".join(rf"\x{{{ord(character):x}}}" for character in text)


def is_plain_glob(pattern: str) -> bool:
    return not _BEYOND_STARS.search(pattern)


def glob_match(pattern: Any, delimiters: Any, text: Any) -> bool:
    marks = [] if delimiters is None else expect(delimiters, list) or ["."]
    if any(len(expect(mark, str)) != 1 for mark in marks):
        raise Fault(at.WRONG_TYPE)
    matches = regex_match(_as_regex(expect(pattern, str), "".join(marks)), text)
    # The interpreter may let the two ends of a pattern overlap, so that `a**a` matches "a".
    start, end = pattern.partition("*")[0], pattern.rpartition("*")[2]
    if "*" in pattern and len(text) < len(start + end) and text.startswith(start) and text.endswith(end):
        raise Fault(at.IN_DOUBT)
    return matches


def _has_new_letters(text: str) -> bool:
    """RE2 and the interpreter may each have another version of Unicode."""
    return any(unicodedata.category(character) == "Cn" for character in set(text))
