"""An admitted rule as Rego again, with guards wherever Wasm could fail in silence or differ from the interpreter.

opa evaluates an expression's calls before its references, and both outside a `not`. So only a call is replaced by a
call. A reference stays as it is, and is checked by a statement of its own that cannot be undefined.
"""

import json
from collections.abc import Iterator
from decimal import Decimal
from itertools import count

from kernos.engine.wasm.admission import Variables, conversion_in, stored_steps
from kernos.engine.wasm.guards import ARITHMETIC, GUARDS, ORDERINGS, PACKAGE, guard_of
from kernos.policy.check.rules import Rule, RuleBook
from kernos.policy.check.syntax import Node, call_of, line_of

_INFIX = {"assign": ":=", "eq": "="}


class Printer:
    def __init__(self, book: RuleBook, rule: Rule) -> None:
        self._book, self._rule, self._variables = book, rule, Variables(rule)
        self._numbers = count()
        self._checks: list[str] = []
        self._order_shows = self._in_check = False

    def text(self) -> str:
        """One line."""
        head, parts = self._rule.head, []
        name = head["ref"][0]["value"] + "".join(f"[{self._term(step)}]" for step in head["ref"][1:])
        name += f"({self._list(head['args'])})" if head.get("args") else ""
        for branch in self._rule.branches:
            head = branch["head"]
            result = f":= {self._term(head['value'])}" if "value" in head else f"contains {self._term(head['key'])}"
            if branch.get("default"):
                return f"default {name} {result}"
            parts.append(f"{result} if {{ {self._body(branch['body'])} }}")
        return f"{name} {' else '.join(parts)}"

    def _body(self, body: list[Node]) -> str:
        """The checks that wait are those of its head, and so come last."""
        last, statements = self._checks, []
        for expression in body:
            self._checks = []
            text = self._expression(expression)
            statements += [*self._checks, text]
        self._checks = []
        return "; ".join([*statements, *last])

    def _expression(self, expression: Node) -> str:
        terms, negation = expression["terms"], "not " * bool(expression.get("negated"))
        if isinstance(terms, list):
            return negation + self._call(expression)
        if "symbols" in terms:
            return self._some(terms["symbols"])
        if "domain" not in terms:
            return negation + self._term(terms)
        # Where `every` stops decides which failures it meets. Its body is run to the end, to meet them all.
        pair, domain = f"__pair{next(self._numbers)}__", self._term(terms["domain"])
        bound = f"[{self._term(terms['key']) if terms['key'] else '_'}, {self._term(terms['value'])}]"
        outer, self._checks, self._order_shows = (self._checks, self._order_shows), [], False
        body = self._body(terms["body"])
        self._checks, self._order_shows = outer
        return f"every {pair} in {PACKAGE}.pairs({domain}) {{ some {bound} in [{pair}]; [1 | {body}] != [] }}"

    def _some(self, symbols: list[Node]) -> str:
        if not (membership := call_of(symbols[0])):
            return f"some {self._list(symbols)}"
        *bound, collection = map(self._term, membership[1])
        if self._order_shows:
            return f"some [{', '.join(['_', *bound][-2:])}] in {PACKAGE}.pairs({collection})"
        return f"some {', '.join(bound)} in {collection}"

    def _call(self, node: Node) -> str:
        name, operands = call_of(node) or ("", [])
        if name in _INFIX:
            return f" {_INFIX[name]} ".join(map(self._term, operands))
        if converted := conversion_in(node):
            name, operands = "to_number", [*converted["value"][1:], *operands[2:]]
        if name in ORDERINGS and len(operands) == 2 and any(map(_arithmetic, operands)):
            return f"{PACKAGE}.rough_{name}({self._site(name, node)}, {', '.join(map(self._side, operands))})"
        if name in GUARDS:
            return f"{PACKAGE}.{guard_of(name)}({self._site(name, node)}, {self._list(operands)})"
        function = (
            self._reference(node["terms" if "terms" in node else "value"][0]["value"]) if name[:5] == "data." else name
        )
        return f"{function}({self._list(operands)})"

    def _side(self, term: Node) -> str:
        """Arithmetic that is only compared need not be exact, so long as rounding cannot turn the comparison."""
        if call := _arithmetic(term):
            return f"{PACKAGE}.rough_{call[0]}({self._site(call[0], term)}, {', '.join(map(self._side, call[1]))})"
        return f"[{self._term(term)}, 0]"

    def _site(self, what: str, node: Node) -> str:
        return json.dumps(f"{what} at {self._rule.module.source.path[-200:]}:{line_of(node) or self._rule.line}")

    def _list(self, terms: list[Node]) -> str:
        return ", ".join(map(self._term, terms))

    def _term(self, term: Node) -> str:
        kind, value = term["type"], term.get("value")
        match kind:
            case "var":
                return "_" if term["value"].startswith("$") else str(value).partition("#")[0]
            case "ref":
                if not self._in_check:
                    self._checks += self._reference_checks(term)
                return self._reference(term["value"])
            case "call":
                return self._call(term)
            case "array":
                return f"[{self._list(term['value'])}]"
            case "set":
                return f"{{{self._list(value)}}}" if value else "set()"
            case "object":
                return "{" + ", ".join(": ".join(map(self._term, pair)) for pair in term["value"]) + "}"
            case "number":
                return f"{Decimal(repr(value)):f}"
            case "string" | "boolean":
                return json.dumps(value, ensure_ascii=False).replace("\ufeff", "\\ufeff")
            case "null":
                return "null"
        return self._comprehension(term["value"], is_array=kind == "arraycomprehension")

    def _comprehension(self, parts: Node, *, is_array: bool) -> str:
        outer = self._checks, self._order_shows, self._in_check
        self._checks, self._order_shows, self._in_check = [], is_array, False
        head = ": ".join(self._term(parts[name]) for name in ("term", "key", "value") if name in parts)
        text = f"{head} | {self._body(parts['body'])}"
        self._checks, self._order_shows, self._in_check = outer
        return f"[{text}]" if is_array else f"{{{text}}}"

    def _reference(self, terms: list[Node]) -> str:
        # A check cannot wait for the variables that the reference itself binds, so it tries all their values.
        steps = ("_" if self._in_check and self._variables.may_walk(step) else self._term(step) for step in terms[1:])
        return self._term(terms[0]) + "".join(f"[{step}]" for step in steps)

    def _reference_checks(self, reference: Node) -> Iterator[str]:
        terms, stored = reference["value"], stored_steps(self._book, reference)
        self._in_check = True
        for position, step in enumerate(terms[1:], 1):
            if self._variables.may_walk(step):
                if self._order_shows:
                    site = self._site("the order of a set or object", reference)
                    yield f"_ = [1 | {PACKAGE}.check_order({site}, {self._reference(terms[:position])})]"
            elif position in stored:
                site = self._site("a key of data", reference)
                yield f"_ = [1 | {PACKAGE}.check_key({site}, {self._reference(terms[:position])}, {self._term(step)})]"
        self._in_check = False


def _arithmetic(term: Node) -> tuple[str, list[Node]] | None:
    call = call_of(term)
    return call if call and call[0] in ARITHMETIC and not conversion_in(term) else None
