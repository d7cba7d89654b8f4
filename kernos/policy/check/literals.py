"""Collections that a rule writes out or gathers."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from kernos.policy.check.shapes import Members, either, is_scalar, of_constants, of_elements, of_parts
from kernos.policy.check.syntax import SCALARS, Node, walk
from kernos.policy.check.traces import Trace, cover_each_other
from kernos.policy.check.values import ABSENT, Doubt, Value, constant, derived, one_of, turned


def literal(term: Node, trace: Trace) -> Value | None:
    """The value of a term that holds only constants. A long list is read once, not once for each tool."""
    known = trace.notes.literals
    if id(term) not in known:
        value = constant(None if term["type"] == "null" else term["value"]) if term["type"] in SCALARS else None
        if not value and all(node.get("type") in (*SCALARS, "array", "set", "object") for node in walk(term)):
            value = written_out(term, lambda part: literal(part, trace) or Value(""), trace)
        known[id(term)] = term, value
    return known[id(term)][1]


def written_out(term: Node, value_of: Callable[[Node], Value], trace: Trace) -> Value:
    kind = term["type"]
    keys = [value_of(key) for key, _ in term["value"]] if kind == "object" else []
    items = trace.join([value_of(item[1] if kind == "object" else item) for item in term["value"]])
    texts = [f"{key.text}: {item.text}" for key, item in zip(keys, items, strict=False)] or [
        item.text for item in items
    ]
    text = f"[{', '.join(texts)}]" if kind == "array" else f"{{{', '.join(texts)}}}"
    if not all(key.is_constant and is_scalar(key.options[0]) for key in keys):
        return derived(text, of_elements(kind, either([item.shape for item in items])), [*keys, *items])
    parts = dict(zip([key.options[0] for key in keys] or range(len(items)), items, strict=True))
    if all(item.is_constant and not item.shape.stored for item in items):
        known = {key: item.options[0] for key, item in parts.items()}
        shape = of_constants([known if kind == "object" else (Members if kind == "set" else list)(known.values())])
    elif kind == "set":
        shape = of_elements(kind, either([item.shape for item in items]))
    else:
        shape = of_parts(kind, {key: item.shape for key, item in parts.items()})
    return replace(derived(text, shape, [*keys, *items]), parts=None if kind == "set" and shape.options else parts)


def collected(text: str, kind: str, outcomes: Sequence[tuple[Value, Trace]]) -> Value:
    """What a comprehension, or a rule with `contains`, gathers. A body that is skipped makes it smaller."""
    by_tool = any(value.by_tool or trace.by_tool for value, trace in outcomes)
    held = [(narrowed(value, trace), trace) for value, trace in outcomes if trace.truth is not False]
    if not held:
        return Value(text, of_constants([{"array": [], "set": Members(), "object": {}}[kind]]), by_tool)
    if kind == "set" and all(trace.truth and value.is_constant and not value.doubts for value, trace in held):
        return Value(text, of_constants([Members(value.options[0] for value, _ in held)]), by_tool)
    cover_each_other([trace for _, trace in held])
    doubts = [
        doubt for value, trace in held for doubt in trace.unsettled([*trace.doubts, *turned(deciding(value), None)])
    ]
    element = one_of(text, [value for value, _ in held])
    tests = frozenset(held[0][1].tests if len(held) == 1 else ())
    if any(trace.truth for _, trace in held):
        tests |= {(f"{name}({text})", ABSENT) for name in ("max", "min")}
    return Value(text, of_elements(kind, element.shape), by_tool, doubts=tuple(doubts), tests=tests, element=element)


def narrowed(value: Value, trace: Trace) -> Value:
    """A value as it leaves its body, with what the body's tests say of it."""
    types = trace.types_of(value)
    shape = value.shape if types == value.shape.types else replace(value.shape, types=types)
    gaps = tuple(gap for gap in value.gaps if not trace.rules_out((gap.text, ABSENT)))
    return replace(value, shape=shape, gaps=gaps, doubts=tuple(trace.unsettled(value.doubts)))


def deciding(result: Value) -> list[Doubt]:
    """The doubts about a result, but for those that only change its wording."""
    parts = result.parts or {}
    wording = {doubt.case for doubt in parts["detail"].doubts} if "detail" in parts else set()
    wording -= {doubt.case for key, part in parts.items() if key != "detail" for doubt in part.doubts}
    return [doubt for doubt in result.doubts if doubt.case not in wording]
