"""Reading a field: one that is misspelt, and one that may be absent."""

from dataclasses import replace
from typing import Any

from kernos.policy.check.shapes import COLLECTIONS, Members, of_type
from kernos.policy.check.spelling import near_miss, suggestion
from kernos.policy.check.syntax import spell
from kernos.policy.check.values import (
    AMOUNTS,
    IN_SECONDS,
    KIND,
    TOOL,
    UNKNOWN,
    Doubt,
    Mention,
    Trace,
    Value,
    constant,
    derived,
    one_of,
)
from kernos.policy.input import InputPath


def look_up(holder: Value, key: Value, trace: Trace) -> Value:
    """`holder[key]`, for a key that is already bound."""
    name = key.options[0] if key.is_constant else None
    if holder.path == AMOUNTS:
        return _amount_so_far(key, trace)
    if holder.path is not None and isinstance(name, str):
        return _input_field(holder, holder.path, name, trace)
    if holder.path is None and holder.shape.types == {"array"} and "number" not in key.shape.types:
        message = f"{key.name} is {either_of(key.shape.types)}, but is used as a position in a list"
        wrong_type(key, message, "search a list with `in`", trace)
    if holder.is_constant:
        mention(key, [place for place, _ in entries(holder.options[0])], trace)
        if key.options:
            return _constant_field(holder, key, trace)
    if holder.parts and isinstance(name, str | int) and name in holder.parts:
        return holder.parts[name]
    trace.opaque |= key.by_tool and holder.path is None
    # A row of a table that was searched for the tool may hold a further guard.
    by_tool = holder.iterated and trace.names_tool
    return derived(replace(iterate(holder, trace)[1], iterated=False, by_tool=by_tool), [holder, key])


def iterate(holder: Value, trace: Trace) -> tuple[Value, Value]:
    """Any key of `holder`, and the element under it."""
    check_stored_list(holder, trace)
    if holder.is_constant:
        pairs = entries(holder.options[0])
        trace.require(bool(pairs))
        keys, elements = (replace(constant(*side), iterated=True) for side in zip(*pairs or [(0, 0)], strict=True))
        return derived(keys, [holder]), derived(elements, [holder])
    trace.require(None)
    if holder.path is None:
        element = holder.element or (one_of(list(holder.parts.values())) if holder.parts else UNKNOWN)
        return UNKNOWN, derived(element, [holder])
    _check_collection(holder, holder.path, trace)
    if holder.shape.types == {"object"}:
        return Value(of_type("string")), Value(holder.shape.child(None), claims=holder.claims)
    return UNKNOWN, Value(holder.shape.child(None), path=(*holder.path, "_"), default=holder.default and UNKNOWN)


def entries(collection: Any) -> list[tuple[Any, Any]]:
    if isinstance(collection, dict):
        return list(collection.items())
    if isinstance(collection, Members):
        return [(member, member) for member in collection]
    return list(enumerate(collection)) if isinstance(collection, list) else []


def mention(value: Value, texts: Any, trace: Trace, *, is_prefix: bool = False) -> None:
    """Note the constants that a rule sets beside the tool's id or kind."""
    if value.path in (TOOL, KIND) and not value.options:
        trace.notes.mentions.update(
            Mention(trace.file, trace.line, value.path, text, is_prefix) for text in texts if isinstance(text, str)
        )


def wrong_type(value: Value, message: str, fix: str, trace: Trace) -> None:
    """Report a test that a value's type can never suit."""
    finding = trace.finding("wrong_type", message, fix)
    if value.path and value.is_argument:
        trace.doubts.append(Doubt(finding, value.path, None))
    elif trace.truth is not False:
        trace.notes.faults.add(finding)


def check_stored_list(holder: Value, trace: Trace) -> None:
    """A list of one is easily written without its brackets, and opa does not know the types of data."""
    if holder.stored_at and holder.shape.types in ({"string"}, {"number"}):
        message = f"{holder.name} is {either_of(holder.shape.types)}, which has no members"
        wrong_type(holder, message, "write it as a list, or compare it with ==", trace)


def wrong_unit(value: Value, trace: Trace) -> None:
    """Report a time in seconds where nanoseconds are expected."""
    if value.path in IN_SECONDS:
        message = f"{value.name} is in seconds, but Rego's time builtins count nanoseconds"
        wrong_type(value, message, f"write {value.name} * 1000000000", trace)


