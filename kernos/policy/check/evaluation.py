"""Following rules into the rules, functions and data that they use, for one tool or for no tool in particular."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from kernos.policy.check import input_schema
from kernos.policy.check.bodies import Body, settled
from kernos.policy.check.fields import look_up
from kernos.policy.check.rules import Place, Rule, RuleBook
from kernos.policy.check.shapes import COLLECTIONS, Members, Shape, of_schema, of_type
from kernos.policy.check.syntax import Node, constant_prefix, line_of
from kernos.policy.check.values import (
    AMOUNT,
    ARGS,
    KIND,
    TOOL,
    UNKNOWN,
    Notes,
    Trace,
    Value,
    constant,
    cover_each_other,
    derived,
    one_of,
)
from kernos.policy.input import ToolShape

Traced = tuple[Value, Trace]


class Evaluation:
    def __init__(
        self, book: RuleBook, data: Mapping[str, Any], notes: Notes, tool: tuple[str, ToolShape] | None = None
    ) -> None:
        self.input = _input(tool)
        self.thorough = tool is None
        self.notes = notes
        self._book = book
        self._data = data
        self._known: dict[Any, Traced] = {}

    def definition(self, rule: Rule, operands: Sequence[Value] = ()) -> list[Traced]:
        """The value and the body of each branch that can hold."""
        outcomes = []
        for branch in rule.branches:
            head = branch["head"]
            body = Body(self, Trace(self.notes, rule.module.source.path, line_of(branch)))
            for position, pattern in enumerate(head.get("args", [])):
                body.bind(pattern, operands[position] if operands else UNKNOWN)
            body.follow(branch["body"])
            if body.trace.truth is False and not self.thorough:
                continue
            body.trace.line = line_of(branch)
            for step in head["ref"][1:]:
                body.value(step)
            value = settled(body.value(head.get("value") or head["key"]), body.trace)
            if body.trace.truth is not False:
                outcomes.append((value, body.trace))
            if body.trace.truth and not self.thorough:
                break
        return outcomes

    def value_at(self, *name: str) -> Value:
        """What is known of `data.<name>`."""
        steps = [{"type": "string", "value": step} for step in name]
        return self.read(steps, Body(self, Trace(self.notes, "")))

    def read(self, steps: list[Node], body: Body) -> Value:
        place, stored = self._book.root, replace(constant(self._data), stored_at="data")
        for position, step in enumerate(steps):
            if place.rules:
                return body.descend(self._use(place, (), body.trace), steps[position:])
            key = UNKNOWN if body.is_open(step) else body.value(step)
            if not key.is_constant or not isinstance(key.options[0], str):
                return self._unknown(steps[position:], body)
            if key.options[0] not in place.below:
                return body.descend(stored, steps[position:]) if stored.options else self._unknown([], body)
            place, stored = place.below[key.options[0]], look_up(stored, key, body.trace.inner())
        return self._use(place, (), body.trace) if place.rules else UNKNOWN

    def call(self, operator: Node, operands: list[Value], body: Body) -> tuple[Value, int]:
        place = self._book.root
        for step in constant_prefix(operator["value"][1:]):
            place = place.below[step]
        taken = len(place.rules[0].head.get("args", []))
        value = self._use(place, operands[:taken], body.trace)
        return replace(value, claims=derived(value, operands).claims), taken

    def _unknown(self, steps: list[Node], body: Body) -> Value:
        body.trace.require(None)
        return body.descend(UNKNOWN, steps)

    def _use(self, place: Place, operands: Sequence[Value], trace: Trace) -> Value:
        key = (id(place), *map(_identity, operands))
        if key not in self._known:
            self._known[key] = self._evaluate(place.rules, operands, trace.inner())
        value, needed = self._known[key]
        trace.include(needed)
        return value

    def _evaluate(self, rules: list[Rule], operands: Sequence[Value], whole: Trace) -> Traced:
        defaults = [rule for rule in rules if rule.branches[0].get("default")]
        outcomes = [outcome for rule in rules if rule not in defaults for outcome in self.definition(rule, operands)]
        if not any(trace.truth for _, trace in outcomes):
            outcomes += [outcome for rule in defaults for outcome in self.definition(rule, operands)]
        cover_each_other([trace for _, trace in outcomes])
        if rules[0].is_set or rules[0].is_keyed:
            return _collection(outcomes, rules[0].is_set, whole), whole
        return _single(outcomes, whole), whole


def _collection(outcomes: list[Traced], is_set: bool, whole: Trace) -> Value:
    for _, trace in outcomes:
        whole.doubts += trace.unsettled(trace.doubts)
        whole.opaque |= trace.opaque
    if not is_set:
        return Value(of_type("object"))
    if all(trace.truth and value.is_constant for value, trace in outcomes):
        return constant(Members(option for value, _ in outcomes for option in value.options))
    return Value(of_type("set"), element=one_of([value for value, _ in outcomes]))


def _single(outcomes: list[Traced], whole: Trace) -> Value:
    if not outcomes:
        whole.require(False)
        return UNKNOWN
    certain = next((value for value, trace in outcomes if trace.truth), None)
    whole.require(True if certain else None)
    # A fallback of `false` fails a test just as no value does; any other is the author's default.
    held = [trace for value, trace in outcomes if value.options != (False,)]
    has_default = certain is not None and certain.options != (False,) and len(outcomes) > 1
    for trace in held:
        doubts = trace.unsettled(trace.doubts)
        whole.doubts += [doubt for doubt in doubts if not has_default or doubt.holds is None]
        whole.negated |= trace.negated
        whole.names_tool |= trace.names_tool
        whole.opaque |= trace.opaque
    whole.proofs = set.intersection(*(trace.proofs for trace in held)) if held else set()
    values = [value for value, _ in outcomes]
    if len(values) == 2 and certain and values[0].path and values[1] is certain:
        return replace(values[0], default=certain, claims=certain.claims)
    value = one_of(values)
    covered = {("present", doubt.path) for doubt in value.claims} if certain else whole.negated
    return replace(value, claims=tuple(doubt for doubt in value.claims if doubt.settled_by not in covered))


def _identity(value: Value) -> Any:
    """Equal for values that a function cannot tell apart, so that layers of helpers are followed once each."""
    if (
        value.parts
        or value.element
        or value.cases
        or value.default
        or (value.options and value.shape.types & COLLECTIONS)
    ):
        return value
    return value.path, value.shape, repr(value.options), value.iterated, value.by_tool, value.claims


@cache
def _input_shape() -> Shape:
    return of_schema(input_schema())


def _input(tool: tuple[str, ToolShape] | None) -> Value:
    call = _input_shape().child("call")
    if tool is None:
        parts = {path[1]: Value(call.child(path[1]), path=path, by_tool=True) for path in (TOOL, KIND)}
        parts["args"] = Value(call.child("args"))
    else:
        name, shape = tool
        parts = {
            "tool": replace(constant(name), path=TOOL, by_tool=True),
            "kind": replace(constant(shape.kind), path=KIND, by_tool=True),
            "amount": replace(Value(of_type("number")) if shape.has_amount else constant(None), path=AMOUNT),
            "args": Value(replace(of_schema(shape.args), types=frozenset({"object"})), path=ARGS),
        }
    return Value(_input_shape(), path=(), parts={"call": Value(call, path=("call",), parts=parts)})
