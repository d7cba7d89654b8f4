"""`sprintf` and template strings, for the part of Go's formats that `VERB` matches."""

import math
import re
import unicodedata
from decimal import Decimal
from typing import Any

from kernos.policy.wasm.hosted.arithmetic import exact, spell, spelt_integer
from kernos.policy.wasm.hosted.operands import Fault, Members, Number, Pairs, expect
from kernos.policy.wasm.runtime import layout as at

VERB = re.compile(r"%(?:%|(?P<flag>[-0]?)(?P<width>[1-9][0-9]?)?(?P<verb>[vsdq]|(?:\.(?P<places>[0-9]{1,2}))?f))")
_ESCAPES = dict(zip('\a\b\f\n\r\t\v"\\', 'abfnrtv"\\', strict=True))


def is_known_format(pattern: str) -> bool:
    return "%" not in VERB.sub("", pattern)


def sprintf(template: Any, operands: Any) -> str:
    values = [_as_go(value) for value in reversed(expect(operands, list))]
    if not is_known_format(expect(template, str)):
        raise Fault(at.IN_DOUBT)

    def fill(match: re.Match[str]) -> str:
        if not match["verb"]:
            return "%"
        return _format(values.pop(), match) if values else f"%!{match['verb'][-1]}(MISSING)"

    text = VERB.sub(fill, template)
    extra = ", ".join(f"{_go_type(value)}={_plain(value)}" for value in reversed(values))
    return f"{text}%!(EXTRA {extra})" if values else text


def template(parts: list[Any]) -> str:
    """An expression's part is the set of its values."""
    pieces = []
    for part in parts:
        values = part.values if isinstance(part, Members) else [part]
        if len(values) > 1:
            raise Fault(at.CONFLICT)
        value = values[0] if values else "<undefined>"
        pieces.append(value if isinstance(value, str) else _as_rego(value))
    return "".join(pieces)


def _as_go(value: Any) -> int | float | str:
    if not isinstance(value, Number):
        return value if isinstance(value, str) else _as_rego(value)
    if (integer := spelt_integer(value)) is not None:
        return integer
    return value.text if math.isinf(number := float(exact(value))) else number


def _go_type(value: int | float | str) -> str:
    if isinstance(value, int) and not -(2**63) <= value < 2**63:
        raise Fault(at.IN_DOUBT)
    return {int: "int", float: "float64", str: "string"}[type(value)]


def _plain(value: int | float | str) -> str:
    if not isinstance(value, float):
        return str(value)
    number = Decimal(repr(value))
    digits = "".join(map(str, number.as_tuple().digits)).rstrip("0")
    return "-" * number.is_signed() + (spell(digits, number.adjusted() + 1) if digits else "0")


def _format(value: int | float | str, match: re.Match[str]) -> str:
    verb, width = match["verb"][-1], int(match["width"] or 0)
    if verb == "v" or (verb, type(value)) in (("s", str), ("d", int)):
        text = _plain(value)
    elif verb == "f" and isinstance(value, float):
        text = f"{value:.{match['places'] or 6}f}"
    elif verb == "q" and isinstance(value, str):
        text = _quoted(value)
    else:
        return _mismatch(value, verb, match)
    if match["flag"] == "0":
        return text.rjust(width, "0") if isinstance(value, str) else text.zfill(width)
    return text.ljust(width) if match["flag"] else text.rjust(width)


def _mismatch(value: int | float | str, verb: str, match: re.Match[str]) -> str:
    """Go prints its complaint in the text. `%.2f` of a whole amount is the usual case."""
    if match["width"] or (verb == "q" and isinstance(value, int)):
        raise Fault(at.IN_DOUBT)
    text, places = _plain(value), int(match["places"] or 0)
    if match["places"] and isinstance(value, str):
        text = value[:places]
    elif match["places"] and isinstance(value, int):
        text = text.zfill(places + (value < 0)) if value or places else ""
    return f"%!{verb}({_go_type(value)}={text})"


def _as_rego(value: Any) -> str:
    match value:
        case str():
            return _quoted(value)
        case Number(text):
            return text
        case list():
            return f"[{', '.join(map(_as_rego, value))}]"
        case Members(values):
            return f"{{{', '.join(map(_as_rego, values))}}}" if values else "set()"
        case Pairs(entries):
            return f"{{{', '.join(f'{_as_rego(key)}: {_as_rego(item)}' for key, item in entries)}}}"
    return {None: "null", True: "true", False: "false"}[value]


def _quoted(text: str) -> str:
    if text.isprintable():
        return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'
    return '"' + text.translate({ord(character): _escaped(character) for character in set(text)}) + '"'


def _escaped(character: str) -> str:
    point = ord(character)
    if character in _ESCAPES:
        return "\\" + _ESCAPES[character]
    if character.isprintable():
        return character
    # A later Unicode, such as the interpreter's, may have made it printable.
    if unicodedata.category(character) == "Cn":
        raise Fault(at.IN_DOUBT)
    return f"\\x{point:02x}" if point < 0x80 else f"\\u{point:04x}" if point < 0x10000 else f"\\U{point:08x}"
