"""The builtins that the Wasm engine has. tests/policy/wasm holds each to the interpreter's results and errors."""

from collections.abc import Callable
from typing import Any

from kernos.policy.wasm.hosted import arithmetic, formatting, lookups, text
from kernos.policy.wasm.runtime import layout as at

_SAME_NAME = (
    "concat", "contains", "count", "endswith", "gt", "gte", "indexof", "intersection", "lower", "lt", "lte", "minus",
    "mul", "neq", "plus", "replace", "sort", "split", "startswith", "substring", "trim", "trim_left", "trim_prefix",
    "trim_right", "trim_space", "trim_suffix", "type_name", "union", "upper", "walk",
    "format_int", "indexof_n", "array.concat", "array.reverse", "array.slice", "json.marshal", "numbers.range",
    "object.filter", "object.get", "object.keys", "object.remove", "object.union",
)  # fmt: skip

NATIVE: dict[str, tuple[str, *tuple[int, ...]]] = {
    **{name: (name.replace(".", "_"),) for name in _SAME_NAME},
    **{f"is_{name}": ("is_kind", kind) for kind, name in enumerate(at.TYPE_NAMES) if kind},
    **{f"strings.{name}": (name,) for name in ("any_prefix_match", "any_suffix_match", "replace_n")},
    **dict.fromkeys(("ceil", "floor", "round"), ("to_whole",)),
    "and": ("set_and",),
    "or": ("set_or",),
    "equal": ("equals",),
    "max": ("largest",),
    "min": ("smallest",),
    "internal.member_2": ("member",),
    "internal.member_3": ("member_at",),
}
"""The function of `runtime`, with any operands that follow the builtin's own."""

HOSTED: dict[str, Callable[..., Any]] = {
    "abs": arithmetic.absolute,
    "ceil": arithmetic.ceil,
    "div": arithmetic.div,
    "floor": arithmetic.floor,
    "format_int": arithmetic.format_int,
    "minus": arithmetic.minus,
    "mul": arithmetic.mul,
    "plus": arithmetic.plus,
    "product": arithmetic.product,
    "rem": arithmetic.rem,
    "round": arithmetic.nearest,
    "sum": arithmetic.total,
    "to_number": arithmetic.to_number,
    "sprintf": formatting.sprintf,
    "internal.template_string": formatting.template,
    "glob.match": text.glob_match,
    "regex.match": text.regex_match,
    "strings.count": text.occurrences,
    "strings.reverse": text.reverse,
    "trim_space": text.trim_space,
    "net.cidr_contains": lookups.cidr_contains,
    "time.clock": lookups.clock,
    "time.date": lookups.date,
    "time.parse_rfc3339_ns": lookups.parse_rfc3339,
    "time.weekday": lookups.weekday,
}
"""Worked out in Python: always, or for the operands that the native function of the same name passes on."""
