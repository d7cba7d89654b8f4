"""Comparisons. `==` and `in` are plain tests; an ordering and `!=` compute with their operands."""

import re
from dataclasses import replace
from typing import Any

from kernos.policy.check.fields import iterate
from kernos.policy.check.likeness import OPERATORS, alike, other_types, possible
from kernos.policy.check.shapes import NOTHING, TYPES, Shape, is_scalar, of_constants, of_type, type_of
from kernos.policy.check.traces import Trace
from kernos.policy.check.values import (
    ABSENT,
    AMOUNT,
    Case,
    Doubt,
    Value,
    absences,
    constant,
    derived,
    place,
    spelt,
    turned,
)

SYMBOLS = {"equal": "==", "eq": "==", "assign": "==", "neq": "!=", "lt": "<", "lte": "<=", "gt": ">", "gte": ">="}
MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<=", "==": "==", "!=": "!="}
NANOSECONDS = Shape(frozenset({"number"}))
"""A time as Rego's builtins give it."""
_IN_SECONDS = ("input.now", "input.remit.iat", "input.remit.nbf", "input.remit.exp")
_TRUTHS = {None: of_type("boolean"), True: of_constants([True]), False: of_constants([False])}
_MOST_PAIRS = 200


def boolean(truth: bool | None) -> Shape:
    return _TRUTHS[truth]


def compare(left: Value, symbol: str, right: Value, trace: Trace) -> Value:
    if left.is_constant and not left.by_tool and not (right.is_constant and not right.by_tool):
        left, symbol, right = right, MIRRORED[symbol], left
    against = right.options[0] if right.is_constant else right
    if left.shape.types == {"boolean"} and isinstance(against, bool) and symbol in ("==", "!="):
        return _flag(left, symbol, against, trace)
    # To equal nothing is to lack something, and so is to be absent. To differ from nothing is to be there.
    is_nothing = against is False or against in ("", []) or (against == 0 and left.operand_of("count") is not None)
    is_plain = not is_nothing if symbol == "==" else symbol == "!=" and against in (None, "")
    tests = _ruled_out(left, symbol, right)
    if not is_plain:
        left, right = (
            trace.compute(_as_zero(*sides)) for sides in ((left, symbol, right), (right, MIRRORED[symbol], left))
        )
    rising = {">": True, ">=": True, "<": False, "<=": False}.get(symbol, symbol == "!=" if is_nothing else None)
    doubts = _check(left, symbol, right, trace)
    value = derived(
        f"{left.text} {symbol} {right.text}",
        boolean(fold(left, symbol, right) if doubts == [] else None),
        [left, right],
    )
    doubts, one_is_typed = doubts or [], any(len(trace.types_of(side)) == 1 for side in (left, right))
    return replace(
        value,
        doubts=(*doubts, *turned(left.doubts, rising), *turned(right.doubts, None if rising is None else not rising)),
        tests=tests,
        needs=frozenset(doubt.case for doubt in doubts if doubt.holds is False and one_is_typed),
        catches=_ruled_out(left, {"==": "!=", "!=": "=="}[symbol], right) if symbol in ("==", "!=") else frozenset(),
    )


def is_member(value: Value, collection: Value, trace: Trace) -> Value:
    looking = trace.inner()
    element = iterate(collection, looking)[1]
    # Among the members of a list that a call gives, one of another type hides nothing.
    doubts = _check(value, "==", replace(element, default=element), looking) if element.shape.types else []
    trace.absorb(replace(looking, truth=None))
    truth = None
    if doubts == [] and not looking.doubts:
        truth = False if looking.truth is False else fold(value, "==", element)
        if collection.is_constant and value.options and all(map(is_scalar, value.options[:_MOST_PAIRS])):
            truth = True if value.shape.hashed <= element.shape.hashed else truth
        truth = None if truth and not collection.is_constant else truth
    found = derived(f"{value.text} in {collection.text}", boolean(truth), [value, replace(collection, doubts=())])
    tests = _ruled_out(value, "==", element)
    if holder := collection.operand_of("object.keys"):
        tests |= {(place(holder, spelt(value)), ABSENT)}
    return replace(found, doubts=(*found.doubts, *(doubts or []), *looking.doubts), tests=tests)


def has_type(value: Value, kind: str, trace: Trace) -> Value:
    types = trace.types_of(value)
    truth = True if types == {kind} else None if kind in types else False
    tests = {(value.text, other) for other in TYPES if other != kind}
    if value.default and kind not in value.default.shape.types:
        tests |= absences(value.default.gaps)
    tested = derived(f"is_{kind}({value.text})", boolean(truth), [value])
    return replace(tested, tests=frozenset(tests), catches=frozenset({(value.text, kind)}))


