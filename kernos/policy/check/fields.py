"""Reading a field, a row or each element, and what that leaves undefined."""

import re
from dataclasses import replace
from itertools import islice

from kernos.policy.check.likeness import alike, either_of, other_types, possible
from kernos.policy.check.misspellings import check_constants, check_rows
from kernos.policy.check.shapes import ANY, COLLECTIONS, NOTHING, TYPES, UNJUDGED, either, entries, is_scalar
from kernos.policy.check.spelling import near_miss, suggestion
from kernos.policy.check.traces import PICKED, Rows, Trace
from kernos.policy.check.values import (
    ABSENT,
    AMOUNTS,
    ARGS,
    FACTS,
    HTTP,
    KEY_OF,
    TOOLS_USED,
    TOTALS,
    Doubt,
    Gap,
    Value,
    absences,
    constant,
    derived,
    one_of,
    place,
    spelt,
)

_MISSPELT, _UNKNOWN = "misspelt_field", "unknown_field"
_MOST_KEYS = 64
_NOT_KEPT = re.compile(r"input\.facts\.\w+(?: calls|\.calls\[.+\][ .](?:args|result)\b.*)")


def look_up(holder: Value, key: Value, trace: Trace, *, written: bool = False) -> Value:
    """`holder[key]`, for a key that is already bound. A `written` one is a field's name in the rule's own text."""
    shape, text, types = holder.shape, place(holder.text, spelt(key)), trace.types_of(holder)
    if holder.text == HTTP and not _has_request(holder, trace):
        return derived(text, NOTHING, [holder, key])
    is_fact = holder.text == FACTS and key.is_constant and not trace.notes.general
    if is_fact and not _is_established(holder, key, trace, written):
        return Value(text, UNJUDGED, True)
    names = key.options if len(key.options) <= _MOST_KEYS and all(map(is_scalar, key.options)) else ()
    doubts = _check_key(holder, key, trace, written) if types and key.shape.types else []
    if doubts is None:
        return _read(derived(text, ANY, [holder, key]), holder, key)
    found = shape.child(None)
    if names:
        found = either([shape.child(name) for name in names if name in shape.declared or not shape.closed])
    elif shape.options and key.options and shape.keys.hashed.isdisjoint(key.shape.hashed):
        found = NOTHING
    value = derived(text, found, [holder, key], True if types == {"set"} else None)
    if holder.parts and len(names) == 1 and names[0] in holder.parts:
        value = replace(holder.parts[names[0]], gaps=value.gaps)
    value = replace(value, doubts=(*value.doubts, *doubts)) if doubts else value
    is_last = 0 in shape.required and key.text == f"(count({holder.text}) - 1)"
    is_there = types <= COLLECTIONS and (is_last or bool(names and shape.required.issuperset(names)))
    return _read(value, holder, key, is_there=is_there)


def _has_request(holder: Value, trace: Trace) -> bool:
    """Reading the request is a guard for the tools that take a URL. It is a fault if no such tool gets that far."""
    if "object" in holder.shape.types:
        trace.notes.cleared.add((trace.file, trace.line, HTTP))
        return True
    fix = "guard the rule for a tool with `scopes: [{from: url, ...}]`, or give this one such an entry"
    message = f"{HTTP} is null for every tool that gets this far, as none takes a URL"
    trace.notes.dead_ends.add((trace.finding("never_holds", message, fix, fails_open=PICKED in trace.tests), HTTP))
    return False


def _is_established(facts: Value, key: Value, trace: Trace, written: bool) -> bool:
    """Whether this tool's calls have the fact. `object.get` says what happens for the tools that lack it."""
    name, shape = str(key.options[0]), facts.shape
    if name not in shape.declared:
        fix = suggestion(name, shape.declared, "declare it under `facts` in kernos.yaml")
        trace.fault("unknown_fact", f"no fact `{name}` is declared", fix, [facts])
    elif name not in shape.required and written:
        fix = f"guard the rule by tool or kind, or add the tool to `facts.{name}.before`"
        trace.fault("fact_not_established", f"the fact `{name}` is not established", fix, [facts])
    else:
        return True
    return False


def _read(value: Value, holder: Value, key: Value, *, is_there: bool = False) -> Value:
    """The value with a gap for this step, if it may fail. The gaps of the steps above now lead to it."""
    above = [gap for gap in holder.gaps if gap.read == holder.text]
    start, keys = (above[0].holder, (*above[0].keys, spelt(key))) if above else (holder.text, (spelt(key),))
    if is_there and not above:
        return value
    is_untyped = len(holder.shape.types) == len(TYPES) and key.shape.types != {"number"}
    if not (above or is_untyped or holder.shape.types == {"object"}):
        # object.get starts only from an object, though its path may lead through a list.
        start, keys = f'{{"all": {start}}}', ('"all"', *keys)
    gaps = [gap._replace(keys=keys, read=value.text) if gap in above else gap for gap in value.gaps]
    why = "may be absent"
    if holder.text.startswith(ARGS) and key.is_constant and isinstance(key.options[0], str):
        why = "is optional" if key.options[0] in holder.shape.declared else "is not declared in `args`"
    own = [] if is_there else [Gap(value.text, value.by_tool, why, "", start, keys, value.text)]
    return replace(value, gaps=(*gaps, *own))


