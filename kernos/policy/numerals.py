"""Working around a fault in how OPA compares numbers.

OPA trims every trailing zero from a number that is written with a point, so `5000.0 > 5` is false and `10.0 <= 1` is
true (seen in 1.15.1 and 1.17.0). Input and data therefore never spell a whole number that way, and here users' Rego is
kept from doing so. A number becomes a number and a call a call, so statements parse as before, on the same lines.
"""

import re

_CODE = re.compile(
    r"""
        "(?:\\.|[^"\\\n])*" | `[^`]*` | \#.*
      | (?<![\w.])(?P<whole>[0-9]*0)\.0+(?![\w.])
      | (?P<opening>(?<![\w.])to_number\( | \$["`] | [(\[{])
      | (?P<closing>[)\]}]) | (?P<comma>,)
    """,
    re.VERBOSE,
)
_TEMPLATE_TEXT = {
    '$"': re.compile(r'\\. | (?P<opening>\{) | (?P<closing>")', re.VERBOSE),
    "$`": re.compile(r"\\\{ | (?P<opening>\{) | (?P<closing>`)", re.VERBOSE),
}
_CONVERSION = "to_number("
_OWN_CONVERSION = re.compile(r"^(?:default\s+)?to_number\([^()]*\)\s*(?::=|if\b)", re.MULTILINE)


def with_whole_numbers(rego: str) -> str:
    """`100.0` becomes `100`, and `to_number(x)` becomes `plus(0, to_number(x))`, since a sum is spelt afresh."""
    is_builtin = not _OWN_CONVERSION.search(rego)
    parts, done = [], 0
    brackets = [""]
    while token := _TEMPLATE_TEXT.get(brackets[-1], _CODE).search(rego, done):
        text, kind = token[0], token.lastgroup
        converting = is_builtin and brackets[-1] == _CONVERSION
        if kind == "whole":
            text = token["whole"]
        elif kind == "opening":
            brackets.append(text)
            text = f"plus(0, {text}" if is_builtin and text == _CONVERSION else text
        elif kind == "comma" and converting:
            # In `to_number(x, n)`, the variable now takes the sum.
            brackets[-1], text = "(", "),"
        elif kind == "closing" and brackets[1:]:
            brackets.pop()
            text += ")" if converting else ""
        parts += [rego[done : token.start()], text]
        done = token.end()
    return "".join([*parts, rego[done:]])