def fold(left: Value, symbol: str, right: Value) -> bool | None:
    """The result of a comparison, if that is certain."""
    if not left.options or not right.options:
        return None
    if symbol in ("==", "!=") and left.shape.hashed.isdisjoint(right.shape.hashed):
        return symbol == "!="
    if len(left.options) * len(right.options) > _MOST_PAIRS:
        return None
    results = {holds(one, symbol, other) for one in left.options for other in right.options}
    return results.pop() if len(results) == 1 else None


def holds(one: Any, symbol: str, other: Any) -> bool | None:
    ranks = TYPES.index(type_of(one)), TYPES.index(type_of(other))
    if ranks[0] != ranks[1] or one is None:
        return OPERATORS[symbol](*ranks)
    return OPERATORS[symbol](one, other) if is_scalar(one) else None


def check_unit(value: Value, trace: Trace) -> None:
    """Report a time in seconds where nanoseconds are expected."""
    if value.text in _IN_SECONDS or re.fullmatch(r"input\.facts\.\w+\.calls\[[^]]+\]\.at", value.text):
        message = f"{value.name} is in seconds, but Rego's time builtins count nanoseconds"
        trace.fault("wrong_type", message, f"write {value.name} * 1000000000", [value])


def _flag(flag: Value, symbol: str, against: bool, trace: Trace) -> Value:
    """`flag == true` says what the bare flag says, and `flag == false` computes its opposite."""
    if symbol == "!=" or not against:
        flag = trace.compute(flag)
    if against == (symbol == "=="):
        return flag
    opposite = derived(f"{flag.text} == false", boolean(fold(flag, "==", constant(False))), [flag], False)
    return replace(
        opposite, tests=flag.catches - {doubt.case for doubt in flag.doubts}, catches=flag.tests | flag.needs
    )


def _as_zero(value: Value, symbol: str, other: Value) -> Value:
    """A sum that is not there yet is zero, and fails a test that zero fails."""
    if value.text.startswith("input.usage.") and fold(constant(0), symbol, other) is False:
        return replace(value, gaps=tuple(gap for gap in value.gaps if gap.text != value.text))
    return value


def _ruled_out(value: Value, symbol: str, other: Value) -> frozenset[Case]:
    """What the comparison says of presence and type, if it holds."""
    cases: set[Case] = set()
    if value.default and fold(value.default, symbol, other) is False:
        cases |= absences(value.default.gaps)
    if other.options == (None,) and symbol in ("==", "!="):
        cases |= {(value.text, kind) for kind in TYPES if (kind == "null") == (symbol == "!=")}
    if (inner := value.operand_of("type_name")) and symbol in ("==", "!=") and other.options:
        cases |= {(inner, kind) for kind in TYPES if (kind in other.options) == (symbol == "!=")}
    if inner := value.operand_of("count"):
        least = next((size for size in range(16) if fold(constant(size), symbol, other) is not False), 16)
        reads = [place(inner, key) for key in (*map(str, range(least)), f"({value.text} - 1)")]
        reads += [f"max({inner})", f"min({inner})", *([f"{inner} as {least} items"] if symbol == "==" else [])]
        cases |= {(read, ABSENT) for read in reads if least}
    return frozenset(cases)


def _check(left: Value, symbol: str, right: Value, trace: Trace) -> list[Doubt] | None:
    """The doubts about the operands' types, or None if comparing them is a fault."""
    if NOTHING in (left.shape, right.shape) or (symbol in ("==", "!=") and right.options == (None,)):
        return []
    sides = ((left, symbol, right), (right, MIRRORED[symbol], left))
    for value, sign, other in sides:
        if not trace.notes.has_amount and (AMOUNT in value.text or "input.usage.running_total" in value.text):
            return [_no_amount(value, sign, trace)]
        if other.shape is NANOSECONDS:
            check_unit(value, trace)
        if value.text == "input.remit.autonomy" and sign not in ("==", "!="):
            message = f"{value.name} is text, so it sorts by the alphabet"
            trace.fault("wrong_type", message, "list the levels with `in {...}`", [value])
    if not alike(left, right, trace):
        return None
    if symbol in ("==", "!=") and not all([possible(left, right, trace), possible(right, left, trace)]):
        return None
    doubts = []
    for value, sign, other in sides:
        # Null and the Booleans sort below every number, so where the default does too they are as good as absent.
        absent = fold(value.default, sign, other) if value.default else None
        found = other_types(value, sign, other, trace)
        spared = () if absent is None else ("null", "boolean")
        doubts += [doubt for doubt in found if doubt.holds is not absent or doubt.case[1] not in spared]
    return doubts


def _no_amount(value: Value, symbol: str, trace: Trace) -> Doubt:
    message = f"{value.name} does not count this call, because the tool names no `amount`"
    fix = "name the argument as the tool's `amount`; or narrow the rule's guard; or test is_number(input.call.amount)"
    return Doubt(trace.finding("no_amount", message, fix), (AMOUNT, "null"), holds(None, symbol, 0))
