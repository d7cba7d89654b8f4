"""Following one rule's body without a call: what is known of each term, and whether the body can hold."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Protocol

from kernos.policy.check.comparisons import agreed, compare, fold, note_unless_absent
from kernos.policy.check.fields import iterate, look_up
from kernos.policy.check.functions import apply
from kernos.policy.check.shapes import Members, of_type
from kernos.policy.check.syntax import SCALARS, Node, call_of, dotted, line_of, split_ref
from kernos.policy.check.values import UNKNOWN, Trace, Value, constant, derived


class Surroundings(Protocol):
    """What a body can refer to."""

    input: Value
    thorough: bool
    """Go on through a body that cannot hold, for the sake of its faults."""

    def read(self, steps: list[Node], body: "Body") -> Value: ...

    def call(self, operator: Node, operands: list[Value], body: "Body") -> tuple[Value, int]:
        """The function's value, and how many of the operands it takes."""


class Body:
    def __init__(self, around: Surroundings, trace: Trace, bound: dict[str, Value] | None = None) -> None:
        self.trace = trace
        self._around = around
        self._bound = {"input": around.input} if bound is None else bound

    def follow(self, expressions: list[Node]) -> None:
        # Rego reorders a body so that `x = input.call` comes before any use of x.
        for expression in sorted(expressions, key=lambda expression: not _names_input(expression)):
            if self.trace.truth is False and not self._around.thorough:
                return
            self.trace.line = line_of(expression)
            if "with" in expression:
                self._under_other_input(expression)
            elif expression.get("negated"):
                self._negation(expression)
            else:
                self._statement(expression)

    def value(self, term: Node) -> Value:
        kind = term["type"]
        if kind in SCALARS:
            return constant(None if kind == "null" else term["value"])
        if kind in ("var", "ref"):
            return self._reference(term)
        if kind == "call":
            return self._call(term["value"][0], [self.value(operand) for operand in term["value"][1:]])[0]
        if kind in ("array", "set"):
            return _sequence(kind, [self.value(item) for item in term["value"]])
        if kind == "object":
            return _object([(self.value(key), self.value(item)) for key, item in term["value"]])
        if kind == "templatestring":
            return self._template(term["value"]["parts"])
        return self._comprehension(kind.removesuffix("comprehension"), term["value"])

    def descend(self, value: Value, steps: list[Node]) -> Value:
        for step in steps:
            if self.is_open(step):
                key, value = iterate(value, self.trace)
                self.bind(step, key)
            else:
                value = look_up(value, self.value(step), self.trace)
        return value

    def is_open(self, term: Node) -> bool:
        """The term is a pattern, with a variable still to be bound."""
        if term["type"] == "var":
            return term["value"] not in self._bound
        items = term["value"] if term["type"] == "array" else []
        return any(map(self.is_open, [item for _, item in term["value"]] if term["type"] == "object" else items))

    def bind(self, pattern: Node, value: Value) -> None:
        if not self.is_open(pattern):
            self.trace.require(fold("equal", self.value(pattern), value))
        elif pattern["type"] == "var":
            self._bound[pattern["value"]] = value
        else:
            self.trace.require(None)
            for position, item in enumerate(pattern["value"]):
                key, part = (
                    (self.value(item[0]), item[1]) if pattern["type"] == "object" else (constant(position), item)
                )
                self.bind(part, look_up(value, key, self.trace))

    def _nested(self) -> "Body":
        return Body(self._around, self.trace.inner(), dict(self._bound))

    def _template(self, parts: list[Node]) -> Value:
        """An undefined part prints as <undefined> and skips nothing, so only its misspellings count."""
        nested = self._nested()
        for terms in (part.get("terms", part) for part in parts):
            nested.value({"type": "call", "value": terms} if isinstance(terms, list) else terms)
        self.trace.doubts += [doubt for doubt in nested.trace.doubts if doubt.holds is None]
        return Value(of_type("string"))

    def _under_other_input(self, expression: Node) -> None:
        for modifier in expression["with"]:
            self.value(modifier["value"])
        nested = self._nested()
        nested.follow([{key: part for key, part in expression.items() if key != "with"}])
        self.trace.require(None)
        self.trace.opaque = True
        self._bound.update(dict.fromkeys(nested._bound.keys() - self._bound.keys(), UNKNOWN))

    def _statement(self, expression: Node) -> None:
        terms, call = expression["terms"], call_of(expression)
        if call and call[0] in ("assign", "eq"):
            self._unify(*call[1])
        elif call and call[0] == "equal" and call[1][1].get("value") is False and _is_rule(call[1][0]):
            self._negation({"terms": call[1][0]})
            self.trace.require(None)
        elif call:
            self._test_call(terms, [UNKNOWN if self.is_open(term) else self.value(term) for term in call[1]])
        elif "symbols" in terms:
            for membership in filter(None, map(call_of, terms["symbols"])):
                *patterns, domain = membership[1]
                self._bind_entry(patterns, iterate(self.value(domain), self.trace))
        elif "domain" in terms:
            self._every(terms)
        elif terms["type"] == "not":
            nested = self._nested()
            nested.follow(terms["body"])
            self.trace.exclude(nested.trace)
        else:
            value = self.value(terms)
            self.trace.prove(value.path if value.default is None or value.default.options == (False,) else None)
            self._test(value)

    def _negation(self, expression: Node) -> None:
        nested, call = self._nested(), call_of(expression)
        if not call:
            nested._statement(expression)
        else:
            # opa works operands out before the `not`, where an undefined one skips the rule; but for `==` it leaves
            # plain references in place.
            doubts = len(self.trace.doubts)
            stays = call[0] in ("equal", "eq")
            operands = [(nested if stays and term["type"] == "ref" else self).value(term) for term in call[1]]
            for operand in () if stays else operands:
                note_unless_absent(operand, self.trace)
            nested._test_call(expression["terms"], operands)
            if len(self.trace.doubts) > doubts:
                nested.trace.require(None)
        self.trace.exclude(nested.trace)

    def _test_call(self, terms: list[Node], operands: list[Value]) -> None:
        value, taken = self._call(terms[0], operands)
        if taken < len(operands):
            self.bind(terms[-1], value)
            return
        if split_ref(terms[0])[0] != "neq":
            # The author made the rule turn on these claims, so they are there for its result.
            for doubt in value.claims:
                self.trace.prove(doubt.path)
        self._test(value)

    def _test(self, value: Value) -> None:
        if value.options:
            self.trace.require(agreed((option is not False for option in value.options), value.iterated))
        elif "boolean" in value.shape.types:
            self.trace.require(None)
            self.trace.opaque |= value.by_tool and value.path is None

    def _call(self, operator: Node, operands: list[Value]) -> tuple[Value, int]:
        if split_ref(operator)[0] == "data":
            return self._around.call(operator, operands, self)
        name = dotted(operator)
        taken = len(self.trace.notes.builtins.get(name, {}).get("decl", {}).get("args", operands))
        return apply("equal" if name == "eq" else name, operands[:taken], self.trace), taken

    def _unify(self, left: Node, right: Node) -> None:
        if self.is_open(left):
            value = self.value(right)
            self.bind(left, value)
            # opa names each `_` with a `$`. `_ = x` is how to test for a value that may be false.
            self.trace.prove(value.path if dotted(left).startswith("$") else None)
        elif self.is_open(right):
            self.bind(right, self.value(left))
        else:
            self.trace.require(compare("equal", self.value(left), self.value(right), self.trace))

    def _bind_entry(self, patterns: Sequence[Node | None], entry: tuple[Value, Value]) -> None:
        for pattern, value in zip(reversed(patterns), reversed(entry), strict=False):
            if pattern:
                self.bind(pattern, value)

    def _every(self, every: Node) -> None:
        nested = self._nested()
        key, element = iterate(self.value(every["domain"]), nested.trace)
        nested._bind_entry([every["key"], every["value"]], (key, replace(element, iterated=False)))
        nested.follow(every["body"])
        nested.trace.truth = None
        self.trace.include(nested.trace)

    def _comprehension(self, kind: str, parts: Node) -> Value:
        nested = self._nested()
        nested.follow(parts["body"])
        element = [nested.value(parts[name]) for name in ("key", "value", "term") if name in parts][-1]
        if nested.trace.truth is False:
            return constant({"array": [], "set": Members(), "object": {}}[kind])
        self.trace.doubts += nested.trace.unsettled(nested.trace.doubts)
        self.trace.opaque |= nested.trace.opaque
        return Value(of_type(kind), element=settled(element, nested.trace))

    def _reference(self, term: Node) -> Value:
        root, steps = split_ref(term)
        if root == "data":
            return self._around.read(steps, self)
        if root is None:
            return self.descend(self.value(term["value"][0]), term["value"][1:])
        return self.descend(self._bound.get(root, UNKNOWN), steps)


