"""Comparisons: Rego compares values of different types without complaint, and orders them by type."""

import json
import operator
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from kernos.policy.check.fields import check_stored_list, either_of, entries, iterate, mention, wrong_type, wrong_unit
from kernos.policy.check.shapes import TYPES, type_of
from kernos.policy.check.spelling import suggestion
from kernos.policy.check.values import AMOUNT, AMOUNTS, NANOSECONDS, Doubt, Trace, Value, constant
from kernos.policy.input import InputPath

COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    "equal": operator.eq,
    "neq": operator.ne,
    "lt": operator.lt,
    "lte": operator.le,
    "gt": operator.gt,
    "gte": operator.ge,
}
_MIRRORED = {"lt": "gt", "lte": "gte", "gt": "lt", "gte": "lte"}
_DECLARE = "declare its type in the tool's `args`, or refuse other types with a negated helper such as `not valid`"


def compare(name: str, left: Value, right: Value, trace: Trace) -> bool | None:
    """Check one of `COMPARISONS`, and give its result if that is certain."""
    sensible = _check(name, left, right, trace) & _check(_MIRRORED.get(name, name), right, left, trace)
    if name in _MIRRORED and left.path is None and right.path is None and not (left.options and right.options):
        _check_overlap(left, right, trace)
    for side in (left, right):
        if name in _MIRRORED and side.stored_at and side.options == (None,):
            wrong_type(side, f"{side.name} is null, which sorts below every number", "give it a value", trace)
    if name == "equal":
        trace.names_tool |= left.by_tool or right.by_tool
        trace.prove(left.type_of or right.type_of, typed=True)
    return fold(name, left, right) if sensible else None


def is_member(value: Value, collection: Value, trace: Trace) -> bool | None:
    if collection.keys_of is not None and value.is_constant:
        trace.prove((*collection.keys_of, str(value.options[0])))
    if collection.is_constant and not entries(collection.options[0]):
        check_stored_list(collection, trace)
        return False
    looking = trace.inner()
    _, element = iterate(collection, looking)
    if element.path is not None:
        # Among a list's members, one of another type hides nothing.
        element = replace(element, default=constant())
    trace.doubts += looking.doubts
    found = compare("equal", value, element, trace)
    return found if collection.is_constant or found is False else None


def fold(name: str, left: Value, right: Value) -> bool | None:
    results = (_holds(name, one, other) for one in left.options for other in right.options)
    return agreed(results, left.iterated or right.iterated)


def agreed(results: Iterable[bool | None], iterated: bool) -> bool | None:
    """The outcome of a test that gave these results on a value's options."""
    distinct = set(results)
    if iterated and True in distinct:
        return True
    return distinct.pop() if len(distinct) == 1 else None


def _holds(name: str, one: Any, other: Any) -> bool | None:
    ranks = TYPES.index(type_of(one)), TYPES.index(type_of(other))
    if ranks[0] != ranks[1] or one is None:
        return COMPARISONS[name](*ranks)
    return COMPARISONS[name](one, other) if isinstance(one, str | int | float) else None


def _check(name: str, value: Value, other: Value, trace: Trace) -> bool:
    """Check `value <name> other` from the side of `value`. False means that folding it would hide a fault."""
    path = value.path
    if path is None:
        return True
    if other.shape is NANOSECONDS:
        wrong_unit(value, trace)
    if name not in _MIRRORED:
        mention(value, other.options, trace)
    if _tests_presence(name, value, other, trace):
        return True
    if path == AMOUNT and value.options == (None,):
        _no_amount(name, trace)
        return False
    if name == "neq":
        note_unless_absent(value, trace)
    if value.options:
        return True
    if not _check_overlap(value, other, trace):
        return False
    if name not in _MIRRORED and value.shape.enum and other.path is None:
        _check_enum(value, path, other, trace)
    if name in _MIRRORED and path == ("remit", "autonomy"):
        wrong_type(
            value, f"{value.name} is text, so it sorts by the alphabet", "list the levels with `in {...}`", trace
        )
    if value.is_argument:
        _check_other_types(name, value, path, other, trace)
    return True


def note_unless_absent(value: Value, trace: Trace) -> None:
    """A test that a claim is *not* something passes over a remit without the claim, which it was meant to stop."""
    trace.doubts += value.claims


def _tests_presence(name: str, value: Value, other: Value, trace: Trace) -> bool:
    """Prove presence where the test rules absence out. True if that is all that the test is for."""
    default = constant(0) if value.path and value.path[:2] == AMOUNTS and name in ("gt", "gte") else value.default
    if default and fold(name, default, other) is False:
        trace.prove(value.path)
    if name in _MIRRORED:
        return False
    if name == "neq" and other.options in ((None,), ("",)):
        trace.prove(value.path)
        return True
    if name == "equal" and not default and value.shape.types == {"boolean"} and other.options == (True,):
        # It says just what the bare flag says.
        trace.prove(value.path)
    return other.options == (None,) or bool(default and fold("equal", default, other))


def _no_amount(name: str, trace: Trace) -> None:
    message = "input.call.amount is null, because the tool names no `amount`, so this rule is skipped"
    fix = "name the argument as the tool's `amount`, narrow the rule's guard, or test is_number(input.call.amount)"
    finding = trace.finding("no_amount", message, fix)
    trace.doubts.append(Doubt(finding, AMOUNT, _holds(name, None, 0), ("present", AMOUNT)))


def _check_overlap(value: Value, other: Value, trace: Trace) -> bool:
    if value.shape.types & other.shape.types or other.options == (None,):
        return True
    if value.is_argument or not other.is_argument:
        message = f"{value.name} is {either_of(value.shape.types)}, but is compared with {either_of(other.shape.types)}"
        wrong_type(value, message, "compare like with like; to_number() converts text", trace)
    return False


def _check_enum(value: Value, path: InputPath, other: Value, trace: Trace) -> None:
    allowed = value.shape.enum or ()
    for option in other.options:
        place = (*path, repr(option))
        if option in allowed or option is None:
            trace.notes.cleared.add((trace.file, trace.line, "impossible_value", place))
            continue
        fix = suggestion(str(option), map(str, allowed), f"use one of: {', '.join(map(json.dumps, allowed))}")
        finding = trace.finding("impossible_value", f"{value.name} is never {json.dumps(option)}", fix)
        if value.is_argument:
            trace.doubts.append(Doubt(finding, place, None))
        else:
            trace.notes.faults.add(finding)


def _check_other_types(name: str, value: Value, path: InputPath, other: Value, trace: Trace) -> None:
    strays = value.shape.types - other.shape.types - {"set"}
    expected = TYPES.index(min(value.shape.types & other.shape.types, key=TYPES.index, default="null"))
    for holds in (False, True):
        types = frozenset(stray for stray in strays if COMPARISONS[name](TYPES.index(stray), expected) is holds)
        # Failing on null or on another type is like failing on an absent argument, which an author may mean.
        like_absence = name not in _MIRRORED or (not holds and types <= {"null", "boolean"})
        if not types or (like_absence and value.default):
            continue
        message = f"{value.name} may be {either_of(types)}, and such a call skips this rule"
        finding = trace.finding("argument_type", message, _DECLARE)
        trace.doubts.append(Doubt(finding, path, holds, ("present" if like_absence else "typed", path)))
