"""Calls of builtins: the types they take and give, and the value of those that guards are commonly made of."""

import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import product
from math import prod
from typing import Any

from kernos.policy.check.comparisons import NANOSECONDS, SYMBOLS, check_unit, compare, has_type, is_member
from kernos.policy.check.fields import get
from kernos.policy.check.likeness import either_of, possible
from kernos.policy.check.patterns import note_patterns
from kernos.policy.check.shapes import (
    ANY,
    MOST_OPTIONS,
    TYPES,
    Members,
    Shape,
    either,
    of_constants,
    of_elements,
    of_parts,
    of_type,
)
from kernos.policy.check.syntax import Node
from kernos.policy.check.traces import Trace
from kernos.policy.check.values import ABSENT, Value, constant, derived, or_else, partial


def _texts(value: Any) -> tuple[str, ...]:
    return (value,) if isinstance(value, str) else tuple(value)


def _glob(pattern: str, delimiters: list[str] | None, text: str) -> bool:
    if re.search(r"[][{}?\\]", pattern):
        raise ValueError(pattern)
    star = ".*" if delimiters is None else f"[^{re.escape(''.join(delimiters) or '.')}]*"
    return bool(re.fullmatch(re.escape(pattern).replace(r"\*\*", ".*").replace(r"\*", star), text))


def _regex(pattern: str, text: str) -> bool:
    if "[:" in pattern:
        raise ValueError(pattern)
    return bool(re.search(pattern, text))


def _enum(options: Iterable[Any]) -> Shape:
    return replace(of_constants(list(options)), is_enum=True)


_FOLDS: dict[str, Callable[..., Any]] = {
    "startswith": str.startswith,
    "endswith": str.endswith,
    "contains": str.__contains__,
    "lower": str.lower,
    "upper": str.upper,
    "split": str.split,
    "concat": lambda glue, parts: str.join(glue, sorted(parts) if isinstance(parts, Members) else parts),
    "substring": lambda text, start, size: str(text)[start:][: size if size >= 0 else None],
    "trim_prefix": str.removeprefix,
    "trim_suffix": str.removesuffix,
    "count": len,
    "glob.match": _glob,
    "regex.match": _regex,
    "strings.any_prefix_match": lambda texts, starts: any(text.startswith(_texts(starts)) for text in _texts(texts)),
    "strings.any_suffix_match": lambda texts, ends: any(text.endswith(_texts(ends)) for text in _texts(texts)),
    "object.keys": Members,
    "or": lambda one, other: Members(dict.fromkeys((*one, *other))),
    "array.concat": list.__add__,
}
_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_FIXED = {
    **dict.fromkeys(("time.parse_ns", "time.parse_rfc3339_ns", "time.add_date"), NANOSECONDS),
    "time.weekday": _enum(_WEEKDAYS),
    "time.clock": of_parts("array", {0: _enum(range(24)), 1: _enum(range(60)), 2: _enum(range(60))}),
    "time.date": of_parts("array", {0: of_type("number"), 1: _enum(range(1, 13)), 2: _enum(range(1, 32))}),
    "split": replace(of_elements("array", of_type("string")), required=frozenset({0})),
}
"""What is known of a result beyond the builtin's declaration."""
_RISING = ("count", "sum", "max", "plus", "or", "and", "sort", "array.concat")


def apply(name: str, operands: list[Value], trace: Trace) -> Value:
    """The value of a builtin on these operands."""
    if name in SYMBOLS:
        return compare(operands[0], SYMBOLS[name], operands[1], trace)
    if name == "internal.member_2":
        return is_member(operands[0], operands[1], trace)
    if name.startswith("is_") and name[3:] in TYPES:
        return has_type(operands[0], name[3:], trace)
    if name == "object.get":
        return _get(operands[0], operands[1], operands[2], trace)
    builtin = trace.notes.builtins.get(name, {})
    _check_operands(name, operands, builtin.get("decl", {}).get("args", []), trace)
    declared = _shape(builtin.get("decl", {}).get("result", {}))
    shape = _fold(name, operands) or _FIXED.get(name) or _passed_on(name, [each.shape for each in operands], declared)
    if shape.types != {"boolean"}:
        operands = trace.join(operands)
    texts = [operand.text for operand in operands]
    infix = builtin.get("infix")
    text = f"({f' {infix} '.join(texts)})" if infix else f"{name}({', '.join(texts)})"
    value = derived(text, shape, operands, True if name in _RISING else None)
    if name in ("contains", "startswith", "endswith") and operands[1].is_constant:
        # Text that holds a separator has a part after it.
        part = str(operands[1].options[0])
        cuts = [
            (constant(cut).text, at + 1) for cut in {part, *re.findall(r"\W", part)} for at in range(part.count(cut))
        ]
        return replace(value, tests=frozenset((f"split({texts[0]}, {cut})[{at}]", ABSENT) for cut, at in cuts))
    if name in ("max", "min") and not operands[0].shape.required and (text, ABSENT) not in operands[0].tests:
        return partial(value, text, "is undefined if there is no element", f"test `count({texts[0]}) > 0` first")
    return value


