"""Following one rule's body without a call: what is known of each term, and whether the body can hold."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Protocol, TypeVar

from kernos.policy.check.comparisons import boolean, compare
from kernos.policy.check.constraints import note_constraint
from kernos.policy.check.fields import iterate, look_up
from kernos.policy.check.functions import apply
from kernos.policy.check.likeness import uniform
from kernos.policy.check.literals import collected, literal, written_out
from kernos.policy.check.shapes import of_type
from kernos.policy.check.syntax import Node, call_of, dotted, line_of, split_ref, walk
from kernos.policy.check.traces import Rows, Trace
from kernos.policy.check.values import MARK, Doubt, Value, absences, derived, partial, turned

_T = TypeVar("_T")
_NUMERIC = ({"number"}, {"number", "string"})
_YES_OR_NO = {("string", word) for word in ("yes", "no", "true", "false", "on", "off")}


class Surroundings(Protocol):
    """What a body can refer to."""

    input: Value

    def read(self, steps: list[Node], body: "Body") -> Value: ...

    def call(self, operator: Node, operands: list[Value], body: "Body") -> tuple[Value, int]:
        """The function's value, and how many of the operands it takes."""


class Body:
    def __init__(
        self, around: Surroundings, trace: Trace, rows: Rows | None = None, bound: dict[str, Value] | None = None
    ) -> None:
        self.trace = trace
        self._around = around
        self._rows = rows
        self._bound = {"input": around.input} if bound is None else bound

    def follow(self, expressions: list[Node]) -> None:
        for expression in _in_order(expressions):
            if self.trace.truth is False and not self.trace.notes.general:
                return
            self.trace.line = line_of(expression)
            if "with" in expression:
                self._under_other_input(expression)
            elif expression.get("negated"):
                doubts = len(self.trace.doubts)
                hoisted = {"terms": self._hoisted(expression["terms"]), "location": {"row": self.trace.line}}
                self._negation([hoisted], is_whole=len(self.trace.doubts) == doubts)
            else:
                self._statement(expression)

    def value(self, term: Node) -> Value:
        kind = term["type"]
        if kind in ("var", "ref"):
            return self._reference(term)
        if kind == "call":
            return self._call(term["value"], [self.value(operand) for operand in term["value"][1:]])[0]
        if kind == "templatestring":
            return self._template(term["value"]["parts"])
        if kind.endswith("comprehension"):
            return self._comprehension(kind.removesuffix("comprehension"), term["value"])
        return literal(term, self.trace) or written_out(term, self.value, self.trace)

    def descend(self, value: Value, steps: list[Node]) -> Value:
        for step in steps:
            if self.is_open(step):
                key, value = iterate(value, self.trace, self._rows)
                self.bind(step, key)
                continue
            key = self.value(step)
            if value.shape.stored and value.shape.types == {"object"} and key.shape.types in _NUMERIC:
                # In a reference to stored data, and only there, opa takes a number as the key that spells it.
                key = replace(key, shape=of_type("string"))
            value = look_up(value, key, self.trace, written=step["type"] == "string")
        return value

    def is_open(self, term: Node) -> bool:
        """The term is a pattern, with a variable still to be bound."""
        if term["type"] == "var":
            return term["value"] not in self._bound
        items = term["value"] if term["type"] == "array" else []
        return any(map(self.is_open, [item for _, item in term["value"]] if term["type"] == "object" else items))

    def bind(self, pattern: Node, value: Value) -> None:
        if not self.is_open(pattern):
            other = self.value(pattern)
            if other.shape.types & value.shape.types:
                self.trace.test(compare(value, "==", other, self.trace))
            else:
                self.trace.require(False, value.text, value.by_tool)
        elif pattern["type"] == "var":
            self._bound[pattern["value"]] = value
            if MARK in value.text and not pattern["value"].startswith("$"):
                self.trace.variables.setdefault(value.text, pattern["value"].partition("#")[0])
        else:
            items = pattern["value"]
            parts = (
                items
                if pattern["type"] == "object"
                else [({"type": "number", "value": at}, item) for at, item in enumerate(items)]
            )
            if not (value.shape.closed and len(value.shape.declared) == len(value.shape.required) == len(parts)):
                value = partial(value, f"{value.text} as {len(parts)} items", "may not match", "test its count() first")
            self.trace.compute(value)
            for key, part in parts:
                self.bind(part, replace(look_up(value, self.value(key), self.trace), gaps=value.gaps))

    def _nested(self, rows: Rows | None = None) -> "Body":
        return Body(self._around, self.trace.inner(), rows, dict(self._bound))

    def _each_way(self, follow: Callable[["Body"], _T]) -> list[tuple[_T, Trace]]:
        ways = list(Rows().each(lambda rows: (follow(nested := self._nested(rows)), nested.trace)))
        for _, trace in ways:
            self.trace.absorb(trace)
        return ways

    def _template(self, parts: list[Node]) -> Value:
        """An undefined part prints as <undefined> and skips nothing, so only its faults count."""
        nested = self._nested()
        terms = [part.get("terms", part) for part in parts]
        texts = [
            nested.value({"type": "call", "value": term} if isinstance(term, list) else term).text for term in terms
        ]
        self.trace.absorb(nested.trace)
        return Value(f"$({', '.join(texts)})", of_type("string"))

    def _under_other_input(self, expression: Node) -> None:
        for modifier in expression["with"]:
            if dotted(modifier["value"]) not in self.trace.notes.builtins:
                self.trace.compute(self.value(modifier["value"]))
        nested = self._nested()
        nested.follow([{key: part for key, part in expression.items() if key != "with"}])
        self.trace.absorb(nested.trace)
        self.trace.doubts += nested.trace.unsettled()
        self.trace.require(None, f"{self.trace.file}:{self.trace.line}", False)
        for name in nested._bound.keys() - self._bound.keys():
            types = nested._bound[name].shape.types
            self._bound[name] = Value(_text_of(name), of_type(*sorted(types))) if types else Value(_text_of(name))

    def _statement(self, expression: Node) -> None:
        terms, call = expression["terms"], call_of(expression)
        if call and call[0] in ("assign", "eq") and any(map(self.is_open, call[1])):
            self._assign(*(call[1] if self.is_open(call[1][0]) else reversed(call[1])))
        elif call:
            operands = [Value("_") if self.is_open(term) else self.value(term) for term in call[1]]
            value, taken = self._call(terms, operands)
            if taken < len(operands):
                self.trace.compute(value)
                self.bind(terms[-1], value)
            else:
                note_constraint(*call, operands, value, self.trace)
                self._test(value)
        elif "symbols" in terms:
            for membership in filter(None, map(call_of, terms["symbols"])):
                *patterns, domain = membership[1]
                self._bind_entry(patterns, iterate(self.value(domain), self.trace, self._rows))
        elif "domain" in terms:
            self._every(terms)
        elif terms["type"] == "not":
            self._negation(terms["body"])
        else:
            self._bare_test(self.value(terms))

    def _bare_test(self, value: Value) -> None:
        if "boolean" in value.shape.stored:
            uniform(value, value.shape.types, self.trace)
        elif value.shape.stored and value.options and value.shape.hashed <= _YES_OR_NO:
            message = f"{value.name} is text, and any text counts as true"
            self.trace.fault("wrong_type", message, "write true or false in the data, without quotes", [value])
        if value.default and value.default.options == (False,):
            value = replace(value, tests=value.tests | absences(value.default.gaps))
        self._test(value)

    def _test(self, value: Value) -> None:
        types = self.trace.types_of(value)
        if "null" in types and not ("boolean" in types or value.gaps or value.shape.stored):
            message = f"{value.name} is null when there is none, and null counts as true, so `not` never holds for it"
            name = self.trace.written(value.text)
            finding = self.trace.finding("never_holds", message, f"test `{name} == null`, or `{name} != null`")
            doubt = Doubt(finding, (value.text, "null"), True)
            value = replace(value, shape=boolean(None), doubts=(*value.doubts, doubt))
        self.trace.test(value)

    def _hoisted(self, terms: Node | list[Node], *, stays: bool = True) -> Node | list[Node]:
        """opa works out the parts of a negated expression before the `not`, where an undefined one skips the rule.

        Only the outermost call or reference stays in place, and so do the references that `==` compares.
        """
        if isinstance(terms, list):
            compares = dotted(terms[0]) in ("equal", "eq")
            return [terms[0], *(self._hoisted(term, stays=compares and term["type"] == "ref") for term in terms[1:])]  # type: ignore[list-item]
        if stays and terms["type"] == "ref":
            head, *steps = terms["value"]
            head = head if dotted(head) in ("input", "data") else self._hoisted(head, stays=False)
            return {**terms, "value": [head, *(self._hoisted(step, stays=False) for step in steps)]}
        if stays and terms["type"] == "call":
            return self._hoisted(terms["value"])
        if terms["type"] == "string" or self.is_open(terms):
            return terms
        name = f"{MARK}{len(self._bound)}"
        self._bound[name] = self.trace.compute(self.value(terms))
        return {"type": "var", "value": name}

    def _negation(self, expressions: list[Node], *, is_whole: bool = True) -> None:
        nested = self._nested()
        nested.follow(expressions)
        if nested.trace.truth and not is_whole:
            # `not is_number(x)` on an optional number is there for the very call that skips it.
            nested.trace.truth = None
        self.trace.exclude(nested.trace)

    def _call(self, terms: list[Node], operands: list[Value]) -> tuple[Value, int]:
        if split_ref(terms[0])[0] == "data":
            return self._around.call(terms[0], operands, self)
        name = dotted(terms[0])
        taken = len(self.trace.notes.builtins.get(name, {}).get("decl", {}).get("args", operands))
        return apply(name, operands[:taken], self.trace), taken

    def _assign(self, pattern: Node, term: Node) -> None:
        value = self.value(term)
        if dotted(pattern).startswith("$"):
            # opa names each `_` with a `$`. `_ = x` is how to test for a value that may be false.
            self.trace.test(derived(f"_ = {value.text}", boolean(True), [value]))
        self.trace.compute(value)
        self.bind(pattern, value)

    def _bind_entry(self, patterns: Sequence[Node | None], entry: tuple[Value, Value]) -> None:
        for pattern, value in zip(reversed(patterns), reversed(entry), strict=False):
            if pattern:
                self.bind(pattern, value)

    def _every(self, every: Node) -> None:
        domain = self.trace.compute(self.value(every["domain"]))

        def follow(body: Body) -> str:
            entry = iterate(replace(domain, doubts=()), body.trace, body._rows)
            body._bind_entry([every["key"], every["value"]], entry)
            body.follow(every["body"])
            return entry[1].text

        self.trace.doubts += turned(domain.doubts, False)
        for element, trace in self._each_way(follow) if domain.shape.child(None).types else ():
            self.trace.require(
                trace.truth if domain.is_constant else None, f"every {list(trace.conditions)}", trace.by_tool
            )
            self.trace.doubts += trace.unsettled()
            # What holds of each element holds of the one that any other iteration takes.
            any_one = re.sub(rf"{MARK}\d+\]$", "]", element)
            for ours, theirs in ((self.trace.tests, trace.tests), (self.trace.needs, trace.needs)):
                ours.update((read.replace(element, any_one), what) for read, what in theirs if element in read)

    def _comprehension(self, kind: str, parts: Node) -> Value:
        def follow(body: Body) -> Value:
            body.follow(parts["body"])
            terms = [parts[name] for name in ("key", "value", "term") if name in parts]
            return [body.trace.compute(body.value(term)) for term in terms][-1]

        text = self.trace.marked(f"<the {kind} on line {self.trace.line}>")
        return collected(text, kind, self._each_way(follow))

    def _reference(self, term: Node) -> Value:
        root, steps = split_ref(term)
        if root == "data":
            return self._around.read(steps, self)
        if root is None:
            return self.descend(self.value(term["value"][0]), term["value"][1:])
        return self.descend(self._bound.get(root) or Value(_text_of(root)), steps)


def _text_of(variable: str) -> str:
    return variable.replace("#", MARK)


def _in_order(expressions: list[Node]) -> list[Node]:
    """Rego reorders a body so that `x = ...` comes before any use of x."""
    ordered: list[Node] = []
    for expression in expressions:
        call, at = call_of(expression), len(ordered)
        if call and call[0] == "eq" and call[1][0]["type"] == "var":
            names = [_variables(other) for other in ordered]
            needed = _variables(call[1][1])
            after = max((size for size, used in enumerate(names, 1) if used & needed), default=0)
            at = next((size for size, used in enumerate(names) if call[1][0]["value"] in used and size >= after), at)
        ordered.insert(at, expression)
    return ordered


def _variables(tree: Node) -> set[str]:
    """The variables that it names, without the names of builtins."""
    nodes = list(walk(tree))
    operators = {call[0].partition(".")[0] for call in map(call_of, nodes) if call}
    return {node["value"] for node in nodes if node.get("type") == "var"} - operators - {"input", "data"}
