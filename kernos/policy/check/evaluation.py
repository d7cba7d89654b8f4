"""Following rules into the rules, functions and data that they use, for one tool or for no tool in particular."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial as bound_to
from typing import Any

from kernos.policy.check.bodies import Body
from kernos.policy.check.comparisons import fold
from kernos.policy.check.constraints import leave_nothing_out
from kernos.policy.check.literals import collected, narrowed
from kernos.policy.check.rules import Place, Rule, RuleBook
from kernos.policy.check.shapes import NOTHING, UNJUDGED, Shape, of_parts
from kernos.policy.check.syntax import Name, Node, constant_prefix, line_of, spell, split_ref, string_term
from kernos.policy.check.traces import SHELL_HELPERS, Notes, Rows, Trace, cover_each_other
from kernos.policy.check.values import (
    ABSENT,
    MARK,
    Doubt,
    Value,
    absences,
    derived,
    one_of,
    or_else,
    partial,
    short,
    turned,
)

Traced = tuple[Value, Trace]
Known = dict[Any, Traced]
_NO_DEFAULT = ("has no value when none of its bodies holds", "give it a `default` or a last `else`")


class Evaluation:
    def __init__(self, book: RuleBook, data: Shape, input: Shape, notes: Notes, shared: Known | None = None) -> None:
        """`shared` is for what the passes for all tools find alike."""
        self.input = Value("input", input)
        self.notes = notes
        self._book = book
        self._data = data
        self._known: Known = {}
        self._shared = self._known if shared is None else shared

    def definition(self, rule: Rule, operands: Sequence[Value] = ()) -> list[Traced]:
        """The value and the body of each way through a rule, those that cannot hold included."""
        outcomes: list[Traced] = []
        for branch in rule.branches:
            outcomes += Rows().each(bound_to(self._branch, rule, branch, operands))
            if any(map(_is_sure, outcomes)) and not self.notes.general:
                break
        return outcomes

    def value_at(self, *name: str) -> Value:
        """What is known of `data.<name>`."""
        return self.read([*map(string_term, name)], Body(self, Trace(self.notes, "")))

    def read(self, steps: list[Node], body: Body) -> Value:
        place, stored, name = self._book.root, self._data, constant_prefix(steps)
        for size in range(len(name) + 1):
            text = spell("data", name[:size])
            if place.rules:
                return body.descend(self._use(place, name[:size], (), body.trace), steps[size:])
            if size < len(name):
                if name[size] not in place.below and name[size] not in stored.declared:
                    # The check of references says so, unless the build adds it.
                    return Value(spell("data", name), UNJUDGED)
                place, stored = place.below.get(name[size], Place()), stored.child(name[size])
        value = Value(text, stored)
        if place.below:
            value = self._package(place, name, body.trace)
        return body.descend(value, steps[len(name) :])

    def call(self, operator: Node, operands: list[Value], body: Body) -> tuple[Value, int]:
        place, name = self._book.root, constant_prefix(operator["value"][1:])
        for step in name:
            place = place.below[step]
        operands = operands[: len(place.rules[0].head.get("args", []))]
        inside = body.trace.inner()
        value = self._use(place, name, operands, inside)
        body.trace.absorb(inside)
        # Without an operand there is no call, whatever the function makes of it.
        whole = derived(value.text, value.shape, operands)
        lacking, doubted = absences(whole.gaps), {doubt.case for doubt in (*inside.doubts, *value.doubts)}
        used = tuple(gap for gap in whole.gaps if (gap.text, ABSENT) in doubted)
        body.trace.compute(replace(whole, gaps=used))
        body.trace.doubts += [doubt for doubt in inside.doubts if doubt.case not in lacking]
        return replace(
            value,
            shape=value.shape if used else whole.shape,
            gaps=tuple(gap for gap in dict.fromkeys((*value.gaps, *whole.gaps)) if gap not in used),
            doubts=tuple(doubt for doubt in value.doubts if doubt.case not in lacking),
            tests=value.tests - absences(used),
            catches=value.catches - lacking,
        ), len(operands)

    def _branch(self, rule: Rule, branch: Node, operands: Sequence[Value], rows: Rows) -> Traced:
        head = branch["head"]
        body = Body(self, Trace(self.notes, rule.module.source.path, line_of(branch)), rows)
        for position, pattern in enumerate(head.get("args", [])):
            body.bind(pattern, operands[position] if operands else Value(f"operand{MARK}{position}", by_tool=True))
        body.follow(branch["body"])
        if body.trace.truth is False and not self.notes.general:
            return Value("", NOTHING), body.trace
        body.trace.line = line_of(branch)
        for step in head["ref"][1:]:
            body.trace.compute(body.value(step))
        term = head.get("value") or head["key"]
        value = body.value(term)
        if (
            rule.is_set
            and value.shape.types <= {"object"}
            and split_ref(term["value"][0] if term["type"] == "call" else term)[0] == "data"
        ):
            # A helper that gives a whole result says when, by having a value.
            body.trace.test(replace(value, gaps=tuple(gap for gap in value.gaps if not gap.holder)))
        if rule.is_set or rule.is_keyed:
            value = body.trace.compute(value)
        return narrowed(value, body.trace), body.trace

    def _package(self, place: Place, name: Name, trace: Trace) -> Value:
        """Rules that are read as a table, as `limits[account]` reads `limits.sales := 5`."""
        if not all(below.rules and not below.rules[0].head.get("args") for below in place.below.values()):
            return Value(spell("data", name))
        parts = {key: self._use(below, (*name, key), (), trace) for key, below in place.below.items()}
        shape = of_parts("object", {key: part.shape for key, part in parts.items()})
        shape = replace(shape, required=frozenset(key for key, part in parts.items() if not part.gaps))
        return replace(derived(spell("data", name), shape, list(parts.values())), shape=shape, gaps=())

    def _use(self, place: Place, name: Name, operands: Sequence[Value], trace: Trace) -> Value:
        # Values with one text are alike, so layers of helpers are followed once each.
        key = (name, *((each.text, each.shape.types, each.shape.hashed, each.gaps, each.doubts) for each in operands))
        is_alike = place.rules[0].module.source.path.startswith(SHELL_HELPERS) and not any(
            each.by_tool for each in operands
        )
        if key not in (known := self._shared if is_alike else self._known):
            text = spell("data", name) + (f"({', '.join(each.text for each in operands)})" if operands else "")
            known[key] = self._evaluate(short(text), place.rules, operands, trace.inner())
        value, inside = known[key]
        trace.absorb(inside)
        trace.doubts += inside.doubts
        return value

    def _evaluate(self, text: str, rules: list[Rule], operands: Sequence[Value], inside: Trace) -> Traced:
        outcomes: list[Traced] = []
        for rule in sorted(rules, key=lambda rule: bool(rule.branches[0].get("default"))):
            if not (rule.branches[0].get("default") and any(map(_is_sure, outcomes))):
                outcomes += self.definition(rule, operands)
        for _, trace in outcomes:
            inside.absorb(trace)
        inside.faults = list(dict.fromkeys(inside.faults))
        by_tool = inside.by_tool or any(value.by_tool for value, _ in outcomes)
        inside.by_tool = False
        if rules[0].is_set or rules[0].is_keyed:
            return collected(text, "set" if rules[0].is_set else "object", outcomes), inside
        held = [outcome for outcome in outcomes if outcome[1].truth is not False]
        last = next((at for at, outcome in enumerate(held) if _is_sure(outcome)), len(held))
        return _single(text, held[: last + 1], by_tool, inside), inside


def _is_sure(outcome: Traced) -> bool:
    return bool(outcome[1].truth) and not outcome[0].gaps


def _single(text: str, outcomes: list[Traced], by_tool: bool, inside: Trace) -> Value:
    """The value of a rule or function, from the bodies that can hold. `inside` gets the doubts that it has one."""
    if not outcomes:
        return partial(Value(text, NOTHING, by_tool), text, *_NO_DEFAULT)
    is_total = _is_sure(outcomes[-1]) or leave_nothing_out([trace for value, trace in outcomes if not value.gaps])
    if not is_total:
        outcomes = [(trace.compute(value) if value.parts else value, trace) for value, trace in outcomes]
    values, traces = [value for value, _ in outcomes], [trace for _, trace in outcomes]
    cover_each_other(traces)
    doubts: list[Doubt] = []
    for at, (value, trace) in enumerate(outcomes):
        # A body that fails hands over to those after it. What it only fetches for its own value is a gap in that.
        own = [doubt for doubt in trace.unsettled() if doubt.case not in absences(value.gaps)]
        others = [other for other in values[at + 1 :] if not fold(value, "==", other)]
        doubts += [*value.doubts, *turned(own if others else (), _rising(value, others))]
        inside.doubts += () if is_total else own
    if traces[0].truth and len(values) == 2 and is_total:
        value = or_else(*values)
    elif len(values) == 1 and not values[0].is_constant:
        value = values[0]
    else:
        value = replace(one_of(text, values), text=text, gaps=values[0].gaps if len(values) == 1 else ())
    value = replace(value, by_tool=by_tool, doubts=tuple(dict.fromkeys(doubts)))
    if not is_total and not (len(values) == 1 and _only_fetches(*outcomes[0])):
        value = partial(value, text, *_NO_DEFAULT)
    true = [(value, trace) for value, trace in outcomes if value.options != (False,)]
    if not true or (is_total and value.shape.types != {"boolean"}):
        return value
    return replace(
        value,
        tests=frozenset.intersection(*(each.tests | trace.tests for each, trace in true)),
        needs=frozenset.intersection(*(each.needs | trace.needs for each, trace in true)),
        catches=frozenset().union(*(trace.catches if each.options == (True,) else () for each, trace in true)),
    )


def _rising(value: Value, later: list[Value]) -> bool | None:
    """Whether a rule's value is greater for having this body hold, as a Boolean that is true is."""
    if all(fold(value, ">=", other) or other.options == (False,) for other in later):
        return True
    return False if all(fold(value, "<=", other) for other in later) else None


def _only_fetches(value: Value, trace: Trace) -> bool:
    return trace.conditions.keys() <= {"", *(gap.text for gap in value.gaps)} and bool(trace.truth or value.gaps)
