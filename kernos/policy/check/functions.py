"""Calls of builtins: the types they take and give, and the value of those that guards are commonly made of."""

import re
from collections.abc import Callable
from dataclasses import replace
from itertools import islice, product
from typing import Any

from kernos.policy.check.comparisons import COMPARISONS, agreed, compare, is_member
from kernos.policy.check.fields import either_of, look_up, mention, wrong_unit
from kernos.policy.check.shapes import ANY, TYPES, Members, Shape, of_type
from kernos.policy.check.syntax import Node
from kernos.policy.check.values import MOST_OPTIONS, NANOSECONDS, Doubt, Trace, Value, constant, derived, one_of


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


_FOLDS: dict[str, Callable[..., Any]] = {
    "startswith": str.startswith,
    "endswith": str.endswith,
    "contains": str.__contains__,
    "lower": str.lower,
    "upper": str.upper,
    "split": str.split,
    "trim_prefix": str.removeprefix,
    "trim_suffix": str.removesuffix,
    "count": len,
    "glob.match": _glob,
    "regex.match": _regex,
    "strings.any_prefix_match": lambda texts, starts: any(text.startswith(_texts(starts)) for text in _texts(texts)),
    "strings.any_suffix_match": lambda texts, ends: any(text.endswith(_texts(ends)) for text in _texts(texts)),
    "object.keys": Members,
    "or": lambda one, other: Members((*one, *(member for member in other if member not in one))),
    "array.concat": list.__add__,
}
_GIVE_A_TIME = ("time.parse_ns", "time.parse_rfc3339_ns", "time.add_date")


def apply(name: str, operands: list[Value], trace: Trace) -> Value:
    """The value of a builtin on these operands."""
    if name == "object.get":
        return _get(operands[0], operands[1], operands[2], trace)
    if name in COMPARISONS:
        value = _boolean(compare(name, operands[0], operands[1], trace))
        if name not in ("equal", "neq") or any(operand.is_argument for operand in operands):
            # A limit looked up by tool is no guard on the tool.
            return replace(derived(value, operands), by_tool=False)
    elif name == "internal.member_2":
        value = _boolean(is_member(operands[0], operands[1], trace))
    elif name.startswith("is_") and name[3:] in TYPES:
        value = _boolean(_has_type(operands[0], name[3:], trace))
    else:
        value = _declared(name, operands, trace)
    return derived(value, operands)


def _boolean(truth: bool | None) -> Value:
    return Value(of_type("boolean")) if truth is None else constant(truth)


def _has_type(value: Value, name: str, trace: Trace) -> bool | None:
    trace.prove(value.path, typed=True)
    types = value.shape.types | (value.default.shape.types if value.default else set())
    return agreed((kind == name for kind in types), False)


def _get(holder: Value, key: Value, default: Value, trace: Trace) -> Value:
    looking = trace.inner()
    is_path = key.is_constant and isinstance(key.options[0], list)
    found = holder
    for step in map(constant, key.options[0]) if is_path else [key]:
        found = look_up(found, step, looking)
    trace.doubts += [doubt for doubt in looking.doubts if doubt.holds is None]
    trace.names_tool |= looking.names_tool
    if looking.truth is not None:
        return derived(found if looking.truth else default, [key])
    if found.path is None:
        return derived(one_of([found, default]), [holder, key])
    return replace(found, default=default, claims=holder.claims + default.claims)


def _declared(name: str, operands: list[Value], trace: Trace) -> Value:
    declaration = trace.notes.builtins.get(name, {}).get("decl", {})
    for operand, parameter in zip(operands, declaration.get("args", []), strict=False):
        _check_operand(name, operand, _shape(parameter), trace)
    if name == "type_name":
        return Value(of_type("string"), type_of=operands[0].path)
    if name.startswith("time."):
        for operand in operands:
            # A time may come with its zone, as a list.
            wrong_unit((operand.parts or {}).get(0, operand), trace)
    if name in _GIVE_A_TIME:
        return Value(NANOSECONDS)
    if name == "glob.match":
        starts = [re.split(r"[*?[{\\]", str(pattern))[0] for pattern in operands[0].options]
        mention(operands[2], starts, trace, is_prefix=True)
        if operands[1].options == ([],):
            _check_glob(operands[0], trace)
    if name == "startswith":
        mention(operands[0], operands[1].options, trace, is_prefix=True)
    if folded := _fold(name, operands):
        trace.names_tool |= any(operand.by_tool for operand in operands)
        return folded
    keys_of = operands[0].path if name == "object.keys" else None
    return Value(_shape(declaration.get("result", {})), keys_of=keys_of)


def _fold(name: str, operands: list[Value]) -> Value | None:
    choices = list(islice(product(*(operand.options for operand in operands)), MOST_OPTIONS))
    if name not in _FOLDS or not 0 < len(choices) < MOST_OPTIONS:
        return None
    try:
        results = {repr(result): result for result in (_FOLDS[name](*choice) for choice in choices)}
    except (TypeError, ValueError, AttributeError, re.error):
        return None
    return replace(constant(*results.values()), iterated=any(operand.iterated for operand in operands))


def _check_operand(name: str, operand: Value, wanted: Shape, trace: Trace) -> None:
    if operand.path is None or operand.shape.types & wanted.types or operand.default:
        return
    message = f"{name} takes {either_of(wanted.types)}, but {operand.name} is {either_of(operand.shape.types)}"
    fix = "convert it, or guard the rule first; as it is, such calls are denied with policy_error"
    finding = trace.finding("builtin_error", message, fix, fails_open=False)
    if operand.is_argument or operand.options:
        trace.doubts.append(Doubt(finding, operand.path, None))
    elif trace.truth is not False:
        trace.notes.faults.add(finding)


def _check_glob(patterns: Value, trace: Trace) -> None:
    for pattern in map(str, patterns.options):
        if re.search("[/:]", pattern) and "*" in pattern.replace("**", ""):
            message = f"with [] as delimiters, the `*` in `{pattern}` stops at a dot, so it misses a name such as a.csv"
            fix = 'pass ["/"] to match within one folder, or null to match anything'
            trace.notes.faults.add(trace.finding("glob_delimiter", message, fix))


def _shape(declared: Node) -> Shape:
    kinds = declared.get("of", []) if declared.get("type") == "any" else [declared]
    names = {kind.get("type", "any") for kind in kinds}
    return of_type(*sorted(names)) if names and names <= set(TYPES) else ANY