def _check_key(holder: Value, key: Value, trace: Trace, written: bool) -> list[Doubt] | None:
    """The doubts about a key's type, or None if the key can never be found."""
    shape, types = holder.shape, trace.types_of(holder)
    if not types & COLLECTIONS:
        message = f"{holder.name} is {either_of(types)}, which has no field {key.name}"
        trace.fault("wrong_type", message, "read the value itself, or compare it with ==", [holder])
        return None
    if types & COLLECTIONS == {"array"} and "number" not in key.shape.types:
        message = f"{holder.name} is a list, but {key.name} is {either_of(key.shape.types)} and no position in it"
        trace.fault("wrong_type", message, "search a list with `in`", [holder, key])
        return None
    if holder.text in (AMOUNTS, TOOLS_USED):
        possible(holder, key, trace)
    if key.is_constant and isinstance(key.options[0], str):
        if holder.text == TOTALS:
            check_constants(holder, key, trace)
        is_name = written or holder.text.startswith("input")
        is_fixed = written or not (holder.by_tool or key.by_tool)
        return [] if not is_name or _is_named(holder, key.options[0], trace, is_fixed) else None
    keys = Value(KEY_OF + holder.text, shape.keys, holder.by_tool)
    if not shape.options:
        return []
    return other_types(key, "==", keys, trace) if alike(key, keys, trace) and possible(key, keys, trace) else None


def _is_named(holder: Value, name: str, trace: Trace, written: bool) -> bool:
    """Whether a field of this name can be there."""
    shape, text = holder.shape, f"{holder.text} {name}"
    if name in shape.declared:
        trace.notes.cleared.update((trace.file, trace.line, f"{code} {text}") for code in (_MISSPELT, _UNKNOWN))
        check_rows(holder, name, trace)
        return True
    if shape.options and not trace.notes.general:
        return True  # One row may lack what others have.
    known = [key for key in islice(shape.declared, 1000) if isinstance(key, str)]
    # Where further keys are allowed, `roles` beside `role` is a key of its own.
    slip = near_miss(name, set(known) - {name.removesuffix("s")})
    is_complete = shape.closed and "object" in shape.types and (shape.stored or holder.text.startswith("input"))
    if not slip and not (is_complete and written):
        trace.notes.cleared.add((trace.file, trace.line, f"{_UNKNOWN} {text}"))
        return True
    listed = f"use one of: {', '.join(sorted(known)[:30]) or '(it has none)'}"
    if shape.stored:
        listed += "; or, for a field that only later rows will have, use object.get"
    message, fix = f"{holder.name} has no field `{name}`", suggestion(name, known, listed)
    if _NOT_KEPT.fullmatch(text) and not slip:
        fix = "add what the rule needs to the history's `keep`"
    if text == "input core":
        message, fix = "input.core is for Kernos's core rules alone", "decide from the other fields of input"
    about = replace(holder, by_tool=False) if shape.options else holder
    code = _MISSPELT if slip else _UNKNOWN
    trace.fault(code, message, fix, [about], f"{code} {text}")
    return False


def get(holder: Value, key: Value, trace: Trace) -> Value:
    """What `object.get` finds, with the gaps that its default fills."""
    found = replace(holder, gaps=())
    steps = [key]
    if key.shape.types == {"array"}:
        written = [constant(step) for step in key.options[0]] if key.is_constant else None
        steps = written if written is not None else list((key.parts or {0: Value(key.text)}).values())
    for step in steps:
        if step.is_constant and isinstance(step.options[0], str) and len(found.options) > 1:
            _is_named(found, step.options[0], trace, written=False)
        found = look_up(found, replace(step, gaps=()), trace)
    return found


def iterate(holder: Value, trace: Trace, rows: Rows | None = None) -> tuple[Value, Value]:
    """Any key of `holder`, and the element under it. This is a plain test: no element, no rule."""
    shape, types, step = holder.shape, trace.types_of(holder), trace.marked("_")
    text, found = place(holder.text, step), shape.child(None)
    trace.rule_out(absences(holder.gaps))
    trace.doubts += holder.doubts
    if types and not types & COLLECTIONS:
        message = f"{holder.name} is {either_of(types)}, which has no members"
        trace.fault(
            "wrong_type", message, "write it as a list, compare it with ==, or search text with contains()", [holder]
        )
    elif (strays := types - COLLECTIONS - {"null"}) and len(types) < len(TYPES):
        code, where = ("argument_type", "tool's `args`") if holder.text.startswith(ARGS) else ("mixed_types", "data")
        message = f"{holder.name} may be {either_of(strays)}, which has no members and skips this rule"
        finding = trace.finding(code, message, f"make it always a list in the {where}, or test is_array() first")
        trace.doubts += [Doubt(finding, (holder.text, kind), False) for kind in sorted(strays)]
    is_known = holder.is_constant and not holder.gaps and types <= COLLECTIONS
    trace.require(False if not types or not found.types else True if is_known else None, text, holder.by_tool)
    is_guard = rows and is_known and found.types and trace.notes.is_guard(shape)
    if rows and is_guard and (row := rows.choose(len(shape.declared))) is not None:
        name = next(islice(entries(shape.options[0]), row, None))
        element = Value(place(holder.text, spelt(constant(name))), shape.child(name), True)
        if is_scalar(element.options[0]):
            element = constant(element.options[0])
        trace.by_tool = True
        return element if types == {"set"} else constant(name), element
    element = Value(text, found, holder.by_tool)
    if inside := holder.element or (holder.parts and one_of(text, list(holder.parts.values()))):
        element = replace(element, parts=inside.parts, cases=inside.cases)
        trace.rule_out({(read.replace(inside.text, text), what) for read, what in holder.tests if inside.text in read})
    key = element if types == {"set"} else Value(step, shape.keys, holder.by_tool)
    # What is read under this key, in the collection or in the one whose keys it lists, is there.
    trace.rule_out(
        {(place(holder.text, key.text), ABSENT), (place(holder.operand_of("object.keys") or "", text), ABSENT)}
    )
    return key, element
