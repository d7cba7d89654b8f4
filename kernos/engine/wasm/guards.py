"""The builtins that policies may use, each with the operands on which Wasm and the interpreter agree.

In Wasm a builtin that fails is merely undefined, which would drop a `deny`. So a call goes through a guard, a Rego
function that calls `trace` unless the operands are such and the builtin gives a result.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

PACKAGE = "data.kernos.guards"
ORDERINGS = ("lt", "lte", "gt", "gte")
ARITHMETIC = {
    "plus": "e := a[1] + b[1]",
    "minus": "e := a[1] + b[1]",
    "mul": "e := (abs(a[0]) + a[1]) * b[1] + abs(b[0]) * a[1]",
    "div": "b[1] == 0; e := a[1] / abs(b[0])",
}
"""On operands that are each a value and a bound on its error: the error `e` that the result inherits."""
NEW_LETTERS = "[\u2c2f\u2c5f\ua7c0-\ua7f6\U00010570-\U000105bc]"
"""Unicode gave these a case after the tables in opa's Wasm were made."""
NEVER_FAIL = {
    *("assign", "eq", "equal", "neq", *ORDERINGS, "internal.member_2", "internal.member_3", "type_name"),
    *(f"is_{kind}" for kind in ("array", "boolean", "null", "number", "object", "set", "string")),
}


class Guard(NamedTuple):
    """The operands are `a`, `b` and `c`, and the result is `r`."""

    arity: int
    body: str = "CALL"
    fails: str = "true"
    """When the lack of a result is a failure."""


_EXACTLY = "exact(a); exact(b); CALL; exact(r)"
GUARDS = {
    **dict.fromkeys(["count", "sort", "trim_space", "array.reverse", "object.keys"], Guard(1)),
    **dict.fromkeys(["lower", "upper"], Guard(1, f"without(`{NEW_LETTERS}`, a); CALL")),
    **dict.fromkeys(["contains", "startswith", "endswith", "split", "and", "or", "array.concat"], Guard(2)),
    **dict.fromkeys(["trim", "trim_left", "trim_right", "trim_prefix", "trim_suffix"], Guard(2)),
    **dict.fromkeys(["regex.match", "sprintf"], Guard(2)),
    **dict.fromkeys(["max", "min"], Guard(1, "not null in a; CALL", "not a in [[], set()]")),
    **dict.fromkeys(["substring", "array.slice"], Guard(3, "small(b); small(c); CALL")),
    **dict.fromkeys(["floor", "ceil", "round"], Guard(1, "plain(a); a >= 0; CALL")),
    **dict.fromkeys(["plus", "mul", "div"], Guard(2, _EXACTLY)),
    "minus": Guard(2, _EXACTLY + " } else := r if { is_set(a); CALL"),
    "rem": Guard(2, "integer(a); integer(b); CALL"),
    "abs": Guard(1, "plain(a); CALL"),
    "sum": Guard(1, "every n in a { exact(n) }; exact(sum([abs(n) | some n in a])); CALL"),
    "numbers.range": Guard(2, "small(a); small(b); CALL"),
    # It stands for `plus(0, to_number(a))`, as `kernos.policy.numerals` respells it.
    "to_number": Guard(1, "numeral(a); r := to_number(a) + 0; plain(r)"),
    "concat": Guard(2, "r := concat(a, ordered(b))"),
    "indexof": Guard(2, 'b != ""; CALL'),
    "replace": Guard(3, 'b != ""; CALL'),
    "object.get": Guard(3, "is_object(a); path(b); CALL"),
    "object.union": Guard(2, "is_object(a); is_object(b); CALL"),
}


def guard_of(builtin: str) -> str:
    return "guarded_" + builtin.replace(".", "_")


def guards_module() -> str:
    return "\n".join([Path(__file__).with_suffix(".rego").read_text(), *_functions()])


def _functions() -> Iterator[str]:
    for builtin, guard in GUARDS.items():
        yield _function(guard_of(builtin), builtin, guard)
    for builtin, inherited in ARITHMETIC.items():
        body = f"n := {builtin}(a[0], b[0]); {inherited}; r := [n, 2 * e + rounding(a[0], b[0], n)]"
        yield _function(f"rough_{builtin}", builtin, Guard(2, body))
    yield "\n".join(f"rough_{name}(site, x, y) := {name}(s[0], s[1]) if s := sides(site, x, y)" for name in ORDERINGS)


def _function(name: str, builtin: str, guard: Guard) -> str:
    operands = ", ".join("abc"[: guard.arity])
    body = guard.body.replace("CALL", f"r := {builtin}({operands})")
    return f"{name}(site, {operands}) := r if {{ {body} }} else := trace(site) if {{ {guard.fails} }}"
