"""Working around a fault in how OPA compares numbers.

OPA trims every trailing zero from a number that is written with a point, so `5000.0 > 5` is false and `10.0 <= 1` is
true (seen in 1.15.1 and 1.17.0). Input and data therefore never spell a whole number that way, and here users' Rego is
kept from doing so. Lines stay where they are.
"""

import re

_TOKEN = re.compile(
    r"""
        \$["`].* | "(?:\\.|[^"\\\n])*" | `[^`]*` | \#.*
      | (?<![\w.])(?P<whole>[0-9]*0)\.0+(?![\w.])
      | (?<![\w.])(?P<conversion>to_number\()
      | (?P<opening>[(\[{]) | (?P<closing>[)\]}]) | (?P<comma>,)
    """,
    re.VERBOSE,
)


def with_whole_numbers(rego: str) -> str:
    """`100.0` becomes `100`, and `to_number(x)` becomes `(to_number(x)+0)`, since a sum is spelt afresh."""
    edits: list[tuple[int, int, str]] = []
    # For each open bracket, where its `to_number(` starts, if it is one with a single operand.
    brackets: list[int | None] = []
    for token in _TOKEN.finditer(rego):
        if token["whole"]:
            edits.append((*token.span(), token["whole"]))
        elif token["conversion"] or token["opening"]:
            brackets.append(token.start() if token["conversion"] else None)
        elif token["comma"] and brackets:
            brackets[-1] = None
        elif token["closing"] and brackets and (start := brackets.pop()) is not None:
            edits += [(start, start, "("), (token.end(), token.end(), "+0)")]
    parts, done = [], 0
    for start, end, text in sorted(edits):
        parts += [rego[done:start], text]
        done = end
    return "".join([*parts, rego[done:]])
