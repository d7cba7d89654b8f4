"""Rego compares any two types without complaint, and orders them by type. So what is compared must be alike."""

import json
import operator
import re
from collections.abc import Callable, Set
from typing import Any

from kernos.policy.check.misspellings import check_constants, check_parsed, read_of
from kernos.policy.check.shapes import TYPES, UNJUDGED, is_scalar
from kernos.policy.check.spelling import suggestion
from kernos.policy.check.traces import Mention, Trace
from kernos.policy.check.values import (
    AMOUNTS,
    ARGS,
    CURRENCY,
    FACTS,
    HOST,
    KIND,
    LABEL,
    METHOD,
    SQL_TYPE,
    TOOL,
    TOOLS_USED,
    Doubt,
    Value,
)

OPERATORS: dict[str, Callable[[Any, Any], bool]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_NAMING = {TOOL: TOOL, TOOLS_USED: TOOL, KIND: KIND, AMOUNTS: AMOUNTS}
_LABELS = r"input\.(?:call|usage)\.labels"
_A_LABEL = re.compile(rf"(?:{_LABELS}|array\.concat\({_LABELS}, {_LABELS}\))\[_\]")
_CASES = {SQL_TYPE: "lower", HOST: "lower", METHOD: "upper"}
_FIT = "compare like with like: correct the data or the tool's `args`, or convert with to_number() or sprintf()"


def alike(value: Value, other: Value, trace: Trace) -> bool:
    """Whether the two can be of one type. Reports it if they cannot, or if data holds values of several."""
    ours, theirs = (trace.types_of(side) - {"null"} for side in (value, other))
    for side, types in ((value, ours), (other, theirs)):
        if not uniform(side, types, trace):
            return False
    if ours & theirs or not ours or not theirs:
        return True
    message = f"{value.name} is {either_of(ours)}, but is compared with {other.name}, which is {either_of(theirs)}"
    trace.fault("wrong_type", message, _FIT, [value, other])
    return False


def uniform(value: Value, types: frozenset[str], trace: Trace) -> bool:
    """Whether the operator's data gives this value one type. YAML reads `0417` and `2,000` as text."""
    examples = [value.shape.stored[kind] for kind in sorted(types - {"null"}) if kind in value.shape.stored]
    if len(examples) > 1:
        one, other = (json.dumps(example)[:40] for example in examples[:2])
        fix = "give all of them one type in the data: put each in quotes, or write each as a plain number or Boolean"
        trace.fault("mixed_types", f"{value.name} is {one} in one place and {other} in another", fix, [value])
    return len(examples) < 2


def other_types(value: Value, symbol: str, other: Value, trace: Trace) -> list[Doubt]:
    """The doubts about `value <symbol> other` where the value may have a type that the other has not."""
    if value.by_tool and trace.notes.general:
        return []
    ours, theirs, orders = trace.types_of(value), trace.types_of(other), symbol not in ("==", "!=")
    if UNJUDGED in (value.shape, other.shape):
        return []
    common = ours & theirs - {"null"}
    meant = next(kind for kind in ("number", "string", *sorted(common), "null") if kind in common or kind == "null")
    if orders:
        strays = ours - {meant} if meant != "null" else ours & {"null"}
    elif symbol == "==" and len(ours) == len(TYPES):
        return []
    else:
        strays = (
            frozenset() if value.default or meant == "null" else ours - theirs - ({"null"} if symbol == "==" else set())
        )
    if not strays:
        return []
    rank = TYPES.index("number" if meant == "null" else meant)
    written = trace.written(value.text)
    code, fix = "mixed_types", f"deny other types in a rule of its own, with `not is_{TYPES[rank]}({written})`"
    if value.text.startswith(ARGS):
        code, fix = "argument_type", f"give it one type in the tool's `args`; or {fix}"
    elif value.text.startswith(FACTS):
        fix = f"give it one type in the fact's `schema`; or {fix}"
    elif value.shape.stored:
        fix = f"give it a value in the data; or add the test `{written} != null`"
    message = (
        f"{value.name} may be {either_of(strays)}, which Rego compares with {either_of({TYPES[rank]})} by type alone"
    )
    if value.default and strays <= value.default.shape.types and strays.isdisjoint(value.shape.stored):
        message = f"the default {value.default.name} of {message.replace(' may be ', ' is ', 1)}"
        code, fix = "mixed_types", f"make the default {either_of({TYPES[rank]})}"
    finding = trace.finding(code, message, fix)
    doubts = [Doubt(finding, (value.text, kind), OPERATORS[symbol](TYPES.index(kind), rank)) for kind in sorted(strays)]
    if orders and len(value.shape.types) < len(TYPES):
        # A type that the data or a schema names will turn up. To deny for it is wrong too, though it is safe.
        named = (doubt for doubt in doubts if value.shape.stored or doubt.case[1] != "null")
        doubts = [*doubts, *(Doubt(finding._replace(fails_open=False), doubt.case, None) for doubt in named)]
    return doubts


def possible(value: Value, texts: Value, trace: Trace, *, is_prefix: bool = False) -> bool:
    """Whether the value can equal, or hold, each of these constants. Reports those that it cannot."""
    faults, read = len(trace.faults), read_of(value)
    if trace.notes.general and (place := LABEL if _A_LABEL.fullmatch(read) else _NAMING.get(read)):
        named = (text for text in texts.options if isinstance(text, str))
        trace.notes.mentions.update(Mention(trace.file, trace.line, place, text, is_prefix) for text in named)
    for name, fold in (("lower", str.lower), ("upper", str.upper)):
        if (value.operand_of(name) or _CASES.get(read) == name) and trace.judges(texts):
            odd = (text for text in texts.options if isinstance(text, str) and fold(text) != text)
            for text in [text for text in odd if ("string", fold(text)) not in texts.shape.hashed][:1]:
                message = f"{value.name} is in {name} case, so it never matches {json.dumps(text)[:80]}"
                trace.fault("impossible_value", message, f"write {json.dumps(fold(text))[:80]}", [texts])
    if len(trace.faults) == faults:
        check_parsed(value, texts, trace, is_prefix=is_prefix)
    if not is_prefix:
        check_constants(value, texts, trace)
    if value.shape.is_enum and value.text != CURRENCY and not (texts.shape.is_enum or texts.shape.stored or is_prefix):
        for option in filter(is_scalar, texts.options):
            name = f"{value.text} {option!r}"
            if option in value.options or option is None:
                trace.notes.cleared.add((trace.file, trace.line, name))
                continue
            listed = f"use one of: {', '.join(map(json.dumps, value.options[:31]))}"
            fix = suggestion(option, map(str, value.options), listed) if isinstance(option, str) else listed
            trace.fault("impossible_value", f"{value.name} is never {json.dumps(option)}", fix, [value], name)
    return len(trace.faults) == faults


def either_of(types: Set[str]) -> str:
    """Types as a phrase: `null or a number`."""
    articles = {"null": "", "array": "an ", "object": "an "}
    names = [articles.get(name, "a ") + name for name in TYPES if name in types]
    return " or ".join(names if len(names) < 4 else [", ".join(names[:3]), "of another type"]) or "undefined"