def settled(value: Value, trace: Trace) -> Value:
    """A value as it leaves its body: the doubts about it that the body's tests answer stay behind."""
    if value.is_argument and ("typed", value.path) in trace.proofs:
        value = replace(value, path=None)
    return replace(value, claims=tuple(trace.unsettled(value.claims))) if value.claims else value


def _sequence(kind: str, items: list[Value]) -> Value:
    known = [item.options[0] for item in items if item.is_constant]
    options = (Members(known) if kind == "set" else known,) if len(known) == len(items) else ()
    return derived(Value(of_type(kind), options, parts=dict(enumerate(items))), items)


def _object(pairs: list[tuple[Value, Value]]) -> Value:
    value = Value(of_type("object"))
    if all(key.is_constant and isinstance(key.options[0], str | int | float) for key, _ in pairs):
        parts = {key.options[0]: item for key, item in pairs}
        known = {key: item.options[0] for key, item in parts.items() if item.is_constant}
        value = replace(value, parts=parts, options=(known,) if len(known) == len(parts) else ())
    return derived(value, [part for pair in pairs for part in pair])


def _names_input(expression: Node) -> bool:
    call = call_of(expression)
    return bool(call and call[0] == "eq" and call[1][0]["type"] == "var" and split_ref(call[1][1])[0] == "input")


def _is_rule(term: Node) -> bool:
    return split_ref(term["value"][0] if term["type"] == "call" else term)[0] == "data"