def _constant_field(holder: Value, key: Value, trace: Trace) -> Value:
    pairs = entries(holder.options[0])
    found = [element for place, element in pairs if place in key.options]
    trace.require(bool(found) if key.is_constant or key.iterated or not found else None)
    trace.names_tool |= key.by_tool
    value = constant(*found) if found else UNKNOWN
    if holder.stored_at and key.is_constant and isinstance(key.options[0], str):
        value = replace(value, stored_at=spell(holder.stored_at, key.options))
    return derived(value, [holder, key])


def _input_field(holder: Value, above: InputPath, name: str, trace: Trace) -> Value:
    shape, path = holder.shape, (*above, name)
    if holder.parts and name in holder.parts:
        return holder.parts[name]
    if "object" not in shape.types:
        message = f"{holder.name} is {either_of(shape.types)}, which has no field `{name}`"
        wrong_type(holder, message, "read the value itself; search a list with `in`", trace)
        trace.require(None)
        return UNKNOWN
    if not _check_spelling(holder, path, trace):
        trace.require(None)
        return UNKNOWN
    value = Value(shape.child(name), path=path, claims=holder.claims)
    if name in shape.required and shape.types == {"object"}:
        return value
    trace.require(None)
    if holder.is_argument:
        trace.doubts.append(_absent_argument(value, path, name in shape.declared, trace))
        return value
    message = f"a remit may lack {value.name}, and then this rule is skipped"
    fix = "give a default with object.get or a helper's `else`" + (
        ", or use data.kernos.supervision.manager as the approver" if name == "manager" else ""
    )
    doubt = Doubt(trace.finding("optional_claim", message, fix), path, False, ("present", path))
    return replace(value, claims=(doubt,))


def _check_spelling(holder: Value, path: InputPath, trace: Trace) -> bool:
    """Whether the field may exist, for some tool if it is an argument."""
    shape, name = holder.shape, path[-1]
    # Where further keys are allowed, `roles` beside `role` is a key of its own.
    slip = near_miss(name, shape.declared - {name.removesuffix("s")})
    if name in shape.declared or not (shape.closed or slip):
        if holder.is_argument:
            trace.notes.cleared.add((trace.file, trace.line, "unknown_field", path))
        if name in shape.declared:
            trace.notes.cleared.add((trace.file, trace.line, "misspelt_field", path))
        return True
    code = "misspelt_field" if slip else "unknown_field"
    message = f"{holder.name} has no field `{name}`"
    fix = suggestion(name, shape.declared, f"use one of: {', '.join(sorted(shape.declared)) or '(it has none)'}")
    if path == ("core",):
        message, fix = "input.core is for Kernos's core rules alone", "decide from the other fields of input"
    finding = trace.finding(code, message, fix)
    if holder.is_argument:
        trace.doubts.append(Doubt(finding, path, None))
    else:
        trace.notes.faults.add(finding)
    return holder.is_argument


def _absent_argument(value: Value, path: InputPath, declared: bool, trace: Trace) -> Doubt:
    state = "optional" if declared else "not declared in `args`"
    message = f"{value.name} is {state}, and a call without it skips this rule"
    fix = "require it in the tool's `args`, guard the rule by tool or kind, or give a default with object.get"
    return Doubt(trace.finding("optional_argument", message, fix), path, False, ("present", path))


def _amount_so_far(kind: Value, trace: Trace) -> Value:
    named = kind.is_constant and not kind.by_tool
    path = (*AMOUNTS, str(kind.options[0]) if named else "_")
    if named:
        mention(Value(path=KIND), kind.options, trace)
    message = f"{spell('input', path)} is absent until a call of that kind is allowed, so the first skips this rule"
    fix = "use input.usage.running_total, or object.get(input.usage.amounts, kind, 0)"
    trace.doubts.append(Doubt(trace.finding("absent_usage", message, fix), path, False, ("present", path)))
    trace.require(None)
    return Value(of_type("number"), path=path)


def _check_collection(holder: Value, path: InputPath, trace: Trace) -> None:
    others = holder.shape.types - COLLECTIONS
    if others == holder.shape.types:
        message = f"{holder.name} is {either_of(others)}, which has no members"
        wrong_type(holder, message, "compare it with ==, or search text with contains()", trace)
    elif others and holder.is_argument and holder.default is None:
        message = f"{holder.name} may be {either_of(others)}, which has no members and skips this rule"
        fix = "declare it as an array in the tool's `args`, or use input.targets or input.scopes"
        trace.doubts.append(Doubt(trace.finding("argument_type", message, fix), path, False, ("present", path)))


def either_of(types: frozenset[str]) -> str:
    """Types as a phrase: `a number or null`."""
    if len(types) > 3:
        return "of another type"
    articles = {"null": "", "array": "an ", "object": "an "}
    return " or ".join(articles.get(name, "a ") + name for name in sorted(types)) or "of no possible type"