def _passed_on(name: str, operands: list[Shape], declared: Shape) -> Shape:
    """The shape of a result that is made of its operands' elements."""
    if name in ("max", "min"):
        return operands[0].child(None)
    if name == "minus" and operands[0].types != {"set"}:
        return of_type("number")
    if name in ("minus", "and", "or", "sort", "array.concat", "array.reverse", "array.slice"):
        elements = [each.child(None) for each in operands[: 2 if name in ("or", "array.concat") else 1]]
        return of_elements("set" if "set" in declared.types else "array", either(elements))
    if name == "object.union":
        return replace(either(operands), options=(), required=operands[0].required | operands[1].required)
    return of_elements("set", operands[0].keys) if name == "object.keys" else declared


def _get(holder: Value, key: Value, default: Value, trace: Trace) -> Value:
    if holder.shape.types & {"array", "set"} and "object" not in holder.shape.types:
        message = f"object.get takes an object, but {holder.name} is {either_of(holder.shape.types)}"
        path = key.text[1:-1] if key.text.startswith("[") else key.text
        fix = trace.written(f'write object.get({{"all": {holder.text}}}, ["all", {path}], {default.text})')
        trace.fault("builtin_error", message, f"{fix}; as it is, such calls are denied with policy_error", [holder])
    found = get(holder, key, trace)
    value = or_else(found, default) if found.gaps else found
    whole = derived(value.text, value.shape, [holder, key, default])
    return replace(value, shape=whole.shape, by_tool=whole.by_tool or value.by_tool, gaps=whole.gaps)


def _fold(name: str, operands: list[Value]) -> Shape | None:
    sizes = [len(operand.options) + (len(operand.shape.declared) if name != "count" else 0) for operand in operands]
    if name not in _FOLDS or not all(operand.options for operand in operands) or prod(sizes) > MOST_OPTIONS:
        return None
    try:
        results = (_FOLDS[name](*choice) for choice in product(*(operand.options for operand in operands)))
        return of_constants(list({repr(result): result for result in results}.values()))
    except (TypeError, ValueError, AttributeError, re.error):
        return None


def _check_operands(name: str, operands: list[Value], parameters: list[Node], trace: Trace) -> None:
    for operand, parameter in zip(operands, parameters, strict=False):
        wanted, types = _shape(parameter).types, operand.shape.types
        if types and not types & wanted:
            message = f"{name} takes {either_of(wanted)}, but {operand.name} is {either_of(types)}"
            fix = "convert it, or guard the rule first; as it is, such calls are denied with policy_error"
            trace.fault("builtin_error", message, fix, [operand])
        if name.startswith("time."):
            # A time may come with its zone, as a list.
            check_unit((operand.parts or {}).get(0, operand), trace)
    if trace.notes.general:
        note_patterns(name, operands, trace)
    if name in ("contains", "startswith", "endswith") and (name == "startswith" or "(" in operands[0].text):
        possible(operands[0], operands[1], trace, is_prefix=True)
    if name == "glob.match" and trace.notes.general:
        for pattern in map(str, operands[0].options[:MOST_OPTIONS]):
            possible(operands[2], constant(re.split(r"[*?[{\\]", pattern)[0]), trace, is_prefix=True)
            if operands[1].options == ([],) and re.search("[/:]", pattern) and "*" in pattern.replace("**", ""):
                message = (
                    f"with [] as delimiters, the `*` in `{pattern}` stops at a dot, so it misses a name like a.csv"
                )
                trace.fault("glob_delimiter", message, 'pass ["/"] to match within a folder, or null to match all', [])
    if name == "regex.match" and operands[0].is_constant and "(" in operands[1].text:
        # Outside groups, classes and escapes, a letter stands for itself.
        letters = re.split(r"[([]", re.sub(r"\\.(\{\w+\})?", " ", str(operands[0].options[0])))[0]
        possible(operands[1], constant(letters), trace, is_prefix=True)


def _shape(declared: Node) -> Shape:
    kinds = declared.get("of", []) if declared.get("type") == "any" else [declared]
    names = {kind.get("type", "any") for kind in kinds}
    if names == {"array"} and "static" in declared:
        return of_parts("array", dict(enumerate(map(_shape, declared["static"]))))
    if names in ({"array"}, {"set"}) and isinstance(element := declared.get("dynamic") or declared.get("of"), dict):
        return of_elements(declared["type"], _shape(element))
    return of_type(*sorted(names)) if names and names <= set(TYPES) else ANY
